"""The operations that views and transforms share."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.operation import (
    Mapper,
    Missing,
    Operation,
    Reader,
    run,
)
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import Ragged, Spans, ranges_joined

Mode = Literal["constant", "reflect", "symmetric", "wrap"]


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


class Constant(Reader):
    """The same rows in every record: the first of `rows`, or by default zeros."""

    def __init__(
        self,
        request: Request,
        lengths: Array,
        row_shape: tuple[int, ...],
        dtype: DTypeLike,
        rows: Array | int = 0,
    ) -> None:
        super().__init__(request, lengths, row_shape, dtype)
        self._rows = rows

    def read(self, out: Ragged) -> None:
        rows = self._rows
        for start, target in zip(out.spans.starts.tolist(), out.arrays(), strict=True):
            target[...] = rows if isinstance(rows, int) else rows[start : start + len(target)]


class Placed(NamedTuple):
    """Record n of `operation` lies in the record `owners[n]` from row `offsets[n]` on."""

    operation: Operation
    owners: Array
    """In rising order."""
    offsets: Array

    def within(self, spans: Spans) -> tuple[Spans, Array, Array]:
        """The operation's rows within `spans`, each with its span and its first row in that."""
        firsts, stops = (self.owners.searchsorted(spans.records, s) for s in ("left", "right"))
        numbers, of_spans = ranges_joined(firsts, stops)
        offsets, lengths = self.offsets[numbers], self.operation.lengths[numbers]
        first, stop = spans.starts[of_spans] - offsets, spans.stops[of_spans] - offsets
        own = Spans(numbers, np.maximum(first, 0), np.minimum(stop, lengths))
        is_used = own.lengths > 0
        return own[is_used], of_spans[is_used], (own.starts - first)[is_used]


class EndToEnd(Reader):
    """Records that consist of `pieces`, which do not overlap. What none covers is 0."""

    def __init__(self, request: Request, lengths: Array, pieces: Sequence[Placed]) -> None:
        first = pieces[0].operation
        super().__init__(request, lengths, first.row_shape, first.dtype)
        self._pieces = pieces

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        return [(piece.operation, piece.within(spans)[0]) for piece in self._pieces]

    def read(self, out: Ragged) -> None:
        found = [piece.within(out.spans) for piece in self._pieces]
        if sum(own.lengths.sum() for own, _, _ in found) < out.spans.lengths.sum():
            for values in out.arrays():
                values[...] = 0
        for piece, (own, of_spans, firsts) in zip(self._pieces, found, strict=True):
            target = Ragged(out.values, out.offsets[of_spans] + firsts, own)
            for number, rows in run(piece.operation, target).items():  # An estimate was too long.
                target[own.records == number].arrays()[0][-rows:] = 0


class Cut(Mapper):
    """Rows `starts` to `stops` of each record, as far as it has them. It only shifts spans."""

    computes, in_place = False, True

    def __init__(self, source: Operation, starts: Array | int, stops: Array | int) -> None:
        super().__init__(source, np.maximum(0, np.minimum(stops, source.lengths) - starts))
        if source.min_lengths is not None:
            self.min_lengths = np.maximum(0, np.minimum(self.lengths, source.min_lengths - starts))
        self.starts, self._stops = np.minimum(starts, source.lengths), stops

    def with_header_lengths(self) -> Operation:
        source = self.source.with_header_lengths()
        return self if source is self.source else Cut(source, self.starts, self._stops)

    def needs(self, spans: Spans) -> Spans:
        return spans.shifted(self.starts[spans.records])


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
    """Calls `function(record, values)` on each whole record. It may change the values."""

    def __init__(self, source: Operation, function: Callable[[int, Array], Array]) -> None:
        super().__init__(source)
        self._function = function

    def needs(self, spans: Spans) -> Spans:
        return Spans.whole(self.source.lengths, spans.records)

    def apply(self, values: Ragged, out: Ragged) -> None:
        def fill(record: int, start: int, target: Array, whole: Array) -> None:
            target[...] = self._function(record, whole)[start : start + len(target)]

        records, starts = out.spans.records, out.spans.starts.tolist()
        given = records.tolist(), starts, out.arrays(), values.arrays()
        self.request.for_each(fill, *given, records=records)


