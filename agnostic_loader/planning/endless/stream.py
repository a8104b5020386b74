"""The steps of an endless run, planned a window at a time from a `Position`.

Sources are merged by time: each has a clock that advances by a record's amount over its share. So
the shares are exact among the records that have been queued.
"""

import bisect
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import Draws, derive
from agnostic_loader.errors import UsageError
from agnostic_loader.planning.endless.sources import ENTRY, Source
from agnostic_loader.planning.epoch import Recent
from agnostic_loader.planning.plan import Arrivals, Plan, Planner

_WINDOWS_KEPT = 4
_STARTS_KEPT = 64
"""Positions are kept for this many recent windows, and for one in this many of the others."""
_LEAST_ARRIVALS_TRIED = 2**20


class Position(NamedTuple):
    """What a run has given: all that lies before its source's front and is not waiting."""

    fronts: Array
    """For each source, a place just after the last record that it has given."""
    amounts: Array
    """Each source's amount before its front."""
    zeros: Array
    """Each source's amount at time 0."""
    waiting: Array
    """Entries, in the order of their places within each source."""

    @classmethod
    def at_the_start(cls, sources: int) -> "Position":
        amounts = np.zeros(sources, np.int64)
        return cls(np.zeros(sources), amounts, amounts.copy(), np.empty(0, ENTRY))

    def oldest(self) -> Array:
        """For each source, the place of the first record that it has not given, or its front."""
        places = self.fronts.copy()
        np.minimum.at(places, self.waiting["source"], self.waiting["place"])
        return places


class Rules(NamedTuple):
    """All that the steps depend on, besides a position."""

    sources: Sequence[Source]
    planner: Planner
    seed: int
    first_steps: Sequence[int]
    """The step from which each of `shares` holds."""
    shares: Sequence[Sequence[float]]
    patience: float
    window_steps: int
    by_source: bool
    """Whether a batch's rows are in the order of their sources."""


@dataclasses.dataclass
class Window:
    first: int
    start: Position
    plan: Plan
    entries: Array
    """Those that were waiting at the start, and all that were queued since."""
    gone_at: Array
    """The step of this window that takes each entry or drops it, or else the number of steps."""
    zone: tuple[Array, Array] | None = None
    """A place for `saved` to keep what it has worked out of this window."""

    def position(self, step: int) -> Position:
        """The position before that step of the run."""
        gone = self.entries[is_gone := self.gone_at < step - self.first]
        fronts, amounts = self.start.fronts.copy(), self.start.amounts.copy()
        np.maximum.at(fronts, gone["source"], gone["after"])
        np.maximum.at(amounts, gone["source"], gone["stop"])
        is_behind = self.entries["place"] < fronts[self.entries["source"]]
        return Position(fronts, amounts, self.start.zeros, self.entries[is_behind & ~is_gone])


