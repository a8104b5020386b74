"""Aligned memory that is reused: a pool for batches, and each thread's scratch buffers."""

import collections
import contextlib
import ctypes
import functools
import math
import mmap
import threading
import weakref
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array

# A cache line. JAX adopts a buffer on this boundary without a copy.
ALIGNMENT = 64
_HUGE_PAGE = 2**21
_MOST_WATCHED = 4096
"""How many arrays the pool tracks. An older one frees its block instead of returning it."""

_scratch = threading.local()


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8).data
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # NumPy's own ways are slower.
    return np.ndarray(shape, dtype, memory, -address % ALIGNMENT)


class BufferPool:
    """An allocator for one run.

    On threads, malloc hands large freed blocks back to the kernel, and faulting them in again
    costs as much as reading the batch. So a block returns here instead, when its array is freed,
    which is after every view, tensor and transfer of it has ended.
    """

    smallest_pooled = 2**20

    def __init__(self, most_kept: int = 0) -> None:
        self._free: collections.deque[mmap.mmap] = collections.deque(maxlen=most_kept)
        self._watched: collections.deque[object] = collections.deque(maxlen=_MOST_WATCHED)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size, free = math.prod(shape) * dtype.itemsize, self._free
        if size < self.smallest_pooled or not free.maxlen:
            return aligned_empty(shape, dtype)
        block = self._take(size)
        array: Array = np.ndarray(shape, dtype, block)
        # A callback in Python would swallow a KeyboardInterrupt, so this one is made of built-ins.
        # It appends the block, and `next` takes the dead reference as its default.
        give_back = functools.partial(next, map(free.append, [block]))
        self._watched.append(weakref.ref(array, give_back))
        return array

    def forget(self) -> None:
        """Drops all current blocks, so that none of them is used again."""
        self._free = collections.deque(maxlen=self._free.maxlen)
        self._watched.clear()

    def _take(self, size: int) -> mmap.mmap:
        with contextlib.suppress(IndexError):
            for _ in range(len(free := self._free)):
                block = free.pop()
                if size <= len(block) <= 2 * size + _HUGE_PAGE:
                    return block
                free.appendleft(block)
        # Some spare room lets batches of nearly the same size reuse each other's blocks.
        size += size // 8
        return self._new_block(size + -size % _HUGE_PAGE)

    def _new_block(self, size: int) -> mmap.mmap:
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
        return block


def scratch(name: str, *shape: int) -> Array:
    """This thread's float32 buffer of that name. Fresh ones would cost a page fault every 4 KiB.

    It starts on a cache line, since a vector that straddles two is slower to load and store.
    """
    size = math.prod(shape)
    buffer: Array | None = getattr(_scratch, name, None)
    if buffer is None or len(buffer) < size:
        buffer = aligned_empty((size,), np.dtype(np.float32))
        setattr(_scratch, name, buffer)
    return buffer[:size].reshape(shape)
