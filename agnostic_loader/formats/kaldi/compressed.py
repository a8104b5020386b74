"""Kaldi's three compressed matrix encodings, decoded for the wanted rows alone."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.formats.dense import Dense
from agnostic_loader.storage.files import File

# A CM byte lies on a broken line through its column's four anchors, at codes 0, 64, 192 and
# 255. Row k of this basis is anchor k's share of each code's value.
BASIS = np.array(
    [np.interp(np.arange(256), [0, 64, 192, 255], anchor) for anchor in np.eye(4)], np.float32
)
# CM is column-major, so a few rows lie all over it. Above this many unwanted bytes, gathering
# them from a memory map is cheaper than reading everything.
_MOST_UNWANTED_BYTES = 2**18
_CODES_A_BLOCK = 2**17
CM_MARK = b"\0BCM "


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
            return self._read_by_column(file, start, stop, out)
        dtype = np.dtype("<u2" if self.token == b"CM2" else "u1")
        codes = Dense(self.offset, (self.rows, self.columns), dtype).read(file, start, stop)
        return _scaled(codes, self.minimum, self.span, out)

    def _read_by_column(self, file: File, start: int, stop: int, out: Array) -> Array:
        if is_read_whole(self.rows, self.columns, len(out)):
            stored = file.fill(np.empty(self.size, np.uint8), self.offset)
        else:
            stored = np.frombuffer(file.mapped(), np.uint8, self.size, self.offset)
        return decode_columns(stored, self.minimum, self.span, start, out)


def is_read_whole(rows: int, columns: int, wanted_rows: int) -> bool:
    return (rows - wanted_rows) * columns <= _MOST_UNWANTED_BYTES


def decode_columns(stored: Array, minimum: float, span: float, start: int, out: Array) -> Array:
    """Rows from `start` on of a CM matrix, from its anchors and codes, by looking each code up."""
    count, columns = out.shape
    indices, low_bytes, table = _scratch(columns, threading.get_ident())
    anchors = np.ndarray((columns, 4), "<u2", stored)
    np.dot(_scaled(anchors, minimum, span), BASIS, out=table)
    codes = stored[8 * columns :].reshape(columns, -1).T
    for first in range(0, count, len(indices)):
        size = min(len(indices), count - first)
        low_bytes[:size] = codes[start + first : start + first + size]
        table.take(indices[:size], out=out[first : first + size], mode="wrap")
    return out


def _scaled(codes: Array, minimum: float, span: float, out: Array | None = None) -> Array:
    step = span / (256**codes.itemsize - 1)
    values: Array = np.multiply(codes, step, out=out, dtype=np.float32)
    values += minimum
    return values


@functools.lru_cache(64)
def _scratch(columns: int, thread: int) -> tuple[Array, Array, Array]:
    """Indices into a table of 256 values a column, their lowest bytes, and the table.

    Each index already holds its column's start, so copying codes into the lowest bytes
    transposes, widens and offsets them in one pass.
    """
    starts = np.arange(columns, dtype="<i8") * 256
    indices = np.tile(starts, (max(1, _CODES_A_BLOCK // columns), 1))
    return indices, indices.view(np.uint8)[:, ::8], np.empty((columns, 256), np.float32)
