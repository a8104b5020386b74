"""The view whose records are intervals or windows of them, with `text`, `speaker` and `parts`."""

import dataclasses
import hashlib
import itertools
import json

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.corpus.intervals.channels import on_channels
from agnostic_loader.corpus.intervals.layout import Layout
from agnostic_loader.corpus.intervals.matching import matched
from agnostic_loader.corpus.pieces import Cuts, Pieces
from agnostic_loader.errors import require_choice, require_positive
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.formats.intervals.reading import IntervalSource, as_intervals
from agnostic_loader.formats.intervals.table import Coded, Interval, Intervals
from agnostic_loader.schema.parts import TimedParts
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.strings import Strings, joined_texts


@dataclasses.dataclass(frozen=True, repr=False)
class Segmenting(Settings):
    stored_name = "Segmenting"

    max_seconds: float | None = None
    starts: str = ""
    """A digest of the starts. Ids and lengths alone would not show that all intervals moved."""


def segmented(view: View, source: IntervalSource, max_seconds: float | None, missing: str) -> View:
    require_choice("missing", missing, ("raise", "drop"))
    if max_seconds is not None:
        max_seconds = require_positive("max_seconds", max_seconds)
    view.schema.refuse_to_cut(view.schema.timed, "segment()")
    can_choose = max_seconds is None and bool(view.structure.channel_options)
    found = matched(view, as_intervals(source, keeps_channels_apart=can_choose), None, missing)
    if found.are_pieces and missing == "raise":  # No piece may hold an interval that is outside.
        found = found.without_overshoots()
    layout = Layout(found, max_seconds)
    firsts, stops = layout.spans.firsts, layout.spans.firsts + layout.spans.counts
    return on_channels(Segments(layout), found, layout.rows, firsts, stops)


class Segments(Pieces):
    def __init__(self, layout: Layout) -> None:
        spans, intervals = layout.spans, layout.found.intervals
        cuts = Cuts(layout.schema.primary, spans.records, layout.numbers, spans.starts, spans.stops)
        digest = hashlib.sha256(spans.starts.astype("<i8").data).hexdigest()[:16]
        call = Segmenting(layout.max_seconds).identity().replace(Segmenting.stored_name, "segment")
        identity = Segmenting(layout.max_seconds, digest).identity()
        super().__init__(layout.found.view, cuts, identity, call)
        self.report = layout.report

        parts = Parts.of(layout)
        self._own: dict[str, Strings] = {}
        if len(intervals.texts.values):
            self._own["text"] = Strings(parts.texts, len(self.schema))
        if len(intervals.speakers.values):
            self._own["speaker"] = Strings(parts.speakers, len(self.schema))
        if layout.max_seconds is not None:
            self._own["parts"] = TimedParts(parts.as_json, len(self.schema))
        schema = self.schema.without(*self._own)
        self.schema = dataclasses.replace(schema, columns={**schema.columns, **self._own})
        whole_only = self.structure.whole_only | (self._own.keys() - {"speaker"})
        self.structure = dataclasses.replace(self.structure, whole_only=whole_only)
        used_columns = self.applied.used_columns - self._own.keys()
        self.applied = self.applied._replace(used_columns=used_columns)

    def prepare(self, records: Records) -> None:
        super().prepare(records)
        records.remove(*self._own)
        for name, column in self._own.items() if records.columns else ():
            records.set_column(name, column.take(records.request.rows))


@dataclasses.dataclass(frozen=True)
class Parts:
    """The intervals of each piece, from which its columns are computed on demand."""

    intervals: Intervals
    rows: Array
    """Piece n has the intervals `rows[firsts[n]:stops[n]]`."""
    firsts: Array
    stops: Array
    offsets: Array
    """The second of its recording at which each piece starts."""
    lengths: Array

    @classmethod
    def of(cls, layout: Layout) -> "Parts":
        spans, found = layout.spans, layout.found
        rates = layout.field.rates_of(spans.records)
        offsets = found.offsets[spans.records] + spans.starts / rates
        lengths, stops = (spans.stops - spans.starts) / rates, spans.firsts + spans.counts
        return cls(found.intervals, layout.rows, spans.firsts, stops, offsets, lengths)

    def texts(self, pieces: Array) -> pa.Array:
        rows, owners = self._of(pieces)
        has_text = self.intervals.texts.codes[rows] >= 0
        return joined_texts(
            self.intervals.texts.take(rows[has_text]), owners[has_text], len(pieces)
        )

    def speakers(self, pieces: Array) -> pa.Array:
        """Each piece's speaker, or None for a window of several speakers."""
        rows, owners = self._of(pieces)
        codes = self.intervals.speakers.codes[rows]
        shared = codes[owners.searchsorted(np.arange(len(pieces)))]
        shared[owners[codes != shared[owners]]] = -1
        return Coded(shared, self.intervals.speakers.values).take(np.arange(len(pieces)))

    def as_json(self, pieces: Array) -> pa.Array:
        intervals, (rows, owners) = self.intervals, self._of(pieces)
        offsets, lengths = self.offsets[pieces][owners], self.lengths[pieces][owners]
        # Rounding removes the subtraction's float error, and adding 0 turns -0.0 into 0.0.
        starts, ends = (
            ((seconds[rows] - offsets).round(9).clip(0, lengths) + 0).tolist()
            for seconds in (intervals.starts, intervals.ends)
        )
        texts, speakers = (c.take(rows).to_pylist() for c in (intervals.texts, intervals.speakers))
        values = zip(starts, ends, texts, speakers, strict=True)
        parts = (dict(zip(Interval._fields, each, strict=True)) for each in values)
        counts = (self.stops[pieces] - self.firsts[pieces]).tolist()
        listed = [json.dumps(list(itertools.islice(parts, count))) for count in counts]
        return pa.array(listed, pa.large_string())

    def _of(self, pieces: Array) -> tuple[Array, Array]:
        placed, owners = ranges_joined(self.firsts[pieces], self.stops[pieces])
        return self.rows[placed], owners
