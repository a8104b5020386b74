"""The view of several corpora end to end."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from agnostic_loader.corpus.view import History, Reading, View
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.records.rows import Record
from agnostic_loader.records.schema import Column, Field, Schema
from agnostic_loader.records.strings import Strings, repeats


class Chain(View):
    def __init__(
        self,
        parts: Sequence[View],
        names: Sequence[str] | Sequence[int] | None = None,
        prefixes: Sequence[str] | None = None,
    ) -> None:
        """With `names`, each record gets its part's name as `source`."""
        self._parts, self._names = parts, names
        self._prefixes = prefixes or [""] * len(parts)
        self._starts = [0, *itertools.accumulate(len(part.schema) for part in parts)]
        # A part with no records has no say in shapes: an empty selection keeps no rate.
        filled = [pair for pair in zip(parts, self._prefixes, strict=True) if len(pair[0].schema)]
        schemas = [_prefixed(part.schema, prefix) for part, prefix in filled] or [parts[0].schema]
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
        )
        self._partial = sorted({n for schema in schemas for n in schema.columns} - set(columns))
        self._refuse_collisions([schema.ids for schema in schemas])

        histories = [part.history for part in parts]
        self.history = History(
            tuple(entry for history in histories for entry in history.dropped),
            tuple(dict.fromkeys(note for history in histories for note in history.notes)),
            tuple(name for history in histories for name in history.built_ins),
            max(history.transform_count for history in histories),
            any(history.runs_user_code for history in histories),
            frozenset(name for history in histories for name in history.transcripts),
        )

    def read(self, row: int, reading: Reading) -> Record:
        number = bisect.bisect_right(self._starts, row) - 1
        prefix = self._prefixes[number]
        # Copies of one corpus differ only by prefix, and must not share their random draws.
        record = self._parts[number].read(row - self._starts[number], reading.varied(prefix))
        record["id"] = prefix + record["id"]
        if "source_id" in self.schema.columns:
            record["source_id"] = (
                prefix + record["source_id"] if "source_id" in record else record["id"]
            )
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


def _prefixed(schema: Schema, prefix: str) -> Schema:
    if not prefix:
        return schema
    columns = dict(schema.columns)
    if isinstance(sources := columns.get("source_id"), Strings):
        columns["source_id"] = sources.joined(prefix)
    return dataclasses.replace(schema, ids=schema.ids.joined(prefix), columns=columns)


def _columns(schemas: list[Schema]) -> dict[str, Column]:
    """Strings that a part lacks are None there. Numbers that a part lacks are left out."""
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.columns):
        present = [schema.columns[name] for schema in schemas if name in schema.columns]
        if all(isinstance(column, Strings) for column in present):
            columns[name] = Strings.chained([_strings_or_none(schema, name) for schema in schemas])
        elif len(present) == len(schemas) and not any(isinstance(c, Strings) for c in present):
            columns[name] = np.concatenate(present)
    return columns


def _strings_or_none(schema: Schema, name: str) -> Strings:
    if isinstance(column := schema.columns.get(name), Strings):
        return column
    if name == "source_id":
        return schema.ids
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
