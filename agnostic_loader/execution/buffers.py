"""Aligned memory for batches and large intermediate values, reused once nothing refers to it."""

import collections
import contextlib
import ctypes
import math
import mmap
import weakref
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array

# JAX adopts a buffer on this boundary without a copy.
_ALIGNMENT = 64
_LARGE = 2**20
_HUGE_PAGE = 2**21


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8).data
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # NumPy's own ways are slower.
    return np.ndarray(shape, dtype, memory, -address % _ALIGNMENT)


class BufferPool:
    """An allocator for one run.

    On threads, malloc hands large freed blocks back to the kernel, and faulting them in again
    costs as much as reading the batch. So a block returns here instead, when its array is freed,
    which is after every view, tensor and transfer of it has ended.
    """

    def __init__(self, most_kept: int = 0) -> None:
        self._free: collections.deque[mmap.mmap] = collections.deque(maxlen=most_kept)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _LARGE or not self._free.maxlen:
            return aligned_empty(shape, dtype)
        block = self._take(size)
        array: Array = np.ndarray(shape, dtype, block)
        weakref.finalize(array, _give_back, weakref.ref(self), block).atexit = False
        return array

    def _take(self, size: int) -> mmap.mmap:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._free)):
                block = self._free.pop()
                if size <= len(block) <= 2 * size + _HUGE_PAGE:
                    return block
                self._free.appendleft(block)
        # A little to spare lets batches of nearly one size share their blocks.
        size += size // 8
        block = mmap.mmap(-1, size + -size % _HUGE_PAGE, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
        return block


def _give_back(owner: "weakref.ref[BufferPool]", block: mmap.mmap) -> None:
    if (buffers := owner()) is not None:
        buffers._free.append(block)
