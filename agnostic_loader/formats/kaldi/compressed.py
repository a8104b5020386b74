"""Kaldi's three compressed matrix encodings, decoded for the wanted rows alone."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.formats.dense import Dense
from agnostic_loader.storage.files import File

# A CM code interpolates linearly between its column's 0th, 25th, 75th and 100th percentiles, which
# lie at these codes. The percentiles themselves are 16-bit steps through the matrix's range.
KNOTS = np.array([0, 64, 192, 255], np.float32)
CODE_STEPS, PERCENTILE_STEP = 1 / np.diff(KNOTS), np.float32(1 / 65535)
_CODES = np.arange(256, dtype=np.float32)
_IN_SEGMENT = (KNOTS[1:3].searchsorted(_CODES) == np.arange(3)[:, None]).astype(np.float32)
_PAST_KNOT = _IN_SEGMENT * (_CODES - KNOTS[:3, None])
# CM is column-major, so a few rows lie all over it. Above this many unwanted bytes, gathering
# them from a memory map is cheaper than reading everything.
_MOST_UNWANTED_BYTES = 2**18
_CODES_A_BLOCK = 2**17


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
        if (self.rows - len(out)) * self.columns <= _MOST_UNWANTED_BYTES:
            stored = file.fill(np.empty(self.size, np.uint8), self.offset)
        else:
            stored = file.view(self.offset, self.size)
        percentiles = stored[: 8 * self.columns].view("<u2").reshape(-1, 4)
        values = table(self.minimum + self.value_range * PERCENTILE_STEP * percentiles)
        codes = stored[8 * self.columns :].reshape(self.columns, -1)[:, start : start + len(out)]
        indices, low_bytes = _own.indices(self.columns)
        for first in range(0, len(out), len(indices)):
            block = out[first : first + len(indices)]
            low_bytes[: len(block)] = codes[:, first : first + len(block)].T
            values.take(indices[: len(block)], out=block, mode="wrap")
        return out


def table(percentiles: Array) -> Array:
    """The (columns, 256) values of the codes, from the (columns, 4) percentiles.

    Each sum in the two matrix products has a single term, so BLAS cannot change its rounding.
    """
    slopes = (percentiles[:, 1:] - percentiles[:, :3]) * CODE_STEPS
    values: Array = slopes @ _PAST_KNOT
    values += percentiles[:, :3] @ _IN_SEGMENT
    return values


def _indices(columns: int) -> tuple[Array, Array]:
    """Indices into a `table` for a block of rows, and their lowest bytes.

    Each index already holds the start of its column there, so copying codes into the lowest bytes
    transposes, widens and offsets them.
    """
    indices = np.tile(np.arange(columns, dtype="<i8") * 256, (_CODES_A_BLOCK // columns + 1, 1))
    return indices, indices.view(np.uint8)[:, ::8]


class _Own(threading.local):
    """A cache of `_indices` for each thread, which is freed when the thread ends."""

    def __init__(self) -> None:
        self.indices = functools.lru_cache(16)(_indices)


_own = _Own()
