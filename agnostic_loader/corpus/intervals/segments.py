"""The view whose records are intervals, or windows of neighbouring intervals."""

import dataclasses
import hashlib

from agnostic_loader.basics.settings import Settings
from agnostic_loader.corpus.intervals.channels import on_channels
from agnostic_loader.corpus.intervals.layout import Layout
from agnostic_loader.corpus.intervals.matching import matched
from agnostic_loader.corpus.intervals.parts import Parts, without_stale_parts
from agnostic_loader.corpus.pieces import Cuts, Pieces
from agnostic_loader.errors import require_choice, require_positive
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.formats.intervals.reading import IntervalSource, as_intervals
from agnostic_loader.schema.strings import JsonValues, Strings


@dataclasses.dataclass(frozen=True, repr=False)
class Segmenting(Settings):
    stored_name = "Segmenting"

    max_seconds: float | None = None
    starts: str = ""
    """A digest. Ids and lengths alone would not tell that all intervals have moved."""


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
            self._own["parts"] = JsonValues(parts.as_json, len(self.schema))
        schema = self.schema.without(*self._own)
        self.schema = dataclasses.replace(schema, columns={**schema.columns, **self._own})
        whole_only = self.structure.whole_only | (self._own.keys() - {"speaker"})
        rules = self.structure.rules + ((without_stale_parts,) if "parts" in self._own else ())
        self.structure = dataclasses.replace(self.structure, whole_only=whole_only, rules=rules)
        used_columns = self.applied.used_columns - self._own.keys()
        self.applied = self.applied._replace(used_columns=used_columns)

    def prepare(self, records: Records) -> None:
        super().prepare(records)
        records.remove(*self._own)
        for name, column in self._own.items() if records.columns else ():
            records.set_column(name, column.take(records.request.rows))
