"""The records of a request, as each view hands them to the next."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import Draws, derive_each
from agnostic_loader.execution.common import Loaded, Repeat, with_true_length
from agnostic_loader.execution.operation import Operation, announce, read_arrays
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import Spans
from agnostic_loader.schema.schema import Schema, rescale
from agnostic_loader.schema.strings import JsonValues, Strings

_FAILED: Record = {"id": "", "source_id": ""}
"""What later views see of a record that has failed. It never reaches the caller."""


class Records:
    """A view changes these attributes. The arrays are still unread.

    Attributes:
        request: what is asked of the view that is at work.
        schema: that of the view before it, and so of these records until they are changed.
        transform_count: how many transforms came before that view.
        arrays: the last operation of each field that is an array.
        numbers: (records,) values of each field that is a single number.
        columns: for each record, a dict of all but its array fields: id, text, numbers, and
            whatever a user's function added. It is empty unless `Execution.with_columns`.
        speeds: for chunks and segments, the seconds of the recording that one second now spans.
    """

    def __init__(self, request: Request, schema: Schema) -> None:
        self.request, self.schema, self.transform_count = request, schema, 0
        self.arrays: dict[str, Operation] = {}
        self.numbers: dict[str, Array] = {}
        self.columns: list[Record] = []
        self.speeds: Array | float = 1.0

    def with_true_length(self, name: str, chosen: Array | bool = True) -> Operation:
        """The field's operation, once the records `chosen` whose length is an estimate are read."""
        self.arrays[name] = with_true_length(self.arrays[name], chosen)
        return self.arrays[name]

    def repeated(self, name: str, lengths: Array) -> Operation:
        """The field with its last row repeated up to `lengths`. A fixed shape counts as one row."""
        field = self.schema.fields[name]
        if field.lengths is not None:
            return Repeat(self.with_true_length(name), lengths)
        values = self.numbers[name] if name in self.numbers else read_arrays(self.arrays[name])
        # A record that has failed may have no values.
        rows = [each[None] if each.shape == field.shape else None for each in values]
        return Repeat(Loaded(self.request, rows, field.shape, field.dtype), lengths)

    def real_lengths(self, name: str) -> Array:
        """The field's rows, less any padding that it has of its own, as Whisper's features do."""
        field, lengths = self.schema.fields[name], self.arrays[name].lengths
        if field.unpadded is None or field.unpadded.column not in self.numbers:
            return lengths
        return np.minimum(lengths, field.rows_covering(self.numbers[field.unpadded.column]))

    def announce(self) -> None:
        """Call this before all fields are read, so that a field and its copy are read together."""
        if self.request.execution.has_shared_reads:
            for operation in self.arrays.values():
                announce(operation, Spans.whole(operation.lengths))

    def rates(self, name: str) -> Array:
        """Each record's rows a second of that field."""
        return self.schema.fields[name].rates_of(self.request.rows)

    def column(self, name: str) -> list[Any]:
        """Each record's value. A user's function may have changed what the index holds."""
        if self.columns and name != "id":
            return [record.get(name) for record in self.columns]
        column, rows = self.schema.column(name), self.request.rows
        values: list[Any] = (
            column.values_at(rows) if isinstance(column, Strings) else column[rows].tolist()
        )
        return list(map(column.value_of, values)) if isinstance(column, JsonValues) else values

    def draws(self) -> Draws:
        """Random choices for all records, keyed by seed, epoch, record and transform."""
        self.request.execution.has_drawn = True
        return Draws(self.random_keys())

    def random_keys(self) -> Array:
        return derive_each(self.request.keys.tolist(), self.column("id"), self.transform_count)

    def load(
        self,
        dicts: Sequence[Record | None],
        schema: Schema,
        convert: Callable[..., Array] = lambda name, values, dtype: values,
    ) -> None:
        """Replaces these records with `dicts`, which have the fields of `schema`.

        None stands for a record that has failed. `convert` is applied to the rows that are read.
        """
        columns = [dict(each or _FAILED) for each in dicts]
        self.arrays, self.numbers = {}, {}
        for name, field in schema.fields.items():
            if field.lengths is None and not field.shape:
                self.numbers[name] = np.array([each.get(name, 0) for each in columns])
                continue
            arrays, dtype = [each.pop(name, None) for each in columns], np.dtype(field.dtype)
            converted = functools.partial(convert, name, dtype=dtype)
            self.arrays[name] = Loaded(self.request, arrays, field.row_shape, dtype, converted)
        self.columns = columns if self.request.execution.with_columns else []

    def advance(self, rows: Array | int, rates: Array) -> None:
        """Has chunks and segments start `rows` later, of a field that has `rates`."""
        later = rows / rates * self.speeds
        if (stated := self.numbers.get("start_seconds")) is not None:  # As with_column() adds it.
            self.numbers["start_seconds"] = (stated + later).astype(stated.dtype)
        if self.columns:
            seconds = np.add([record.get("start_seconds", 0) for record in self.columns], later)
            self.set_column("start", rescale(seconds, rates).tolist())
            self.set_column("start_seconds", seconds.tolist())

    def set_column(self, name: str, values: Iterable[Any]) -> None:
        for record, value in zip(self.columns, values, strict=False):
            record[name] = value

    def remove(self, *names: str) -> None:
        holders: list[dict[str, Any]] = [self.arrays, self.numbers, *self.columns]
        for holder in holders:
            for name in names:
                holder.pop(name, None)

    def read(self) -> list[Record]:
        """The records as users see them. It needs `Execution.with_columns`."""
        records = [dict(columns) for columns in self.columns]
        self.announce()
        for name, operation in self.arrays.items():
            for record, values in zip(
                records, read_arrays(operation.with_header_lengths()), strict=True
            ):
                record[name] = values
        return records
