"""The records of a request, as each view hands them to the next, and the settling of lengths.

A length is uncertain where a manifest only states it, or a header only estimates it, as an MP3's
does. A cut keeps it so, but computing needs exact lengths. `records[name]` therefore settles a
field's lengths, the first time that a view asks for it.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import Draws
from agnostic_loader.execution.common import (
    Combined,
    Constant,
    Cut,
    Loaded,
    Repeat,
    WholeRecords,
    either,
)
from agnostic_loader.execution.measuring import MeasuredOnce, Measuring
from agnostic_loader.execution.operation import Operation, announce, read_arrays
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import Spans
from agnostic_loader.schema.schema import Schema, rescale
from agnostic_loader.schema.strings import JsonValues, Strings

_FAILED: Record = {"id": "", "source_id": ""}
"""What later views see of a record that has failed. It never reaches the caller."""
_MOST_ROWS_KEPT = 2**21


class Records:
    """Records that are not yet read. A view changes them: `records[name] = Mapper(records[name])`.

    Attributes:
        request: what is asked of the view that is at work.
        schema: the schema of that view's parent, which describes the records until it changes them.
        declared: that view's own schema.
        inputs: the records that the view has asked of its other inputs, one `Records` for each
            request. An input from which nothing is wanted has no entry.
        owners: for the records of such an input, the number of the record that each goes into.
        random_keys: that view's `random_keys` method, from which `draws` gets its keys.
        memo_keys: that view's `memo_keys` method.
        arrays: the last operation of each field that is an array, before lengths are settled.
        numbers: (records,) values of each field that is a single number.
        columns: for each record, a dict of all but its array fields: id, text, numbers, and
            whatever a user's function added. It is empty unless `Execution.with_columns`.
        speeds: for chunks and segments, the seconds of the recording that one second now spans.
    """

    inputs: Sequence["Records"] = ()
    declared: Schema
    owners: Array
    random_keys: Callable[[Request], Array]
    memo_keys: Callable[[Request], Sequence[Hashable] | None]

    def __init__(self, request: Request, schema: Schema) -> None:
        self.request, self.schema = request, schema
        self.arrays: dict[str, Operation] = {}
        self.numbers: dict[str, Array] = {}
        self.columns: list[Record] = []
        self.speeds: Array | float = 1.0

    def __getitem__(self, name: str) -> Operation:
        """The field's last operation, with exact lengths."""
        self.arrays[name] = operation = _settled(self.arrays[name])
        return operation

    def __setitem__(self, name: str, operation: Operation) -> None:
        if name not in self.arrays:  # A new field may replace a number or a column.
            self.remove(name)
        self.arrays[name] = operation

    def change(self, name: str, chosen: Array, make: Callable[[Operation], Operation]) -> None:
        """`self[name] = make(self[name])` for the records `chosen`. The others are not touched."""
        if chosen.any():
            self.arrays[name] = source = _settled(self.arrays[name], chosen)
            self.arrays[name] = either(chosen, make(source), source)

    def cut(self, name: str, starts: Array | int, stops: Array | int) -> None:
        """Keeps rows `starts` to `stops` of the field. This does not need exact lengths."""
        self.arrays[name] = Cut(self.arrays[name], starts, stops)

    def lower(self, name: str) -> Array:
        """The rows that are certain to exist, without a look at any file."""
        return self.arrays[name].lower

    def measure(self, name: str) -> Array:
        """The exact lengths, for a view that is going to cut the field and keep little of it."""
        return _measured(self.with_headers_checked(name))

    def with_headers_checked(self, name: str) -> Operation:
        """The field's operation, once stated lengths are checked against the files' headers.

        Estimated lengths stay so. That suits `read_arrays`, which finds where a record ends.
        """
        self.arrays[name] = operation = self.arrays[name].with_header_lengths()
        return operation

    def repeated(self, name: str, lengths: Array) -> Operation:
        """The field with its last row repeated up to `lengths`. A fixed shape counts as one row."""
        field = self.schema.fields[name]
        if field.lengths is not None:
            return Repeat(self[name], lengths)
        values = self.numbers[name] if name in self.numbers else read_arrays(self[name])
        # A record that has failed may have no values.
        rows = [each[None] if each.shape == field.shape else None for each in values]
        return Repeat(Loaded(self.request, rows, field.shape, field.dtype), lengths)

    def real_lengths(self, name: str) -> Array:
        """The field's rows, less any padding that it has of its own."""
        field, lengths = self.schema.fields[name], self.arrays[name].lengths
        if field.length_column not in self.numbers:
            return lengths
        return np.minimum(lengths, field.rows_covering(self.numbers[field.length_column]))

    def duration(self, name: str) -> tuple[Array, Array]:
        """Each record's duration, as exact rows without padding and as rows a second."""
        field = self.schema.fields[name]
        if field.length_column not in self.numbers:
            return self[name].lengths, self.rates(name)
        return self.numbers[field.length_column], field.duration.rates_of(self.request.rows)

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
        return Draws(self.random_keys(self.request))

    def measured(self, step: Measuring) -> Operation:
        """`step` on whole records; or for their pieces, with each record measured only once."""
        keys = self.memo_keys(self.request) if self.request.are_for_pieces else None
        return WholeRecords(step) if keys is None else MeasuredOnce(step, keys)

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

    def declare(self, name: str) -> None:
        """Gives a field the bounds that the view declares, and zeros, as for a dry run."""
        field, rows = self.declared.fields[name], self.request.rows
        if field.lengths is None and not field.shape:
            self.numbers[name] = np.zeros(len(rows), field.dtype)
            return
        lengths = np.full(len(rows), field.shape[0]) if field.lengths is None else field.upper[rows]
        self[name] = operation = Constant(self.request, lengths, field.row_shape, field.dtype)
        operation.min_lengths = None if field.min_lengths is None else field.lower[rows]

    def taken(self, owners: Array) -> "Records":
        """Some of these records, which a view can change apart from the others."""
        some = Records(self.request[owners], self.schema)
        some.owners, some.numbers = owners, {n: each[owners] for n, each in self.numbers.items()}
        some.arrays = {n: Combined(some.request, [each], owners) for n, each in self.arrays.items()}
        some.columns = [self.columns[n] for n in owners.tolist()] if self.columns else []
        some.speeds = np.broadcast_to(self.speeds, len(self.request))[owners]
        return some

    def gather(
        self, parts: Sequence["Records"], combine: Callable[..., Operation] = Combined
    ) -> None:
        """Replaces these records with those of `parts`, of which each has some as its `owners`."""
        # Where each record lies among those of all parts, end to end.
        places, first = np.argsort(np.concatenate([part.owners for part in parts])), parts[0]
        self.arrays = {
            name: combine(self.request, [part.arrays[name] for part in parts], places)
            for name in first.arrays
        }
        self.numbers = {
            name: np.concatenate([part.numbers[name] for part in parts])[places]
            for name in first.numbers
        }
        if columns := [record for part in parts for record in part.columns]:
            self.columns = [columns[place] for place in places.tolist()]
            speeds = [np.broadcast_to(part.speeds, len(part.request)) for part in parts]
            self.speeds = np.concatenate(speeds)[places]

    def add_number(self, name: str, values: Array) -> None:
        self.remove(name)
        self.numbers[name] = values
        if self.columns:
            self.set_column(name, values.tolist())

    def advance(self, rows: Array | int, rates: Array) -> None:
        """Moves the start of chunks and segments `rows` later, in a field that has `rates`."""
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
        for name in self.arrays:
            for record, values in zip(
                records, read_arrays(self.with_headers_checked(name)), strict=True
            ):
                record[name] = values
        return records


