"""The shared memory that worker processes write batches into, and that is handed out as it is.

Each block is a file without a name, so the system frees it however the processes end, and the size
of /dev/shm does not limit it.
"""

import functools
import itertools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.basics.buffers import ALIGNMENT, BufferPool, aligned_empty

# A block holds descriptors, of which a caller who keeps every batch must not run out.
_MOST_BLOCKS_HELD = 16
# Smaller arrays are copied, so that keeping each batch's `index` holds no block.
_SMALLEST_HANDED_OUT = 2**16

_rings = weakref.WeakSet["Ring"]()
_handed_out: dict[int, object] = {}
"""The blocks that callers hold. A `WeakValueDictionary`'s callback would swallow a Ctrl-C."""


class Block(mmap.mmap):
    number: int
    descriptor: int


class Ring(BufferPool):
    smallest_pooled = 0

    def __init__(self, most_kept: int) -> None:
        super().__init__(most_kept)
        self._numbers = itertools.count()
        self.blocks: set[int] = set()
        """The numbers of the blocks that exist."""
        _rings.add(self)

    def memory_for(self, shapes: Shapes) -> Array:
        """Bytes whose `base` is a `Block`. It returns to the ring when all views have ended."""
        return self.empty((_offsets(shapes)[-1],), np.dtype(np.uint8))

    def _new_block(self, size: int) -> Block:
        if hasattr(os, "memfd_create"):
            file = open(os.memfd_create("agnostic-loader"), "r+b")  # noqa: SIM115
        else:
            file = tempfile.TemporaryFile()  # noqa: SIM115
        with file:
            file.truncate(size)
            block = Block(file.fileno(), size)
            block.descriptor, block.number = os.dup(file.fileno()), next(self._numbers)
        self.blocks.add(block.number)
        release = weakref.finalize(block, _release, self.blocks, block.number, block.descriptor)
        release.atexit = False
        return block


def arrays_in(memory: Array | mmap.mmap, shapes: Shapes) -> Batch:
    places = zip(shapes.items(), _offsets(shapes), strict=False)
    return {name: np.ndarray(*each, memory, offset) for (name, each), offset in places}


class InBlock(NamedTuple):
    """An array that lies in a block, as a worker describes it to its parent."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]


def described(values: Array, block: mmap.mmap) -> Array | InBlock:
    """What a worker sends for an array. A view of the block is sent without its values."""
    offset = values.ctypes.data - np.frombuffer(block, np.uint8).ctypes.data
    is_inside = values.size and 0 <= offset < len(block)
    return InBlock(values.shape, values.dtype, offset, values.strides) if is_inside else values


def handed_out(memory: Array, sent: Mapping[str, Array | InBlock], most_ahead: int) -> Batch:
    """The batch that a worker has sent. `most_ahead` batches may be waiting for the caller."""
    batch, has_room = {}, len(_handed_out) < _MOST_BLOCKS_HELD + most_ahead
    _handed_out[id(memory)] = weakref.ref(memory, functools.partial(_handed_out.pop, id(memory)))
    for name, each in sent.items():
        if not isinstance(each, InBlock):
            batch[name] = each
            continue
        batch[name] = values = np.ndarray(each.shape, each.dtype, memory, each.offset, each.strides)
        if values.nbytes < _SMALLEST_HANDED_OUT or not has_room:
            batch[name] = aligned_empty(values.shape, values.dtype)
            batch[name][...] = values
    return batch


def _offsets(shapes: Shapes) -> list[int]:
    sizes = (math.prod(shape) * dtype.itemsize for shape, dtype in shapes.values())
    return list(itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))


def _release(blocks: set[int], number: int, descriptor: int) -> None:
    blocks.discard(number)
    os.close(descriptor)


def _keep_forked_batches_valid() -> None:
    """A child shares the batches that its parent holds, so their blocks are not written again."""
    for ring in _rings:
        ring.forget()


os.register_at_fork(after_in_parent=_keep_forked_batches_valid)
