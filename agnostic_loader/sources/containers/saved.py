"""Opening the file that `Corpus.save` writes. `corpus/saving.py` has its columns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.columns import WithColumns
from agnostic_loader.corpus.saving import SAVED_VERSION
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.common import Combined, Constant
from agnostic_loader.execution.history import UNINDEXED, Applied, Dropped, Structure
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.formats.kaldi.streams import unpacked
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.findings import Findings
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs
from agnostic_loader.index.parquet import opened_index
from agnostic_loader.index.stored_field import NUMBERS, FieldLayout, StoredField
from agnostic_loader.schema.groups import occurrences, rows_by_code
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.sources.containers import tfds
from agnostic_loader.sources.containers.exports import with_rules
from agnostic_loader.storage import urls
from agnostic_loader.storage.cache.downloads import distrust
from agnostic_loader.storage.files import signature, signatures
from agnostic_loader.storage.versions import leads_of, sample_of
from agnostic_loader.tables.arrow_rows import as_column
from agnostic_loader.tables.keyed import SHARD
from agnostic_loader.tables.options import Options

_WAY_OUT = (
    "If another program has rewritten it, the records' locations are lost. Choose records with "
    "select() or filter(), add columns with with_columns(), and save again."
)
_PLACES = ("layout", "first", "frames", "least_frames", "frame_rate")


Opener = Callable[[str, Options], Index]


def open_saved(path: str, options: Options, open_parquet: Opener) -> View:
    if options.columns or options.channel:
        raise UsageError(
            f"{printable(path)} is a saved corpus, whose columns and channels are settled. It "
            "takes only on_error=, split=, root= and rewrite=."
        )
    view: View = (saved := _Saved(file := _File(path, options, open_parquet)))
    if arrays := [name for name in saved.about["columns"] if name not in view.schema.columns]:
        columns: Any = {name: as_column(file.content[0][name]) for name in arrays}
        view = WithColumns(view, columns, fields=saved.about["fields"])
    if faults := saved.faults(finds_missing=options.on_error == "drop"):
        if options.on_error == "raise":
            raise DataError(next(iter(faults.values())))
        named = tuple(f"{view.schema.where(row)}: {fault}" for row, fault in faults.items())
        kept = np.delete(np.arange(view.size), list(faults))
        view = Selected(view, kept, Dropped(UNINDEXED, len(named), view.size, named))
    return with_rules(view)


class _File:
    """A saved file, from which cached indexes are built. It is read only if one is missing."""

    def __init__(self, path: str, options: Options, open_parquet: Opener) -> None:
        distrust(path := urls.absolute(path))
        self.path, self._openers = path, {"parquet": open_parquet, "tfds": tfds.open_shard}
        self._rule = options.rule(urls.folder_of(path))
        self._key = "saved", path, signature(path), self._rule

    @functools.cached_property
    def content(self) -> tuple[pa.Table, dict[str, Any]]:
        with opened_index(self.path, _WAY_OUT) as (file, about):
            if (version := about["saved"]) > SAVED_VERSION:
                raise DataError(
                    f"{printable(self.path)} has format version {version}, but this release reads "
                    f"version {SAVED_VERSION}. Upgrade agnostic-loader."
                )
            return file.read(), about

    def index(self, name: str, *arguments: Any) -> Index:
        return cached_index((*self._key, name, *arguments), lambda: getattr(self, name)(*arguments))

    def columns(self) -> Index:
        table, about = self.content
        flat = [name for name in about["columns"] if not table[name].type.num_fields]
        scalars = {n: f["dtype"] for n, f in about["fields"].items() if n in flat}
        own = {key: value for key, value in about.items() if key not in ("archives", "layouts")}
        return self._built(
            table["id"].combine_chunks(),
            {name: _plain(table[name]) for name in flat},
            {},
            Inputs(),
            saved=own,
            scalars=scalars,
            number_lists=about["json"],
            whole_only=about["whole_only"],
        )

    def places(self) -> Index:
        """For each record, its row in the index of its layout, and the part of it that it keeps."""
        table, about = self.content
        found = {SHARD: np.unique(_plain(table[SHARD]), return_inverse=True)[1]}
        layouts = {}
        for name in (name for name in about["fields"] if name not in about["columns"]):
            for key in _PLACES:
                values = pc.struct_field(table[name], key).fill_null(-1 if key == "layout" else 0)
                found[f"{name}/{key}"] = _plain(values)
            numbers, found[f"{name}/layout"] = np.unique(
                found[f"{name}/layout"], return_inverse=True
            )
            found[f"{name}/row"] = occurrences(found[f"{name}/layout"])
            layouts[name] = numbers.tolist()
        return self._built(_nameless(len(table)), found, {}, Inputs(), numbers=layouts)

    def values(self, name: str, number: int) -> Index:
        """The records whose field `name` has that layout."""
        (table, about), inputs = self.content, Inputs()
        rows = table[name].filter(pc.equal(pc.struct_field(table[name], "layout"), number))
        described = dict(about["layouts"][number])
        copy, keys = described.pop("copy"), (*NUMBERS, *described.pop("extras"))
        layout = dataclasses.replace(
            FieldLayout(**described), hint=Message(self._rule.hint()).dump()
        )
        numbers = {key: _plain(pc.struct_field(rows, key)) for key in keys}
        coded = pc.struct_field(rows, "path").combine_chunks().dictionary_encode()
        files, codes = self._rule.resolve(coded.dictionary), coded.indices.to_numpy()
        changed, more = self._changed(coded, files, rows, inputs, is_copy=bool(copy)), {}
        lines = numbers["offset"]
        if copy:
            originals = files.to_pylist()
            copies = self._copies(originals, codes, numbers, copy, changed)
            more = {
                "copy": copy,
                "copies": dict(zip(map(urls.name_of, copies), originals, strict=True)),
            }
            inputs.watch(*copies)
            files = pa.array(copies, pa.large_string())
        if np.array_equal(numbers["least"], numbers["length"]):
            del numbers["least"]
        stored = StoredField(
            layout, pa.DictionaryArray.from_arrays(coded.indices, files), **numbers
        )
        more["changed"] = list(changed.items())
        return self._built(
            _nameless(len(rows)), {}, {name: stored}, inputs, lines if copy else 0, **more
        )

    def _changed(
        self, coded: pa.Array, files: pa.Array, rows: pa.Array, inputs: Inputs, *, is_copy: bool
    ) -> dict[int, str]:
        """The fault of each archive that is not as it was, by its position in `files`."""
        archives, changed, written = self.content[1]["archives"], {}, coded.dictionary
        by_file = functools.cache(lambda: rows_by_code(coded.indices.to_numpy()))
        column = functools.cache(lambda key: _plain(pc.struct_field(rows, key)))

        def have_moved(code: int, path: str) -> bool:
            own = by_file()[code]
            return bool((leads_of(path, column("offset")[own]) != column("lead")[own]).any())

        codes = np.flatnonzero(pc.is_in(written, pa.array(list(archives), pa.large_string())))
        inputs.watch(*(paths := list(map(urls.absolute, files.take(codes).to_pylist()))))
        for code, path in zip(codes.tolist(), paths, strict=True):
            (size, sample, *time), found = archives[written[code].as_py()], inputs[path][0]
            if found < 0 and is_copy:
                changed[code] = Message(
                    f"{printable(path)} does not exist.", self._rule.hint()
                ).dump()
            elif found >= 0 and (
                found != size
                or not (sample is None or urls.is_url(path) or sample == sample_of(path))
                # A copy has another time too, so only the records' own places can tell.
                or (
                    time not in ([], [inputs[path][1]])
                    and not is_copy
                    and not urls.is_url(path)
                    and have_moved(code, path)
                )
            ):
                changed[code] = (
                    f"{printable(path)} has changed since {printable(self.path)} was saved, so the "
                    "records are no longer where they were. Open it, and save them again."
                )
        return changed

    def _copies(
        self, paths: list[str], codes: Array, numbers: Any, how: Any, changed: dict[int, str]
    ) -> list[str]:
        """Copies values into the cache again. In a container, `offset` is the record's row."""
        lines, copies = numbers["offset"], list(map(urls.absolute, paths))
        numbers |= {key: numbers[key].copy() for key in ("offset", "size")}
        for code, (path, rows) in enumerate(zip(copies, rows_by_code(codes), strict=True)):
            if code in changed:
                continue
            if how["kind"] == "gzip":
                copies[code] = unpacked(path)
                continue
            index = self._openers[how["kind"]](path, Options(on_error="drop", **how["options"]))
            stored, own = index.storages[how["field"]], index.lines.searchsorted(lines[rows])
            if not np.array_equal(index.lines.take(own, mode="clip"), lines[rows]):
                raise DataError(f"Some saved records can no longer be read from {printable(path)}.")
            for key in ("offset", "size"):
                numbers[key][rows] = stored.numbers[key][own]
            (copies[code],) = stored.paths_of(own[:1])
        return copies

    def _built(
        self,
        ids: pa.Array,
        columns: Any,
        storages: Any,
        inputs: Inputs,
        lines: Any = 0,
        **more: Any,
    ) -> Index:
        findings = dataclasses.asdict(Findings("a saved corpus"))
        metadata = {"origin": self.path, "inputs": inputs, "findings": findings, "dropped": []}
        metadata |= {"scalars": {}, "whole_only": [], **more}
        return Index.build(ids, np.broadcast_to(lines, len(ids)), columns, storages, metadata)


