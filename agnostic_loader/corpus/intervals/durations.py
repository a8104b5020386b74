"""The frames of each interval and gap, which sum to those of their record."""

import dataclasses
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import Matched, seconds_of
from agnostic_loader.corpus.intervals.targets import (
    ends_before_next,
    frames_field,
    label_ids,
    true_frames,
    with_column,
)
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.common import EachRecord, Loaded
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.schema.schema import FRAME_TOLERANCE, Field
from agnostic_loader.schema.timelines import MARGIN, clock_of, first_frames
from agnostic_loader.transforms.text.vocabulary import Vocabulary

RATE, _TOKENS = "_rate", "_tokens"


class Durations(View):
    """Adds the fields `<name>` and `<name>_tokens`, and the column `<name>_rate`."""

    def __init__(self, found: Matched, name: str, rate: Any, vocabulary: Vocabulary | None) -> None:
        super().__init__(found.view)
        old, self._name = self.schema, name
        if name + _TOKENS in (*old.fields, *old.columns):
            raise UsageError(f"The corpus already has {name + _TOKENS!r}. Join under another name.")
        self._rates = np.broadcast_to(np.float64(rate), len(old))
        owners, self._durations, self._tokens = _lay_out(found, self._rates, vocabulary)
        self._bounds = owners.searchsorted(np.arange(len(old) + 1))
        field = Field((), "int32", np.diff(self._bounds))
        schema = old.without(name).with_field(name, field).with_field(name + _TOKENS, field)
        self.schema = with_column(schema, name + RATE, self._rates)
        whole_only = self.structure.whole_only | {name + RATE}
        rules: Any = (*self.structure.rules, SumsToFrames(name))
        self.structure = dataclasses.replace(self.structure, whole_only=whole_only, rules=rules)
        self.summary = f"add {name} and {name}{_TOKENS}, from intervals"
        self._is_exact = old.fields[clock_of(old)].duration.min_lengths is None

    def prepare(self, records: Records) -> None:
        name, rows = self._name, records.request.rows
        spans = list(map(slice, self._bounds[rows].tolist(), self._bounds[rows + 1].tolist()))
        for field, values in ((name, self._durations), (name + _TOKENS, self._tokens)):
            records[field] = Loaded(records.request, [values[s] for s in spans], (), "int32")
        if not self._is_exact:
            records[name] = _fitted_to_frames(records, name, self._rates[rows])
        records.set_column(name + RATE, self._rates[rows].tolist())


def _fitted_to_frames(records: Records, name: str, rates: Array) -> Operation:
    """The durations, with the last ones changed so that they sum to the true frames."""
    totals = true_frames(records, rates)

    def fit(record: int, durations: Array) -> Array:
        ends = np.minimum(durations.cumsum(), totals[record])
        ends[-1] = totals[record]
        fitted: Array = np.diff(ends, prepend=0)
        return fitted

    return EachRecord(records[name], fit)


def _lay_out(
    found: Matched, rates: Array, vocabulary: Vocabulary | None
) -> tuple[Array, Array, Array]:
    """The record, frames and label of each interval and gap. Rounding times avoids drift."""
    schema = found.view.schema
    intervals, (rows, owners) = found.intervals, found.pairs()
    totals = frames_field(schema, rates).upper
    starts, ends = (
        seconds[rows] - found.offsets[owners]
        for seconds in (intervals.starts, ends_before_next(intervals))
    )
    firsts, stops = (first_frames(s, rates[owners]).clip(0, totals[owners]) for s in (starts, ends))
    if found.are_pieces:  # Drops neighbours that reach into a piece by less than a frame.
        is_within = (starts >= -MARGIN) & (ends <= seconds_of(schema)[owners] + MARGIN)
        rows, owners, firsts, stops = (
            values[is_within | (stops > firsts)] for values in (rows, owners, firsts, stops)
        )

    # Each record gets a closing entry at its end, so that every gap lies before some entry.
    gap, ids = label_ids(found, vocabulary)
    closing = owners.searchsorted(np.arange(len(schema)), "right")
    labels = np.insert(ids[rows], closing, -1)
    owners = np.insert(owners, closing, np.arange(len(schema)))
    firsts, stops = np.insert(firsts, closing, totals), np.insert(stops, closing, totals)
    gaps = firsts - np.roll(np.where(labels < 0, 0, stops), 1)
    is_kept = np.stack([gaps > 0, labels >= 0], 1)
    durations = np.stack([gaps, stops - firsts], 1)[is_kept].astype(np.int32)
    tokens = np.stack([np.full_like(labels, gap), labels], 1)[is_kept]
    return owners.repeat(is_kept.sum(1)), durations, tokens


@dataclasses.dataclass(frozen=True)
class SumsToFrames:
    """The rule that keeps the durations in the field `name` summing to the record's frames.

    Feature extraction and joins take a few frames off a record's end, and the last durations
    follow. Any other change of the frames is refused.
    """

    name: str

    def __call__(self, before: View, after: View) -> View:
        name, schema = self.name, after.schema
        if not (name in schema.fields and name + RATE in schema.columns and schema.timed):
            return after
        steps = [view for view in after.since(before) if not isinstance(view, Selected)]
        moves = [_moves_the_end(step, name) for step in steps]  # Not lazy: any step may raise.
        return _Refitted(after, name) if any(moves) else after


class _Refitted(View):
    def __init__(self, parent: View, name: str) -> None:
        super().__init__(parent)
        self._name, self.summary = name, f"fit the last of {name} to the record's frames"

    def prepare(self, records: Records) -> None:
        rates = np.asarray(self.schema.columns[self._name + RATE])[records.request.rows]
        records[self._name] = _fitted_to_frames(records, self._name, rates)


def _moves_the_end(step: View, name: str) -> bool:
    """Whether `step` adds or removes a record's last frames. Raises for any other change."""
    assert step.parent is not None
    old, new = step.parent.schema, step.schema
    if name + RATE not in old.columns or not old.timed:
        return False
    rates = np.asarray(old.columns[name + RATE])
    had_audio, has_audio = clock_of(old) == "audio", clock_of(new) == "audio"
    clock_before, clock = old.fields[clock_of(old)], new.fields[clock_of(new)]
    before, after = frames_field(old, rates), frames_field(new, rates)
    is_same = np.array_equal(before.upper, after.upper)
    is_same = is_same and np.array_equal(before.lower, after.lower)
    is_transform = step.applied.transform_count > step.parent.applied.transform_count
    is_other_rate = not (has_audio or np.all(clock.rate == clock_before.rate)) and not np.allclose(
        clock.rate, rates
    )
    if (
        clock_of(old) in step.moved
        or is_other_rate
        or (not is_same and is_transform and not had_audio)
        or np.abs(after.upper - before.upper).max(initial=0) >= FRAME_TOLERANCE
    ):
        raise UsageError(
            f"{step.title if is_transform else 'This join'} changes the records' frames, so the "
            f"durations in {name!r} would no longer sum to them. Join the durations after it. To "
            "cut records, use chunk() or segment() first, or join kind='labels', which any cut "
            "keeps aligned."
        )
    return not is_same or (clock is not clock_before and clock.min_lengths is not None)
