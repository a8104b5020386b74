"""Writing a saved corpus: a Parquet file with the records' columns, and where their values lie.

Each field that lies in files is a column of structs. `sources/containers/saved.py` reads it.
"""

import dataclasses
import json
import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.locations import Located, locations
from agnostic_loader.errors import UsageError, printable
from agnostic_loader.execution.view import View
from agnostic_loader.index import secrets
from agnostic_loader.index.index import Index
from agnostic_loader.index.parquet import index_writer
from agnostic_loader.index.stored_field import EXTRAS, NUMBERS, TEXTS
from agnostic_loader.schema.groups import group_rows
from agnostic_loader.schema.schema import Field
from agnostic_loader.schema.strings import JsonValues, Strings
from agnostic_loader.storage.cache.folder import SPOOL, is_spooled
from agnostic_loader.storage.files import signatures
from agnostic_loader.storage.paths import relative_to
from agnostic_loader.storage.urls import folder_of, is_url, name_of
from agnostic_loader.storage.versions import leads_of, sample_of
from agnostic_loader.storage.writing import Existing
from agnostic_loader.tables.arrow_rows import from_column
from agnostic_loader.tables.keyed import SHARD

SAVED_VERSION = 1
_TEXT, _INTEGER, _FLOAT = pa.large_string(), pa.int64(), pa.float64()
_LOCATION = pa.struct(
    {"path": _TEXT, "start_seconds": _FLOAT, "seconds": _FLOAT}  # The times are for people.
    | dict.fromkeys(("layout", "first", "frames", "least_frames", "lead"), _INTEGER)
    | {"frame_rate": _FLOAT}
    | {
        name: _TEXT if name in TEXTS else _FLOAT if name.endswith("rate") else _INTEGER
        for name in (*NUMBERS, *EXTRAS)
    }
)


def is_saved(schema: pa.Schema) -> bool:
    return SHARD in schema.names


def save(view: View, path: str, existing: Existing) -> None:
    schema, files = view.schema, _Files(view, folder_of(path))
    if SHARD in schema.columns:
        raise UsageError(f"A saved corpus needs the name {SHARD!r}. Rename that column.")
    columns = {name: schema.column(name) for name in ("id", *schema.columns)}
    columns[SHARD] = (
        schema.record_files.codes if schema.record_files else np.broadcast_to(0, view.size)
    )
    located = [name for name in schema.fields if name not in columns]
    types = {name: from_column(column, np.arange(1)).type for name, column in columns.items()}
    arrow_schema = pa.schema(types | dict.fromkeys(located, _LOCATION))
    about = _about(view) | {"layouts": files.layouts, "archives": files.archives}
    with index_writer(path, arrow_schema, about, existing) as writer:
        for rows, found in locations(view):
            block = [from_column(column, rows) for column in columns.values()]
            block += [
                files.column(schema.fields[n].take(rows), found[n], len(rows)) for n in located
            ]
            writer.write_table(pa.table(block, arrow_schema))


def _about(view: View) -> dict[str, Any]:
    schema, structure = view.schema, view.structure
    fields = {
        name: {
            "shape": field.shape,
            "dtype": np.dtype(field.dtype).name,
            "varies": field.lengths is not None,
            "is_exact": field.min_lengths is None,
            "timeline": field.timeline,
            "unpadded": field.length_column and [field.length_column, field.duration.rate],
            "may_be_absent": bool(field.lengths is not None and field.absent.any()),
        }
        for name, field in schema.fields.items()
    }
    return {
        "saved": SAVED_VERSION,
        "columns": list(schema.columns),
        "json": [name for name, each in schema.columns.items() if isinstance(each, JsonValues)],
        "fields": fields,
        "identities": view.applied.identities,
        "transform_count": view.applied.transform_count,
        "moved_in_time": view.applied.moved_in_time,
        "whole_only": sorted(structure.whole_only),
        "channel_options": sorted(structure.channel_options, key=str),
        **{
            name: getattr(structure, name)
            for name in ("are_pieces", "ids_may_repeat", "sources", "labels", "prefixes")
        },
    }


