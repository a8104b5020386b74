"""One Kaldi table: as a lazy mapping, or read through many vectors at a time."""

import itertools
import os
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.errors import (
    DataError,
    MissingFileError,
    UsageError,
    printable,
    require_choice,
)
from agnostic_loader.errors.messages import Message, warn
from agnostic_loader.formats.kaldi import archives
from agnostic_loader.formats.kaldi.entries import (
    Entries,
    local_file,
    read_script,
    resolve,
    scan_archive,
)
from agnostic_loader.formats.kaldi.objects import KINDS, Kind, guess_kind, locate
from agnostic_loader.formats.kaldi.specifiers import parse_specifier, select_range
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.schema.groups import group_rows
from agnostic_loader.schema.ragged import gather
from agnostic_loader.schema.strings import Strings, positions_in, repeats
from agnostic_loader.storage.files import File, kept_open
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.storage.urls import is_url
from agnostic_loader.storage.versions import Versions

_REPEATED = -1
_MOST_ARCHIVES = 1000
"""With more files than this, each one's version is noted at its first read, not on opening."""
_HEADER = np.dtype([("mark", "S6"), ("size", "<i4")])
_VALUES_A_BLOCK = 2**18


class KaldiTable(Mapping[str, Any]):
    """Keys in the table's order; an object is read each time it is asked for."""

    def __init__(self, entries: Entries, paths: pa.Array, kind: Kind, rule: PathRule) -> None:
        self.entries, self.paths, self.kind, self.rule = entries, paths, kind, rule
        self._format, self._versions = Kaldi(kind), Versions({})
        if len(files := paths.unique().drop_null()) <= _MOST_ARCHIVES:
            self._versions.check(path for path in files.to_pylist() if not is_url(path))

    def __repr__(self) -> str:
        return f"KaldiTable({self.entries.origin!r}, kind={self.kind!r}, {len(self):,} entries)"

    def __len__(self) -> int:
        return len(self.entries.keys)

    def __iter__(self) -> Iterator[str]:
        yield from self.entries.keys.to_pylist()

    def __contains__(self, key: object) -> bool:
        return key in self._rows

    def __getitem__(self, key: str) -> Any:
        row = self._rows[key]
        if row == _REPEATED:
            raise DataError(
                f"{printable(self.entries.origin)} has the key {key!r} more than once. "
                "Keep one of them, or go through all entries in order with items()."
            )
        return self.read_row(row)

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def read_row(self, row: int) -> Any:
        entries = self.entries
        try:
            file = kept_open(File, self.paths[row].as_py(), self._format)
            self._versions.check([file.path])
            found = locate(file, int(entries.offsets[row]), self.kind)
            text = entries.ranges[row].as_py()
            rows, *columns = select_range(text[1:-1] if text else ":", found.shape)
            if isinstance(found.content, list):
                return found.content[rows.start : rows.stop]
            values = found.read(file, rows.start, rows.stop)
        except DataError as error:
            line = f", line {entries.lines[row]}" if entries.lines[row] else ""
            hint = self.rule.hint() if isinstance(error, MissingFileError) else ""
            key = entries.keys[row].as_py()
            where = f"key {key!r} ({printable(entries.origin)}{line})"
            raise DataError(Message(f"{where}: ", error, hint)) from None
        if columns:
            values = np.ascontiguousarray(values[:, columns[0].start : columns[0].stop])
        return values

    @forks.cached_property
    def _rows(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, key in enumerate(self):
            rows[key] = _REPEATED if key in rows else row
        return rows


class _Items(ItemsView[str, Any]):
    _mapping: KaldiTable

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


class _Values(ValuesView[Any]):
    _mapping: KaldiTable

    def __iter__(self) -> Iterator[Any]:
        return map(self._mapping.read_row, range(len(self._mapping)))


def read_kaldi(
    rspecifier: PathLike,
    kind: Kind | None = "matrix",
    *,
    root: PathLike | None = None,
    rewrite: Mapping[str, PathLike] | None = None,
    allow_commands: bool = False,
) -> KaldiTable:
    """Opens one Kaldi table as a lazy mapping from its keys to NumPy arrays.

    An entry is read each time that it is asked for.

    Args:
        rspecifier: An rspecifier such as "ark:exp/ali.1.gz", or the path of an archive, an scp file
            or a single object. A single object's key is the file's name without its suffix.
        kind: What the entries are: "matrix" (T, D), "vector" (D,), "ints" (T,), or "posterior",
            which gives a list of `(id, weight)` for each frame. With None, the first entry decides.
        root: The folder that relative paths in an scp file start from. By default it is the working
            directory, as in Kaldi.
        rewrite: Prefixes to replace in the listed paths, such as `{"/old": "/new"}`, for data that
            has moved.
        allow_commands: Whether to run shell commands, which end with `|`. Allow that only for files
            that you trust.

    Examples:
        >>> alignments = al.read_kaldi("ark:data/train/ali.ark", kind="ints")
        >>> len(alignments), alignments["m1-00"].shape
        (6, (140,))
    """
    require_choice("kind", kind, (*KINDS, None))
    specifier = parse_specifier(rspecifier)
    rule = PathRule.of(os.getcwd() if root is None else root, rewrite)
    path = local_file(specifier, rule, allow_commands=allow_commands)
    if not specifier.is_script:
        if kind is None:
            first = archives.first_object(File(path), specifier.offset)
            kind = _shown_kind(path, first[1]) if first else "matrix"
        entries = scan_archive(path, specifier, kind)
        if entries.damage:
            warn(f"The archive ends early: {entries.damage}")
        return KaldiTable(entries, entries.files.dictionary_encode(), kind, rule)

    entries = read_script(path, specifier.source)

    def fail(row: int, error: DataError) -> None:
        if not specifier.permissive or not allow_commands:
            raise DataError(Message(f"{printable(entries.origin)}:{entries.lines[row]}: ", error))

    paths = resolve(entries.files, rule, fail, allow_commands=allow_commands)
    if kind is None:
        try:
            kind = _shown_kind(paths[0].as_py(), entries.offsets[0]) if len(paths) else "matrix"
        except MissingFileError as error:
            raise DataError(Message(f"{printable(entries.origin)}: ", error, rule.hint())) from None
    table = KaldiTable(entries, paths, kind, rule)
    return _readable_part(table) if specifier.permissive else table


def _shown_kind(path: str, offset: int) -> Kind:
    if kind := guess_kind(File(path), offset):
        return kind
    raise UsageError(
        f"{printable(path)} holds integer vectors or posteriors, which Kaldi stores alike. "
        "Say which, with kind='ints' or kind='posterior'."
    )


def _readable_part(table: KaldiTable) -> KaldiTable:
    readable, faults = [], []
    for row in range(len(table)):
        try:
            table.read_row(row)
            readable.append(row)
        except DataError as error:
            faults.append(error)
    if faults:
        warn(f"Left out {len(faults):,} entries, first {faults[0]}")
    rows = np.array(readable, np.int64)
    return KaldiTable(table.entries.take(rows), table.paths.take(rows), table.kind, table.rule)


def as_table(table: PathLike | Mapping[str, Any], kind: Kind | None) -> Mapping[str, Any]:
    if not isinstance(table, Mapping | str | os.PathLike):
        raise UsageError(f"A table is a path, an rspecifier or a mapping, not {table!r:.60}.")
    return table if isinstance(table, Mapping) else read_kaldi(table, kind)


def float_vectors(table: KaldiTable, keys: Strings, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """Blocks of positions in `keys`, with their vectors end to end.

    It leaves out each entry that is not a binary float vector of its size in `sizes`. `table[key]`
    reads such an entry, or names its fault.
    """
    entries = table.entries
    # The appended False is for keys that the table lacks, whose position is -1.
    is_plain = np.append(pc.equal(entries.ranges, ""), False).astype(bool)
    is_plain[repeats(entries.keys)[1]] = False
    rows = positions_in(keys.arrow(), entries.keys)
    wanted = np.flatnonzero(is_plain[rows] & (sizes > 0) & (table.kind == "vector"))
    codes = table.paths.indices.to_numpy()[rows[wanted]]
    for code, own in zip(*group_rows(codes), strict=False):
        try:
            file, positions = File(table.paths.dictionary[code].as_py()), wanted[own]
        except DataError:
            continue
        if file.ranged:  # It is remote and too large to map.
            continue
        ends = entries.offsets[rows[positions]] + _HEADER.itemsize + 4 * sizes[positions]
        for block in blocks(positions[ends <= file.size], sizes):
            stored, offsets = file.view(0, file.size), entries.offsets[rows[block]]
            headers = gather(stored, offsets, _HEADER.itemsize).view(_HEADER)[:, 0]
            fits = (headers["mark"] == b"\0BFV \4") & (headers["size"] == sizes[block])
            starts, memory = offsets[fits] + _HEADER.itemsize, stored.data
            bounds = zip(starts.tolist(), (starts + 4 * sizes[block[fits]]).tolist(), strict=True)
            if parts := [memory[start:stop] for start, stop in bounds]:
                yield block[fits], np.frombuffer(b"".join(parts), "<f4")


def blocks(positions: Array, sizes: Array) -> Iterator[Array]:
    """Runs of `positions`, whose `sizes` together fit the CPU's cache."""
    numbers = sizes[positions].cumsum() // _VALUES_A_BLOCK
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return (positions[start:stop] for start, stop in itertools.pairwise([*starts, len(positions)]))
