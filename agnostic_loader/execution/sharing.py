"""One operation that feeds several fields, and whose rows are made once for all of them."""

import collections
import math

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.operation import Operation, Reader, announce, run
from agnostic_loader.schema.ragged import Ragged, Spans

# Spans that lie further apart, as two crops of a long recording do, are faster to read one by one.
_MOST_VALUES_BETWEEN = 2**20
# Records are held until their batch is full. Past this, each field reads the rest for itself.
_MOST_VALUES_HELD = 2**26


class Shared(Reader):
    """It learns from `announce` which rows the fields want, and makes them all at the first use."""

    def __init__(self, source: Operation) -> None:
        super().__init__(source.request, source.lengths, source.row_shape, source.dtype)
        source.request.execution.has_shared_reads = True
        self._source, self._room = source, _MOST_VALUES_HELD
        self._wanted = collections.defaultdict[int, list[tuple[int, int]]](list)
        self._held: dict[int, tuple[int, Array]] = {}
        """For each record, the first row that has been made, and the rows from there on."""

    def expect(self, spans: Spans) -> None:
        for record, start, stop in _listed(spans):
            self._wanted[record].append((start, stop))
        announce(self._source, spans)

    def read(self, out: Ragged) -> None:
        self._make_wanted(out.spans.records.tolist())
        is_left = np.ones(len(out.offsets), bool)
        for number, ((record, start, stop), target) in enumerate(
            zip(_listed(out.spans), out.arrays(), strict=True)
        ):
            first, rows = self._held.get(record, (0, target[:0]))
            if first <= start and stop <= first + len(rows):
                target[...], is_left[number] = rows[start - first : stop - first], False
        if is_left.any():
            run(self._source, out[is_left])

    def _make_wanted(self, records: list[int]) -> None:
        width, unions = math.prod(self.row_shape), []
        for record in records:
            if len(wanted := self._wanted.pop(record, [])) < 2:
                continue
            starts, stops = zip(*wanted, strict=True)
            rows = max(stops) - min(starts)
            between = rows - (sum(stops) - sum(starts))
            if between * width <= _MOST_VALUES_BETWEEN and rows * width <= self._room:
                self._room -= rows * width
                unions.append((record, min(starts), max(stops)))
        if unions:
            made = Ragged.end_to_end(Spans(*np.array(unions).T), self.row_shape, self.dtype)
            run(self._source, made)
            for (record, start, _), values in zip(unions, made.arrays(), strict=True):
                self._held[record] = start, values


def _listed(spans: Spans) -> list[tuple[int, int, int]]:
    columns = spans.records.tolist(), spans.starts.tolist(), spans.stops.tolist()
    return list(zip(*columns, strict=True))
