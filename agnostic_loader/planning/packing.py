"""Filling rows tightly without sorting them by length."""

import array
import bisect

import numpy as np

from agnostic_loader.aliases import Array

_POOL = 4096
_CANDIDATES_TRIED = 8


def pack(sizes: list[Array], limits: list[int], most_items: int) -> tuple[Array, Array]:
    """An order of the items, and where each row starts in it, followed by the end.

    A row takes items as they come until one does not fit, and then the largest of the next few
    thousand that fit its gap. So rows are as random as the items' order, and little is wasted.
    `sizes[0]` is what is filled; the other sizes only have to stay within their limits.
    """
    count = len(sizes[0])
    order, row_starts = array.array("q"), array.array("q", [0])
    waiting, loaded = np.empty(0, np.int64), 0
    while len(order) < count:
        waiting = np.append(waiting, np.arange(loaded, min(loaded + _POOL, count)))
        loaded += _POOL
        pool = _Pool([values[waiting] for values in sizes], limits, most_items)
        items, reserve = waiting.tolist(), _POOL // 2 if loaded < count else 0
        while len(pool.by_size) > reserve:
            order.extend([items[position] for position in pool.take_row()])
            row_starts.append(len(order))
        waiting = waiting[np.logical_not(pool.taken)]
    return np.array(order), np.array(row_starts)


class _Pool:
    def __init__(self, sizes: list[Array], limits: list[int], most_items: int) -> None:
        self._count, self._limits, self._most_items = len(sizes[0]), limits, most_items
        self._sizes = [values.tolist() for values in sizes]
        # Size and position in one integer, so that among equal sizes the earliest is the largest.
        self._keys = (sizes[0] * self._count + np.arange(self._count)[::-1]).tolist()
        self.by_size: list[int] = sorted(self._keys)
        self.taken = [False] * self._count
        self._next = 0

    def take_row(self) -> list[int]:
        row: list[int] = []
        room = list(self._limits)
        # The last place is kept for an item that closes the gap.
        while self.by_size and len(row) < max(1, self._most_items - 1):
            while self.taken[self._next]:
                self._next += 1
            if not self._take(self._next, row, room):
                break
        while len(row) < self._most_items:
            end = bisect.bisect_left(self.by_size, (room[0] + 1) * self._count)
            for key in reversed(self.by_size[max(0, end - _CANDIDATES_TRIED) : end]):
                if self._take(self._count - 1 - key % self._count, row, room):
                    break
            else:
                break
        return row

    def _take(self, position: int, row: list[int], room: list[int]) -> bool:
        for sizes, left in zip(self._sizes, room, strict=True):
            if sizes[position] > left:
                return False
        for number, sizes in enumerate(self._sizes):
            room[number] -= sizes[position]
        del self.by_size[bisect.bisect_left(self.by_size, self._keys[position])]
        self.taken[position] = True
        row.append(position)
        return True
