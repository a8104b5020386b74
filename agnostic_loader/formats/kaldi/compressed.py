"""Kaldi's three compressed matrix encodings, decoded for the wanted rows alone."""

import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch
from agnostic_loader.formats.dense import Dense
from agnostic_loader.schema.ragged import gather
from agnostic_loader.storage.files import File

# A CM code interpolates linearly between its column's 0th, 25th, 75th and 100th percentiles, which
# lie at codes 0, 64, 192 and 255. Row k of this basis is percentile k's weight for each code.
_BASIS = np.array(
    [np.interp(np.arange(256), [0, 64, 192, 255], weight) for weight in np.eye(4)], np.float32
)
# CM is column-major, so a few rows lie all over it. Above this many unwanted bytes, gathering
# them from a memory map is cheaper than reading everything.
_MOST_UNWANTED_BYTES = 2**18
# Eight tables of 80 columns. Fewer would release the GIL more often; more overflow the CPU cache.
_CODES_A_BLOCK = 8 * 80 * 256


class Compressed(NamedTuple):
    token: bytes
    offset: int
    """The offset of the first byte after the matrix's 16-byte header."""
    rows: int
    columns: int
    minimum: float
    value_range: float

    @property
    def size(self) -> int:
        if self.token == b"CM":
            return self.columns * (8 + self.rows)
        return self.rows * self.columns * (2 if self.token == b"CM2" else 1)

    def read(self, file: File, start: int, stop: int, out: Array | None) -> Array:
        shape = (stop - start, self.columns)
        if out is None or out.shape != shape or out.dtype != np.float32:
            out = np.empty(shape, np.float32)
        if not out.size:
            return out
        if self.token == b"CM":
            return self._read_by_column(file, start, out)
        dtype = np.dtype("<u2" if self.token == b"CM2" else "u1")
        codes = Dense(self.offset, (self.rows, self.columns), dtype).read(file, start, stop)
        step = self.value_range / (256**codes.itemsize - 1)
        np.multiply(codes, step, out=out, dtype=np.float32)
        out += self.minimum
        return out

    def _read_by_column(self, file: File, start: int, out: Array) -> Array:
        if is_read_whole(self.rows, self.columns, len(out)):
            stored = file.fill(np.empty(self.size, np.uint8), self.offset)
        else:
            stored = file.view(self.offset, self.size)
        scales = np.array([[self.minimum, self.value_range]], np.float32)
        (table,) = tables(percentiles(stored, np.zeros(1, np.int64), self.columns, scales))
        codes = stored[8 * self.columns :].reshape(1, self.columns, self.rows)
        decode(table, codes[..., start : start + len(out)], out[None])
        return out


def is_read_whole(rows: Any, columns: int, wanted_rows: Any) -> Any:
    return (rows - wanted_rows) * columns <= _MOST_UNWANTED_BYTES


def percentiles(stored: Array, positions: Array, columns: int, scales: Array) -> Array:
    """The (matrices, columns, 4) percentiles of the CM matrices at `positions` of `stored`.

    `scales` is (matrices, 2): the minimum and the range of each matrix's values.
    """
    codes = gather(stored, positions, 8 * columns).view("<u2").reshape(-1, columns, 4)
    steps = (scales[:, 1].astype(float) / 65535).astype(np.float32)
    values: Array = codes * steps[:, None, None]
    values += scales[:, :1, None]
    return values


def tables(percentiles: Array) -> Iterator[Array]:
    """Yields (matrices, columns, 256) tables of each code's value. Each overwrites the last.

    Each NumPy call hands the GIL to another thread, so this takes several matrices at a time.
    """
    columns = percentiles.shape[1]
    memory = scratch("tables", max(1, _CODES_A_BLOCK // (256 * columns)), columns, 256)
    for first in range(0, len(percentiles), len(memory)):
        some = percentiles[first : first + len(memory)]
        yield np.matmul(some, _BASIS, out=memory[: len(some)])


def decode(tables: Array, codes: Array, out: Array) -> None:
    """Looks (matrices, columns, rows) codes up in their tables, into (matrices, rows, columns)."""
    count, rows, columns = out.shape
    block = (count, rows) if count > 1 else (1, max(1, _CODES_A_BLOCK // columns))
    indices, low_bytes = _own.indices(*block, columns)
    for first in range(0, rows, block[1]):
        size = min(block[1], rows - first)
        low_bytes[:, :size] = codes[:, :, first : first + size].transpose(0, 2, 1)
        tables.take(indices[:, :size], out=out[:, first : first + size], mode="wrap")


def _indices(matrices: int, rows: int, columns: int) -> tuple[Array, Array]:
    """Indices into tables of 256 values for each column, and their lowest bytes.

    Each index already holds the start of its column there, so copying codes into the lowest bytes
    transposes, widens and offsets them.
    """
    starts = np.arange(matrices * columns, dtype="<i8").reshape(matrices, 1, columns) * 256
    indices = np.repeat(starts, rows, axis=1)
    return indices, indices.view(np.uint8)[..., ::8]


class _Own(threading.local):
    """A cache of `_indices` for each thread, which is freed when the thread ends."""

    def __init__(self) -> None:
        self.indices = functools.lru_cache(16)(_indices)


_own = _Own()
