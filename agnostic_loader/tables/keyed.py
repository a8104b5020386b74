"""Tables of columns by id: in memory, in a file, or in the folder of a `ColumnWriter`."""

import itertools
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.imports import import_late
from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.schema.schema import PLACE, Column
from agnostic_loader.schema.strings import JsonValues, Strings, repeats
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.cache.downloads import distrust
from agnostic_loader.storage.files import File
from agnostic_loader.storage.text import lines
from agnostic_loader.tables import json_rows
from agnostic_loader.tables.arrow_rows import as_arrow, as_column, from_column
from agnostic_loader.tables.columns import ALWAYS_TEXT, typed
from agnostic_loader.tables.delimited import find_header, read_delimited
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import normalised

PIECE = ("_start_seconds", "_seconds", "_members")
"""The columns in which a `ColumnWriter` notes where a piece lay, and which records were merged."""
SHARD = "_shard"
"""A saved corpus's column that numbers its files, in the order that `shard_window=` goes by."""
WRITTEN = b"agnostic-loader columns"
"""The key in a part's metadata. Its value is "open" until the part's writer has left it."""


def keyed_columns(
    table: Any, encoding: str, known: Mapping[str, Column]
) -> tuple[pa.Array, dict[str, Column]]:
    """A table's ids, which all differ, and its other columns. `known` are the corpus's own."""
    name, may_repeat = "The table", False
    texts = [each for each, column in known.items() if type(column) is Strings]
    if isinstance(table, str | os.PathLike):
        name, table = printable(table), urls.absolute(table)
        if parts := list(map(read_part, parts_in(table))):
            may_repeat = all(WRITTEN in (part.schema.metadata or {}) for part in parts)
            table = chained(parts, name)
    if isinstance(table, str):
        columns = _from_text(table, Options(encoding=encoding), {"id", *ALWAYS_TEXT, *texts})
    else:
        table = _without_locations(as_arrow(_nested(table) if isinstance(table, dict) else table))
        # As in a text file, "Text" is the column "text". New names stay as they are.
        spelled = {n: own for n in table.column_names if (own := normalised(n)) in (*known, "id")}
        table = table.rename_columns(
            [n if n in (*known, *PIECE) else spelled.get(n, n) for n in table.column_names]
        )
        if len(set(table.column_names)) < table.num_columns:
            raise DataError(f"{name} has two columns of one name: {table.column_names}.")
        found = {n: as_column(table[n]) for n in table.column_names if not n.startswith("__index")}
        columns = {n: column for n, column in found.items() if column is not None}
        for odd in found.keys() - columns.keys():
            raise DataError(
                f"{name}: {odd!r} holds {table[odd].type}, which no column can. Drop it."
            )
    if "id" not in columns:
        raise DataError(f"{name} needs a column 'id', but has {list(columns)}.")
    ids = columns.pop("id")
    ids = ids.arrow() if isinstance(ids, Strings) else pa.array(ids).cast(pa.large_string())
    later, _ = repeats(ids := pc.fill_null(ids, ""))
    if len(later) and not may_repeat:
        raise DataError(f"{name} has the id {ids[later[0]].as_py()!r} twice. Keep one row of each.")
    if not len(later):
        return ids, columns
    kept = np.delete(np.arange(len(ids)), later)
    return ids.take(kept), {n: column[kept] for n, column in columns.items()}


def _nested(columns: dict[str, Any]) -> dict[str, Any]:
    return {
        name: from_column(each, np.arange(len(each)))
        if isinstance(each, np.ndarray) and each.ndim > 1
        else each
        for name, each in columns.items()
    }


def _without_locations(table: pa.Table) -> pa.Table:
    """Of a saved corpus, only the columns that describe its records, and its pieces' starts."""
    if SHARD not in table.column_names:
        return table
    if set(PLACE) <= set(table.column_names):
        table = table.append_column(PIECE[0], table["start_seconds"])
    fields = {each.name for each in table.schema if pa.types.is_struct(each.type)}
    return table.drop_columns(
        [n for n in table.column_names if n in (*fields, *PLACE, SHARD, "sample_rate")]
    )


def parts_in(path: str) -> list[str]:
    """The Parquet files of a folder, in order. A file is its own only part, if it is one."""
    distrust(path)
    stores.forget_listings()
    if os.path.isdir(path) or (urls.is_url(path) and "." not in urls.name_of(path)):
        names = (name for name in stores.sizes_in(path) if name.endswith(".parquet"))
        return [urls.join(path, name) for name in sorted(names) if name[0] not in "._"]
    return [path] if File(path).peek(0, 4) == b"PAR1" else []


def read_part(path: str, columns: list[str] | None = None) -> pa.Table:
    parquet = import_late("pyarrow.parquet")
    file = File(path)
    try:
        with parquet.ParquetFile(file.local, page_checksum_verification=True) as opened:
            return opened.read(columns)
    except (pa.ArrowException, OSError) as error:
        raise_if_machine_fault(error, path)
        raise DataError(f"{printable(path)} is cut short or damaged: {printable(error)}") from None


def chained(parts: list[pa.Table], name: str) -> pa.Table:
    """The parts end to end. Integers become floats if need be, and a column of None any type."""
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"A column of {name} has values of two types: {printable(error)}") from None


def _from_text(path: str, options: Options, texts: Collection[str]) -> dict[str, Column]:
    if os.path.isdir(path):
        raise DataError(f"{printable(path)} has no Parquet files.")
    first = json_rows.first_line(path, options.encoding)
    if json_rows.is_json(path, first):
        entries = json_rows.read_objects(path, None, json_rows.decode, options.encoding)
        table = json_rows.tabulate(path, entries)
    elif header := find_header(list(itertools.islice(lines(path, options.encoding), 50)), ["id"]):
        table = read_delimited(path, header, options)
    else:
        raise DataError(f"{printable(path)} needs a header with a column 'id', not {first!r:.80}.")
    columns: dict[str, Column] = {}
    for name, values in table.columns.items():
        values, is_json = typed(values, "text" if name in texts else table.kinds.get(name))
        is_text = isinstance(values, pa.Array)
        columns[name] = (JsonValues if is_json else Strings).of(values) if is_text else values
    return columns
