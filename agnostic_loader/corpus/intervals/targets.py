"""A target for each frame, computed from intervals for just the rows that are asked for."""

import abc
import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import Matched
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.operation import Reader
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.formats.intervals.table import GAP, Intervals
from agnostic_loader.schema.ragged import Ragged, ranges_joined
from agnostic_loader.schema.schema import Column, Field, Schema
from agnostic_loader.schema.strings import JsonValues
from agnostic_loader.schema.timelines import clock_of, first_frames, whole_frames
from agnostic_loader.transforms.text.vocabulary import Vocabulary

TargetKind = Literal["activity", "labels", "durations"]


def frames_field(schema: Schema, rate: Any) -> Field:
    """A field with a row for each whole frame of the records, at `rate`."""
    clock = schema.fields[clock_of(schema)].duration
    return clock.resized(lambda rows: whole_frames(rows, rate / clock.rate), rate=rate)


def true_frames(records: Records, rates: Array) -> Array:
    """The true lengths for `frames_field`, which the index may only have estimated."""
    lengths, own_rates = records.duration(clock_of(records.schema))
    return whole_frames(lengths, rates / own_rates)


def ends_before_next(intervals: Intervals) -> Array:
    """Each interval's end, or the next one's start where rounding has made the two overlap."""
    ends: Array = intervals.ends.copy()
    has_next = intervals.owners[1:] == intervals.owners[:-1]
    np.minimum(ends[:-1], intervals.starts[1:], out=ends[:-1], where=has_next)
    return ends


def label_ids(found: Matched, vocabulary: Vocabulary | None) -> tuple[int, Array]:
    """The id of gaps, and that of each interval."""
    labels, ids = found.intervals.label_ids()
    if vocabulary is None:
        return 0, ids
    if vocabulary.unknown is None and GAP not in vocabulary.symbols:
        raise UsageError(
            f"The vocabulary needs the symbol {GAP!r}, for the gaps between intervals, as in "
            f"al.Vocabulary([{GAP!r}, *labels], characters=False)."
        )
    return int(vocabulary.encode([GAP])[0]), _encoded(found, labels, ids, vocabulary)


def with_column(schema: Schema, name: str, column: Column) -> Schema:
    if name in (*schema.fields, *schema.columns):
        raise UsageError(f"The corpus already has {name!r}. Join under another name.")
    return schema.with_column(name, column)


class _Targets(View, abc.ABC):
    def __init__(self, found: Matched, name: str, field: Field, ends: Array) -> None:
        super().__init__(found.view)
        self._found, self._name, self._ends = found, name, ends
        self.schema = self.schema.without(name).with_field(name, field)
        self.summary = f"compute the rows of {name} that are needed, from intervals"

    def prepare(self, records: Records) -> None:
        field = self.schema.fields[self._name]
        lengths = true_frames(records, field.rates_of(records.request.rows))
        records[self._name] = _Computed(self, records, lengths, field)

    def marks(self, rows: Array, out: Ragged) -> Iterator[tuple[int, int, int]]:
        """Each interval that has frames in `out`: its row, and its range in `out.values`."""
        found, spans = self._found, out.spans
        offsets, rates = found.offsets[rows], self.schema.fields[self._name].rates_of(rows)
        times = (offsets + frames / rates for frames in (spans.starts, spans.stops))
        chosen, owners = ranges_joined(*found.index.between(found.recordings[rows], *times))
        # Frames count from the record's start, so a value does not depend on the rows asked for.
        firsts, stops = (
            first_frames(seconds[chosen] - offsets[owners], rates[owners]).clip(
                spans.starts[owners], spans.stops[owners]
            )
            + (out.offsets - spans.starts)[owners]
            for seconds in (found.intervals.starts, self._ends)
        )
        return zip(chosen.tolist(), firsts.tolist(), stops.tolist(), strict=True)

    @abc.abstractmethod
    def fill(self, rows: Array, out: Ragged) -> None:
        """Writes the targets into `out`. `rows` has the record of each span."""