class Combined(Reader):
    """Record i is number `places[i]` among the records of all `parts`, end to end."""

    def __init__(self, request: Request, parts: Sequence[Operation], places: Array) -> None:
        lengths = np.concatenate([part.lengths for part in parts])
        super().__init__(request, lengths[places], parts[0].row_shape, parts[0].dtype)
        firsts = np.cumsum([0, *(len(part.lengths) for part in parts)])
        self._parts, self._places = parts, places
        self._sources = firsts.searchsorted(places, "right") - 1
        """The part that each record comes from. `_numbers` has the record's number in its part."""
        self._numbers = places - firsts[self._sources]
        if any(part.min_lengths is not None for part in parts):
            self.min_lengths = np.concatenate([part.lower for part in parts])[places]

    def with_header_lengths(self) -> Operation:
        parts = [part.with_header_lengths() for part in self._parts]
        is_same = all(map(operator.is_, parts, self._parts))
        return self if is_same else Combined(self.request, parts, self._places)

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        return [(part, own) for part, own, _ in self.by_part(spans)]

    def read(self, out: Ragged) -> Missing:
        missing = {}
        for part, spans, is_own in self.by_part(out.spans):
            target = out[is_own]
            for number, rows in run(part, target.holding(spans)).items():
                missing[target.spans.records[spans.records == number].item()] = rows
        return missing

    def by_part(self, spans: Spans) -> Iterator[tuple[Operation, Spans, Array]]:
        """Yields each part that `spans` use, its spans in its own numbering, and a mask of them."""
        sources = self._sources[spans.records]
        renumbered = Spans(self._numbers[spans.records], spans.starts, spans.stops)
        for source in dict.fromkeys(sources.tolist()):
            is_own = sources == source
            yield self._parts[source], renumbered[is_own], is_own


def either(mask: Array, chosen: Operation, other: Operation) -> Operation:
    """`chosen` for the records that `mask` marks, and `other` for the rest."""
    if (count := np.count_nonzero(mask)) in (0, len(mask)):
        return chosen if count else other
    return Combined(other.request, [other, chosen], np.arange(len(mask)) + mask * len(mask))


def clamped_rows(values: Ragged, starts: Array, count: int) -> Array:
    """(spans, count, *row shape): rows from `starts` on, with each span's edge rows repeated."""
    rows = (starts - values.spans.starts)[:, None] + np.arange(count)
    rows = np.maximum(0, np.minimum(rows, values.spans.lengths[:, None] - 1))
    taken: Array = values.values.take(rows + values.offsets[:, None], axis=0)
    return taken


class Extended(Mapper):
    """Pads each record to `lengths` rows, `before` of them in front. An empty one stays empty."""

    def __init__(
        self, source: Operation, lengths: Array, mode: Mode, before: Array | int = 0
    ) -> None:
        super().__init__(source, np.where(source.lengths > 0, lengths, 0))
        self._mode, self._before = mode, np.zeros_like(lengths) + before
        while isinstance(source, Mapper) and (isinstance(source, Extended) or not source.computes):
            source = source.source
        self._is_read_in_place = not source.computes  # A computing source overwrites its padding.

    def needs(self, spans: Spans) -> Spans:
        totals = self.source.lengths[spans.records]
        first = self._firsts(spans)
        last = first + spans.lengths
        if self._mode == "wrap":
            first = np.where(last > totals, 0, first)
        elif self._mode != "constant":
            first, last = np.minimum(first, 2 * totals - last - 1), np.maximum(last, 1 - first)
        # At least one row, since the source may not be asked for an empty span.
        starts = np.maximum(0, np.minimum(first, totals - 1))
        return Spans(spans.records, starts, np.maximum(starts + 1, np.minimum(last, totals)))

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        skips = needed.starts - self._firsts(out.spans)
        fits = (skips >= 0) & (skips + needed.lengths <= out.spans.lengths)
        if self._is_read_in_place and fits.all():
            return Ragged(out.values, out.offsets + skips, needed)
        return super().input_buffer(needed, out)

    def apply(self, values: Ragged, out: Ragged) -> None:
        totals = self.source.lengths[out.spans.records].tolist()
        origins, firsts = values.spans.starts.tolist(), self._firsts(out.spans).tolist()
        for rows, origin, total, first, target in zip(
            values.arrays(), origins, totals, firsts, out.arrays(), strict=True
        ):
            start, stop = (min(max(bound - first, 0), len(target)) for bound in (0, total))
            if values.values is not out.values:
                target[start:stop] = rows[start + first - origin :][: stop - start]
            if self._mode == "wrap":
                _loop(rows, target, stop)
                continue
            for left, right in ((0, start), (stop, len(target))):
                if self._mode == "constant":
                    target[left:right] = 0
                elif left < right:
                    outside = np.arange(first + left, first + right)
                    target[left:right] = rows[self._folded(outside, total) - origin]

    def _firsts(self, spans: Spans) -> Array:
        """Each span's first row in the source's numbering; if that wraps, in its first turn."""
        firsts: Array = spans.starts - self._before[spans.records]
        if self._mode == "wrap":
            firsts %= np.maximum(1, self.source.lengths[spans.records])
        return firsts

    def _folded(self, positions: Array, total: int) -> Array:
        """The row among `total` that each position outside them repeats."""
        repeats_edge = self._mode == "symmetric"
        period = max(1, 2 * (total - 1 + repeats_edge))
        positions = positions % period
        folded: Array = np.minimum(positions, period - repeats_edge - positions)
        return folded


def _loop(rows: Array, target: Array, first: int) -> None:
    """Fills `target` from `first` on with `rows`, again and again. Each copy doubles them."""
    done, rest = len(rows), target[first:]
    rest[:done] = rows[: len(rest)]
    while done < len(rest):
        rest[done : 2 * done] = rest[: min(done, len(rest) - done)]
        done *= 2
