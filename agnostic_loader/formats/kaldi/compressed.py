"""Kaldi's three compressed matrix encodings, decoded for the wanted rows alone."""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.formats.dense import Dense
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.storage.files import File

# A CM byte lies on a broken line through its column's four anchors, at codes 0, 64, 192 and
# 255. Row k of this basis is anchor k's share of each code's value.
_BASIS = np.array(
    [np.interp(np.arange(256), [0, 64, 192, 255], anchor) for anchor in np.eye(4)], np.float32
)
# CM is column-major, so a few rows lie all over it. Above this many unwanted bytes, gathering
# them from a memory map is cheaper than reading everything.
_MOST_UNWANTED_BYTES = 2**18
_CODES_A_BLOCK = 2**17


class Compressed(NamedTuple):
    token: bytes
    offset: int
    """Of the first byte after the matrix's 16-byte header."""
    rows: int
    columns: int
    minimum: float
    span: float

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
        np.multiply(codes, self.span / (256**codes.itemsize - 1), out=out, dtype=np.float32)
        out += self.minimum
        return out

    def _read_by_column(self, file: File, start: int, out: Array) -> Array:
        if is_read_whole(self.rows, self.columns, len(out)):
            stored = file.fill(np.empty(self.size, np.uint8), self.offset)
        else:
            stored = np.frombuffer(file.mapped(), np.uint8, self.size, self.offset)
        zero, rows, starts, stops = np.array([[0], [self.rows], [start], [start + len(out)]])
        scales = np.array([[self.minimum, self.span]], np.float32)
        decode_columns(stored, zero, rows, scales, Ragged(out, zero, Spans(zero, starts, stops)))
        return out


def is_read_whole(rows: Any, columns: int, wanted_rows: Any) -> Any:
    return (rows - wanted_rows) * columns <= _MOST_UNWANTED_BYTES


def decode_columns(
    stored: Array, positions: Array, rows: Array, scales: Array, out: Ragged
) -> None:
    """Fills each span of `out` from a CM matrix, by looking its codes up in a table.

    Args:
        stored: bytes in which each matrix has 8 for each column's anchors, and then its codes.
        positions: where each matrix starts in `stored`.
        rows: the rows that each matrix has in all.
        scales: (matrices, 2), the minimum and the span of each matrix's values.
    """
    columns = out.values.shape[1]
    codes = _windows(stored, 8 * columns)[positions].view("<u2").reshape(-1, columns, 4)
    steps = (scales[:, 1].astype(float) / 65535).astype(np.float32)
    anchors = codes * steps[:, None, None]
    anchors += scales[:, :1, None]
    # Where the wanted codes of each column of each matrix start in `stored`.
    starts = (positions + 8 * columns + out.spans.starts)[:, None] + rows[:, None] * np.arange(
        columns
    )

    block_shape, blocks = _blocks(out)
    indices, low_bytes, tables = _scratch(*block_shape, columns, threading.get_ident())
    for matrices, first_row, target in blocks:
        count, length, _ = target.shape
        np.matmul(anchors[matrices], _BASIS, out=tables[:count])
        wanted = _windows(stored[first_row:], length)[starts[matrices]]
        low_bytes[:count, :length] = wanted.transpose(0, 2, 1)
        tables.take(indices[:count, :length], out=target, mode="wrap")


def _blocks(out: Ragged) -> tuple[tuple[int, int], list[tuple[slice, int, Array]]]:
    """Divides `out` into blocks of (matrices, rows, columns) that fit the CPU's cache.

    Gives the most matrices and rows of a block, and then each block's matrices, first row and
    memory. Short chunks of one length share a block, since each NumPy call hands over the GIL.
    """
    most_rows = max(1, _CODES_A_BLOCK // out.values.shape[1])
    together = most_rows // max(out.step, 256)
    if together > 1 and out.step == min(out.spans.lengths.tolist()):
        padded = out.padded()
        groups = [slice(first, first + together) for first in range(0, len(padded), together)]
        return (together, out.step), [(group, 0, padded[group]) for group in groups]
    return (1, most_rows), [
        (slice(number, number + 1), first, values[None, first : first + most_rows])
        for number, values in enumerate(out.arrays())
        for first in range(0, values.shape[0], most_rows)
    ]


def _windows(stored: Array, size: int) -> Array:
    """A view whose row i is the `size` bytes from i on."""
    return np.ndarray((stored.size - size + 1, size), np.uint8, stored, strides=(1, 1))


@functools.lru_cache(64)
def _scratch(matrices: int, rows: int, columns: int, thread: int) -> tuple[Array, Array, Array]:
    """Indices into tables of 256 values for each column, their lowest bytes, and the tables.

    Each index already holds the start of its column's table, so copying codes into the lowest
    bytes transposes, widens and offsets them in one pass.
    """
    starts = np.arange(matrices * columns, dtype="<i8").reshape(matrices, 1, columns) * 256
    indices = np.repeat(starts, rows, axis=1)
    return indices, indices.view(np.uint8)[..., ::8], np.empty((matrices, columns, 256), "f4")
