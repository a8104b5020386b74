"""Posteriors: for each frame, a list of ids with weights."""

import struct

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.storage.files import File

Posterior = list[list[tuple[int, float]]]

_COUNT = struct.Struct("<bi")
_PAIR = struct.Struct("<bibf")
_NOT_A_POSTERIOR = (
    "this is no posterior, or it is cut short. Integer vectors need kind='ints'; vectors of "
    "float pairs, such as the times in a .cntime file, are not read"
)


def parse_binary(file: File, offset: int, frame_count: int) -> tuple[Posterior, int]:
    """The frames that start at `offset`, and where they end."""
    data, position = b"", 0

    def take(size: int) -> bytes:
        nonlocal data, position
        if size < 0 or offset + position + size > file.size:
            raise ValueError(_NOT_A_POSTERIOR)
        if position + size > len(data):
            data += file.peek(offset + len(data), max(size, len(data), 2**14))
        position += size
        return data[position - size : position]

    frames: Posterior = []
    for _ in range(frame_count):
        mark, count = _COUNT.unpack(take(_COUNT.size))
        if mark != 4:
            raise ValueError(_NOT_A_POSTERIOR)
        frames.append([])
        for id_mark, id_, weight_mark, weight in _PAIR.iter_unpack(take(count * _PAIR.size)):
            if id_mark != 4 or weight_mark != 4:
                raise ValueError(_NOT_A_POSTERIOR)
            frames[-1].append((id_, weight))
    return frames, offset + position


def best_ids(frames: Posterior) -> Array:
    """Each frame's id of greatest weight, or -1 where it has none."""
    best = [max(frame, key=lambda pair: pair[1])[0] if frame else -1 for frame in frames]
    return np.array(best, np.int32)
