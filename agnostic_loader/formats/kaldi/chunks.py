"""Equally long chunks of many CM matrices, decoded together.

One chunk is so little work that threads would spend their time handing each other the GIL. Here a
chunk costs one system call, and the NumPy calls are shared by a group.
"""

import functools
import math
import threading
from collections.abc import Sequence

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.formats.base import Place
from agnostic_loader.formats.kaldi.compressed import BASIS, CM_MARK, is_read_whole
from agnostic_loader.storage.files import File, fill_each

_VALUES_A_GROUP = 2**17
_HEADER = np.dtype([("mark", "S5"), ("minimum", "<f4"), ("span", "<f4"), ("shape", "<i4", 2)])


def read_chunks(chunks: Sequence[tuple[File, Place, int]], out: Array) -> bool:
    """Fills `out`, (chunks, rows, columns), from each start on. False if any is not as expected."""
    _, count, columns = out.shape
    group = _VALUES_A_GROUP // (columns * max(count, 256))
    if group < 2 or not all(
        file.last_start == CM_MARK and place.part < 0 and is_read_whole(place.rows, columns, count)
        for file, place, _ in chunks
    ):
        return False
    indices, tables = _scratch(group, count, columns, threading.get_ident())
    rows = np.array([place.rows for _, place, _ in chunks])
    before_codes = _HEADER.itemsize + 8 * columns
    sizes = before_codes + rows * columns
    stored = np.empty((group, sizes.max()), np.uint8)
    # Where each chunk's wanted bytes of each column start in `stored`.
    starts = np.arange(len(chunks)) % group * stored.shape[1] + [start for _, _, start in chunks]
    starts = (before_codes + starts)[:, None] + rows[:, None] * np.arange(columns)
    runs = np.ndarray((stored.size - count + 1, count), np.uint8, stored, strides=(1, 1))
    headers = np.ndarray(group, _HEADER, stored, strides=stored.strides[:1])
    anchors = np.ndarray(
        (group, columns, 4), "<u2", stored, _HEADER.itemsize, (stored.shape[1], 8, 2)
    )
    low_bytes = indices.view(np.uint8)[..., ::8]

    files, offsets = [file for file, _, _ in chunks], [place.offset for _, place, _ in chunks]
    byte_counts, slots = sizes.tolist(), [row.data for row in stored]
    buffers = [[slots[number % group][:size]] for number, size in enumerate(byte_counts)]
    for first in range(0, len(chunks), group):
        some = slice(first, first + group)
        size = len(rows[some])
        if not fill_each(files[some], buffers[some], offsets[some], sum(byte_counts[some])):
            return False
        marks, minima, spans, shapes = (headers[name][:size] for name in _HEADER.names or ())
        expected = [[length, columns] for length in rows[some].tolist()]
        if shapes.tolist() != expected or set(marks.tolist()) != {CM_MARK}:
            return False
        if not math.isfinite(sum(minima.tolist()) + sum(spans.tolist())):
            return False
        values = anchors[:size] * (spans.astype(float) / 65535).astype(np.float32)[:, None, None]
        values += minima[:, None, None]
        np.matmul(values, BASIS, out=tables[:size])
        low_bytes[:size] = runs[starts[some]].transpose(0, 2, 1)
        tables.take(indices[:size], out=out[some], mode="wrap")
    return True


@functools.lru_cache(32)
def _scratch(group: int, count: int, columns: int, thread: int) -> tuple[Array, Array]:
    """As for one matrix, but each index also holds the start of its chunk's table."""
    starts = np.arange(group * columns, dtype="<i8").reshape(group, 1, columns) * 256
    return np.repeat(starts, count, axis=1), np.empty((group, columns, 256), np.float32)
