"""How many rows each lane gives to each step of a pass, worked out from counts alone.

A lane's shards, `shard_window` at a time, are its *windows*. Its rows of one bucket form a queue,
window after window. A pass has as many *rounds* as the average lane has windows. In each round an
equal share of every lane's rows joins its queues, and steps take rows from their fronts. What they
leave is carried into the next round, but not for long, so that a shard is soon done with.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from agnostic_loader.basics.aliases import Array

ROUNDS_CARRIED = 2
"""How long a row may wait. With one round, rare lengths cost LibriSpeech 0.6% more padding."""
_ROUNDS_OF_A_STRETCH = 256
"""Nothing is carried from one stretch into the next, so all can be counted side by side."""
_HIGHEST_COST, _FRACTION_BITS = 2**14, 16
_LAST_SHARDS_A_LANE = 4


class Rounds:
    """The numbers of rows and steps in each round of one pass.

    Attributes:
        visits: all visits, lane after lane.
        window_starts: where each window starts in `visits`, and then the end.
        queued: (windows + 1, buckets) the rows before each window, in all lanes' queues end to end.
        taken: (rounds + 1, lanes, buckets) how far steps have come before each round, likewise.
        totals: (lanes, buckets) all rows of each queue.
        steps: (rounds, buckets) the steps of each shape.
    """

    def __init__(
        self,
        counts: Array,
        order: Array,
        rows: Array,
        covers: Array,
        *,
        lanes: int,
        window: int,
        rounds: int,
        only_full: bool,
    ) -> None:
        """`counts` is (visits, buckets), and `rows` is a lane's part of each bucket's batch."""
        self._rows, self._covers = rows, covers
        costs = np.maximum(1, _HIGHEST_COST * rows.min() // rows)  # A row's share of a step.
        owners = _dealt(counts[order] @ costs, lanes)
        self.visits = order[np.argsort(owners, kind="stable")]
        sizes = np.bincount(owners, minlength=lanes)
        firsts = sizes.cumsum() - sizes
        starts = [
            np.arange(first, first + n, window) for first, n in zip(firsts, sizes, strict=True)
        ]
        self.window_starts = np.concatenate([*starts, [len(order)]])
        totals = np.pad(counts[self.visits].cumsum(axis=0), ((1, 0), (0, 0)))
        self.queued = np.asfortranarray(totals[self.window_starts])  # Columns are searched.
        self._first_windows = np.cumsum([0, *map(len, starts)])

        origins = self.queued[self._first_windows[:-1]]
        self.totals = self.queued[self._first_windows[1:]] - origins
        if only_full:
            steps = self.totals.min() // rows[0]
            self._arrived = origins + (_shares(steps, rounds) * rows[0])[:, None, None]
        else:
            self._arrived = self._arrivals(costs, rounds)
        self.taken, self.steps = self._count()

    def takes(self, number: int) -> Array:
        """(lanes, buckets, shapes): how many rows of each bucket the round puts into each shape."""
        stock = self._arrived[number + 1] - self.taken[number]
        takes = np.zeros((*stock.shape, len(self._rows)), np.int32)
        for shape in np.flatnonzero(self.steps[number]).tolist():
            room = self.steps[number, shape] * self._rows[shape]
            takes[:, self._covers[shape], shape] = self._take(stock, shape, room)
        return takes

    def windows(self, number: int, lanes: Array) -> Iterator[range]:
        """For each of those lanes, the windows that the round takes rows from."""
        before, after = self.taken[number, lanes], self.taken[number + 1, lanes]
        firsts, stops = np.full(len(lanes), len(self.queued)), np.zeros(len(lanes), np.int64)
        for bucket, queue in enumerate(self.queued.T):
            gives = after[:, bucket] > before[:, bucket]
            first = queue.searchsorted(before[:, bucket], "right") - 1
            np.minimum(firsts, first, out=firsts, where=gives)
            np.maximum(stops, queue.searchsorted(after[:, bucket]), out=stops, where=gives)
        return map(range, firsts.tolist(), stops.tolist())

    def visits_of(self, windows: range) -> Array:
        if not windows:
            return self.visits[:0]
        return self.visits[self.window_starts[windows.start] : self.window_starts[windows.stop]]

    def _arrivals(self, costs: Array, rounds: int) -> Array:
        """(rounds + 1, lanes, buckets): how far each queue reaches before each round, and at last.

        A lane with less data gets less in every round, and so does not stand empty at the end.
        """
        spent = self.queued @ costs
        origins = spent[self._first_windows]
        goals = origins[:-1] + _shares(np.diff(origins), rounds)
        windows = (spent.searchsorted(goals, "right") - 1).clip(0, len(spent) - 2)
        fractions = (goals - spent[windows] << _FRACTION_BITS) // np.diff(spent)[windows]
        within = np.diff(self.queued, axis=0)[windows] * fractions[..., None] >> _FRACTION_BITS
        arrived: Array = self.queued[windows] + within
        return arrived

    def _count(self) -> tuple[Array, Array]:
        arrived, rounds = self._arrived, len(self._arrived) - 1
        taken, steps = arrived.copy(), np.zeros((rounds, len(self._rows)), np.int64)
        for within in range(min(rounds, _ROUNDS_OF_A_STRETCH)):
            numbers = np.arange(within, rounds, _ROUNDS_OF_A_STRETCH)
            stock = arrived[numbers + 1] - taken[numbers]
            may_stay = arrived[numbers + 1] - arrived[np.maximum(0, numbers + 1 - ROUNDS_CARRIED)]
            may_stay[(numbers == rounds - 1) | (within == _ROUNDS_OF_A_STRETCH - 1)] = 0
            for shape, rows in enumerate(self._rows.tolist()):
                own = stock[..., shape]
                # As many as every lane can fill; or more, if some lane's rows may wait no longer.
                needed = -(-(own - may_stay[..., shape]).max(axis=1) // rows)
                steps[numbers, shape] = count = np.maximum(own.min(axis=1) // rows, needed)
                self._take(stock, shape, count[:, None, None] * rows)
            taken[numbers + 1] -= stock
        return taken, steps

    def _take(self, stock: Array, shape: int, room: Array) -> Array:
        """Fills each lane's `room` from the shape's own bucket, and then from those that fit it."""
        fitting = stock[..., self._covers[shape]]
        taken: Array = (room - (fitting.cumsum(axis=-1) - fitting)).clip(0, fitting)
        stock[..., self._covers[shape]] = fitting - taken
        return taken


def _dealt(costs: Array, lanes: int) -> Array:
    """Each visit's lane. A visit goes to the lane that has the least cost so far."""
    order, last = np.arange(len(costs)), slice(-_LAST_SHARDS_A_LANE * lanes, None)
    # The last visits go from large to small, so that lanes end level. Similar sizes stay shuffled.
    quarters = (4 * costs[last] + costs[last].max() // 2) // costs[last].max()
    order[last] = order[last][np.argsort(-quarters, kind="stable")]
    owners, loads = np.empty(len(costs), np.int64), [(0, lane) for lane in range(lanes)]
    for visit, cost in zip(order.tolist(), costs[order].tolist(), strict=True):
        load, lane = loads[0]
        owners[visit] = lane
        heapq.heapreplace(loads, (load + cost, lane))
    return owners


def _shares(totals: Array, parts: int) -> Array:
    """`totals * n // parts` for n from 0 to `parts`, without a product that could overflow."""
    numbers = np.arange(parts + 1)
    whole, rest = (np.multiply.outer(numbers, each) for each in np.divmod(totals, parts))
    shares: Array = whole + rest // parts
    return shares
