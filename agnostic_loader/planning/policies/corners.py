"""Batch shapes over several lengths at once, such as frames and tokens.

A shape is a corner: one padded length for each field. A record goes to the cheapest corner that
covers it. Corners are chosen on a grid, first greedily and then by moving one at a time. All sums
are of integers, so every machine makes the same choices.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.policies.edges import candidate_edges

_MOST_GRID_POINTS = 2**14
_HIGHEST_COST = 2**24
_MOST_PASSES, _MOST_MOVES = 12, 400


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
        self._counts, self._own_places = (
            records.reshape(-1)[self.points],
            self._places[:, self.points],
        )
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
        """On those points alone. Points that pay alike are counted by one cumulative sum."""
        savings = np.zeros_like(self.costs)
        for paid in np.unique(self._paid[chosen]).tolist():
            some, covered = chosen[self._paid[chosen] == paid], np.zeros(self._shape, np.int64)
            covered.flat[self.points[some]] = self._counts[some]
            for axis in range(covered.ndim):
                np.cumsum(covered, axis=axis, out=covered)
            savings += covered.reshape(-1) * np.maximum(paid - self.costs, 0)
        return savings
