"""A table's keys, and where each object lies, from an scp file or an archive."""

import dataclasses
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.kaldi import archives, streams
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.formats.kaldi.objects import Kind
from agnostic_loader.formats.kaldi.specifiers import Specifier
from agnostic_loader.storage.files import File
from agnostic_loader.storage.paths import PathRule, have_suffix
from agnostic_loader.storage.urls import absolute, name_of

_RANGED = r"(?s)^(?P<rest>.*?)(?P<range>\[[^\[\]]*\])?$"


@dataclasses.dataclass
class Entries:
    origin: str
    """The table, as messages name it."""
    keys: pa.Array
    lines: Array
    """Line numbers in an scp file; 0 in an archive."""
    files: pa.Array
    """The files as the table spells them. `resolve` turns them into paths."""
    offsets: Array
    ranges: pa.Array
    """Each entry's `[...]`, or an empty string."""
    damage: str | None = None
    """Why an archive ended early, if that was allowed."""

    def take(self, rows: Array) -> "Entries":
        keys, files, ranges = (column.take(rows) for column in (self.keys, self.files, self.ranges))
        return Entries(self.origin, keys, self.lines[rows], files, self.offsets[rows], ranges)


def local_file(specifier: Specifier, rule: PathRule, *, allow_commands: bool) -> str:
    """The path of a seekable file with the table. Streams and gzipped archives are spooled."""
    if specifier.source == "-":
        return streams.spool_standard_input()
    if specifier.is_stream:
        return streams.spool_command(specifier.source, rule.root, allowed=allow_commands)
    path = absolute(specifier.source)
    return path if specifier.is_script else streams.unpacked(path)


def read_script(path: str, origin: str, encoding: str | None = None) -> Entries:
    keys, values, lines = read_keyed_lines(path, encoding)
    if (lone := pc.index(values, "").as_py()) >= 0:
        raise DataError(
            f"{printable(origin)}:{lines[lone]}: {keys[lone].as_py()!r} is followed by no file. "
            "An scp line is a key, white space, and a file."
        )
    return Entries(origin, keys, lines, *split_locations(values))


def split_locations(values: pa.Array) -> tuple[pa.Array, Array, pa.Array]:
    """The files, offsets and ranges of values such as `raw.1.ark:412[0:9]`."""
    # A regular expression takes microseconds a value, so it sees only those that may have a range.
    ranges = pa.repeat(pa.scalar("", values.type), len(values))
    if (ranged := pc.ends_with(values, "]")).true_count:
        parts = pc.extract_regex(values.filter(ranged), _RANGED)
        values = pc.replace_with_mask(values, ranged, parts.field("rest"))
        ranges = pc.replace_with_mask(ranges, ranged, parts.field("range"))
    before_digits = pc.ascii_rtrim(values, "0123456789")
    digits = pc.subtract(pc.binary_length(values), pc.binary_length(before_digits)).to_numpy()
    placed = np.asarray(pc.ends_with(before_digits, ":")) & (digits > 0) & (digits <= 18)
    offsets = np.zeros(len(values), np.int64)
    if placed.any():
        parts = pc.split_pattern(values.filter(placed), ":", max_splits=1, reverse=True)
        offsets[placed] = pc.list_element(parts, 1).cast(pa.int64()).to_numpy()
        values = pc.replace_with_mask(values, pa.array(placed), pc.list_element(parts, 0))
    return values, offsets, ranges


def scan_archive(path: str, specifier: Specifier, kind: Kind | None) -> Entries:
    keys, offsets, damage = [], [], None
    file = File(path)
    try:
        for key, offset in archives.scan(file, kind, specifier.offset):
            keys.append(Path(name_of(specifier.source)).stem if key is None else key)
            offsets.append(offset)
    except DataError as error:
        damage = str(error).replace(str(file), printable(specifier.source))
        if not specifier.permissive:
            raise DataError(damage) from None
    return Entries(
        specifier.source,
        pa.array(keys, pa.large_string()),
        np.zeros(len(keys), np.int64),
        pa.repeat(pa.scalar(path, pa.large_string()), len(keys)),
        np.array(offsets, np.int64),
        pa.repeat(pa.scalar("", pa.large_string()), len(keys)),
        damage,
    )


def resolve(
    files: pa.Array, rule: PathRule, fail: Callable[[int, DataError], None], *, allow_commands: bool
) -> pa.DictionaryArray:
    """Seekable paths for `files`. Each distinct command runs once; `fail` gets its failed rows."""
    coded = files.dictionary_encode()
    written = coded.dictionary
    paths = rule.resolve(written)
    is_stream = pc.or_(pc.ends_with(written, "|"), have_suffix(written, ".gz"))
    streamed = np.flatnonzero(is_stream.to_numpy(zero_copy_only=False)).tolist()

    def spool(code: int) -> str | DataError:
        text = written[code].as_py()
        try:
            if text.endswith("|"):
                return streams.spool_command(text, rule.root, allowed=allow_commands)
            return streams.unpacked(paths[code].as_py())
        except DataError as error:
            return error

    if streamed:
        codes = coded.indices.to_numpy()
        by_code = np.argsort(codes, kind="stable")
        bounds = np.searchsorted(codes[by_code], np.arange(len(written) + 1))
        spooled = []
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            for code, result in zip(streamed, pool.map(spool, streamed), strict=True):
                spooled.append(result if isinstance(result, str) else "")
                if isinstance(result, DataError):
                    for row in by_code[bounds[code] : bounds[code + 1]].tolist():
                        fail(row, result)
        finally:
            pool.shutdown(cancel_futures=True)
        paths = pc.replace_with_mask(paths, is_stream, pa.array(spooled, paths.type))
    return pa.DictionaryArray.from_arrays(coded.indices, paths)
