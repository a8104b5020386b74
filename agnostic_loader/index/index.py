"""The columnar index of records that lie in files, and its form as an Arrow table."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import LoaderError, printable
from agnostic_loader.execution.history import Applied, Structure
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.kaldi.streams import unpacked_from
from agnostic_loader.index.effects import reader
from agnostic_loader.index.findings import report_of
from agnostic_loader.index.stored_field import TEXTS, FieldLayout, RemoteReads, StoredField
from agnostic_loader.schema.inference import must_be_finite
from agnostic_loader.schema.long_columns import contiguous, each_block, slices
from agnostic_loader.schema.parts import TimedParts
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.schema import Column, Field, Schema
from agnostic_loader.schema.strings import JsonValues, Strings, string_reader
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.entries import CHECKSUM_BYTES, seal
from agnostic_loader.storage.cache.folder import SPOOL, SPOOL_NAME
from agnostic_loader.storage.cache.spill import named_when_written
from agnostic_loader.storage.files import signature, signatures
from agnostic_loader.storage.paths import has_urls
from agnostic_loader.storage.remote.pieces import offers_ranges
from agnostic_loader.storage.versions import Versions

_LARGEST_INDEX_SENT = 2**29
_WORTH_MAPPING = 2**19


class Index(View):
    """One Arrow record batch. Numbers that all records share are in its metadata instead."""

    hold: leases.Hold | None = None
    """Keeps its file in the cache from being pruned."""

    def __init__(self, batch: pa.RecordBatch, path: str | None = None) -> None:
        self.batch, self._path = batch, path
        self._signature = signature(path) if path else None
        self.metadata: dict[str, Any] = json.loads(batch.schema.metadata[b"index"])
        if self.metadata.get("spooled"):
            leases.hold(spooled_files(batch), self)
        self._id = string_reader(batch["id"])
        self.storages = {name: self._storage(name) for name in self.metadata["layouts"]}
        versions = Versions(self.metadata["inputs"])
        for name, each in self.storages.items():
            each.versions = versions
            each.must_be_finite = must_be_finite(name, tuple(each.layout.row_shape))
            each.remote = RemoteReads(each.format, versions) if self.metadata["remote"] else None
        self._strings: dict[str, Callable[[int], str | None]] = {}
        self._numbers: dict[str, Array] = {}
        self._json_columns: list[str] = self.metadata.get("number_lists", [])
        columns: dict[str, Column] = {}
        for name in self.metadata["columns"]:
            key = f"column/{name}"
            if key in batch.schema.names and pa.types.is_large_string(batch[key].type):
                self._strings[name] = string_reader(batch[key])
                kind: type[Strings] = JsonValues if name in self._json_columns else Strings
                is_timed = name.endswith("parts") and name in self.metadata["whole_only"]
                columns[name] = self._column(
                    key, TimedParts if is_timed and kind is JsonValues else kind
                )
            else:
                columns[name] = self._numbers[name] = np.broadcast_to(self._values(key), len(batch))

        fields = {name: each.field(self._numbers) for name, each in self.storages.items()}
        fields |= {name: Field((), dtype) for name, dtype in self.metadata["scalars"].items()}
        origins = Strings(self._origins, len(batch))
        self.schema = Schema(self._column("id"), fields, columns, origins, self._record_files())
        self.report = report_of(self.metadata)
        # An export stores this history of the corpus that it was made from.
        exported = self.metadata.get("history", {})
        self.applied = Applied(
            transform_count=exported.get("transform_count", 0),
            holds_records=any(each.is_estimated for each in self.storages.values()),
            moved_in_time=exported.get("moved_in_time", False),
        )
        self.structure = Structure(
            frozenset(self.metadata["whole_only"]),
            are_pieces=exported.get("are_pieces", False),
            ids_may_repeat=self.metadata.get("ids_repeat", False),
            sources=tuple(exported.get("sources", ())),
            channel_options=frozenset(
                each.format.channel
                for each in self.storages.values()
                if isinstance(each.format, Audio)
            ),
            labels=tuple((name, tuple(own)) for name, own in exported.get("labels", ())),
            prefixes=tuple(exported.get("prefixes", ())),
        )

    @classmethod
    def build(
        cls,
        ids: pa.Array,
        lines: Array,
        columns: Mapping[str, pa.Array | Array],
        storages: Mapping[str, StoredField],
        metadata: Mapping[str, Any],
    ) -> "Index":
        arrays = {"id": ids, "line": lines} | {f"column/{name}": v for name, v in columns.items()}
        for name, storage in storages.items():
            arrays[f"{name}/path"] = storage.paths
            arrays |= {f"{name}/{key}": values for key, values in storage.numbers.items()}
            arrays |= {f"{name}/{key}": values for key, values in storage.extras.items()}
            for alias, original in (("least", "length"), ("length", "rows")):
                if all(each_block(np.array_equal, *map(storage.numbers.get, (alias, original)))):
                    del arrays[f"{name}/{alias}"]
        constants, booleans = {}, []
        for key, values in list(arrays.items()):
            if not isinstance(values, np.ndarray):
                continue
            if _is_constant(values):
                constants[key] = arrays.pop(key).item(0)
            elif values.dtype == bool:  # Arrow would pack them into bits, which NumPy cannot map.
                arrays[key] = contiguous(values).view(np.uint8)
                booleans.append(key)
            else:
                arrays[key] = contiguous(values)
        layouts = {name: dataclasses.asdict(storage.layout) for name, storage in storages.items()}
        found: dict[str, Any] = {
            "columns": list(columns),
            "constants": constants,
            "layouts": layouts,
        }
        remote = any(any(each_block(has_urls, s.paths.dictionary)) for s in storages.values())
        if remote and "sizes" not in metadata:
            found["sizes"] = _least_sizes(next(iter(storages.values())))
        if copies := set(spooled_files(batch := pa.record_batch(arrays))):
            found["spooled"] = True
            found["unpacked"] = {
                name: unpacked_from[name] for name in copies & unpacked_from.keys()
            }
        text = json.dumps({**metadata, **found, "booleans": booleans, "remote": remote})
        return cls(batch.replace_schema_metadata({"index": text}))

    @classmethod
    def load(cls, path: str) -> "Index":
        return cls(stored_batch(path), path)

    def save(self, path: Path) -> None:
        with named_when_written(path) as file, pa.ipc.new_file(file, self.batch.schema) as writer:
            writer.write_batch(self.batch)
        seal(path)

    def prepare(self, records: Records) -> None:
        request = records.request
        for name, stored in self.storages.items():
            records.arrays[name] = reader(stored, request)
        for name in self.metadata["scalars"]:
            records.numbers[name] = self._numbers[name][request.rows]
        if request.execution.with_columns:
            records.columns = list(map(self._columns_of, request.rows.tolist()))

    def explain_reads(self, amounts: dict[str, str]) -> list[str]:
        return [
            f"read {name} {each.explain(amounts[name])}"
            if name in amounts
            else f"{name} is not read"
            for name, each in self.storages.items()
        ]

    def provenance(self, request: Request) -> object:
        rows = request.rows
        found: list[object] = [request.keys.tolist(), list(map(self._columns_of, rows.tolist()))]
        for stored in self.storages.values():
            paths, layout = stored.places(rows).paths, json.dumps(dataclasses.asdict(stored.layout))
            numbers = [values[rows].tolist() for values in stored.numbers.values()]
            numbers += [
                stored.texts(key, rows) if key in TEXTS else values[rows].tolist()
                for key, values in stored.extras.items()
            ]
            found += [layout, numbers, paths, signatures(list(dict.fromkeys(paths)))]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the path of the cached file, or the content if that file has been replaced."""
        if self._path and signature(self._path) == self._signature:
            return _reopen, (self._path, self._signature)
        return Index, (self.batch,)

    def reduce_with_content(self) -> tuple[Any, ...]:
        """As `__reduce__`, for hosts that share no folder with this one."""
        is_small = self.batch.nbytes <= _LARGEST_INDEX_SENT
        return (Index, (self.batch,)) if is_small else self.__reduce__()

    @property
    def lines(self) -> Array:
        """Each record's line number in its manifest, from 1, or 0 if it has none."""
        return np.broadcast_to(self._values("line"), len(self.batch))

    def _columns_of(self, row: int) -> Record:
        record: Record = {"id": self._id(row)}
        for name, strings in self._strings.items():
            record[name] = strings(row)
        for name in self._json_columns:
            record[name] = JsonValues.value_of(record[name])
        for name, numbers in self._numbers.items():
            record[name] = numbers.item(row)
        return record

    def _column(self, key: str, kind: type[Strings] = Strings) -> Strings:
        # It refers to the index rather than its array, so that a pickle holds a path, not the text.
        fetch, pick = functools.partial(self._take, key), functools.partial(self._pick, key)
        return kind(fetch, len(self.batch), (self._path, self._signature, key), pick)

    def _pick(self, key: str, rows: Array) -> list[str | None]:
        read = self._id if key == "id" else self._strings[key.removeprefix("column/")]
        return list(map(read, rows.tolist()))

    def _take(self, key: str, rows: Array) -> pa.Array:
        return self.batch[key].take(rows)

    def _files(self, codes: Array) -> pa.Array:
        return next(iter(self.storages.values())).paths.dictionary.take(codes)

    def _record_files(self) -> RecordFiles | None:
        if not self.storages:
            return None
        stored, is_remote = next(iter(self.storages.values())), self.metadata["remote"]
        files = Strings(self._files, len(stored.paths.dictionary))
        sizes = np.broadcast_to(self.metadata.get("sizes", 0), len(files))
        have_ranges = np.broadcast_to(False, len(files))
        if is_remote and stored.format.has_ranges and self.metadata["sizes"]:
            have_ranges = np.array(list(map(offers_ranges, files))) & (sizes > 0)
        return RecordFiles(stored.paths.indices.to_numpy(), files, sizes, is_remote, have_ranges)

    def _values(self, key: str) -> Any:
        if key in self.batch.schema.names:
            values = self.batch[key].to_numpy()
            return values.view(bool) if key in self.metadata["booleans"] else values
        return self.metadata["constants"][key]

    def _storage(self, name: str) -> StoredField:
        keys = [*self.batch.schema.names, *self.metadata["constants"]]
        stored = [key.removeprefix(f"{name}/") for key in keys if key.startswith(f"{name}/")]
        numbers = {
            key: self.batch[f"{name}/{key}"] if key in TEXTS else self._values(f"{name}/{key}")
            for key in stored
            if key != "path"
        }
        layout = FieldLayout(**self.metadata["layouts"][name])
        return StoredField(layout, self.batch[f"{name}/path"], **numbers)

    def _origins(self, rows: Array) -> pa.Array:
        lines = self.lines
        paths = [storage.paths for storage in self.storages.values()][:1]
        origins = [
            format_origin(self.metadata["origin"], lines[row], *(p[row].as_py() for p in paths))
            for row in rows.tolist()
        ]
        return pa.array(origins, pa.large_string())


