"""One array of a batch, (rows, width, ...), while records are written into its rows."""

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.operation import Operation, run
from agnostic_loader.planning.plan import round_up
from agnostic_loader.schema.groups import occurrences
from agnostic_loader.schema.ragged import Choice, Ragged, Spans, are_evenly_spaced, ranges_joined

LONGER_THAN_PLANNED = "A step must not give a record more rows where its input has fewer."


class PaddedArray:
    """Record i goes into row `rows[i]`. If rows are shared, it follows that row's earlier ones.

    It then starts at a multiple of `multiple`.
    """

    def __init__(
        self, array: Array, rows: Array, multiple: int = 1, *, is_shared: bool = False
    ) -> None:
        self._multiple = multiple
        self._array, self._rows, self._is_shared = array, rows, is_shared
        self._has_own_rows = not is_shared
        self._offsets = rows * array.shape[1]
        self.lengths = np.zeros(len(rows), np.int64)
        """The rows reserved for each record so far. A record that had failed gets none."""
        self.real_lengths = self.lengths
        """The lengths to report. They are below `lengths` if the field has padding of its own."""

    def reserve(self, some: slice, operation: Operation) -> None:
        """Makes room for the records `some`, whose operation this is."""
        not_failed = operation.request.not_failed()
        self.lengths[some][not_failed] = operation.lengths[not_failed]
        if self._is_shared:
            before = (sizes := round_up(self.lengths, self._multiple)).cumsum() - sizes
            in_row = before - before[self._rows.searchsorted(self._rows)]
            self._offsets = self._rows * self._array.shape[1] + in_row
            if (in_row + self.lengths).max(initial=0) > self._array.shape[1]:
                raise UsageError(f"A packed row is longer than was planned. {LONGER_THAN_PLANNED}")

    def note_padding(self, some: slice, real_lengths: Array) -> None:
        if self.real_lengths is self.lengths:
            self.real_lengths = np.zeros_like(self.lengths)
        self.real_lengths[some] = real_lengths

    def read(self, some: slice, operation: Operation) -> None:
        """Reads those records straight into their places."""
        run(operation, self._places(self._array, some))

    def pad(self, value: float, failed: list[int]) -> None:
        """Writes `value` after each row's records, and over the records `failed`."""
        array, (count, width) = self._array, self._array.shape[:2]
        if failed:
            for place in self._places(array, np.array(failed)).arrays():
                place[...] = value
        ends = self.lengths
        if self._multiple > 1:
            ends = round_up(self.lengths, self._multiple)
            gaps, _ = ranges_joined(self._offsets + self.lengths, self._offsets + ends)
            array.reshape(count * width, -1)[gaps] = value
        if len(ends) < count or not self._has_own_rows:
            ends = np.bincount(self._rows, ends, count).astype(np.int64)
        for row, end in enumerate(ends.tolist()):
            if end < width:
                array[row, end:] = value

    def number(self, segments: Array, positions: Array, not_failed: Choice) -> None:
        """Fills a packed batch's `<field>_segments` and `<field>_positions`."""
        segments[...] = positions[...] = 0
        numbers = 1 + occurrences(self._rows)
        places = self._places(segments, not_failed).arrays()
        for number, place in zip(numbers[not_failed], places, strict=True):
            place[...] = number
        for place in self._places(positions, not_failed).arrays():
            place[...] = np.arange(place.size)

    def mark(self, mask: Array, not_failed: Choice) -> None:
        """Fills `<field>_mask`."""
        mask[...], flat = False, mask.reshape(-1)
        starts = self._offsets[not_failed]
        stops = starts + self.real_lengths[not_failed]
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            flat[start:stop] = True

    def _places(self, array: Array, chosen: Choice) -> Ragged:
        """Where the records `chosen` lie in `array`, which has this one's rows and width."""
        count, width, *row_shape = array.shape
        offsets, spans = self._offsets[chosen], Spans.whole(self.lengths[chosen])
        is_regular = self._has_own_rows and are_evenly_spaced(offsets, width)
        values = array.reshape(count * width, *row_shape)
        return Ragged(values, offsets, spans, width if is_regular else 0)


class SeparateArray(PaddedArray):
    """A field that is not packed. Each packed row has `places` of this array's rows, in turn."""

    def __init__(self, array: Array, packed_rows: Array, places: int) -> None:
        super().__init__(array, packed_rows * places)
        self._packed_rows, self._places_a_row = packed_rows, places
        self._has_own_rows = False  # A record without the field has the row of another.

    def reserve(self, some: slice, operation: Operation) -> None:
        super().reserve(some, operation)
        packed, before = self._packed_rows, (self.lengths > 0).cumsum() - (self.lengths > 0)
        numbers = (before - before[packed.searchsorted(packed)]).clip(0, self._places_a_row - 1)
        self._rows = packed * self._places_a_row + numbers
        self._offsets = self._rows * self._array.shape[1]

    def describe(self, not_failed: Choice) -> dict[str, Array]:
        """For each of this array's rows, its length, and its packed row and segment."""
        records = np.arange(len(self.lengths))[not_failed]
        records = records[self.lengths[records] > 0]
        owners = np.full(len(self._array), -1)
        owners[self._rows[records]] = records
        return {
            "lengths": np.append(self.real_lengths, 0)[owners],
            "row": np.append(self._packed_rows, -1)[owners],
            "segment": np.append(1 + occurrences(self._packed_rows), 0)[owners],
        }
