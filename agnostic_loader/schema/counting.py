"""Counting and mapping one whole number for each record, with no copy of them all."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema.long_columns import slices

_LARGEST_TABLE = 2**23


def histogram(values: Array) -> tuple[Array, Array]:
    """The distinct values, none of which may be negative, and how often each comes."""
    if not (size := _table_size(values)):
        distinct, counts = np.unique(values, return_counts=True)
        return distinct.astype(np.int64), counts
    totals = np.zeros(size, np.int64)
    for some in slices(len(values)):
        np.add.at(totals, values[some].astype(np.intp, copy=False), 1)
    return np.flatnonzero(totals), totals[totals > 0]


def looked_up(function: Callable[[Array], Array], values: Array, dtype: DTypeLike) -> Array:
    """`function(values)`, from a table of its results where the values are many and small."""
    table = function(np.arange(size)).astype(dtype) if (size := _table_size(values)) else None
    results = np.empty(len(values), dtype)
    for some in slices(len(values)):
        results[some] = function(values[some]) if table is None else table[values[some]]
    return results


def _table_size(values: Array) -> int:
    """0 if a table with a place for each value would be too large."""
    size = int(values.max(initial=0)) + 1
    return size if size <= min(len(values), _LARGEST_TABLE) else 0
