"""The operations that views and transforms share."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.execution.operation import (
    Mapper,
    Operation,
    Reader,
    announce,
    read_arrays,
    run,
)
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import Ragged, Spans

_MOST_ROWS_KEPT = 2**21


class Loaded(Reader):
    """Arrays that are in memory already. None stands for a record that has failed."""

    def __init__(
        self,
        request: Request,
        arrays: Sequence[Array | None],
        row_shape: tuple[int, ...],
        dtype: DTypeLike,
        convert: Callable[[Array], Array] = np.asarray,
    ) -> None:
        lengths = np.array([0 if each is None else each.shape[0] for each in arrays], np.int64)
        super().__init__(request, lengths, row_shape, dtype)
        self._arrays: Sequence[Any] = arrays
        self._convert = convert

    def read(self, out: Ragged) -> None:
        def copy(record: int, start: int, target: Array) -> None:
            target[...] = self._convert(self._arrays[record][start : start + target.shape[0]])

        records, starts = out.spans.records, out.spans.starts.tolist()
        self.request.for_each(copy, records.tolist(), starts, out.arrays(), records=records)


class Cut(Mapper):
    """Rows `starts` to `stops` of each record, as far as it has them. It only shifts spans."""

    computes, in_place = False, True

    def __init__(self, source: Operation, starts: Array | int, stops: Array | int) -> None:
        super().__init__(source, np.maximum(0, np.minimum(stops, source.lengths) - starts))
        if source.min_lengths is not source.lengths:
            self.min_lengths = np.maximum(0, np.minimum(self.lengths, source.min_lengths - starts))
        self._starts, self._stops = np.minimum(starts, source.lengths), stops

    def with_header_lengths(self) -> Operation:
        source = self.source.with_header_lengths()
        return self if source is self.source else Cut(source, self._starts, self._stops)

    def needs(self, spans: Spans) -> Spans:
        return spans.shifted(self._starts[spans.records])


class Repeat(Mapper):
    """Each record cut to `lengths` rows, or lengthened by repeating its last row."""

    def needs(self, spans: Spans) -> Spans:
        lengths = self.source.lengths[spans.records]
        starts, stops = np.minimum(spans.starts, lengths - 1), np.minimum(spans.stops, lengths)
        return Spans(spans.records, starts, stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        result = out.padded()
        result[...] = clamped_rows(values, out.spans.starts, result.shape[1])


class WholeRecords(Mapper):
    """Asks its source for whole records, whichever rows are wanted of it.

    It goes on top of an operation that cannot work on part of a record, such as `Cmvn()`.
    """

    def needs(self, spans: Spans) -> Spans:
        return Spans.whole(self.lengths, spans.records)

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        is_whole = needed.lengths.tolist() == out.spans.lengths.tolist()
        return out if is_whole else super().input_buffer(needed, out)

    def apply(self, values: Ragged, out: Ragged) -> None:
        if values is not out:
            out.copy_from(values)


class EachRecord(Mapper):
    """`function(record, values)` on one whole record at a time. It may change `values`."""

    def __init__(
        self,
        source: Operation,
        function: Callable[[int, Array], Array],
        lengths: Array | None = None,
    ) -> None:
        super().__init__(source, lengths)
        self._function = function

    def needs(self, spans: Spans) -> Spans:
        return Spans.whole(self.source.lengths, spans.records)

    def apply(self, values: Ragged, out: Ragged) -> None:
        def fill(record: int, whole: Array, start: int, target: Array) -> None:
            target[...] = self._function(record, whole)[start : start + len(target)]

        records, starts = out.spans.records, out.spans.starts.tolist()
        self.request.for_each(
            fill, records.tolist(), values.arrays(), starts, out.arrays(), records=records
        )


class Combined(Reader):
    """Record i is record `numbers[i]` of the operation `parts[owners[i]]`."""

    def __init__(
        self, request: Request, parts: Sequence[Operation], owners: Array, numbers: Array
    ) -> None:
        super().__init__(request, np.empty_like(numbers), parts[0].row_shape, parts[0].dtype)
        self._parts, self._owners, self._numbers = parts, owners, numbers
        self.min_lengths = np.empty_like(numbers)
        for owner, part in enumerate(parts):
            own = owners == owner
            self.lengths[own] = part.lengths[numbers[own]]
            self.min_lengths[own] = part.min_lengths[numbers[own]]

    def with_header_lengths(self) -> Operation:
        parts = [part.with_header_lengths() for part in self._parts]
        is_same = all(map(operator.is_, parts, self._parts))
        return self if is_same else Combined(self.request, parts, self._owners, self._numbers)

    def read(self, out: Ragged) -> None:
        owners = self._owners[out.spans.records]
        for owner in dict.fromkeys(owners.tolist()):
            own = owners == owner
            target = out[own]
            run(self._parts[owner], target.holding(self._renumbered(target.spans)))

    def expect(self, spans: Spans) -> None:
        owners = self._owners[spans.records]
        for owner in dict.fromkeys(owners.tolist()):
            announce(self._parts[owner], self._renumbered(spans[owners == owner]))

    def _renumbered(self, spans: Spans) -> Spans:
        return Spans(self._numbers[spans.records], spans.starts, spans.stops)


def either(mask: Array, chosen: Operation, other: Operation) -> Operation:
    """`chosen` for the records that `mask` marks, and `other` for the rest."""
    if (count := np.count_nonzero(mask)) in (0, len(mask)):
        return chosen if count else other
    return Combined(other.request, [other, chosen], mask.astype(int), np.arange(len(mask)))


class _Measured(Cut):
    """Records at the lengths that `true_lengths` has found, which are not read until needed."""

    computes = True

    def __init__(self, source: Operation, lengths: Array) -> None:
        super().__init__(source, 0, lengths)
        self.min_lengths = self.lengths

    def apply(self, values: Ragged, out: Ragged) -> None:
        missing, positions = self.request.execution.missing_rows, self.request.positions
        for record in out.spans.records.tolist() if missing else ():
            if missing.pop(positions.item(record), 0):
                self.request.fail(record, DataError("it ends earlier than it did. It is damaged."))


def with_true_length(operation: Operation, chosen: Array | bool = True) -> Operation:
    """`operation`, with exact lengths for the records that `chosen` marks.

    Stated lengths are checked against headers. A record whose length is still an estimate, as an
    MP3's is, is read now, and kept; of a long one, only the end is read. Every operation that
    computes needs exact lengths; cuts do not.
    """
    operation = operation.with_header_lengths()
    if operation.min_lengths is operation.lengths:
        return operation
    is_estimate = (operation.min_lengths != operation.lengths) & chosen
    result, is_long = operation, is_estimate & (operation.lengths > _MOST_ROWS_KEPT)
    if is_long.any():
        result = either(is_long, _Measured(operation, true_lengths(operation, is_long)), result)
    if (records := (is_short := is_estimate & ~is_long).nonzero()[0]).size:
        arrays: list[Array | None] = [None] * len(is_short)
        for record, values in zip(records.tolist(), read_arrays(operation, records), strict=True):
            arrays[record] = values
        loaded = Loaded(operation.request, arrays, operation.row_shape, operation.dtype)
        result = either(is_short, loaded, result)
    return result


def true_lengths(operation: Operation, chosen: Array | bool = True) -> Array:
    """The exact rows of the records `chosen`. Only rows that are not certain to exist are read."""
    lengths = operation.lengths.copy()
    if (records := ((operation.min_lengths != lengths) & chosen).nonzero()[0]).size:
        tails = read_arrays(Cut(operation, operation.min_lengths, lengths), records)
        lengths[records] = operation.min_lengths[records] + list(map(len, tails))
    return lengths


def clamped_rows(values: Ragged, starts: Array, count: int) -> Array:
    """(spans, count, *row shape): rows from `starts` on, with each span's edge rows repeated."""
    rows = (starts - values.spans.starts)[:, None] + np.arange(count)
    rows = np.maximum(0, np.minimum(rows, values.spans.lengths[:, None] - 1))
    taken: Array = values.values.take(rows + values.offsets[:, None], axis=0)
    return taken
