"""Filling successive rows of a batch from files, with little Python between the reads.

A thread that runs Python holds up every other thread as soon as its read returns. So what can be
worked out for many records at once is worked out before the first read.
"""

from collections.abc import Callable, Sequence

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Stored
from agnostic_loader.schema.dtypes import cast

_ZEROS = memoryview(bytes(2**18))


def read_stored(
    sources: Sequence[Stored], lengths: list[int], block: Array, checkpoint: Callable[[], None]
) -> None:
    """Each source's rows, at the start of its row of `block`."""
    if sources[0][0].read_together(sources, lengths, block):
        return
    for (format, place, start), length, row in zip(sources, lengths, block, strict=True):
        checkpoint()
        target = row[:length]
        if (values := format.read(place, start, start + length, target)) is not target:
            if values.shape != target.shape:
                raise DataError(f"{place.path!r} is shorter than it was.")
            target[...] = cast(values, target.dtype)


def pad_rows(block: Array, lengths: list[int], value: float) -> None:
    width = block.shape[1]
    if not block.size or min(lengths) == width:
        return
    memory, size = block.reshape(-1).view("u1").data, block[0, 0].nbytes
    for row, length in enumerate(lengths):
        stop, count = (row + 1) * width * size, (width - length) * size
        if value == 0 and count <= len(_ZEROS):  # NumPy would give up the GIL for each row.
            memory[stop - count : stop] = _ZEROS[:count]
        else:
            block[row, length:] = value
