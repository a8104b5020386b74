"""The operation behind `Fbank` and `Mfcc`, which computes frames in blocks.

BLAS rounds a frame differently by its place in a block, and by the block's size. Both follow from
the record's length alone. So a chunk equals its slice of the whole record to the last bit, and no
record depends on the others in its batch.
"""

import collections
from typing import NamedTuple

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.dsp.extractor import Extractor
from agnostic_loader.dsp.spectrum import scratch
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.schema.ragged import Ragged, Spans

_FRAMES_A_CALL = 2000
_FRAMES_A_VECTOR = 8


class _Block(NamedTuple):
    samples: Array
    """The record's, from the block's first frame on."""
    noise_key: tuple[int, int]
    skipped: int
    """Frames at the block's start that are not wanted."""
    out: Array


class MelFrames(Mapper):
    def __init__(self, audio: Operation, extractor: Extractor, dither_keys: Array) -> None:
        frames = extractor.frame_count(audio.lengths)
        super().__init__(audio, frames, (extractor.width,), np.float32)
        self._extractor, self._dither_keys = extractor, dither_keys
        # A record is divided into the fewest equal blocks, each of whole SIMD vectors.
        blocks = np.maximum(1, -(-frames // extractor.most_block_frames))
        vectors = np.maximum(1, -(-frames // (blocks * _FRAMES_A_VECTOR)))
        self._block_frames = vectors * _FRAMES_A_VECTOR

    def needs(self, spans: Spans) -> Spans:
        first, last = self._samples_covered(spans)
        # Frames that reach past either end of the audio mirror the samples next to that end.
        margin = 0 if self._extractor.options.snip_edges else self._extractor.length
        stops = np.minimum(last + margin, self.source.lengths[spans.records])
        return Spans(spans.records, np.maximum(0, first - margin), stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        """Blocks of one size are computed together, whichever records they belong to."""
        spans, shift = out.spans, self._extractor.shift
        by_size = collections.defaultdict(list)
        for samples, target, start, size, key in zip(
            self._samples(values, spans),
            out.arrays(),
            spans.starts.tolist(),
            self._block_frames[spans.records].tolist(),
            self._dither_keys[spans.records].tolist(),
            strict=True,
        ):
            first = start - start % size
            for at in range(first, start + len(target), size):
                own_samples, skipped = samples[(at - first) * shift :], max(start - at, 0)
                own_target = target[at + skipped - start : at + size - start]
                by_size[size].append(_Block(own_samples, (key, at), skipped, own_target))
        for size, blocks in by_size.items():
            step = _FRAMES_A_CALL // size
            for first in range(0, len(blocks), step):
                self._compute(blocks[first : first + step], size)

    def _samples_covered(self, spans: Spans) -> tuple[Array, Array]:
        """By the whole blocks that hold `spans`. The bounds may lie outside the audio."""
        extractor, size = self._extractor, self._block_frames[spans.records]
        first = spans.starts - spans.starts % size
        last = np.minimum(spans.stops + -spans.stops % size, self.lengths[spans.records]) - 1
        offset = 0 if extractor.options.snip_edges else extractor.shift // 2 - extractor.length // 2
        return first * extractor.shift + offset, last * extractor.shift + offset + extractor.length

    def _samples(self, values: Ragged, spans: Spans) -> list[Array]:
        """Each record's covered samples, mirrored where they lie outside the audio."""
        if self._extractor.options.snip_edges:
            return values.arrays()
        first, last = (bound - values.spans.starts for bound in self._samples_covered(spans))
        result = []
        for held, start, stop in zip(values.arrays(), first.tolist(), last.tolist(), strict=True):
            before, after = max(0, -start), max(0, stop - len(held))
            result.append(
                np.pad(held, (before, after), "symmetric")[start + before : stop + before]
            )
        return result

    def _compute(self, blocks: list[_Block], size: int) -> None:
        width = self._extractor.block_samples(size)
        signals = scratch("signals", len(blocks), width)
        for signal, block in zip(signals, blocks, strict=True):
            samples = block.samples[:width]
            signal[: samples.size], signal[samples.size :] = samples, 0
        computed = self._extractor.compute(signals, size, [block.noise_key for block in blocks])
        for frames, block in zip(computed, blocks, strict=True):
            block.out[...] = frames[block.skipped : block.skipped + len(block.out)]