def _plain(column: pa.ChunkedArray) -> Any:
    return column.combine_chunks() if pa.types.is_large_string(column.type) else column.to_numpy()


def _nameless(count: int) -> pa.Array:
    return pa.repeat(pa.scalar("", pa.large_string()), count)


class _Saved(View):
    """Its inputs are an index of the columns, and one for each layout of each field."""

    def __init__(self, file: _File) -> None:
        self._columns, places = file.index("columns"), file.index("places")
        self.about = about = self._columns.metadata["saved"]
        self._places: Any = places.schema.columns
        self._indexes = {
            name: [None if n < 0 else file.index("values", name, n) for n in numbers]
            for name, numbers in places.metadata["numbers"].items()
        }
        self.inputs = [
            Input(index, "the saved records", [Need(name, name)])
            for name, indexes in self._indexes.items()
            for index in indexes
            if index
        ]
        own = self._columns.schema
        fields = dict(own.fields) | {name: self._field(name) for name in self._indexes}
        fields = {name: fields[name] for name in about["fields"] if name in fields}
        self.schema = Schema(own.ids, fields, own.columns, own.origins, self._record_files())
        self.report, self._are_cut = self._columns.report, list(filter(self._is_cut, self._indexes))
        self.applied = Applied(
            tuple(about["identities"]),
            about["transform_count"],
            holds_records=any(each.view.applied.holds_records for each in self.inputs),
            moved_in_time=about["moved_in_time"],
        )
        self.structure = Structure(
            frozenset(about["whole_only"]),
            about["are_pieces"],
            about["ids_may_repeat"],
            tuple(about["sources"]),
            tuple((name, tuple(own)) for name, own in about["labels"]),
            frozenset(about["channel_options"]),
            tuple(about["prefixes"]),
        )

    def input_requests(self, records: Records) -> list[InputRequest]:
        request = records.request
        own = dataclasses.replace(
            request, are_for_pieces=request.are_for_pieces or bool(self._are_cut)
        )
        asked = [InputRequest(self._columns, request, np.arange(len(request)))]
        for name, indexes in self._indexes.items():
            layouts, rows = (
                self._places[f"{name}/{key}"][request.rows] for key in ("layout", "row")
            )
            for number in np.unique(layouts).tolist():
                if index := indexes[number]:
                    owners = np.flatnonzero(layouts == number)
                    asked.append(InputRequest(index, own[owners].at(rows[owners]), owners))
        return asked

    def prepare(self, records: Records) -> None:
        request, (own, *inputs) = records.request, records.inputs
        records.columns, records.numbers = own.columns, own.numbers
        for name in self._indexes:
            field, found = (
                self.schema.fields[name],
                [each for each in inputs if name in each.arrays],
            )
            parts: list[Operation] = [each.arrays[name] for each in found]
            # Records that lack the field share one empty record, which comes last.
            places = np.full(len(request), count := sum(len(each.owners) for each in found))
            if found:
                places[np.concatenate([each.owners for each in found])] = np.arange(count)
            if count < len(request):
                parts.append(Constant(request[:1], np.zeros(1, int), field.row_shape, field.dtype))
            records.arrays[name] = (
                parts[0] if count and len(parts) == 1 else Combined(request, parts, places)
            )
            if name in self._are_cut:
                firsts = self._places[f"{name}/first"][request.rows]
                records.cut(name, firsts, firsts + field.upper[request.rows])

    def provenance(self, request: Request) -> object:
        return [values[request.rows].tolist() for values in self._places.values()]

    def faults(self, *, finds_missing: bool) -> dict[int, str]:
        """The records whose archives have changed, and if asked those whose files are missing."""
        found: dict[int, str] = {}
        for name, indexes in self._indexes.items():
            for number, index in ((n, each) for n, each in enumerate(indexes) if each):
                paths, changed = index.storages[name].paths, dict(index.metadata["changed"])
                files = paths.dictionary.to_pylist() if finds_missing else []
                for code, (size, *_) in enumerate(signatures(files)):
                    if size < 0:
                        changed.setdefault(code, f"{printable(files[code])} does not exist.")
                if changed:
                    pairs = zip(
                        self._rows_of(name, number).tolist(), paths.indices.to_pylist(), strict=True
                    )
                    found |= {
                        row: Message.load(changed[code]) for row, code in pairs if code in changed
                    }
        return dict(sorted(found.items()))

    def _rows_of(self, name: str, number: int) -> Array:
        return np.flatnonzero(self._places[f"{name}/layout"] == number)

    def _is_cut(self, name: str) -> bool:
        if (lengths := self.schema.fields[name].lengths) is None:
            return False
        return any(
            index
            and not np.array_equal(index.schema.fields[name].upper, lengths[self._rows_of(name, n)])
            for n, index in enumerate(self._indexes[name])
        )

    def _field(self, name: str) -> Field:
        about = self.about["fields"][name]
        if not about["varies"]:
            return Field(tuple(about["shape"]), about["dtype"])
        upper, lower, rates = (self._places[f"{name}/{key}"] for key in _PLACES[2:])
        field = Field(
            tuple(about["shape"]),
            about["dtype"],
            upper,
            None if about["is_exact"] else lower,
            rates if rates[0] else None,
            _timeline=about["timeline"],
            _absent=upper == 0 if about["may_be_absent"] else None,
        )
        if not about["unpadded"]:
            return field
        column, rate = about["unpadded"]
        lengths = np.asarray(self._columns.schema.columns[column])
        return field.padded_from(Field(lengths=lengths, rate=rate), column)

    def _record_files(self) -> RecordFiles | None:
        for name, indexes in self._indexes.items():
            parts = [index.schema.record_files if index else None for index in indexes]
            layouts, shards = self._places[f"{name}/layout"], self._places[SHARD]
            counts = np.bincount(layouts)
            if not (files := RecordFiles.chained(parts, counts.tolist())):
                continue
            example = np.empty(shards.max() + 1, np.int64)  # A record of each shard.
            example[shards] = np.arange(len(shards))
            rows = (counts.cumsum() - counts)[layouts[example]] + self._places[f"{name}/row"][
                example
            ]
            own = files.codes[rows]
            return RecordFiles(
                shards,
                files.paths.take(own),
                files.sizes[own],
                files.any_remote,
                files.have_ranges[own],
            )
        return None
