"""One array of a batch, (rows, width, ...), while records are written into its rows."""

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.execution.operation import Operation, run
from agnostic_loader.schema.ragged import Ragged, Spans

_ZEROS = memoryview(bytes(2**18))


class PaddedArray:
    """Record i goes into row `rows[i]`. If rows are shared, it follows that row's earlier ones."""

    def __init__(self, array: Array, rows: Array, *, is_shared: bool = False) -> None:
        self._array, self._rows, self._is_shared = array, rows, is_shared
        self.lengths = np.zeros_like(rows)
        """Of the records appended so far. One that had failed by then takes no room."""

    def append(self, some: slice, operation: Operation) -> None:
        """Reads the records `some`, whose operation this is, straight into their places."""
        self.lengths[some] = operation.lengths * ~operation.request.failed()
        places = self._places(self._array)[some]
        run(operation, places.holding(Spans.whole(self.lengths[some])))

    def pad(self, value: float, is_sound: Array) -> None:
        """Writes `value` after each row's records, and over those that are not sound."""
        array, (count, width) = self._array, self._array.shape[:2]
        for failed in self._places(array)[~is_sound].arrays():
            failed[...] = value
        ends = np.bincount(self._rows, self.lengths, count).astype(np.int64)
        (short,) = (ends < width).nonzero()
        memory, size, most = array.reshape(-1).view("u1").data, array[0, 0].nbytes, _ZEROS.nbytes
        for row, end in zip(short.tolist(), ends[short].tolist(), strict=True):
            start, stop = (row * width + end) * size, (row + 1) * width * size
            if value == 0 and stop - start <= most:  # NumPy would hand over the GIL for each row.
                memory[start:stop] = _ZEROS[: stop - start]
            else:
                array[row, end:] = value

    def number(self, segments: Array, positions: Array, is_sound: Array) -> None:
        """Fills a packed batch's `<field>_segments` and `<field>_positions`."""
        segments[...] = positions[...] = 0
        numbers = 1 + np.arange(len(self._rows)) - self._rows.searchsorted(self._rows)
        in_segments, in_positions = (
            self._places(a)[is_sound].arrays() for a in (segments, positions)
        )
        for number, segment, position in zip(
            numbers[is_sound], in_segments, in_positions, strict=True
        ):
            segment[...], position[...] = number, np.arange(position.size)

    def _places(self, array: Array) -> Ragged:
        """Where the records lie in `array`, which has this one's rows and width."""
        count, width, *row_shape = array.shape
        before = self.lengths.cumsum() - self.lengths
        offsets = self._rows * width + before - before[self._rows.searchsorted(self._rows)]
        values = array.reshape(count * width, *row_shape)
        return Ragged(values, offsets, Spans.whole(self.lengths), 0 if self._is_shared else width)
