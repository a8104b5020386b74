"""Kaldi's three compressed matrix encodings, decoded for the wanted rows alone."""

import functools
from typing import NamedTuple

import numpy as np

from agnostic_loader.formats.base import Array
from agnostic_loader.formats.dense import Dense
from agnostic_loader.formats.files import File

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
            return self._read_by_column(file, start, stop, out)
        dtype = np.dtype("<u2" if self.token == b"CM2" else "u1")
        codes = Dense(self.offset, (self.rows, self.columns), dtype).read(file, start, stop)
        return self._scale(codes, out)

    def _scale(self, codes: Array, out: Array | None = None) -> Array:
        step = np.float32(self.span / (256**codes.itemsize - 1))
        values: Array = np.multiply(codes, step, out=out)
        values += np.float32(self.minimum)
        return values

    def _read_by_column(self, file: File, start: int, stop: int, out: Array) -> Array:
        columns = self.columns
        if (self.rows - len(out)) * columns > _MOST_UNWANTED_BYTES:
            stored = np.frombuffer(file.mapped(), np.uint8, self.size, self.offset)
        else:
            stored = file.fill(np.empty(self.size, np.uint8), self.offset)
        anchors = self._scale(stored[: 8 * columns].view("<u2").reshape(columns, 4))
        values = anchors @ _BASIS
        codes = stored[8 * columns :].reshape(columns, self.rows)[:, start:stop]
        # `take` widens its indices to 64 bits; blocks keep that copy within the CPU's cache.
        block = max(1, _CODES_A_BLOCK // columns)
        for first in range(0, len(out), block):
            indices = codes[:, first : first + block] + _table_starts(columns)
            values.take(indices.T, out=out[first : first + block], mode="wrap")
        return out


@functools.lru_cache(16)
def _table_starts(columns: int) -> Array:
    dtype = np.min_scalar_type(max(columns, 2) * 256 - 1)
    return (np.arange(columns) * 256).astype(dtype)[:, None]
