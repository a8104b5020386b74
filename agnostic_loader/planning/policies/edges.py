"""The batch shapes that pad least: edges over one length, and corners over several.

A corner has one padded length for each field, such as frames and tokens. A record goes to the
cheapest corner that covers it. Corners are chosen on a grid, first greedily and then by moving one
at a time. All sums are of integers, so every machine makes the same choices.
"""

import collections
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.plan import round_up
from agnostic_loader.schema.long_columns import histogram

_MOST_CANDIDATES = 4096

_MOST_GRID_POINTS = 2**14
_HIGHEST_COST = 2**24
_MOST_PASSES, _MOST_MOVES = 12, 400


def padded(lengths: Array, multiple: int = 1) -> Array:
    """For each length, the least width of a batch that holds it."""
    widths: Array = round_up(np.maximum(lengths, 1), multiple)
    return widths


def optimal_edges(lengths: Array, count: int, power: int = 1, multiple: int = 1) -> Array:
    """At most `count` rising lengths, such that padding each record to the next one costs least.

    A record costs its padded length to that `power`. The choice is exact up to 4,096 distinct
    lengths. Beyond, edges are chosen among that many.
    """
    values, totals = candidate_edges(lengths, _MOST_CANDIDATES, multiple)
    if len(values) <= count:
        return values

    edges, below = [value**power for value in values.tolist()], totals.tolist()
    costs = [edge * total for edge, total in zip(edges, below, strict=True)]
    choices = []
    for _ in range(count - 1):
        costs, previous = _with_one_more_bucket(edges, below, costs)
        choices.append(previous)
    chosen = [len(edges) - 1]
    for previous in reversed(choices):
        if previous[chosen[-1]] < 0:
            break
        chosen.append(previous[chosen[-1]])
    return values[chosen[::-1]]


def buckets_of(lengths: Mapping[str, Array], edges: Mapping[str, Array]) -> Array:
    """For each record, the last bucket whose edges cover its lengths, or else bucket 0."""
    (name, first), *others = edges.items()
    if not others and (np.diff(first) < 0).all():
        found: Array = (len(first) - 1 - first[::-1].searchsorted(lengths[name])).clip(0)
        return found
    found = np.zeros(len(lengths[name]), np.int64)
    for number in range(1, len(first)):
        found[np.all([lengths[n] <= own[number] for n, own in edges.items()], axis=0)] = number
    return found


