"""The values of one field for many records, and which of their rows are meant."""

import functools
import math
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema.dtypes import are_finite

Choice = slice | Array
"""Selects records in rising order, by a slice, a mask or positions."""
ALL = slice(None)


class Spans:
    """Rows `starts[i]` to `stops[i]` of record `records[i]`, numbered within its request."""

    __slots__ = ("lengths", "records", "starts", "stops")

    def __init__(self, records: Array, starts: Array, stops: Array) -> None:
        self.records, self.starts, self.stops = records, starts, stops
        self.lengths: Array = stops - starts

    @classmethod
    def whole(cls, lengths: Array, records: Array | None = None) -> "Spans":
        """Spans over all rows of `records`, by default of all. `lengths` covers all records."""
        records = np.arange(len(lengths)) if records is None else records
        return cls(records, np.zeros(len(records), np.int64), lengths[records])

    def __getitem__(self, chosen: Choice) -> "Spans":
        if chosen is ALL:
            return self
        return Spans(self.records[chosen], self.starts[chosen], self.stops[chosen])

    def shifted(self, rows: Array) -> "Spans":
        return Spans(self.records, self.starts + rows, self.stops + rows)

    def widened(self, margins: Array, lengths: Array) -> "Spans":
        """With `margins` more rows on each side, where the records' `lengths` have them."""
        stops = np.minimum(self.stops + margins, lengths[self.records])
        return Spans(self.records, np.maximum(0, self.starts - margins), stops)


def ranges_joined(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every `range(start, stop)` end to end, and for each value the number of its range."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(owners)) + (stops - sizes.cumsum())[owners], owners


def are_evenly_spaced(offsets: Array, stride: int) -> bool:
    """Whether offsets are exactly `stride` apart, given that they rise by at least that much."""
    return offsets.size < 2 or bool(offsets[-1] - offsets[0] == stride * (offsets.size - 1))


def true_from(starts: Array, first: int, stop: int) -> Array:
    """A (*starts.shape, stop - first) mask of the rows `first` to `stop`, true from each start."""
    size = stop - first
    # Each mask is a window on one step function. Copying is several times faster than comparing.
    step = np.frombuffer(bytes(size) + b"\1" * size, np.uint8)
    return gather(step, np.subtract(stop, starts, order="C"), size).view(bool)


def gather(stored: Array, starts: Array, size: int) -> Array:
    """(*starts.shape, size): the bytes from each of `starts` on."""
    windows = np.ndarray(stored.size - size + 1, item_of(size), stored, strides=(1,))
    return np.ndarray((*starts.shape, size), np.uint8, windows[starts])


@functools.lru_cache(4096)
def item_of(size: int) -> np.dtype[Any]:
    """A dtype of `size` bytes. NumPy copies one such item far faster than a row of small ones."""
    return np.dtype((np.void, size))


@functools.lru_cache(64, typed=True)
def as_one_item(value: float, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A row full of `value`, as a single item of the type that `item_of` gives."""
    row = np.full(row_shape, value, dtype)
    return np.ndarray((), item_of(row.nbytes), row)


class Ragged:
    """One array that holds `spans`: span i is `values[offsets[i] : offsets[i] + lengths[i]]`.

    `values` may be a batch with its first two axes joined, so that records are written in place.
    If the spans start every `stride` rows, `padded()` shows them as one block. The rows between
    them are then padding: they hold anything, and anything may be written there. A `stride` of 0
    says that the spans are not evenly spaced, or that other data lies between them.
    """

    __slots__ = ("offsets", "spans", "stride", "values")

    def __init__(self, values: Array, offsets: Array, spans: Spans, stride: int = 0) -> None:
        self.values, self.offsets, self.spans, self.stride = values, offsets, spans, stride

    @classmethod
    def end_to_end(cls, spans: Spans, row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Ragged":
        """New memory for `spans`, with no padding."""
        ends = spans.lengths.cumsum()
        stride = int(ends[0]) if len(ends) == 1 else 0
        return cls(np.empty((ends[-1], *row_shape), dtype), ends - spans.lengths, spans, stride)

    def __getitem__(self, chosen: Choice) -> "Ragged":
        offsets = self.offsets[chosen]
        if offsets.size == self.offsets.size:
            return self
        # If a span in the middle is left out, its rows must not be taken for padding.
        stride = self.stride if are_evenly_spaced(offsets, self.stride) else 0
        return Ragged(self.values, offsets, self.spans[chosen], stride)

    def holding(self, spans: Spans) -> "Ragged":
        """Reuses this memory for spans of equal or shorter length."""
        return Ragged(self.values, self.offsets, spans, self.stride)

    def arrays(self) -> list[Array]:
        """A view of each span."""
        bounds = zip(self.offsets.tolist(), self.spans.lengths.tolist(), strict=True)
        return [self.values[offset : offset + length] for offset, length in bounds]

    def padded(self) -> Array:
        """A view of shape (spans, rows of the longest, *row shape). It needs a `stride`."""
        return self.block()[:, : max(self.spans.lengths.tolist())]

    def block(self) -> Array:
        """As `padded`, with `stride` rows. NumPy works in place on this without a hidden copy."""
        count, first = self.offsets.size, self.offsets.item(0)
        rows = self.values[first : first + count * self.stride]
        return rows.reshape(count, self.stride, *rows.shape[1:])

    def flat(self) -> tuple[Array, Array]:
        """For a compiled loop: the values in one axis, and (2, spans) starts and stops in that."""
        bounds = np.array([self.offsets, self.offsets + self.spans.lengths], np.int64)
        return self.values.reshape(-1), bounds * math.prod(self.values.shape[1:])

    def not_finite(self) -> list[int]:
        """The numbers of the spans that hold NaN or infinity."""
        # Padding is usually finite too, so one check of the whole block usually suffices.
        if self.values.dtype.kind not in "fc" or (self.stride and are_finite(self.block())):
            return []
        return [number for number, values in enumerate(self.arrays()) if not are_finite(values)]

    def copy_from(self, other: "Ragged") -> None:
        """Fills each span from the span of `other` that contains it."""
        skips = (self.spans.starts - other.spans.starts).tolist()
        for target, source, skip in zip(self.arrays(), other.arrays(), skips, strict=True):
            target[...] = source[skip : skip + target.shape[0]]
