"""A record's frames as the equal blocks in which an extractor computes them.

BLAS rounds a frame by its place in a block, and by the block's size. Both follow from the record's
length alone, so a chunk is its slice to the last bit, and no record depends on its batch.
"""

import collections
import contextlib
import dataclasses

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.dsp.extractor import Extractor
from agnostic_loader.schema.rows import Rows

_FRAMES_A_CALL = 2000
_FRAMES_A_VECTOR = 8


@dataclasses.dataclass(slots=True)
class Clip:
    """A record of one block, which waits to be computed with the others of its batch."""

    audio: Rows
    frames: int
    block: int
    dither_key: int
    values: Array | None = None


def features(extractor: Extractor, audio: Rows, dither_key: int, waiting: list[Clip]) -> Rows:
    total = int(extractor.frame_count(audio.length))
    blocks = max(1, -(-total // extractor.most_block_frames))
    block = max(1, -(-total // (blocks * _FRAMES_A_VECTOR))) * _FRAMES_A_VECTOR
    clip = Clip(audio, total, block, dither_key)
    if 0 < total <= block:
        waiting.append(clip)

    def read(start: int, stop: int, out: Array | None) -> Array:
        if out is None:
            out = np.empty((stop - start, extractor.width), np.float32)
        if clip.values is None and total <= block:
            _compute_clips(extractor, waiting)
        if clip.values is not None:
            out[...] = clip.values[start:stop]
        elif start < stop:
            _compute_rows(extractor, clip, start, out)
        return out

    return Rows(read, total, (extractor.width,))


def _compute_rows(extractor: Extractor, record: Clip, start: int, out: Array) -> None:
    block, stop = record.block, start + len(out)
    starts = range(start - start % block, stop, block)
    samples = np.empty(extractor.block_samples(len(starts) * block), np.float32)
    _read_samples(
        extractor, record.audio, starts[0], min(starts[-1] + block, record.frames), samples
    )
    shape = (len(starts), extractor.block_samples(block))
    blocks = np.ndarray(shape, np.float32, samples, strides=(4 * block * extractor.shift, 4))
    step = _FRAMES_A_CALL // block
    for first in range(0, len(starts), step):
        some = starts[first : first + step]
        keys = [(record.dither_key, at) for at in some]
        computed = extractor.compute(blocks[first : first + step], block, keys)
        for at, values in zip(some, computed, strict=True):
            out[max(at - start, 0) : at + block - start] = values[max(start - at, 0) : stop - at]


def _compute_clips(extractor: Extractor, waiting: list[Clip]) -> None:
    """One clip is so little work that its NumPy calls would cost more than their arithmetic."""
    by_block = collections.defaultdict(list)
    while waiting:
        by_block[waiting[-1].block].append(waiting.pop())
    for block, alike in by_block.items():
        step = _FRAMES_A_CALL // block
        for first in range(0, len(alike), step):
            clips = alike[first : first + step]
            blocks = np.empty((len(clips), extractor.block_samples(block)), np.float32)
            sound: list[Clip] = []
            for clip in clips:
                # A clip that fails here is read again by itself, and then takes the blame.
                with contextlib.suppress(Exception):
                    _read_samples(extractor, clip.audio, 0, clip.frames, blocks[len(sound)])
                    sound.append(clip)
            if sound:
                keys = [(clip.dither_key, 0) for clip in sound]
                computed = extractor.compute(blocks[: len(sound)], block, keys).copy()
                for clip, values in zip(sound, computed, strict=True):
                    clip.values = values


def _read_samples(extractor: Extractor, audio: Rows, start: int, stop: int, out: Array) -> None:
    """What frames `start` to `stop` cover, mirrored past the ends of the audio, and then zeros."""
    length, shift = extractor.length, extractor.shift
    first = start * shift + (0 if extractor.options.snip_edges else shift // 2 - length // 2)
    size = (stop - start - 1) * shift + length
    out[size:] = 0
    if first >= 0 and first + size <= audio.length:
        audio.cut(first, first + size).read(out[:size])
        return
    origin = max(0, first - length)
    before, after = max(0, -first), max(0, first + size - audio.length)
    wide = np.pad(audio.cut(origin, first + size + length).read(), (before, after), "symmetric")
    out[:size] = wide[first - origin + before :][:size]