class _Files:
    """Turns locations into a column, and gathers the layouts and archives that it refers to."""

    def __init__(self, view: View, folder: str) -> None:
        self._folder, self._numbers = folder, dict[str, int]()
        self.layouts: list[dict[str, Any]] = []
        self.archives: dict[str, list[int | None]] = {}
        """The size, `sample_of` and time of each file whose offsets a rewrite would spoil."""
        self._owners = {
            id(stored): (index, name)
            for index in view.all_views()
            if isinstance(index, Index)
            for name, stored in index.storages.items()
        }

    def column(self, field: Field, found: list[Located], count: int) -> pa.StructArray:
        parts = [part for each in found for part in self._parts(each)]
        tables = [pa.schema(_LOCATION).empty_table(), *(table for _, table in parts)]
        places = np.full(count, -1)
        if parts:
            records = np.concatenate([records for records, _ in parts])
            places[records] = np.arange(len(records))
        table = pa.concat_tables(tables, promote_options="permissive")
        table = table.take(pa.array(places, mask=places < 0))
        values = {name: table[name].combine_chunks() for name in table.column_names}
        if field.lengths is not None:
            values |= {"frames": field.upper, "least_frames": field.lower}
        if field.rate is not None:
            rates = values["frame_rate"] = np.broadcast_to(field.rate, count)
            values["seconds"] = field.upper / rates
            values["start_seconds"] = pc.add(
                values["start_seconds"], pc.divide(values["first"], rates)
            )
        return pa.StructArray.from_arrays(
            [pa.array(values[each.name], each.type) for each in _LOCATION], fields=_LOCATION
        )

    def _parts(self, found: Located) -> list[tuple[Array, pa.Table]]:
        """Values that were copied into the cache get their place in the original file."""
        stored, rows = found.stored, found.rows
        index, name = self._owners[id(stored)]
        paths = stored.paths.take(rows).dictionary_decode().cast(_TEXT)
        numbers = {
            key: values.take(rows) if key in TEXTS else values[rows]
            for key, values in (stored.numbers | stored.extras).items()
        }
        starts = numbers["start"] / np.where(numbers["rate"] > 0, numbers["rate"], np.inf)
        table = pa.table(
            numbers | {"part": found.parts, "first": found.firsts, "start_seconds": starts}
        )
        layout = dataclasses.asdict(stored.layout) | {"hint": "", "row_shape": found.row_shape}
        layout |= {"unpadded": None, "extras": list(stored.extras)}
        maybe = pc.unique(paths.filter(pc.match_substring(paths, f"/{SPOOL}/"))).to_pylist()
        copies = pa.array(list(filter(is_spooled, maybe)), _TEXT)
        is_copy, parts = np.asarray(pc.is_in(paths, copies)), []
        for chosen in (mask for mask in (~is_copy, is_copy) if mask.any()):
            own, files, how = table.filter(chosen), paths.filter(chosen), None
            if chosen is is_copy:
                files = _originals(index, copies).take(pc.index_in(files, copies))
                how = index.metadata.get("copy", {"kind": "gzip"})
            if how and how["kind"] != "gzip":  # A copy's offsets may differ in a later release.
                lines, how = index.lines[rows[chosen]], {"field": name} | how
                own = own.drop_columns("offset").append_column("offset", [lines])
            self._note(
                files if how else files.filter(pc.greater(own["offset"], 0).combine_chunks())
            )
            own = own.append_column(
                "lead", [self._leads(files, own["offset"].to_numpy() * (not how))]
            )
            number = np.full(len(own), self._number_of(layout | {"copy": how}))
            own = own.append_column("path", self._written(files)).append_column("layout", [number])
            parts.append((found.records[chosen], own))
        return parts

    def _number_of(self, layout: dict[str, Any]) -> int:
        number = self._numbers.setdefault(json.dumps(layout, sort_keys=True), len(self.layouts))
        self.layouts[number : number + 1] = [layout]
        return number

    def _written(self, paths: pa.Array) -> pa.Array:
        return relative_to(secrets.require_none(paths), self._folder)

    def _note(self, archives: pa.Array) -> None:
        paths = pc.unique(archives)
        pairs = zip(self._written(paths).to_pylist(), paths.to_pylist(), strict=True)
        new = {name: path for name, path in pairs if name not in self.archives}
        for (name, path), (size, time, *_) in zip(
            new.items(), signatures([*new.values()]), strict=True
        ):
            is_local = size >= 0 and not is_url(path)
            self.archives[name] = [size, sample_of(path), time] if is_local else [size, None]

    def _leads(self, files: pa.Array, offsets: Array) -> Array:
        leads, (inside,) = np.zeros(len(offsets), np.int64), (offsets > 0).nonzero()
        for path, rows in zip(
            *group_rows(Strings.of(files.take(inside))), strict=bool(len(inside))
        ):
            if os.path.isfile(path):
                leads[inside[rows]] = leads_of(path, offsets[inside[rows]])
        return leads


def _originals(index: Index, copies: pa.Array) -> pa.Array:
    """The container or gzipped file that each of those copies was made from."""
    known = index.metadata.get("unpacked", {}) | index.metadata.get("copies", {})
    found = [known.get(name_of(copy)) for copy in copies.to_pylist()]
    if None in found:
        raise UsageError(
            f"save() cannot hold the records of {printable(index.metadata['origin'])}, which come "
            "from a command or from memory, and lie only in the cache. Write them with al.export."
        )
    return pa.array(found, _TEXT)
