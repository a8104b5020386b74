"""Records with the intervals of their recordings, and the checks that these fit."""

import dataclasses
from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.names import recordings_of, resembling
from agnostic_loader.corpus.selection import without
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.formats.intervals.table import Intervals
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.schema import FRAME_TOLERANCE, Schema
from agnostic_loader.schema.strings import Strings, positions_in
from agnostic_loader.schema.timelines import MARGIN, clock_of

OVERLAP_TOLERANCE_SECONDS = 0.02
"""Neighbours whose starts and durations were rounded apart may overlap by this much."""


@dataclasses.dataclass(frozen=True)
class Matched:
    """Records paired with their recordings' intervals. Each array has a value for each record."""

    view: View
    intervals: Intervals
    missing: str
    recordings: Array
    """The number of each record's recording in `intervals`."""
    offsets: Array
    """Where each record starts in its recording, in seconds."""
    lengths: Array
    """The duration of each record's whole recording, or infinity if that is no longer known."""
    are_pieces: bool
    """Whether records are parts of the recordings, so that an interval may lie in another."""
    index: "TimeIndex"

    @property
    def tolerances(self) -> Array:
        """How far an interval may pass each record's end. Framing can lose up to one frame."""
        frames = self.view.schema.fields[clock_of(self.view.schema)]
        return np.broadcast_to(LENGTH_TOLERANCE_SECONDS + 1 / frames.rate, len(self.offsets))

    def ranges(self) -> tuple[Array, Array]:
        """For each record, a range of rows of `intervals` that holds all that overlap it."""
        if not self.are_pieces:
            bounds = self.intervals.bounds
            return bounds[self.recordings], bounds[self.recordings + 1]
        ends = self.offsets + seconds_of(self.view.schema)
        return self.index.between(self.recordings, self.offsets, ends)

    def pairs(self) -> tuple[Array, Array]:
        """The rows of `ranges` end to end, and the record of each."""
        return ranges_joined(*self.ranges())

    def without_overshoots(self) -> "Matched":
        intervals = self.intervals
        firsts, stops = intervals.bounds[self.recordings], intervals.bounds[self.recordings + 1]
        late = self.index.first_ending_after(self.recordings, self.lengths + self.tolerances)
        is_early = intervals.starts[firsts] < -LENGTH_TOLERANCE_SECONDS
        culprits = np.where(is_early, firsts, late)
        return self._without(
            culprits < stops,
            lambda row: f"{intervals.where(culprits[row])} {self.why_outside(row)}",
            "with an interval outside their recording",
        )

    def without_overlaps(self) -> "Matched":
        intervals, (firsts, stops) = self.intervals, self.ranges()
        overlapping = self.index.overlapping(OVERLAP_TOLERANCE_SECONDS + MARGIN)
        # A record's first interval can overlap only one that ends before the record.
        after = overlapping.searchsorted(firsts, "right")
        culprits = np.append(overlapping, len(intervals.starts))[after]
        return self._without(
            culprits < stops,
            lambda row: (
                f"{intervals.where(culprits[row])} overlaps an earlier one, but a frame can have "
                "only one label. Choose one tier or speaker, or use kind='activity'"
            ),
            "with intervals that overlap",
        )

    def why_outside(self, row: int) -> str:
        length = float(self.lengths[row])
        known = f", which lasts {length:g} s" if length < np.inf else ""
        return f"lies outside the recording{known}"

    def _without(
        self, mask: Array, fault: Callable[[int], str], reason: str, remedy: str = ""
    ) -> "Matched":
        if self.missing == "raise":
            way_out = (
                "" if mask.all() else "With missing='drop', such records are left out and counted."
            )
            self.view.schema.refuse(mask, fault, f"{remedy} {way_out}".strip())
        return dataclasses.replace(
            self,
            view=without(self.view, mask, reason),
            recordings=self.recordings[~mask],
            offsets=self.offsets[~mask],
            lengths=self.lengths[~mask],
        )


