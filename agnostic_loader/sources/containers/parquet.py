"""Parquet and Arrow files in the layout of Hugging Face's audio datasets."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.basics.imports import import_late
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.saving import is_saved
from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.execution.view import View
from agnostic_loader.formats import snappy
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs, OnError
from agnostic_loader.sources.containers.embedded import Locate, audio_columns, members_of
from agnostic_loader.sources.containers.huggingface import saved_files
from agnostic_loader.sources.containers.parquet_pages import NotInPlaceError, ValueFinder
from agnostic_loader.sources.containers.saved import open_saved
from agnostic_loader.sources.containers.spool import Spool, spooled_index
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import Paths, expand, open_each
from agnostic_loader.storage.files import File
from agnostic_loader.storage.urls import absolute, folder_of, is_url, name_of
from agnostic_loader.tables.arrow_rows import (
    add_class_names,
    class_names,
    kind_of,
    tabulate_arrow,
)
from agnostic_loader.tables.json_rows import tabulate_members
from agnostic_loader.tables.options import Columns, Options
from agnostic_loader.tables.roles import normalised
from agnostic_loader.tables.table import (
    DESCRIBING_ROLES,
    FALLBACK_ID,
    REFUSAL,
    Member,
    Table,
)

_ROWS_A_BATCH = 64
_MOST_VALUES_A_ROW = 4096
"""Longer lists beside audio are samples or features, which are too large for an index."""
_Batches = Iterable[tuple[pa.RecordBatch, dict[str, Locate]]]
"""Batches of rows, each with a locator for every audio column that is read in place."""


def from_parquet(
    path: Paths,
    *,
    root: PathLike | None = None,
    rewrite: Mapping[str, PathLike] | None = None,
    columns: Columns | None = None,
    on_error: OnError = "raise",
    channel: Channel = 0,
) -> Corpus:
    """Opens Parquet or Arrow files, as Hugging Face's `datasets` writes them.

    The audio may be an `Audio` column, a column of bytes or a column of paths, and becomes `audio`
    (N,). Other columns keep their types. Local files are read in place if they are
    uncompressed or use Snappy. The audio of other files is copied once into the cache.

    Args:
        path: A file, or a list or glob of them, such as `"data/train-*.parquet"`. Each may be a
            URL.
        root: The folder that relative paths to audio start from. By default it is the file's
            folder.
        rewrite: Prefixes to replace in those paths, such as `{"/old": "/new"}`, for data that has
            moved.
        columns: Says which column plays a role such as "audio", "text" or "speaker", where its name
            does not tell. The value is the column's name, its position from 0, or None for no
            column. A key that is not a role makes a further field from a column of files.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).

    Examples:
        >>> record = al.from_parquet("train.parquet", columns={"text": "sentence"})[0]
        >>> record["audio"].shape, record["text"]
        ((22798,), 'four zero nine one')
    """
    options = Options(
        root=root, rewrite=rewrite, columns=columns, on_error=on_error, channel=channel
    )
    return open_parquet(expand(path), options)


def recognises(candidate: Candidate) -> list[str]:
    if candidate.is_folder:
        return saved_files(candidate.path)
    return [candidate.path] if candidate.container in ("parquet", "arrow") else []


def open_parquet(paths: list[str], options: Options) -> Corpus:
    def open_one(file: str) -> View:
        try:
            return _open_file(file, options)
        except _IsSavedError:  # Looking first would download a remote file whose index is cached.
            pass
        return open_saved(file, options, _open_file)

    return open_each(paths, open_one, options.marks)


class _IsSavedError(Exception):
    pass


def _open_file(file: str, options: Options) -> Index:
    key = ("parquet", absolute(file), file, options.root)
    return spooled_index(file, key, functools.partial(_table, file, options), options)


def _table(path: str, options: Options, spool: Spool) -> Table:
    is_arrow = Candidate(path, options, Inputs()).container == "arrow"
    return (_arrow_table if is_arrow else _parquet_table)(path, options, spool)


def _parquet_table(path: str, options: Options, spool: Spool) -> Table:
    file = File(absolute(path))
    with opened_parquet(file) as opened:
        schema = opened.schema_arrow
        if is_saved(schema):
            raise _IsSavedError
        if not (audio := audio_columns(schema, options)):
            return _of_paths(path, opened.read())
        kept = _kept(schema, audio, opened.metadata.num_rows, _values_by_column(opened))
        wanted = audio + kept
        tabulate = functools.partial(_tabulate, path, schema, audio, kept, options, spool)
        try:
            if is_url(path):
                raise NotInPlaceError("the file is remote")
            return tabulate(_in_place(file, opened, wanted, audio))
        except NotInPlaceError as reason:
            batches = opened.iter_batches(_ROWS_A_BATCH, columns=wanted)
            return _copied(tabulate((batch, {}) for batch in batches), reason)


def _kept(schema: pa.Schema, audio: list[str], rows: int, values: Mapping[str, int]) -> list[str]:
    names = (field.name for field in schema if field.name not in audio and kind_of(field.type))
    return [name for name in names if values.get(name, 0) <= _MOST_VALUES_A_ROW * rows]


def _values_by_column(opened: Any) -> Mapping[str, int]:
    counts = collections.Counter[str]()
    for group in map(opened.metadata.row_group, range(opened.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            counts[chunk.path_in_schema.partition(".")[0]] += chunk.num_values
    return counts


def _in_place(file: File, opened: Any, wanted: list[str], audio: list[str]) -> _Batches:
    for number in range(opened.num_row_groups):
        group = opened.metadata.row_group(number)
        chunks = [group.column(position) for position in range(group.num_columns)]
        by_name = {chunk.path_in_schema.removesuffix(".bytes"): chunk for chunk in chunks}
        locators: dict[str, Locate] = {
            name: functools.partial(_located, file, ValueFinder(file, by_name[name]))
            for name in audio
            if name in by_name
        }
        for batch in opened.iter_batches(_ROWS_A_BATCH, [number], wanted):
            yield batch, locators


def _located(file: File, finder: ValueFinder, value: pa.Buffer) -> Member:
    offset = snappy.virtual_offset(*finder.find(value.to_pybytes()))
    return Member("snappy audio", file.path, offset, value.size)


def _arrow_table(path: str, options: Options, spool: Spool) -> Table:
    file = File(absolute(path))
    with blamed_on(path, "Arrow"), pa.memory_map(file.local) as mapped:
        content = mapped.read_buffer()
        is_stream = content[:6].to_pybytes() != b"ARROW1"
        arrow = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(content).read_all()
        if not (audio := audio_columns(arrow.schema, options)):
            return _of_paths(path, arrow)
        floats = {f.name: arrow[f.name].nbytes // 4 for f in arrow.schema if f.type.num_fields}
        kept = _kept(arrow.schema, audio, arrow.num_rows, floats)
        tabulate = functools.partial(_tabulate, path, arrow.schema, audio, kept, options, spool)
        batches = arrow.to_batches(_ROWS_A_BATCH)

        def locate(value: pa.Buffer) -> Member:
            if is_url(path) or not 0 <= (offset := value.address - content.address) < file.size:
                raise NotInPlaceError("the file is remote or compressed")
            return Member("audio", file.path, offset, value.size)

        try:
            return tabulate((batch, dict.fromkeys(audio, locate)) for batch in batches)
        except NotInPlaceError as reason:
            return _copied(tabulate((batch, {}) for batch in batches), reason)


def _copied(table: Table, reason: NotInPlaceError) -> Table:
    table.findings.notes.append(f"the audio is copied into the cache, since {reason}")
    return table


def _of_paths(path: str, arrow: pa.Table) -> Table:
    table = tabulate_arrow(printable(path), arrow)
    table.findings.layout = "a manifest in Parquet or Arrow"
    return table


def _tabulate(
    path: str,
    schema: pa.Schema,
    audio: list[str],
    plain: list[str],
    options: Options,
    spool: Spool,
    batches: _Batches,
) -> Table:
    rows = _rows(batches, plain, audio, spool, options.rule(folder_of(path)).root)
    numbered = (row | {FALLBACK_ID: f"{name_of(path)}:{n}"} for n, row in enumerate(rows))
    table = tabulate_members(path, numbered)
    table.kinds |= {normalised(n): kind for n in plain if (kind := kind_of(schema.field(n).type))}
    add_class_names(table, class_names(schema))
    table.guessed_roles, findings = DESCRIBING_ROLES, table.findings
    findings.layout = "a Hugging Face dataset"
    findings.unread += [
        f"the column {field.name!r}, which holds {field.type}"
        for field in schema
        if field.name not in (*plain, *audio)
    ]
    return table


def _rows(
    batches: _Batches, plain: list[str], audio: list[str], spool: Spool, root: str
) -> Iterator[dict[str, Any]]:
    def copy(value: pa.Buffer) -> Member:
        return spool.add(memoryview(value))

    for batch, locators in batches:
        rows = batch.select(plain).to_pylist() if plain else [{} for _ in range(len(batch))]
        for name in audio:
            members = members_of(batch[name], locators.get(name, copy), spool, root)
            for row, (member, file_name) in zip(rows, members, strict=True):
                row.setdefault("audio_path", file_name)
                if member:
                    row[name] = member
                else:
                    row[REFUSAL] = f"its {name!r} is empty, or an array that is not mono floats."
        yield from rows


@contextlib.contextmanager
def blamed_on(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise_if_machine_fault(error, path)
        raise DataError(f"{printable(path)} cannot be read as {kind}: {printable(error)}") from None


@contextlib.contextmanager
def opened_parquet(file: File) -> Iterator[Any]:
    parquet = import_late("pyarrow.parquet")
    with (
        blamed_on(file.path, "Parquet"),
        parquet.ParquetFile(file.local, buffer_size=2**20, pre_buffer=False) as opened,
    ):
        yield opened


def read_whole(path: str) -> pa.Table:
    with opened_parquet(File(path)) as opened:
        return opened.read()
