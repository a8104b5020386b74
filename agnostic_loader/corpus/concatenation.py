"""The view of several corpora end to end."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from agnostic_loader.aliases import Record
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import History, Reading, View
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.schema import Column, Field, Schema
from agnostic_loader.schema.strings import Strings, repeats


class Concatenation(View):
    def __init__(
        self,
        parts: Sequence[View],
        names: Sequence[str] | Sequence[int] | None = None,
        prefixes: Sequence[str] | None = None,
    ) -> None:
        """With `names`, each record gets its part's name as `source`."""
        if any(part.history.are_pieces for part in parts):
            parts = [part if part.history.are_pieces else _OnePiece(part) for part in parts]
        self._parts, self._names = parts, names
        self._prefixes = prefixes or [""] * len(parts)
        self._starts = [0, *itertools.accumulate(len(part.schema) for part in parts)]
        # A part with no records has no say in shapes: an empty selection keeps no rate.
        filled = [pair for pair in zip(parts, self._prefixes, strict=True) if len(pair[0].schema)]
        schemas = [_prefixed(part, prefix) for part, prefix in filled] or [parts[0].schema]
        columns = _columns(schemas)
        if names is not None:
            owners = np.repeat(np.arange(len(parts)), np.diff(self._starts))
            named = isinstance(names[0], str)
            columns["source"] = Strings.of(map(str, names)).take(owners) if named else owners
        self.schema = Schema(
            Strings.chained([schema.ids for schema in schemas]),
            _fields(schemas),
            columns,
            Strings.chained([schema.origins for schema in schemas]),
            RecordFiles.chained(
                [schema.record_files for schema in schemas], list(map(len, schemas))
            ),
        )
        self._partial = sorted({n for schema in schemas for n in schema.columns} - set(columns))
        self._refuse_collisions([schema.ids for schema in schemas])

        self.history = _history([part.history for part in parts], names)

    def read(self, row: int, reading: Reading) -> Record:
        number = bisect.bisect_right(self._starts, row) - 1
        prefix = self._prefixes[number]
        # Copies of one corpus differ only by prefix, and must not share their random draws.
        record = self._parts[number].read(row - self._starts[number], reading.varied(prefix))
        record["id"] = prefix + record["id"]
        if self.history.are_pieces:
            record["source_id"] = prefix + record["source_id"]
        if self._names is not None:
            record["source"] = self._names[number]
        for name in self._partial:
            record.pop(name, None)
        return record

    def _refuse_collisions(self, ids: list[Strings]) -> None:
        # A part may repeat a record of its own by select(); only other parts collide with it.
        later, first = repeats(self.schema.ids.arrow())
        ends = np.cumsum([len(part) for part in ids])
        across = np.searchsorted(ends, later, "right") != np.searchsorted(ends, first, "right")
        if across.any():
            raise DataError(
                f"{self.schema.where(later[across][0])} has the id of "
                f"{self.schema.where(first[across][0])}; {across.sum():,} id(s) collide. Open the "
                "corpora one by one, and join them with al.concat(..., prefixes=['a-', 'b-'])."
            )


class _OnePiece(View):
    """Whole records that are to stand among pieces."""

    def __init__(self, parent: View) -> None:
        self._parent, old = parent, parent.schema
        zeros = np.zeros(len(old), np.int64)
        place = {"source_id": old.ids, "start": zeros, "start_seconds": zeros.astype(float)}
        self.schema = dataclasses.replace(old, columns={**old.columns, **place})  # type: ignore[dict-item]
        self.history = dataclasses.replace(parent.history, are_pieces=True)

    def read(self, row: int, reading: Reading) -> Record:
        record = self._parent.read(row, reading)
        return record | {"source_id": record["id"], "start": 0, "start_seconds": 0.0}


def _prefixed(part: View, prefix: str) -> Schema:
    schema = part.schema
    if not prefix:
        return schema
    columns = dict(schema.columns)
    if part.history.are_pieces:
        columns["source_id"] = Strings.of(columns["source_id"]).joined(prefix)
    return dataclasses.replace(schema, ids=schema.ids.joined(prefix), columns=columns)


def _columns(schemas: list[Schema]) -> dict[str, Column]:
    """Strings that a part lacks are None there. Numbers that a part lacks are left out."""
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.columns):
        present = [schema.columns[name] for schema in schemas if name in schema.columns]
        if any(isinstance(column, Strings) for column in present):
            columns[name] = Strings.chained([_strings_or_none(schema, name) for schema in schemas])
        elif len(present) == len(schemas):
            columns[name] = np.concatenate(present)
    return columns


def _strings_or_none(schema: Schema, name: str) -> Strings:
    if isinstance(column := schema.columns.get(name), Strings):
        return column
    if column is not None:  # Numbers here, but strings in another part.
        return Strings.of(map(str, column.tolist()))
    return Strings.of(pa.nulls(1, pa.large_string())).take(np.broadcast_to(0, len(schema)))


def _fields(schemas: list[Schema]) -> dict[str, Field]:
    def outline(schema: Schema) -> object:
        return {
            name: (field.shape, field.dtype, field.lengths is None, field.rate is None)
            for name, field in schema.fields.items()
        }

    for schema in schemas[1:]:
        if outline(schema) != outline(schemas[0]):
            first, other = (
                f"{s.where(0)} has " + ", ".join(f"{n}: {f}" for n, f in s.fields.items())
                for s in (schemas[0], schema)
            )
            raise UsageError(
                f"Corpora must have the same fields to be joined: {first}, but {other}."
            )
    fields = dict(schemas[0].fields)
    for name, field in fields.items():
        if field.lengths is None:
            continue
        parts = [schema.fields[name] for schema in schemas]
        exact = all(part.min_lengths is None for part in parts)
        rates = [np.broadcast_to(part.rate, len(part.upper)) for part in parts]
        fields[name] = dataclasses.replace(
            field,
            lengths=np.concatenate([part.upper for part in parts]),
            min_lengths=None if exact else np.concatenate([part.lower for part in parts]),
            rate=None if field.rate is None else np.concatenate(rates),
        )
    return fields


def _history(parts: list[History], names: Sequence[str] | Sequence[int] | None) -> History:
    pipelines = [" ".join(part.built_ins) for part in parts]
    return History(
        dropped=tuple(entry for part in parts for entry in part.dropped),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        built_ins=(f"[{' | '.join(pipelines)}]",) if any(pipelines) else (),
        transform_count=max(part.transform_count for part in parts),
        runs_user_code=any(part.runs_user_code for part in parts),
        whole_only=frozenset(name for part in parts for name in part.whole_only),
        tokenized=frozenset(name for part in parts for name in part.tokenized),
        are_pieces=any(part.are_pieces for part in parts),
        moved_in_time=any(part.moved_in_time for part in parts),
        sources=tuple(names or ()),
    )