class TimeIndex:
    """Finds intervals by recording and time.

    NumPy orders complex numbers by their real and then their imaginary part. With the recording
    in one and the time in the other, one search serves all recordings, and no time is rounded.
    """

    def __init__(self, intervals: Intervals) -> None:
        self._starts = _keys(intervals.owners, intervals.starts)
        self._latest_ends = np.maximum.accumulate(_keys(intervals.owners, intervals.ends))

    def first_ending_after(self, recordings: Array, seconds: Array) -> Array:
        return self._latest_ends.searchsorted(_keys(recordings, seconds), "right")

    def between(self, recordings: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The range of rows that overlap each stretch. It may include some that end before it."""
        firsts = self.first_ending_after(recordings, starts - MARGIN)
        return firsts, np.maximum(firsts, self._starts.searchsorted(_keys(recordings, ends)))

    def overlapping(self, tolerance: float) -> Array:
        """The rows that start more than `tolerance` before an earlier one ends."""
        return 1 + np.flatnonzero(self._starts[1:] + 1j * tolerance < self._latest_ends[:-1])


def matched(view: View, intervals: Intervals, keys: Strings | None, missing: str) -> Matched:
    """The records that have intervals. `keys` name their recordings, if their ids do not."""
    schema, are_pieces = view.schema, view.structure.are_pieces
    if not schema.timed:
        raise UsageError(
            f"Intervals need a field with a rate, but the fields are {list(schema.fields)}."
        )
    if view.applied.moved_in_time or any(map(_is_users_cut, view.chain())):
        raise UsageError(
            "The records' frames have been cut or moved, so the intervals would be out of step. "
            "Use them before Trim, Crop, KeepVoiced, Speed and cuts of your own."
        )
    names = keys if keys is not None else schema.ids
    if are_pieces and keys is None:
        sources = Strings.of(schema.columns["source_id"])
        # Pieces may have been exported and aligned, and then have intervals of their own.
        is_by_piece = (recordings_of(sources, intervals) < 0).all()
        are_pieces = not (is_by_piece and (recordings_of(names, intervals) >= 0).any())
        names = sources if are_pieces else names
    elif are_pieces and keys == schema.ids:
        are_pieces = False

    recordings = recordings_of(names, intervals)
    counts = np.append(np.diff(intervals.bounds), 0)
    offsets = np.asarray(schema.columns["start_seconds"]) if are_pieces else np.zeros(len(schema))
    lengths = _source_seconds(view) if are_pieces else seconds_of(schema)
    index = TimeIndex(intervals)
    found = Matched(view, intervals, missing, recordings, offsets, lengths, are_pieces, index)
    is_bare, remedy = counts[recordings] == 0, ""
    if is_bare.any() and recordings[first := int(is_bare.argmax())] < 0:
        remedy = _how_to_match(names[first] or "", intervals, is_general=bool(is_bare.all()))
    return found._without(
        is_bare,
        lambda row: (
            f"there are no intervals for {names[row]!r} in {intervals.title}"
            + (f", whose first recordings are {intervals.names[:3]}" if recordings[row] < 0 else "")
        ),
        f"without intervals in {intervals.title}",
        remedy,
    )


def _how_to_match(key: str, intervals: Intervals, is_general: bool) -> str:
    if alike := resembling(key, intervals):
        return (
            f"Its name resembles {' and '.join(map(repr, alike[:2]))}, which is not enough to pair "
            "them. If they belong together, give a dict such as "
            f"{{{key!r}: intervals[{alike[0]!r}]}}, with intervals = al.read_intervals(...)."
        )
    if is_general:
        return "Give the records the recordings' names with with_column('id', ...)."
    return ""


def seconds_of(schema: Schema) -> Array:
    field = schema.fields[clock_of(schema)].duration
    seconds: Array = field.upper / field.rate
    return seconds


def _is_users_cut(view: View) -> bool:
    """Whether a user's transform declares that it takes away more than framing would."""
    if view.parent is None or not (view.schema.timed and view.parent.schema.timed):
        return False
    before, after = view.parent.applied, view.applied
    if after.transform_count == before.transform_count or after.identities != before.identities:
        return False
    old, new = (schema.fields[clock_of(schema)] for schema in (view.parent.schema, view.schema))
    lost = old.lower / old.rate - (new.lower + FRAME_TOLERANCE) / new.rate
    return bool(np.any(lost > LENGTH_TOLERANCE_SECONDS))


def _source_seconds(view: View) -> Array:
    """The length of each piece's recording, unless the pieces were concatenated or exported."""
    whole = next((each for each in view.chain() if not each.structure.are_pieces), None)
    if whole is None:
        return np.full(len(view.schema), np.inf)
    sources = Strings.of(view.schema.columns["source_id"]).arrow()
    rows = positions_in(sources, whole.schema.ids.arrow())
    return np.append(seconds_of(whole.schema), np.inf)[rows]


def _keys(recordings: Array, seconds: Array) -> Array:
    keys = recordings.astype(np.complex128)
    keys.imag = seconds
    return keys
