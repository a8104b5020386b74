"""Work on columns a block of rows at a time, so that memory does not grow with their length.

A column is a NumPy array of one axis, or an Arrow array of strings. A long result is read-only: it
is mapped from a temporary file, or where all rows are equal, broadcast from one value.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.storage.cache.spill import SpillBuffer

ROWS = 2**16
"""The rows in a block. It is a multiple of 8, so that a block's bitmap is whole bytes."""

_LARGEST_TABLE = 2**23


class NumbersBuilder:
    """Concatenates blocks of numbers of one type."""

    def __init__(self) -> None:
        self._first: Array = np.empty(0, np.int64)
        self._count = 0
        self._values: SpillBuffer | None = None
        """None while all values equal the first."""

    def add(self, block: Array) -> None:
        if not self._count:
            self._first = block[:1].copy()
        block = np.ascontiguousarray(block.astype(self._first.dtype, casting="no", copy=False))
        bits = f"u{block.itemsize}"  # NaN does not equal itself, but its bits do.
        if self._values is None and (block.view(bits) != self._first.view(bits)).any():
            self._values = _buffer_of(np.broadcast_to(self._first, self._count))
        if self._values is not None:
            self._values.write(block.data)
        self._count += len(block)

    def finish(self) -> Array:
        if self._values is None:
            return np.broadcast_to(self._first, self._count)
        return np.frombuffer(self._values.finish(), self._first.dtype)


class StringsBuilder:
    """Concatenates blocks of strings into one large_string array."""

    def __init__(self) -> None:
        self._offsets, self._characters = _buffer_of(np.zeros(1, np.int64)), SpillBuffer()
        self._is_valid = NumbersBuilder()
        self._count = self._nulls = self._size = 0

    def add(self, block: pa.Array) -> None:
        if not (count := len(block)):
            return
        if block.type != pa.large_string():
            block = block.cast(pa.large_string())
        _, ends, characters = block.buffers()
        offsets = np.frombuffer(ends, np.int64, count + 1, 8 * block.offset)
        start, stop = offsets.item(0), offsets.item(-1)
        self._offsets.write((offsets[1:] + (self._size - start)).data)
        if stop > start:
            self._characters.write(memoryview(characters)[start:stop])
        if block.null_count and not self._nulls:
            for rows in slices(self._count):
                self._is_valid.add(np.ones(rows.stop - rows.start, bool))
        self._nulls += block.null_count
        if self._nulls:
            self._is_valid.add(np.asarray(block.is_valid()))
        self._count, self._size = self._count + count, self._size + stop - start

    def pad(self, count: int) -> None:
        """Adds nulls until there are `count` rows."""
        for rows in slices(count - self._count):
            self.add(pa.nulls(rows.stop - rows.start, pa.large_string()))

    def finish(self) -> pa.Array:
        bitmap = SpillBuffer()
        for block in each_block(np.asarray, self._is_valid.finish()) if self._nulls else ():
            bitmap.write(np.packbits(block, bitorder="little").data)
        parts = bitmap if self._nulls else None, self._offsets, self._characters
        buffers = [part and pa.py_buffer(part.finish()) for part in parts]
        return pa.Array.from_buffers(pa.large_string(), self._count, buffers, self._nulls)


def slices(count: int) -> Iterator[slice]:
    return (slice(start, min(start + ROWS, count)) for start in range(0, count, ROWS))


def spread(count: int, most: int) -> Array:
    """At most `most` of `count` rows, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def each_block(function: Callable[..., Any], *columns: Any) -> Iterator[Any]:
    """`function` of each block of the columns. A `range` among them stands for `np.arange`."""
    if len(columns[0]) <= ROWS:
        yield function(*(_numbered(each) if isinstance(each, range) else each for each in columns))
        return
    for rows in slices(len(columns[0])):
        yield function(*(_block(column, rows) for column in columns))


def blockwise(function: Callable[..., Any], *columns: Any) -> Any:
    """`function(*columns)`, a block at a time. It must work row by row, and may give a tuple."""
    results = each_block(function, *columns)
    return next(results) if len(columns[0]) <= ROWS else joined(results)


def joined(blocks: Iterable[Any]) -> Any:
    """Concatenates one or more blocks of a column, or tuples of blocks of several columns."""
    builders: list[Any] = []
    for block in blocks:
        parts = block if (are_several := isinstance(block, tuple)) else (block,)
        builders = builders or [
            StringsBuilder() if isinstance(part, pa.Array) else NumbersBuilder() for part in parts
        ]
        for builder, part in zip(builders, parts, strict=True):
            builder.add(part)
    columns = tuple(builder.finish() for builder in builders)
    return columns if are_several else columns[0]


def writable(column: Array) -> Array:
    """A writable copy of the column, in a temporary file if it is long."""
    if len(column) <= ROWS:
        return column.copy()
    return np.frombuffer(_buffer_of(column).finish(writable=True), column.dtype)


def zeros(count: int, dtype: DTypeLike) -> Array:
    if count <= ROWS:
        return np.zeros(count, dtype)
    # Every byte is written now, since a full disk would kill a process that fills a sparse map.
    return writable(np.broadcast_to(np.zeros(1, dtype), count))


def take(column: Any, rows: Array) -> Any:
    if isinstance(column, np.ndarray):
        return blockwise(column.__getitem__, rows)
    if pa.types.is_dictionary(column.type):
        codes = take(column.indices.to_numpy(), rows)
        return dictionary_array(codes, column.dictionary)
    if pa.types.is_large_string(column.type):
        return blockwise(column.take, rows)
    return column.take(rows)


def rows_where(test: Callable[..., Any], *columns: Any) -> Array:
    """The rows for which `test` of the columns is true."""

    def chosen(rows: Array, *blocks: Any) -> Array:
        found: Array = rows[np.asarray(test(*blocks))]
        return found

    rows: Array = blockwise(chosen, range(len(columns[0])), *columns)
    return rows


def count_where(test: Callable[..., Any], *columns: Any) -> int:
    return sum(int(np.count_nonzero(mask)) for mask in each_block(test, *columns))


def without_nulls(strings: pa.Array) -> pa.Array:
    """`strings` with an empty string in place of each null."""
    return blockwise(lambda block: block.fill_null(""), strings) if strings.null_count else strings


def contiguous(column: Array) -> Array:
    """Expands a broadcast column, in a temporary file if long. Arrow would do it in memory."""
    return column if column.flags.c_contiguous else writable(column)


def dictionary_array(codes: Array, dictionary: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(contiguous(codes), dictionary)


def _buffer_of(column: Array) -> SpillBuffer:
    buffer = SpillBuffer()
    for rows in slices(len(column)):
        buffer.write(np.ascontiguousarray(column[rows]).data)
    return buffer


def _numbered(rows: range) -> Array:
    return np.arange(rows.start, rows.stop)


def _block(column: Any, rows: slice) -> Any:
    block = column[rows]
    if isinstance(block, pa.Array):  # A copy, since some of Arrow's kernels misread a slice.
        return pa.concat_arrays([block])
    return _numbered(block) if isinstance(block, range) else block


def histogram(values: Array) -> tuple[Array, Array]:
    """The distinct values, none of which may be negative, and the count of each."""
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
    """The size of a table that the values can index, or 0 if that would be too large."""
    size = int(values.max(initial=0)) + 1
    return size if size <= min(len(values), _LARGEST_TABLE) else 0
