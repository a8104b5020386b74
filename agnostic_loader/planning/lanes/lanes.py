"""Dealing shards to lanes, and planning one round of steps at a time.

A global batch is the lanes' parts one below the other, each with its own filler.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.planning.lanes.rounds import ROUNDS_CARRIED, Rounds
from agnostic_loader.planning.lanes.visits import Visits, count_rows, packed
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.plan import PLAN_VERSION, EpochSeed, Plan, Planner
from agnostic_loader.schema.long_columns import slices
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.strings import WORTH_CACHING
from agnostic_loader.storage.cache.entries import cached_array

WINDOWS_IN_USE = ROUNDS_CARRIED + 2
"""The most shard windows that a lane reads in one round: those that rows are carried from, and the
two that the round straddles."""


class Lanes:
    def __init__(self, planner: Planner, locality: Locality, count: int) -> None:
        self.planner, self.locality, self.count = planner, locality, count
        if (shards := len(locality.shards)) < count:
            raise UsageError(
                Option("lanes", count),
                f" needs a shard for each lane, but the records lie in {shards:,}. "
                "Use fewer lanes, or export to smaller shards.",
            )
        self.rules = planner.lane_rules()
        self.rounds = -(-shards // (count * locality.size))

    def plan(self, drawn: Array | None, seed: EpochSeed) -> "LanePass":
        """A pass over the records `drawn`, or over all."""
        if drawn is None:
            return LanePass(self, *self._all, seed)
        visits = Visits.of_drawn(self.locality, drawn)
        return LanePass(self, visits, self._counts(visits), seed)

    def holding(self, own_rows: list[Array], rows: list[int]) -> Array:
        """The lanes of a rank that has `own_rows` of batches of so many `rows`."""
        found = [own[own < n] // (n // self.count) for own, n in zip(own_rows, rows, strict=True)]
        return np.unique(np.concatenate(found))

    @forks.cached_property
    def _all(self) -> tuple[Visits, Array]:
        visits = Visits.of_all(self.locality)
        return visits, cached_array(self._cache_key(), lambda: self._counts(visits))

    def _counts(self, visits: Visits) -> Array:
        """(visits, buckets): how many rows of each bucket's batches each visit fills."""
        if self.rules.pack:
            return count_rows(self.rules.pack, visits)
        if self.rules.buckets is None:
            return np.diff(visits.bounds)[:, None]
        return visits.counts(self.rules.buckets, len(self.rules.rows))

    def _cache_key(self) -> object:
        """The cache's key for the counts. Only packing is slower than hashing its inputs."""
        rules, schema = self.rules, self.planner.schema
        if not rules.pack or len(schema) < WORTH_CACHING:
            return None
        digest = hashlib.sha256()
        for values in (self.locality.codes, *self.planner.lengths.values()):
            for some in slices(len(values)):
                digest.update(np.ascontiguousarray(values[some]).data)
        limits = [(name, widths.item()) for name, widths in (rules.widths or {}).items()]
        names = list(self.planner.lengths)
        return "packed rows", PLAN_VERSION, digest.hexdigest(), names, limits, rules.segments


class _Rows(NamedTuple):
    """Rows of batches. Row i holds `positions[starts[i] : stops[i]]`, of a pass's visits."""

    positions: Array
    starts: Array
    stops: Array


