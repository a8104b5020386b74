"""Work on one number for each record, a block at a time, so that no copy of them all is made."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.aliases import Array

BLOCK = 2**20


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK, count)) for start in range(0, count, BLOCK))


def histogram(values: Array) -> tuple[Array, Array]:
    """The distinct values, none of which may be negative, and how often each comes."""
    if not _fit_a_table(values):
        distinct, counts = np.unique(values, return_counts=True)
        return distinct.astype(np.int64), counts
    size = int(values.max()) + 1
    totals = np.zeros(size, np.int64)
    for some in blocks(len(values)):
        totals += np.bincount(values[some], minlength=size)
    return np.flatnonzero(totals), totals[totals > 0]


def looked_up(function: Callable[[Array], Array], values: Array, dtype: DTypeLike) -> Array:
    """`function(values)`, from a table of its results where the values are many and small."""
    if not _fit_a_table(values):
        return function(values).astype(dtype)
    table = function(np.arange(int(values.max()) + 1)).astype(dtype)
    results = np.empty(len(values), dtype)
    for some in blocks(len(values)):
        results[some] = table[values[some]]
    return results


def _fit_a_table(values: Array) -> bool:
    return len(values) > 0 and int(values.max()) < min(len(values), 8 * BLOCK)
