"""Grouping records by the values of a column."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.schema.schema import Column
from agnostic_loader.schema.strings import Strings


def occurrences(values: Array) -> Array:
    """For each value, how many times it occurred earlier."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return counts


class Copies(NamedTuple):
    """For each of some records that may repeat: which copy it is, from 0, and of how many."""

    numbers: Array
    counts: Array

    @classmethod
    def among(cls, codes: Array) -> "Copies | None":
        """The copies among `codes`, which are not negative. None if no code repeats."""
        if (np.diff(codes) > 0).all() or not (numbers := occurrences(codes)).any():
            return None
        return cls(numbers, np.bincount(codes)[codes])

    def of(self, rows: Array) -> tuple[Array, Array]:
        return self.numbers[rows], self.counts[rows]


def encoded(column: Column) -> tuple[pa.Array, Array]:
    """A column's distinct values in order of first appearance, and each row's number."""
    if not isinstance(column, Strings) and column.ndim > 1:
        raise UsageError("Records are grouped by strings or numbers, not by arrays.")
    values = column.arrow() if isinstance(column, Strings) else pa.array(column)
    coded = values.dictionary_encode(null_encoding="encode")
    return coded.dictionary, coded.indices.to_numpy()


def group_codes(column: Column) -> tuple[list[Any], Array]:
    """As `encoded`, with the values in a list."""
    values, codes = encoded(column)
    return values.to_pylist(), codes


def group_rows(column: Column) -> tuple[list[Any], list[Array]]:
    """A column's distinct values in order of first appearance, and the rows of each."""
    values, codes = group_codes(column)
    return values, rows_by_code(codes)


def rows_by_code(codes: Array) -> list[Array]:
    """The rows that have each number from 0 on."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def greedy_firsts(reach: Array) -> Array:
    """The first item of each window, if one that starts at item n takes all before `reach[n]`."""
    firsts, first = [], 0
    while first < len(reach):
        firsts.append(first)
        first = max(reach.item(first), first + 1)
    return np.array(firsts, np.int64)
