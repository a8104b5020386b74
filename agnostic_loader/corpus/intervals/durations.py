"""The frames of each interval and gap, which sum to those of their record."""

import dataclasses
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import MARGIN, Matched, clock_of, seconds_of
from agnostic_loader.corpus.intervals.targets import (
    ends_before_next,
    first_frames,
    frames_field,
    label_ids,
    true_frames,
    with_column,
)
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.common import EachRecord, Loaded
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Needs, View
from agnostic_loader.schema.schema import Field
from agnostic_loader.transforms.text.vocabulary import Vocabulary

RATE, _TOKENS = "_rate", "_tokens"


class Durations(View):
    """Adds the fields `<name>` and `<name>_tokens`, and the column `<name>_rate`.

    That column, in `whole_only`, is what marks durations, since exports and concatenations keep it.
    """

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
        self.structure = dataclasses.replace(self.structure, whole_only=whole_only)
        self._is_exact = old.fields[clock_of(old)].duration.min_lengths is None

    def prepare(self, records: Records) -> None:
        name, rows = self._name, records.request.rows
        spans = list(map(slice, self._bounds[rows].tolist(), self._bounds[rows + 1].tolist()))
        records.remove(name)
        for field, values in ((name, self._durations), (name + _TOKENS, self._tokens)):
            records.arrays[field] = Loaded(records.request, [values[s] for s in spans], (), "int32")
        if not self._is_exact:
            records.arrays[name] = fitted_to_frames(records, name, self._rates[rows])
        records.set_column(name + RATE, self._rates[rows].tolist())

    def explain(self, needs: Needs) -> list[str]:
        for name in (self._name, self._name + _TOKENS):
            needs.pop(name, None)
        return [f"add {self._name} and {self._name}{_TOKENS}, from intervals"]


def fitted_to_frames(records: Records, name: str, rates: Array) -> Operation:
    """The durations, with the last ones changed so that they sum to the true frames."""
    totals = true_frames(records, rates)

    def fit(record: int, durations: Array) -> Array:
        ends = np.minimum(durations.cumsum(), totals[record])
        ends[-1] = totals[record]
        fitted: Array = np.diff(ends, prepend=0)
        return fitted

    return EachRecord(records.arrays[name], fit)


def _lay_out(
    found: Matched, rates: Array, vocabulary: Vocabulary | None
) -> tuple[Array, Array, Array]:
    """The record, frames and label of each interval and gap. It rounds times, not lengths."""
    schema = found.view.schema
    intervals, (rows, owners) = found.intervals, found.pairs()
    totals = frames_field(schema, rates).upper
    starts, ends = (
        seconds[rows] - found.offsets[owners]
        for seconds in (intervals.starts, ends_before_next(intervals))
    )
    firsts, stops = (first_frames(s, rates[owners]).clip(0, totals[owners]) for s in (starts, ends))
    if found.are_pieces:  # A neighbour that reaches in by less than a frame is not the piece's.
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
