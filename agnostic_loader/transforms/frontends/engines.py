"""The operations that compute frames of mel features, one for each engine.

With either, a chunk equals its slice of the whole record to the last bit, and no record depends on
the others in its batch.
"""

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.extractor import Extractor
from agnostic_loader.dsp.folding import frames_as_items
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.schema.ragged import Ragged, Spans, gather, ranges_joined

_FRAMES_A_CALL = 4000
_FRAMES_A_VECTOR = 8
_FEW_BLOCKS = 3


class _MelFrames(Mapper):
    def __init__(self, audio: Operation, extractor: Extractor, dither_keys: Array) -> None:
        frames = extractor.frame_count(audio.lengths)
        super().__init__(audio, frames, (extractor.width,), np.float32)
        self._extractor, self._dither_keys = extractor, dither_keys

    def needs(self, spans: Spans) -> Spans:
        shift, covered = self._extractor.shift, self._extractor.samples_covered
        return Spans(spans.records, spans.starts * shift, covered(spans.stops))


class CompiledFrames(_MelFrames):
    def apply(self, values: Ragged, out: Ragged) -> None:
        with forks.postponed:
            from agnostic_loader.dsp import kernel, kernel_tables

        extractor, spans = self._extractor, out.spans
        keys = self._dither_keys[spans.records].view(np.int64)
        table = np.array([values.offsets, spans.lengths, out.offsets, spans.starts, keys], np.int64)
        dither = extractor.options.dither / extractor.options.scale
        tables = kernel_tables.tables_of(extractor)
        kernel.features(tables, values.values, table.T.copy(), dither, out.values)


class BlocksOfFrames(_MelFrames):
    """The NumPy engine. BLAS rounds a frame differently by its place in a block, and by the block's
    size, so both are chosen from the record's length alone."""

    def __init__(self, audio: Operation, extractor: Extractor, dither_keys: Array) -> None:
        super().__init__(audio, extractor, dither_keys)
        # A record is divided into the fewest equal blocks, each of whole SIMD vectors.
        blocks = np.maximum(1, -(-self.lengths // extractor.most_block_frames))
        vectors = np.maximum(1, -(-self.lengths // (blocks * _FRAMES_A_VECTOR)))
        self._block_frames = vectors * _FRAMES_A_VECTOR

    def needs(self, spans: Spans) -> Spans:
        size = self._block_frames[spans.records]
        stops = np.minimum(spans.stops + -spans.stops % size, self.lengths[spans.records])
        return super().needs(Spans(spans.records, spans.starts - spans.starts % size, stops))

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        """Leaves room after each record for the zeros that fill its last block."""
        stops = needed.stops + self._extractor.block_samples(self._block_frames[needed.records])
        return self.source.scratch(Spans(needed.records, needed.starts, stops)).holding(needed)

    def apply(self, values: Ragged, out: Ragged) -> None:
        extractor, spans = self._extractor, out.spans
        sizes = self._block_frames[spans.records]
        firsts = spans.starts - spans.starts % sizes
        counts = -((firsts - spans.stops) // sizes)
        samples = _with_zeros(values, extractor.block_samples(counts * sizes))
        table = np.array([values.offsets, firsts, counts, sizes])  # A column for each span.
        is_long = counts >= _FEW_BLOCKS
        for number in is_long.nonzero()[0].tolist():
            self._compute_alone(samples, table[:, number], number, out)
        for size in set(sizes[~is_long].tolist()):
            (numbers,) = (~is_long & (sizes == size)).nonzero()
            step = max(1, _FRAMES_A_CALL // (size * max(counts[numbers].tolist())))
            for some in (numbers[first : first + step] for first in range(0, len(numbers), step)):
                self._compute_together(samples, table[:3, some], size, some, out)

    def _compute_alone(self, samples: Array, table: Array, span: int, out: Ragged) -> None:
        """Computes the blocks of one span of `out`, without copying their samples."""
        origin, first, count, size = table.tolist()
        extractor, spans, step = self._extractor, out.spans, _FRAMES_A_CALL // size
        shape, strides = (count, extractor.block_samples(size)), (4 * size * extractor.shift, 4)
        signals = np.ndarray(shape, np.float32, samples, 4 * origin, strides)
        firsts, start = np.arange(first, first + count * size, size), spans.starts.item(span)
        keys = self._dither_keys[spans.records[span]].repeat(count)
        target = out.values[out.offsets.item(span) :][: spans.lengths.item(span)]
        for some in (slice(at, at + step) for at in range(0, count, step)):
            computed = extractor.compute(signals[some], size, keys[some], firsts[some])
            # Only the first and last block may be wanted in part. The others take one copy.
            at, inner = firsts.item(some.start) - start, computed[1:-1]
            rows = target[at + size :][: len(inner) * size]
            rows.reshape(inner.shape)[...] = inner
            for number in {0, len(computed) - 1}:
                first = at + number * size
                own = target[max(first, 0) : first + size]
                own[...] = computed[number, max(-first, 0) :][: len(own)]

    def _compute_together(
        self, samples: Array, table: Array, size: int, numbers: Array, out: Ragged
    ) -> None:
        """Computes short spans. `table` has each one's first sample, first frame and blocks."""
        extractor, spans, (origins, firsts, counts) = self._extractor, out.spans, table
        blocks, owners = ranges_joined(np.zeros_like(counts), counts)
        starts = origins[owners] + blocks * (size * extractor.shift)
        signals = gather(samples, 4 * starts, 4 * extractor.block_samples(size)).view(np.float32)
        firsts, numbers = firsts[owners] + blocks * size, numbers[owners]
        keys = self._dither_keys[spans.records[numbers]]
        computed = np.ascontiguousarray(extractor.compute(signals, size, keys, firsts))
        rows = (firsts - spans.starts[numbers])[:, None] + np.arange(size)
        is_wanted = (rows >= 0) & (rows < spans.lengths[numbers, None])
        rows += out.offsets[numbers, None]
        frames_as_items(out.values[None])[0, rows[is_wanted]] = frames_as_items(computed)[is_wanted]


def _with_zeros(values: Ragged, lengths: Array) -> Array:
    """The bytes of `values`, once each span is followed by zeros up to `lengths`."""
    held = values.spans.lengths
    for after in Ragged(values.values, values.offsets + held, Spans.whole(lengths - held)).arrays():
        after[:] = 0
    return values.values.view(np.uint8)
