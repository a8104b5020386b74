"""Tables that are already in memory: Arrow's, pandas's, Polars's and Hugging Face's."""

import bisect
import contextlib
import hashlib
import os
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.fitted import with_recordings_apart
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.listing import Inputs, OnError
from agnostic_loader.sources.containers.embedded import audio_columns, members_of
from agnostic_loader.sources.containers.spool import Spool
from agnostic_loader.sources.several import warn_of_findings
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import spool_path
from agnostic_loader.tables.arrow_rows import as_arrow, tabulate_arrow
from agnostic_loader.tables.indexing import index_table
from agnostic_loader.tables.options import Columns, Options, Use
from agnostic_loader.tables.roles import normalised
from agnostic_loader.tables.table import (
    DESCRIBING_ROLES,
    FALLBACK_ID,
    Member,
    Table,
    strings,
)
from agnostic_loader.transforms.resample import Resample

_ORIGIN = "the table"


def from_table(
    table: Any,
    *,
    root: PathLike | None = None,
    rewrite: Mapping[str, PathLike] | None = None,
    columns: Columns | None = None,
    on_error: OnError = "raise",
    use: Use | None = None,
    channel: Channel = 0,
    sample_rate: int | None = None,
    frame_rate: float | None = None,
    executor: Executor | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Makes a corpus from an Arrow table, a pandas or Polars frame, or a Hugging Face `Dataset`.

    Each row is a record, as in a manifest. Its audio is a path or the bytes of a file, and is
    decoded to (N,) only when the record is read. On Linux, bytes that Arrow has mapped from a file,
    such as those of a `Dataset` on disk, are read in place. Other bytes are copied into the cache,
    once for each different table. A `Dataset`'s audio is resampled as its `cast_column` says.

    Args:
        table: The table, with one row for each record.
        root: The folder that relative paths start from. By default it is the working directory.
        rewrite: Prefixes to replace in the listed paths, such as `{"/old": "/new"}`, for data that
            has moved.
        columns: Says which column plays a role such as "audio", "text" or "speaker", where its name
            does not tell. The value is the column's name, its position from 0, or None for no
            column. A key that is not a role makes a further field from a column of files.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        use: "audio" reads the audio of a table that also names feature files, which are otherwise
            preferred. "codes" reads files of integers, such as a codec's tokens, into the field
            `codes`.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        sample_rate: The audio's sample rate, in Hz. If it is given, the table's durations are
            trusted, so the files' headers need not be scanned.
        frame_rate: The features' frames a second. By default it is 100.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.
        encoding: The encoding of the transcript files that a column names, such as "cp949".

    Examples:
        >>> import pandas
        >>> frame = pandas.DataFrame({"path": ["m1-00.wav"], "Said": ["four zero nine one"]})
        >>> record = al.from_table(frame, root="wav", columns={"text": "Said"})[0]
        >>> record["audio"].shape, record["text"]
        ((22798,), 'four zero nine one')
    """
    options = Options(
        root=root,
        rewrite=rewrite,
        columns=columns,
        on_error=on_error,
        use=use,
        channel=channel,
        sample_rate=sample_rate,
        frame_rate=frame_rate,
        executor=executor,
        encoding=encoding,
    )
    rule = options.rule(os.getcwd())
    rows = _tabulated(as_arrow(table), options, rule.root)
    rows.findings.layout = f"a {type(table).__name__} in memory"
    key = ("table", _digest(rows), rule, options)
    index = cached_index(key, lambda: index_table(_ORIGIN, rows, options, Inputs(), rule))
    warn_of_findings(index)
    corpus = Corpus(with_recordings_apart(index))
    return _as_cast(corpus, getattr(table, "features", None), options.columns)


def _as_cast(corpus: Corpus, features: object, columns: Columns) -> Corpus:
    """Resamples each audio field to the rate that `cast_column` has set, as the Dataset would."""
    of_audio = {
        normalised(name): feature.sampling_rate
        for name, feature in (features.items() if isinstance(features, Mapping) else ())
        if hasattr(feature, "sampling_rate")
    }
    chosen = {normalised(str(column)): field for field, column in columns.items()}
    fields = {column: chosen.get(column, column) for column in of_audio}
    if "audio" not in fields.values() and fields:  # The first column became `audio`.
        fields[next((c for c in fields if fields[c] not in corpus.schema.fields), "")] = "audio"
    for column, rate in of_audio.items():
        field = corpus.schema.fields.get(fields[column])
        if rate and field and np.any(field.rate != rate):
            corpus = corpus.map(Resample(rate, field=fields[column]))
    return corpus


def _tabulated(arrow: pa.Table, options: Options, root: str) -> Table:
    audio = audio_columns(arrow.schema, options)
    table = tabulate_arrow(_ORIGIN, arrow.drop_columns(audio))
    table.lines = np.arange(1, arrow.num_rows + 1)
    table.positions = list(map(normalised, arrow.column_names))
    if not audio or not arrow.num_rows:
        return table
    maps = _MappedFiles()
    for name in audio:
        chunks = arrow[name].chunks
        copy = spool_path(_digest_of_unmapped(chunks, maps))
        leases.hold([copy], table)
        with Spool(copy) as spool:

            def locate(value: pa.Buffer, spool: Spool = spool) -> Member:
                return maps.find(value) or spool.add(memoryview(value))

            found = [pair for chunk in chunks for pair in members_of(chunk, locate, spool, root)]
        table.put_members(normalised(name), [member for member, _ in found])
    # Beside bytes, times only say where a clip came from. Beside paths, they may cut a segment.
    if any(member and member.size >= 0 for member, _ in found):
        table.guessed_roles = DESCRIBING_ROLES
    paths = [path for _, path in found]
    if any(paths):
        table.columns.setdefault("audio_path", strings(paths))
    # Unlike row numbers, names stay as they are when a dataset is shuffled or filtered.
    names = [path and os.path.basename(path) for path in paths]
    choices = names, paths, list(map(str, range(len(table))))
    ids = next(each for each in choices if all(each) and len(set(each)) == len(table))
    table.columns[FALLBACK_ID] = strings(ids)
    return table


class _MappedFiles:
    """The files that this process has mapped, by address."""

    def __init__(self) -> None:
        self._maps: list[tuple[int, int, int, str]] = []
        with contextlib.suppress(OSError):
            for line in Path("/proc/self/maps").read_text("utf-8", "surrogateescape").splitlines():
                span, rights, offset, _, _, *path = line.split(maxsplit=5)
                # A writable mapping may differ from its file.
                if path and "w" not in rights and os.path.isfile(path[0]):
                    start, stop = (int(address, 16) for address in span.split("-"))
                    self._maps.append((start, stop, int(offset, 16), path[0]))

    def find(self, value: pa.Buffer) -> Member | None:
        if not (after := bisect.bisect(self._maps, value.address, key=lambda each: each[0])):
            return None
        start, stop, offset, path = self._maps[after - 1]
        if value.address + value.size > stop:
            return None
        return Member("audio", path, offset + value.address - start, value.size)


def _digest_of_unmapped(chunks: list[pa.Array], maps: _MappedFiles) -> str:
    """A digest that names the chunks' copy in the cache, so that later runs reuse that file."""
    digest, seen = hashlib.sha256(), dict[tuple[int, int], bytes]()
    for chunk in chunks:
        digest.update(f"{chunk.type} {chunk.offset} {len(chunk)}".encode())
        for buffer in filter(None, chunk.buffers()):
            if (key := (buffer.address, buffer.size)) not in seen:  # Slices share their buffers.
                place = maps.find(buffer)
                seen[key] = hashlib.sha256(ascii(place).encode() if place else buffer).digest()
            digest.update(seen[key])
    return digest.hexdigest()[:32]


def _digest(table: Table) -> str:
    digest = hashlib.sha256(ascii(table.findings).encode())
    for name, values in table.columns.items():
        digest.update(ascii((name, table.kinds.get(name))).encode())
        digest.update(pa.record_batch([values], ["values"]).serialize())
    return digest.hexdigest()