def _settled(operation: Operation, chosen: Array | bool = True) -> Operation:
    """`operation`, with exact lengths for the records that `chosen` marks.

    Stated lengths are checked against headers. A record whose length is still an estimate is read
    now, and kept; of a long one, only the end is read.
    """
    if operation.min_lengths is None or _keeps_its_bound(operation):
        return operation
    result = operation = operation.with_header_lengths()
    is_estimate = (operation.lower != operation.lengths) & chosen
    if (is_long := is_estimate & (operation.lengths > _MOST_ROWS_KEPT)).any():
        measured = Cut(operation, 0, _measured(operation, is_long))
        measured.min_lengths = None
        result = either(is_long, measured, result)
    if (records := (is_short := is_estimate & ~is_long).nonzero()[0]).size:
        found = read_arrays(operation, Spans.whole(operation.lengths, records))
        by_record = dict(zip(records.tolist(), found, strict=True))
        arrays = list(map(by_record.get, range(len(is_short))))
        loaded = Loaded(operation.request, arrays, operation.row_shape, operation.dtype)
        result = either(is_short, loaded, result)
    return result


def _measured(operation: Operation, chosen: Array | bool = True) -> Array:
    """The exact rows of the records `chosen`. Only rows that are not certain to exist are read."""
    lengths, lower = operation.lengths.copy(), operation.lower
    records = ((lower != lengths) & chosen).nonzero()[0]
    if records.size and not _keeps_its_bound(operation):
        tails = read_arrays(operation, Spans(records, lower[records], lengths[records]))
        lengths[records] = lower[records] + list(map(len, tails))
    return lengths


def _keeps_its_bound(operation: Operation) -> bool:
    execution = operation.request.execution
    execution.has_taken_bounds |= execution.only_lengths
    return execution.only_lengths
