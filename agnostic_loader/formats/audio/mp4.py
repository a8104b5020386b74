"""Where the packets of an MP4 file's first sound track lie (ISO/IEC 14496-12, "sample tables").

FFmpeg reads these tables whole whenever it opens a file. Here only the wanted entries are read.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.extent import Extent, remembered

_Box = tuple[int, int]
"""The start and stop of its content."""


class _Tables(NamedTuple):
    """Packets lie end to end in chunks. In a run of chunks, each has as many packets."""

    runs: Array
    """Three rows: each run's first packet, its first chunk, and the packets in each chunk."""
    common_size: int
    sizes: _Box
    offsets: _Box
    offset_type: str


def locate(extent: Extent, start: int, stop: int) -> tuple[Array, Array]:
    """The offsets and sizes of the packets with these numbers."""
    tables = remembered(extent, "MP4 tables", lambda: _tables(extent))
    numbers = np.arange(start, stop)
    packet, chunk, count = tables.runs[:, tables.runs[0].searchsorted(numbers, "right") - 1]
    chunks, in_chunk = chunk + (numbers - packet) // count, (numbers - packet) % count
    first = start - in_chunk[0]
    if tables.common_size:
        sizes = np.full(stop - first, tables.common_size)
    else:
        sizes = _entries(extent, tables.sizes, ">u4", first, stop)
    before, numbers = sizes.cumsum() - sizes, numbers - first
    offsets = _entries(extent, tables.offsets, tables.offset_type, chunks[0], chunks[-1] + 1)
    offsets = offsets[chunks - chunks[0]] + before[numbers] - before[numbers - in_chunk]
    if offsets.min() < 0 or (offsets + sizes[numbers]).max() > extent.size:
        raise _damaged(extent)
    return offsets, sizes[numbers]


def _tables(extent: Extent) -> _Tables:
    for track in _boxes(extent, _inside(extent, (0, extent.size), b"moov"), b"trak"):
        if extent.peek(_inside(extent, track, b"mdia", b"hdlr")[0] + 8, 4) == b"soun":
            break
    else:
        raise _damaged(extent)
    tables = _inside(extent, track, b"mdia", b"minf", b"stbl")
    long_offsets = next(_boxes(extent, tables, b"co64"), None)
    offsets = long_offsets or _inside(extent, tables, b"stco")
    sizes, runs = _inside(extent, tables, b"stsz"), _inside(extent, tables, b"stsc")
    # Each table starts with 4 bytes of version and flags. The number of entries precedes them.
    count = 3 * _entries(extent, runs, ">u4", 1, 2).item()
    chunks, packets, _ = _entries(extent, runs, ">u4", 2, 2 + count).reshape(-1, 3).T
    if not count or chunks[0] != 1 or not packets.all() or (np.diff(chunks) <= 0).any():
        raise _damaged(extent)
    firsts = np.append(0, np.cumsum(np.diff(chunks) * packets[:-1]))
    return _Tables(
        np.stack([firsts, chunks - 1, packets]),
        _entries(extent, sizes, ">u4", 1, 2).item(),
        (sizes[0] + 12, sizes[1]),
        (offsets[0] + 8, offsets[1]),
        ">u8" if long_offsets else ">u4",
    )


def _entries(extent: Extent, box: _Box, dtype: str, start: int, stop: int) -> Array:
    low, high = (box[0] + int(n) * np.dtype(dtype).itemsize for n in (start, stop))
    if high > box[1] or len(content := extent.peek(low, high - low)) < high - low:
        raise _damaged(extent)
    return np.frombuffer(content, dtype).astype(np.int64)


def _inside(extent: Extent, box: _Box, *path: bytes) -> _Box:
    for name in path:
        if not (found := next(_boxes(extent, box, name), None)):
            raise _damaged(extent)
        box = found
    return box


def _boxes(extent: Extent, parent: _Box, name: bytes) -> Iterator[_Box]:
    at, stop = parent
    while at + 8 <= stop:
        header = extent.peek(at, 16)
        size, content = int.from_bytes(header[:4], "big") or stop - at, at + 8
        if size == 1:
            size, content = int.from_bytes(header[8:], "big"), at + 16
        if header[4:8] == name:
            yield content, min(at + size, stop)
        at += max(size, 8)


def _damaged(extent: Extent) -> DataError:
    return DataError(f"{extent} is cut short, or its table of packets is damaged.")
