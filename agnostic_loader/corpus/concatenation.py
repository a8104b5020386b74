"""The view of several corpora end to end."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import Combined
from agnostic_loader.execution.history import Applied, Report, Structure
from agnostic_loader.execution.pipeline import explain, prepare
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Needs, View
from agnostic_loader.schema.groups import occurrences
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
        if any(part.structure.are_pieces for part in parts):
            parts = [part if part.structure.are_pieces else _OnePiece(part) for part in parts]
        self._parts, self._names = parts, names
        self._prefixes = prefixes or [""] * len(parts)
        self._starts = np.cumsum([0, *(len(part.schema) for part in parts)])
        # Parts with no records are ignored here, since an empty selection has lost its rates.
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
            RecordFiles.chained([s.record_files for s in schemas], list(map(len, schemas))),
        )
        # The columns that only some parts have, and which are therefore left out.
        self._partial = {n for s in schemas for n in s.columns} - {*columns, *self.schema.fields}
        self._refuse_collisions([schema.ids for schema in schemas])

        self.report, self.applied = _report(parts), _applied(parts)
        self.structure = Structure(
            frozenset(name for part in parts for name in part.structure.whole_only),
            parts[0].structure.are_pieces,
            tuple(names or ()),
        )

    def prepare(self, records: Records) -> None:
        """Splits the request by part, since parts may have different views below them."""
        request = records.request
        of_all_parts = self._starts.searchsorted(request.rows, side="right") - 1
        present, owners = np.unique(of_all_parts, return_inverse=True)
        parts = [self._prepare_part(n, request[of_all_parts == n]) for n in present.tolist()]
        numbers = occurrences(owners)  # Each record's number within its part's request.
        for name in parts[0].arrays:
            operations = [part.arrays[name] for part in parts]
            records.arrays[name] = Combined(request, operations, owners, numbers)
        order = np.cumsum([0, *(len(part.request) for part in parts)])[owners] + numbers
        for name in parts[0].numbers:
            records.numbers[name] = np.concatenate([part.numbers[name] for part in parts])[order]
        if columns := [record for part in parts for record in part.columns]:
            records.columns = [columns[position] for position in order.tolist()]

    def explain(self, needs: Needs) -> list[str]:
        alike = collections.defaultdict(list)
        for name, part in zip(self._names or itertools.count(), self._parts, strict=False):
            alike[tuple(explain(part, dict(needs)))].append(repr(name))
        lines = []
        for own, names in alike.items():
            more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            lines += [f"from source {', '.join(names[:3])}{more}:", *(f"  {line}" for line in own)]
        return lines

    def _prepare_part(self, number: int, request: Request) -> Records:
        prefix = self._prefixes[number]
        if prefix:  # Copies of one corpus differ only by prefix, and must not share random draws.
            request = request.varied([prefix] * len(request))
        records = prepare(self._parts[number], request.at(request.rows - self._starts[number]))
        for record in records.columns:
            for name in ("id", "source_id") if self.structure.are_pieces else ("id",):
                record[name] = prefix + record[name]
            if self._names is not None:
                record["source"] = self._names[number]
        records.remove(*self._partial)
        return records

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
        super().__init__(parent)
        old = parent.schema
        zeros = np.zeros(len(old), np.int64)
        place = {"source_id": old.ids, "start": zeros, "start_seconds": zeros.astype(float)}
        self.schema = dataclasses.replace(old, columns={**old.columns, **place})  # type: ignore[dict-item]
        self.structure = dataclasses.replace(parent.structure, are_pieces=True)

    def prepare(self, records: Records) -> None:
        for record in records.columns:
            record |= {"source_id": record["id"], "start": 0, "start_seconds": 0.0}


def _prefixed(part: View, prefix: str) -> Schema:
    schema = part.schema
    if not prefix:
        return schema
    columns = dict(schema.columns)
    if part.structure.are_pieces:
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


def _report(parts: Sequence[View]) -> Report:
    return Report(
        tuple(entry for part in parts for entry in part.report.dropped),
        tuple(dict.fromkeys(note for part in parts for note in part.report.notes)),
    )


def _applied(views: Sequence[View]) -> Applied:
    parts = [view.applied for view in views]
    pipelines = [" ".join(part.identities) for part in parts]
    return Applied(
        identities=(f"[{' | '.join(pipelines)}]",) if any(pipelines) else (),
        count=max(part.count for part in parts),
        runs_user_code=any(part.runs_user_code for part in parts),
        has_estimated_lengths=any(part.has_estimated_lengths for part in parts),
        moved_in_time=any(part.moved_in_time for part in parts),
        tokenized=frozenset(name for part in parts for name in part.tokenized),
    )