class LanePass:
    def __init__(self, lanes: Lanes, visits: Visits, counts: Array, seed: EpochSeed) -> None:
        self._lanes, self._visits, self._seed = lanes, visits, seed
        self._rules = rules = lanes.rules
        self._rounds = Rounds(
            counts,
            seed.shuffled(np.arange(len(visits)), "shards"),
            rules.rows // lanes.count,
            rules.covers,
            lanes=lanes.count,
            window=lanes.locality.size,
            rounds=lanes.rounds,
            only_full=rules.only_full,
        )
        self.steps = self._rounds.steps.sum(axis=1)
        """The number of steps in each round. Some may have none."""
        self.most_copies = 1 if visits.copies is None else int(visits.copies.max()) + 1
        self.copies_before = 0
        """The number at which this pass's copies of a record start, above all earlier passes'."""
        self._windows: dict[int, _Rows] = {}

    @property
    def uneven_share(self) -> float:
        """The share of rows that are filler, or left out, as some lanes have less than others."""
        loads = (self._rounds.totals / self._rules.rows).sum(axis=1)
        if self._rules.only_full:
            return float(1 - loads.min() / loads.mean())
        return float(1 - loads.mean() / loads.max())

    def files(self, number: int, lanes: Array) -> Array:
        """The shards from which those lanes read in that round."""
        visits = map(self._rounds.visits_of, self._rounds.windows(number, lanes))
        files: Array = self._visits.files[np.concatenate([np.empty(0, int), *visits])]
        return files

    def plan(self, number: int) -> Plan:
        """The steps of one round."""
        rules, steps, count = self._rules, self._rounds.steps[number], self._lanes.count
        shapes = np.repeat(np.arange(len(steps)), steps)
        rows = rules.rows[shapes]
        first_rows, first_steps = rows.cumsum() - rows, steps.cumsum() - steps
        windows = list(self._rounds.windows(number, np.arange(count)))
        self._windows = {n: self._windows.get(n) or self._window(n) for own in windows for n in own}

        places, sizes, positions = [], [], []
        for lane, takes in enumerate(self._rounds.takes(number)):
            if not windows[lane]:
                continue
            own = self._taken(number, lane, windows[lane])
            shape = np.repeat(np.tile(np.arange(len(steps)), len(steps)), takes.reshape(-1))
            order = np.argsort(shape, kind="stable")
            if rules.sort_by is not None:
                lengths = rules.sort_by[self._visits.rows(own.positions[own.starts])]
                order = np.argsort(-lengths, kind="stable")
            step, row = _spread(takes.sum(axis=0, dtype=np.int64), steps)
            step += first_steps[shape[order]]
            places.append(first_rows[step] + lane * (rows[step] // count) + row)
            sizes.append((own.stops - own.starts)[order])
            positions.append(own.positions[ranges_joined(own.starts[order], own.stops[order])[0]])

        place = np.repeat(np.concatenate(places), np.concatenate(sizes))
        ordered = np.concatenate(positions)[np.argsort(place, kind="stable")]
        row_starts = np.append(0, np.bincount(place, minlength=rows.sum()).cumsum())
        records, starts = self._visits.rows(ordered), row_starts[first_rows]
        if rules.widths is None:
            widths = self._lanes.planner.longest(records, starts)
        else:
            widths = {name: values[shapes] for name, values in rules.widths.items()}
        stops, copies = row_starts[first_rows + rows], self._visits.copies
        plan = Plan(records, starts, stops, rows, widths, rules.segments, row_starts, first_rows)
        if copies is not None or self.copies_before:
            own_copies = np.zeros_like(records) if copies is None else copies[ordered]
            plan.occurrences = own_copies + self.copies_before
        return plan.taking(self._seed.shuffled(np.arange(len(plan)), "steps", number))

    def _taken(self, number: int, lane: int, windows: range) -> _Rows:
        """The rows that a round takes from a lane: by bucket, and in each the oldest first."""
        taken, queued = self._rounds.taken[number : number + 2, lane], self._rounds.queued
        parts, buckets, done = [], [], 0
        for window in windows:
            rows, sizes = self._windows[window], queued[window + 1] - queued[window]
            chosen, bucket = ranges_joined(
                *((taken - queued[window]).clip(0, sizes) + sizes.cumsum() - sizes)
            )
            parts.append((rows.positions, rows.starts[chosen] + done, rows.stops[chosen] + done))
            buckets.append(bucket)
            done += len(rows.positions)
        positions, starts, stops = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(np.concatenate(buckets), kind="stable")
        return _Rows(positions, starts[order], stops[order])

    def _window(self, number: int) -> _Rows:
        """The rows of one window of shards: by bucket, and shuffled within each."""
        rules, visits, rounds = self._rules, self._visits, self._rounds
        numbers, seed = rounds.visits_of(range(number, number + 1)), self._seed.of_window(number)
        if rules.pack:
            count = int(rounds.queued[number + 1, 0] - rounds.queued[number, 0])
            positions, starts = packed(rules.pack, visits, numbers, count, seed)
            order = seed.shuffled(np.arange(count), "rows")
            return _Rows(positions, starts[order], starts[order + 1])
        positions = seed.shuffled(visits.positions(numbers), "records")
        if rules.buckets is not None:
            positions = positions[np.argsort(rules.buckets[visits.rows(positions)], kind="stable")]
        return _Rows(positions, np.arange(len(positions)), np.arange(len(positions)) + 1)


def _spread(totals: Array, steps: Array) -> tuple[Array, Array]:
    """Each row's step and place in it, where a shape's `totals` rows go evenly to its `steps`."""
    numbers, shapes = ranges_joined(np.zeros_like(totals), totals)
    step = numbers * steps[shapes] // totals[shapes]
    return step, numbers + (-step * totals[shapes]) // steps[shapes]