class _Computed(Reader):
    def __init__(self, targets: _Targets, records: Records, lengths: Array, field: Field) -> None:
        super().__init__(records.request, lengths, field.shape, field.dtype)
        self._targets = targets

    def read(self, out: Ragged) -> None:
        self._targets.fill(self.request.rows[out.spans.records], out)


class Activity(_Targets):
    def __init__(self, found: Matched, name: str, rate: Any, vocabulary: Vocabulary | None) -> None:
        intervals = found.intervals
        speakers = [None, *intervals.speakers.values.to_pylist()]
        codes = intervals.speakers.codes + 1
        if vocabulary is None:
            self._columns, listed = _own_columns(intervals, speakers, codes)
            lists = found.recordings
        else:
            self._columns = _encoded(found, speakers, codes, vocabulary)
            listed, lists = [list(vocabulary.symbols)], np.zeros_like(found.recordings)
        width = max(map(len, listed), default=0)
        field = frames_field(found.view.schema, rate)
        field = dataclasses.replace(field, shape=(width,), dtype="float32")
        super().__init__(found, name, field, intervals.ends)
        self._speakers = JsonValues.of(map(json.dumps, listed)).take(lists)
        self.schema = with_column(self.schema, f"{name}_speakers", self._speakers)

    def prepare(self, records: Records) -> None:
        super().prepare(records)
        if records.columns:
            records.set_column(f"{self._name}_speakers", self._speakers.take(records.request.rows))

    def fill(self, rows: Array, out: Ragged) -> None:
        for span in out.arrays():
            span[...] = 0
        for interval, first, stop in self.marks(rows, out):
            out.values[first:stop, self._columns[interval]] = 1


class Labels(_Targets):
    def __init__(self, found: Matched, name: str, rate: Any, vocabulary: Vocabulary | None) -> None:
        field = dataclasses.replace(frames_field(found.view.schema, rate), shape=(), dtype="int32")
        super().__init__(found, name, field, ends_before_next(found.intervals))
        self._gap, self._ids = label_ids(found, vocabulary)

    def fill(self, rows: Array, out: Ragged) -> None:
        for span in out.arrays():
            span[...] = self._gap
        for interval, first, stop in self.marks(rows, out):
            out.values[first:stop] = self._ids[interval]


def _own_columns(
    intervals: Intervals, speakers: list[Any], codes: Array
) -> tuple[Array, list[list[Any]]]:
    """Each interval's column among its recording's speakers, and each recording's speakers."""
    pairs, places = np.unique(
        intervals.owners.astype(np.int64) * len(speakers) + codes, return_inverse=True
    )
    bounds = (pairs // len(speakers)).searchsorted(np.arange(len(intervals) + 1))
    names = [speakers[code] for code in (pairs % len(speakers)).tolist()]
    listed = [names[first:stop] for first, stop in itertools.pairwise(bounds.tolist())]
    return (places - bounds[intervals.owners]).astype(np.int32), listed


def _encoded(found: Matched, symbols: list[Any], codes: Array, vocabulary: Vocabulary) -> Array:
    """The vocabulary's id for each of `codes`. Symbols of unused recordings may be unknown."""
    is_known = np.ones(len(symbols), bool)
    if vocabulary.unknown is None:
        listed = set(vocabulary.symbols)
        is_known = np.array([symbol in listed for symbol in symbols])
    is_used = np.isin(found.intervals.owners, found.recordings)
    if (unknown := np.flatnonzero(is_used & ~is_known[codes])).size:
        row = int(unknown[0])
        raise DataError(
            f"In {found.intervals.names[found.intervals.owners[row]]!r}, "
            f"{found.intervals.where(row)} has {symbols[codes[row]]!r}, which is not in the "
            "vocabulary. Add it, or give the vocabulary an unknown= symbol."
        )
    numbers = np.zeros(len(symbols), np.int32)
    numbers[is_known] = vocabulary.encode(itertools.compress(symbols, is_known))
    encoded: Array = numbers[codes]
    return encoded