def stored_batch(path: str) -> pa.RecordBatch:
    """Loads a file that passed `is_intact`. Arrow trusts its offsets, so damage could crash."""
    # A process may have only so many maps, and a glob has an index for each of its files.
    opened = pa.memory_map if os.path.getsize(path) >= _WORTH_MAPPING else pa.OSFile
    with opened(path) as file:
        return pa.ipc.open_file(file.read_buffer(file.size() - CHECKSUM_BYTES)).get_batch(0)


def spooled_files(batch: pa.RecordBatch) -> Iterator[str]:
    """The names of the copies in the cache that an index reads."""

    def names(paths: pa.Array) -> list[str]:
        likely = paths.filter(pc.match_substring(paths, f"/{SPOOL}/"))
        found = pc.extract_regex(likely, f"/{SPOOL}/(?P<name>{SPOOL_NAME})$").drop_null()
        return list(found.field("name").to_pylist())

    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            for block in each_block(names, column.dictionary):
                yield from block


def _least_sizes(stored: StoredField) -> list[int] | int:
    """A lower bound on each archive's size, from its last record. 0 if there are no archives."""
    offsets, sizes = stored.numbers["offset"], stored.numbers["size"]
    if not offsets.any():
        return 0
    ends, codes = np.zeros(len(stored.paths.dictionary), np.int64), stored.paths.indices.to_numpy()
    for rows in slices(len(codes)):
        np.maximum.at(ends, codes[rows], offsets[rows] + sizes[rows].clip(0))
    least: list[int] = ends.tolist()
    return least


def format_origin(listing: str, line: int, path: str = "") -> str:
    if not line and path.startswith(listing):
        return printable(path)
    listed = f"{listing}:{line}" if line else listing
    return printable(f"{listed}, {path}" if path and not path.endswith(listing) else listed)


def _is_constant(values: Array) -> bool:
    values = values if values.strides[0] else values[:1]
    return bool(values.size and values.min() == values.max())


def _reopen(path: str, expected: tuple[int, int, int]) -> Index:
    if signature(path) != expected:
        raise LoaderError(
            f"The cached index {printable(path)} is missing here, or was rebuilt after this "
            "corpus was pickled. Open the corpus again."
        )
    return Index.load(path)
