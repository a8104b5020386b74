"""Keeping durations and `parts` true through the transforms and joins that follow them."""

import numpy as np

from agnostic_loader.corpus.intervals.durations import RATE, fitted_to_frames
from agnostic_loader.corpus.intervals.matching import clock_of
from agnostic_loader.corpus.intervals.targets import frames_field
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Needs, View, needed_whole
from agnostic_loader.schema.schema import FRAME_TOLERANCE, Field


def kept_in_step(before: View, after: View) -> View:
    """`after`, which some steps have made of `before`, with durations that still fit its frames.

    Feature extraction and joins take a few frames off a record's end, and the last durations
    follow. Any other change of the frames is refused.
    """
    has_parts = "parts" in before.structure.whole_only and "parts" in after.schema.columns
    if has_parts and after.applied.moved_in_time and not before.applied.moved_in_time:
        after = _WithoutParts(after)
    marked = [name for name in before.structure.whole_only if name.endswith(RATE)]
    for name in sorted(name.removesuffix(RATE) for name in marked):
        schema = after.schema
        if not (name in schema.fields and name + RATE in schema.columns and schema.timed):
            continue
        views = after.chain()
        steps = [view for view in views[: views.index(before)] if not isinstance(view, Selected)]
        if sum(_moves_the_end(step, name) for step in steps):  # Any step may refuse.
            after = _Refitted(after, name)
    return after


def _moves_the_end(step: View, name: str) -> bool:
    """Whether a record's last frames come or go. It raises for any other change."""
    assert step.parent is not None
    old, new = step.parent.schema, step.schema
    if name + RATE not in old.columns or not old.timed:
        return False
    rates = np.asarray(old.columns[name + RATE])
    had_audio, has_audio = clock_of(old) == "audio", clock_of(new) == "audio"
    clock_before, clock = old.fields[clock_of(old)], new.fields[clock_of(new)]
    before, after = frames_field(old, rates), frames_field(new, rates)
    is_same = _same_lengths(before, after)
    is_transform = step.applied.count > step.parent.applied.count
    is_other_rate = not (has_audio or np.all(clock.rate == clock_before.rate)) and not np.allclose(
        clock.rate, rates
    )
    if (
        step.applied.moved_in_time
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


def _same_lengths(one: Field, other: Field) -> bool:
    return np.array_equal(one.upper, other.upper) and np.array_equal(one.lower, other.lower)


class _WithoutParts(View):
    """A window's frames have been cut or moved, so its parts' times no longer hold."""

    def __init__(self, parent: View) -> None:
        super().__init__(parent)
        if "parts" in parent.applied.tokenized:
            raise UsageError(
                "Tokens have been made from the times in 'parts', so the audio cannot be cut or "
                "played at another speed: those times would be wrong."
            )
        self.schema = parent.schema.without("parts")
        self.report = self.report.adding(note="'parts' is removed, since the frames have moved")

    def prepare(self, records: Records) -> None:
        records.remove("parts")


class _Refitted(View):
    def __init__(self, parent: View, name: str) -> None:
        super().__init__(parent)
        self._name = name

    def prepare(self, records: Records) -> None:
        rates = np.asarray(self.schema.columns[self._name + RATE])[records.request.rows]
        records.arrays[self._name] = fitted_to_frames(records, self._name, rates)

    def explain(self, needs: Needs) -> list[str]:
        needed_whole(needs, self._name, "its sum is fitted")
        return [f"fit the last of {self._name} to the record's frames"]