class Stream:
    """The steps from `first` on. `spreads` is as `Source` takes it, for each source."""

    def __init__(
        self, rules: Rules, first: int, start: Position, spreads: Sequence[Mapping[int, float]]
    ) -> None:
        self.rules, self.first, self.start, self.spreads = rules, first, start, spreads
        self._starts, self._recent = {first: start}, dict[int, Position]()
        self._windows = Recent[int, Window](_WINDOWS_KEPT)
        self._span = 1.2 * rules.window_steps * rules.planner.usual_records
        """A guess at the time that a window takes. It affects only the work."""

    @classmethod
    def from_the_start(cls, rules: Rules) -> "Stream":
        return cls(rules, 0, Position.at_the_start(len(rules.sources)), [{} for _ in rules.sources])

    def window(self, step: int) -> Window:
        """The window that holds `step`. Those before it may have to be planned first."""
        rules = self.rules
        phase = rules.first_steps[bisect.bisect_right(rules.first_steps, step) - 1]
        first = max(step - step % rules.window_steps, phase, self.first)
        return self._windows.get(first, lambda: self._plan_up_to(first))

    def entries(self, number: int, start: float, **limits: float) -> Iterator[Array]:
        for found in self.rules.sources[number].entries(self.spreads[number], start, **limits):
            found["source"] = number
            yield found

    def lengths(self, entries: Array) -> dict[str, Array]:
        records, passes = entries["record"].astype(np.int64), entries["place"].astype(np.int64)
        return self.rules.planner.drawn_lengths(records, self.rules.seed, passes)

    def _plan_up_to(self, wanted: int) -> Window:
        known = self._starts | self._recent
        start = known[first := max(step for step in known if step <= wanted)]
        while True:
            window = self._plan(first, start)
            start = window.position(first := first + len(window.plan))
            is_kept = first % (_STARTS_KEPT * self.rules.window_steps) == 0
            (self._starts if is_kept else self._recent)[first] = start
            if len(self._recent) > _STARTS_KEPT:
                del self._recent[next(iter(self._recent))]
            if window.first == wanted:
                return window

    def _plan(self, first: int, start: Position) -> Window:
        rules = self.rules
        phase = bisect.bisect_right(rules.first_steps, first) - 1
        if first == rules.first_steps[phase]:
            start = with_new_clocks(start, rules, first)
        stop = first - first % rules.window_steps + rules.window_steps
        steps = min([stop, *rules.first_steps[phase + 1 :]]) - first
        span = self._span * steps / rules.window_steps
        while True:
            entries, arrivals = self._arrivals(start, rules.shares[phase], span)
            plan, left_out = rules.planner.in_turn(arrivals, steps)
            if len(plan) == steps:
                break
            if not len(plan) and span > max(_LEAST_ARRIVALS_TRIED, 4 * len(rules.planner.schema)):
                raise UsageError(
                    f"From step {first:,} on, too few records of different groups come together to "
                    "fill a batch. Use smaller batches, or other weights."
                )
            span *= 2
        gone_at = np.full(len(entries), steps)
        gone_at[plan.records] = np.repeat(np.arange(steps), plan.stops - plan.starts)
        for arrival, step in left_out:
            gone_at[arrival] = step
        if steps == rules.window_steps:
            used = plan.records.max() + 1 - len(start.waiting)
            self._span = max(1.15 * used + rules.planner.lookahead, 0.9 * span)
        taken = entries[plan.records]
        plan.records, plan.occurrences = (taken[n].astype(np.int64) for n in ("record", "place"))
        return Window(first, start, plan, entries, gone_at)

    def _arrivals(
        self, start: Position, shares: Sequence[float], span: float
    ) -> tuple[Array, Arrivals]:
        """All that is waiting, and what arrives in about `span` more."""
        rules, (active,) = self.rules, np.array(shares).nonzero()
        pairs = zip(rules.sources, shares, strict=True)
        records_an_amount = math.fsum(share * len(s.records) / s.total for s, share in pairs)
        paces = np.full(len(shares), math.inf)
        paces[active] = records_an_amount / np.array(shares)[active]

        def times_of(entries: Array) -> Array:
            numbers = entries["source"]
            # What waits from before a change is due at once if its source now has little weight.
            elapsed = entries["start"] - start.zeros[numbers] + 0.5
            times: Array = np.maximum(elapsed * paces[numbers], -rules.patience)
            return times

        now = ((start.amounts - start.zeros)[active] * paces[active]).min()
        end = times_of(start.waiting).max(initial=now) + span
        parts = [start.waiting]
        for number in active.tolist():
            amount = start.zeros.item(number) + math.ceil(end / paces[number] * (1 + 1e-12))
            parts += self.entries(number, start.fronts[number], amount=amount)
        entries = np.concatenate(parts, dtype=ENTRY)
        order = entries["source"].argsort(kind="stable")
        times = times_of(entries)[order]
        by_time = times.argsort(kind="stable")[: np.count_nonzero(times < end)]
        entries, times = entries[order[by_time]], times[by_time]
        # Ranks take every n-th row, and must not each get a source of their own.
        keys = entries["source"] if rules.by_source else Draws(_bits(entries["place"])).word()
        records = entries["record"].astype(np.int64)
        return entries, Arrivals(records, self.lengths(entries), times, rules.patience, keys)


def with_new_clocks(position: Position, rules: Rules, step: int) -> Position:
    """Sets time 0 to now. Clocks start at random, or a rare source could always be put off."""
    delays = [
        Draws(derive("clock", rules.seed, each.name, step)).below(each.total // len(each.records))
        for each in rules.sources
    ]
    zeros, waiting = position.amounts - delays, position.waiting
    # What waits must lie in the past, or a source of little weight would never be due.
    np.maximum.at(zeros, waiting["source"], waiting["start"] + 1)
    return position._replace(zeros=zeros)


def _bits(places: Array) -> Array:
    return np.ascontiguousarray(places).view(np.uint64)
