"""Filling rows tightly without sorting them by length."""

import bisect

import numpy as np

from agnostic_loader.basics.aliases import Array

_POOL = 4096
_CANDIDATES_TRIED = 8


def pack(sizes: list[Array], limits: list[int], most_items: int) -> tuple[Array, Array]:
    """An order of the items, and where each row starts in it, followed by the end.

    A row takes items as they come until one does not fit, and then the largest of the next few
    thousand that fit its gap. So rows are as random as the items' order, and little is wasted.
    `sizes[0]` is what is filled; the other sizes only have to stay within their limits.
    """
    count, waiting = len(sizes[0]), np.empty(0, np.int64)
    order, row_sizes = [waiting], [np.zeros(1, np.int64)]
    for first in range(0, count, _POOL):
        waiting = np.append(waiting, np.arange(first, min(first + _POOL, count)))
        reserve = _POOL // 2 if first + _POOL < count else 0
        taken, counts = _fill_rows([each[waiting] for each in sizes], limits, most_items, reserve)
        order.append(waiting[taken])
        row_sizes.append(counts)
        waiting = np.delete(waiting, taken)
    return np.concatenate(order), np.concatenate(row_sizes).cumsum()


def _fill_rows(
    sizes: list[Array], limits: list[int], most_items: int, reserve: int
) -> tuple[Array, Array]:
    """The items that rows take until `reserve` are left, and how many each row takes.

    Each choice depends on the one before, so this is a loop over all items, and is written for
    speed. An item is known by its rank in size; among equal sizes, the earliest is the largest.
    """
    count = len(sizes[0])
    by_size = np.argsort(sizes[0] * count - np.arange(count))
    in_order, ascending = np.argsort(by_size).tolist(), sizes[0][by_size].tolist()
    # One integer holds all sizes, each in bits of its own. The room in a row has a further bit set
    # above each, which stays set in a subtraction only if that size fits.
    bits = max(limits).bit_length()
    guards = sum(1 << number * (bits + 1) + bits for number in range(len(limits)))
    empty_row = guards + sum(limit << n * (bits + 1) for n, limit in enumerate(limits))
    joined = sum(each[by_size].astype(object) << n * (bits + 1) for n, each in enumerate(sizes))
    needs, first_size = np.asarray(joined).tolist(), 2**bits - 1

    is_free, taken, row_ends = bytearray([1]) * count, [], [0]
    position, left = 0, count
    while left > reserve:
        room, left_when_full = empty_row, left - most_items
        # The last place is kept for an item that closes the gap.
        left_after_order = left_when_full + (most_items > 1)
        while left > left_after_order and left:
            if is_free[rank := in_order[position]]:
                if (rest := room - needs[rank]) & guards != guards:
                    break
                room, is_free[rank], left = rest, 0, left - 1
                taken.append(rank)
            position += 1
        tries, rank = 0, bisect.bisect_right(ascending, room & first_size)
        while left > left_when_full and tries < _CANDIDATES_TRIED:
            if (rank := is_free.rfind(1, 0, rank)) < 0:
                break
            tries += 1
            if (rest := room - needs[rank]) & guards == guards:
                room, is_free[rank], left = rest, 0, left - 1
                taken.append(rank)
                tries, rank = 0, bisect.bisect_right(ascending, room & first_size)
        row_ends.append(count - left)
    return by_size[taken], np.diff(row_ends)
