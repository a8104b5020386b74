"""Records made longer at either end, in the ways that `numpy.pad` has."""

from typing import Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.schema.ragged import Ragged, Spans

Mode = Literal["constant", "reflect", "symmetric", "wrap"]


class Extended(Mapper):
    """`lengths` rows, of which row `before` is the source's first. An empty record stays empty."""

    def __init__(self, source: Operation, lengths: Array, mode: Mode, before: int = 0) -> None:
        super().__init__(source, np.where(source.lengths > 0, lengths, 0))
        self._mode, self._before = mode, before
        while isinstance(source, Mapper) and (isinstance(source, Extended) or not source.computes):
            source = source.source
        self._is_read_in_place = not source.computes  # Any other would write between the spans.

    def needs(self, spans: Spans) -> Spans:
        totals = self.source.lengths[spans.records]
        first, last = spans.starts - self._before, spans.stops - self._before
        if self._mode == "wrap":
            first, last = np.where(last > totals, 0, first), np.where(first < 0, totals, last)
        elif self._mode != "constant":
            first, last = np.minimum(first, 2 * totals - last - 1), np.maximum(last, 1 - first)
        # At least one row, since the source may not be asked for an empty span.
        starts = np.maximum(0, np.minimum(first, totals - 1))
        return Spans(spans.records, starts, np.maximum(starts + 1, np.minimum(last, totals)))

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        skips = needed.starts + self._before - out.spans.starts
        fits = (skips >= 0) & (skips + needed.lengths <= out.spans.lengths)
        if self._is_read_in_place and fits.all():
            return Ragged(out.values, out.offsets + skips, needed)
        return super().input_buffer(needed, out)

    def apply(self, values: Ragged, out: Ragged) -> None:
        totals = self.source.lengths[out.spans.records].tolist()
        origins, firsts = values.spans.starts.tolist(), (out.spans.starts - self._before).tolist()
        for rows, origin, total, first, target in zip(
            values.arrays(), origins, totals, firsts, out.arrays(), strict=True
        ):
            start, stop = (min(max(bound - first, 0), len(target)) for bound in (0, total))
            if values.values is not out.values:
                target[start:stop] = rows[start + first - origin :][: stop - start]
            for left, right in ((0, start), (stop, len(target))):
                if self._mode == "constant":
                    target[left:right] = 0
                elif left < right:
                    outside = np.arange(first + left, first + right)
                    target[left:right] = rows[self._folded(outside, total) - origin]

    def _folded(self, positions: Array, total: int) -> Array:
        """The row among `total` that each position outside them repeats."""
        if self._mode == "wrap":
            return positions % total
        repeats_edge = self._mode == "symmetric"
        period = max(1, 2 * (total - 1 + repeats_edge))
        positions = positions % period
        folded: Array = np.minimum(positions, period - repeats_edge - positions)
        return folded