def candidate_edges(lengths: Array, most: int, multiple: int = 1) -> tuple[Array, Array]:
    """Up to `most` padded lengths that include the longest, and the records that fit each."""
    values, counts = histogram(lengths)
    values = padded(values, multiple)
    is_last = np.append(np.diff(values) > 0, True)
    values, totals = values[is_last], np.cumsum(counts)[is_last]
    if len(values) <= most:
        return values, totals
    # Half are spread by records and half by length, so that a sparse tail has some too.
    steps = np.arange(1, most // 2 + 1)
    by_records = np.searchsorted(totals, totals[-1] * steps // len(steps))
    kept = np.union1d(by_records, np.searchsorted(values, values[-1] * steps // len(steps)))
    return values[kept], totals[kept]


def _with_one_more_bucket(
    edges: list[int], below: list[int], costs: list[int]
) -> tuple[list[int], list[int]]:
    """For each last edge j: the least cost[i] + edge[j] * (below[j] - below[i]), and that i.

    Each i is a line in edge[j]. Slopes fall and edges rise, so a queue of the lines on the lower
    envelope finds all minima in linear time.
    """
    envelope = collections.deque([(0, 0, -1)])
    new_costs, previous = [], []
    for number, (edge, total, cost) in enumerate(zip(edges, below, costs, strict=True)):
        while len(envelope) > 1 and (
            envelope[1][1] - edge * envelope[1][0] <= envelope[0][1] - edge * envelope[0][0]
        ):
            envelope.popleft()
        best_total, best_cost, best = envelope[0]
        new_costs.append(best_cost + edge * (total - best_total))
        previous.append(best)
        while len(envelope) > 1:
            (total_a, cost_a, _), (total_b, cost_b, _) = envelope[-2], envelope[-1]
            if (cost_b - cost_a) * (total - total_b) < (cost - cost_b) * (total_b - total_a):
                break
            envelope.pop()
        envelope.append((total, cost, number))
    return new_costs, previous


def choose_corners(
    lengths: Sequence[Array], count: int, powers: Sequence[int] | None
) -> tuple[Array, Array]:
    """At most `count` corners as (corners, fields), dearest first; and each record's corner.

    A corner costs the product of its lengths to their `powers`. Without those, it costs the sum of
    its lengths, each relative to the mean, which minimises the fields' shares of padding together.
    """
    size = 2
    while (size + 1) ** len(lengths) <= _MOST_GRID_POINTS:
        size += 1
    axes = [candidate_edges(each, size)[0] for each in lengths]
    shape = tuple(map(len, axes))
    points = np.ravel_multi_index(list(map(np.searchsorted, axes, lengths)), shape)
    records = np.bincount(points, minlength=math.prod(shape)).reshape(shape)

    search = _Search(records, _costs(axes, lengths, powers))
    while len(search.corners) < count and search.add():
        pass
    for _ in range(min(_MOST_PASSES, _MOST_MOVES // len(search.corners))):
        before = search.total()
        for corner in list(search.corners):
            search.remove(corner)
            search.add()
        if search.total() == before:
            break

    used = np.unique(search.owners)
    used = used[np.lexsort((-used, -search.costs[used]))]
    numbers = np.zeros(records.size, np.uint16)
    numbers[used] = np.arange(len(used))
    numbers[search.points] = numbers[search.owners]
    corners = np.zeros((len(lengths), len(used)), np.int64)
    for widest, own in zip(corners, lengths, strict=True):  # The grid's lines may be a little more.
        np.maximum.at(widest, numbers[points], own)
    return corners.T, numbers[points]


def _costs(axes: list[Array], lengths: Sequence[Array], powers: Sequence[int] | None) -> Array:
    exact = [axis.astype(object) for axis in axes]  # Python's integers cannot overflow.
    if powers is None:
        totals = [int(each.sum()) for each in lengths]
        terms = [axis * (math.prod(totals) // n) for axis, n in zip(exact, totals, strict=True)]
        costs = functools.reduce(np.add.outer, terms)
    else:
        terms = [axis**power for axis, power in zip(exact, powers, strict=True)]
        costs = functools.reduce(np.multiply.outer, terms)
    scaled: Array = (costs * _HIGHEST_COST // costs.max()).astype(np.int64)
    return scaled


class _Search:
    """Corners and points are positions in the flat grid. Only points that hold records count."""

    def __init__(self, records: Array, costs: Array) -> None:
        self._shape, self.costs = records.shape, costs.reshape(-1)
        self._places = np.indices(records.shape).reshape(records.ndim, -1)
        self.points = np.flatnonzero(records)
        self._counts = records.reshape(-1)[self.points]
        self._own_places = self._places[:, self.points]
        self.corners: list[int] = []
        self.owners = np.full(len(self.points), -1)
        """Each point's corner, or -1 while none covers it."""
        self._paid = np.full(len(self.points), _HIGHEST_COST + 1)
        self._savings = self._savings_of(np.arange(len(self.points)))
        """For each place on the grid, how much a new corner there would save."""

    def total(self) -> int:
        return int(self._counts @ self._paid)

    def add(self) -> bool:
        """Adds the corner that saves most, among those that leave no point uncovered."""
        least = self._own_places[:, self.owners < 0].max(axis=1, initial=0)
        savings = np.where((self._places >= least[:, None]).all(axis=0), self._savings, 0)
        if savings[corner := int(savings.argmax())] <= 0:
            return False
        self.corners.append(corner)
        is_covered = (self._own_places <= self._places[:, corner, None]).all(axis=0)
        moved = np.flatnonzero(is_covered & (self._paid > self.costs[corner]))
        self._move(moved, np.full(len(moved), corner))
        return True

    def remove(self, corner: int) -> None:
        self.corners.remove(corner)
        moved, others = np.flatnonzero(self.owners == corner), np.array(self.corners, np.int64)
        others = others[np.argsort(self.costs[others], kind="stable")]
        covers = (self._own_places[:, moved, None] <= self._places[:, None, others]).all(axis=0)
        first = np.pad(covers, ((0, 0), (0, 1)), constant_values=True).argmax(axis=1)
        self._move(moved, np.append(others, -1)[first])

    def _move(self, moved: Array, owners: Array) -> None:
        self._savings -= self._savings_of(moved)
        self.owners[moved] = owners
        self._paid[moved] = np.where(owners < 0, _HIGHEST_COST + 1, self.costs[owners])
        self._savings += self._savings_of(moved)

    def _savings_of(self, chosen: Array) -> Array:
        """What each corner would save on the points `chosen`. Equal costs share one cumsum."""
        savings = np.zeros_like(self.costs)
        for paid in np.unique(self._paid[chosen]).tolist():
            some, covered = chosen[self._paid[chosen] == paid], np.zeros(self._shape, np.int64)
            covered.flat[self.points[some]] = self._counts[some]
            for axis in range(covered.ndim):
                np.cumsum(covered, axis=axis, out=covered)
            savings += covered.reshape(-1) * np.maximum(paid - self.costs, 0)
        return savings
