"""Where `segment` cuts: at each interval, or at each window of neighbouring intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import OVERLAP_TOLERANCE_SECONDS, Matched, seconds_of
from agnostic_loader.errors import DataError
from agnostic_loader.execution.history import Dropped
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.schema.groups import greedy_firsts, occurrences
from agnostic_loader.schema.schema import rescale
from agnostic_loader.schema.timelines import whole_frames

_NAMED_INTERVALS = 5


class _Spans(NamedTuple):
    """Stretches of records, in order of time. Each holds a range of the placed intervals."""

    records: Array
    starts: Array
    """The first row of each span in the primary field. `stops` is in the same unit."""
    stops: Array
    firsts: Array
    counts: Array

    def only(self, chosen: Array) -> "_Spans":
        return _Spans(*(values[chosen] for values in self))

    def merged(self, firsts: Array) -> "_Spans":
        """The spans from each of `firsts` up to the next, as one."""
        stops = np.maximum.reduceat(self.stops, firsts)
        counts = np.add.reduceat(self.counts, firsts)
        return self.only(firsts)._replace(stops=stops, counts=counts)


class Layout:
    """Places the intervals in their records, and groups them into `spans`, one for each piece."""

    def __init__(self, found: Matched, max_seconds: float | None) -> None:
        self.found, self.max_seconds = found, max_seconds
        self.schema = schema = found.view.schema
        self.report = found.view.report
        self.field = schema.varying()
        self._place()
        spans = self._intervals()
        if max_seconds is None:
            spans = self._checked(spans)
            self.numbers = occurrences(self._records)[spans.firsts]
        else:
            spans = self._checked(self._overlapping_together(spans), max_seconds)
            spans = self._without_empty(self._windows(spans, max_seconds))
            self.numbers = occurrences(spans.records)
        self.spans = spans

    def _place(self) -> None:
        """Sets each interval's row and record, and its times within that record."""
        found, intervals = self.found, self.found.intervals
        rows, records = found.pairs()
        starts, ends = (
            t[rows] - found.offsets[records] for t in (intervals.starts, intervals.ends)
        )
        if found.are_pieces:
            # Drops neighbouring intervals that reach into a piece only by rounding.
            lengths = seconds_of(self.schema)[records]
            shared = np.minimum(ends, lengths) - np.maximum(starts, 0)
            is_own = shared >= np.minimum((ends - starts) / 2, found.tolerances[records])
            rows, records, starts, ends = (each[is_own] for each in (rows, records, starts, ends))
            self._count_unused(rows, records)
        self.rows, self._records, self.starts, self.ends = rows, records, starts, ends

    def _count_unused(self, rows: Array, records: Array) -> None:
        is_unused = np.isin(self.found.intervals.owners, self.found.recordings)
        total = int(is_unused.sum())
        is_unused[rows] = False
        if (unused := np.flatnonzero(is_unused)).size:
            self._count(unused, len(unused), total, "intervals that lie in no piece")
        if (is_empty := np.bincount(records, minlength=len(self.schema)) == 0).any():
            dropped = Dropped.of(self.schema, is_empty, "pieces in which no interval lies")
            self.report = self.report.adding(dropped=dropped)

    def _intervals(self) -> _Spans:
        rates, lengths = self.field.rates_of(self._records), self.field.upper[self._records]
        starts, stops = (
            rescale(seconds.clip(0, lengths / rates), rates) for seconds in (self.starts, self.ends)
        )
        return _Spans(self._records, starts, stops, np.arange(len(starts)), np.ones_like(starts))

    def _overlapping_together(self, spans: _Spans) -> _Spans:
        bases = _bases(self.field.upper)[spans.records]
        latest_stops = np.maximum.accumulate(bases + spans.stops)
        slack = whole_frames(OVERLAP_TOLERANCE_SECONDS, self.field.rates_of(spans.records))
        is_first = bases + spans.starts + slack >= np.append(0, latest_stops)[:-1]
        return spans.merged(np.flatnonzero(is_first))

    def _checked(self, spans: _Spans, max_seconds: float | None = None) -> _Spans:
        found, records = self.found, self._records
        limits = (seconds_of(self.schema) + found.tolerances)[records]
        is_outside = (self.starts < -LENGTH_TOLERANCE_SECONDS) | (self.ends > limits)

        def why_outside(row: int) -> str:
            return "crosses an end of this piece" if found.are_pieces else found.why_outside(row)

        if found.missing == "raise":  # Before merging, so the error names the very interval.
            self._without(self._intervals(), is_outside, why_outside, "")
        place = "piece" if found.are_pieces else "recording"
        is_wrong = np.logical_or.reduceat(is_outside, spans.firsts)
        spans = self._without(spans, is_wrong, why_outside, f"intervals outside their {place}")
        if max_seconds is None:
            return self._without_empty(spans)
        is_long = np.zeros(len(spans.starts), bool)
        for starts, stops, limits in self._in_each_field(spans, max_seconds):
            is_long |= stops - starts > limits
        fault = f"longer than max_seconds={max_seconds:g}"
        return self._without(spans, is_long, lambda _: f"is {fault}", f"intervals {fault}")

    def _without_empty(self, spans: _Spans) -> _Spans:
        fault = f"has no row of {self.schema.primary!r}"
        reason = "intervals too short for one row"
        return self._without(spans, spans.starts == spans.stops, lambda _: fault, reason)

    def _in_each_field(self, spans: _Spans, max_seconds: float) -> list[tuple[Array, Array, Array]]:
        """Each field's starts and stops, with records end to end, and its longest window."""
        found = []
        for field in self.schema.timed.values():
            rates = field.rates_of(spans.records)
            ratios = rates / self.field.rates_of(spans.records)
            sizes = rescale(self.field.upper, field.rate / self.field.rate)
            bases = _bases(sizes)[spans.records]
            starts, stops = (bases + rescale(rows, ratios) for rows in (spans.starts, spans.stops))
            limits = whole_frames(
                np.minimum(max_seconds, (sizes[spans.records] + 1) / rates), rates
            )
            found.append((starts, stops, limits))
        return found

    def _windows(self, spans: _Spans, max_seconds: float) -> _Spans:
        """Merges spans into windows, greedily from the start of each record."""
        ignored = self.found.intervals.ignored_before[self.rows]
        lasts = spans.firsts + spans.counts - 1
        # A window would hold speech without its text if it spanned what is dropped or ignored.
        is_apart = (spans.firsts[1:] != lasts[:-1] + 1) | (np.diff(spans.records) != 0)
        is_apart |= ignored[spans.firsts[1:]] != ignored[lasts[:-1]]
        runs = np.append(0, is_apart.cumsum())[: len(lasts)]
        reach = runs.searchsorted(runs, "right")
        for starts, stops, limits in self._in_each_field(spans, max_seconds):
            latest_stops = np.maximum.accumulate(stops)
            reach = np.minimum(reach, latest_stops.searchsorted(starts + limits, "right"))
        return spans.merged(greedy_firsts(reach))

    def _without(
        self, spans: _Spans, mask: Array, fault: Callable[[int], str], reason: str
    ) -> _Spans:
        """Raises for the spans that `mask` marks, or counts their intervals as dropped."""
        if not mask.any():
            return spans
        wrong, intervals = spans.only(mask), self.found.intervals
        if self.found.missing == "raise":
            row, others = wrong.records.item(0), wrong.counts.item(0) - 1
            together = f", with the {others:,} that overlap it or each other," if others else ""
            more = f" The same goes for {mask.sum() - 1:,} more." if mask.sum() > 1 else ""
            way_out = " With missing='drop', such intervals are left out and counted."
            raise DataError(
                f"{self.schema.where(row)}: {intervals.where(self.rows[wrong.firsts[0]])}"
                f"{together} {fault(row)}.{more}{'' if mask.all() else way_out}"
            )
        self._count(self.rows[wrong.firsts], wrong.counts.sum(), spans.counts.sum(), reason)
        return spans.only(~mask)

    def _count(self, rows: Array, count: int, total: int, reason: str) -> None:
        intervals = self.found.intervals
        examples = tuple(
            f"{intervals.names[intervals.owners[row]]!r} at {intervals.starts[row]:g} s"
            for row in rows[:_NAMED_INTERVALS]
        )
        self.report = self.report.adding(dropped=Dropped(reason, int(count), int(total), examples))


def _bases(lengths: Array) -> Array:
    """Where each record would start if all lay end to end, one row apart."""
    bases: Array = np.cumsum(lengths + 1) - (lengths + 1)
    return bases
