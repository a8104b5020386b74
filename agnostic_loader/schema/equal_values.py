"""Finding equal values in a column. A long column is sorted in a temporary file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema import long_columns
from agnostic_loader.schema.long_columns import blockwise, each_block, rows_where, take


def first_rows(keys: pa.Array) -> Array:
    """For each string, the row of its first occurrence."""
    if len(keys) <= long_columns.ROWS:
        found: Array = pc.index_in(keys, keys).to_numpy().astype(np.int64)
        return found
    found = long_columns.zeros(len(keys), np.int64)
    for rows in long_columns.slices(len(keys)):
        found[rows] = np.arange(rows.start, rows.stop)
    for later, first in _repeats(keys):
        found[later] = first
    return found


def has_repeats(keys: pa.Array) -> bool:
    return not rises(keys) and any(len(later) for later, _ in _repeats(keys))


def rises(keys: pa.Array) -> bool:
    """Whether the strings are sorted and distinct, which takes far less time than hashing them."""
    return len(keys) < 2 or all(
        each_block(lambda a, b: pc.all(pc.less(a, b)).as_py(), keys[:-1], keys[1:])
    )


def dictionary_encode(keys: pa.Array) -> pa.DictionaryArray:
    """As Arrow's `dictionary_encode`, for strings without nulls, in bounded memory."""
    if len(keys) <= long_columns.ROWS:
        return keys.dictionary_encode()
    first = first_rows(keys)
    distinct = rows_where(np.equal, first, range(len(keys)))
    if len(distinct) == len(keys):
        return long_columns.dictionary_array(
            blockwise(lambda rows: rows.astype(np.int32), first), keys
        )
    distinct = long_columns.contiguous(distinct)
    codes = blockwise(lambda rows: np.searchsorted(distinct, rows).astype(np.int32), first)
    return long_columns.dictionary_array(codes, take(keys, distinct))


def sort_order(major: Array, minor: Array) -> Array:
    """As `np.lexsort((minor, major))`, for integers that are not negative."""

    def is_falling(a: Array, next_a: Array, b: Array, next_b: Array) -> bool:
        return bool(((next_a < a) | ((next_a == a) & (next_b < b))).any())

    if (count := len(major)) <= long_columns.ROWS:
        return np.lexsort((minor, major))
    if not any(each_block(is_falling, major[:-1], major[1:], minor[:-1], minor[1:])):
        return np.asarray(blockwise(np.asarray, range(count)))
    # Big-endian integers sort as their bytes do, and NumPy sorts bytes in place.
    keys = long_columns.zeros(3 * count, np.uint64).view(">u8").reshape(count, 3)
    for rows in long_columns.slices(count):
        keys[rows] = np.stack([major[rows], minor[rows], np.arange(rows.start, rows.stop)], 1)
    keys.view("S24").ravel().sort()
    return np.asarray(blockwise(lambda rows: rows.astype(np.int64), keys[:, 2]))


def _repeats(keys: pa.Array) -> Iterator[tuple[Array, Array]]:
    """Yields, in any order, blocks of rows that repeat a string, and each one's first row."""
    if len(keys) <= long_columns.ROWS:
        first = first_rows(keys)
        later = np.flatnonzero(first != np.arange(len(keys)))
        yield later, first[later]
        return
    # A hash in the high bits and the row in the low ones: sorted, equal strings are neighbours.
    row_mask = (1 << len(keys).bit_length()) - 1
    entries = long_columns.zeros(len(keys), np.int64)
    for rows in long_columns.slices(len(keys)):
        entries[rows] = _hashes(keys[rows]) & ~row_mask | np.arange(rows.start, rows.stop)
    entries.sort()
    collided = long_columns.NumbersBuilder()
    for rows in long_columns.slices(len(keys) - 1):
        own = entries[1:][rows]
        own = own[(own ^ entries[rows]) & ~row_mask == 0]
        later, first = own & row_mask, entries[np.searchsorted(entries, own & ~row_mask)] & row_mask
        are_equal = _are_equal(keys.take(later), keys.take(first))
        collided.add(later[~are_equal])
        yield later[are_equal], first[are_equal]
    # Strings that only share a hash with an earlier one may still equal each other.
    rest = collided.finish()
    for later, first in _repeats(take(keys, rest)):
        yield rest[later], rest[first]


def _hashes(keys: pa.Array) -> Array:
    """Python's hash of each string. These differ between processes, but no result uses them."""
    return np.fromiter(map(hash, keys.to_numpy(zero_copy_only=False)), np.int64, len(keys))


def _are_equal(some: pa.Array, others: pa.Array) -> Array:
    both_null = pc.and_(some.is_null(), others.is_null())
    return np.asarray(pc.coalesce(pc.equal(some, others), both_null))
