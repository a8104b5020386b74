"""The views whose records are pieces of longer ones."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int, require_one, require_positive
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Need, View
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.schema import (
    DEFAULT_FRAME_RATE,
    FRAME_TOLERANCE,
    Column,
    Schema,
    rescale,
)
from agnostic_loader.schema.timelines import (
    advanced,
    refuse_unequal,
    require_frames,
    warn_if_seconds_were_meant,
)

MAX_PIECES = 2**31 - 1


@dataclasses.dataclass(frozen=True, repr=False)
class Chunking(Settings):
    """`hop` and `min_length` are in the unit of whichever of `frames` and `seconds` is given."""

    stored_name = "Chunking"
    stored_order = "frames seconds hop count keep_tail min_length"

    frames: int | None = None
    seconds: float | None = None
    hop: float | None = None
    count: int | None = None
    keep_tail: bool = False
    min_length: float | None = None

    def in_rows(self, name: str, rate: Any) -> Any:
        value = getattr(self, name)
        if self.seconds is None:
            return require_int(name, value)
        return np.maximum(1, rescale(require_positive(name, value), rate))


class Cuts(NamedTuple):
    """For each piece: its record, its number within that, and its rows of the field `by`."""

    by: str
    rows: Array
    numbers: Array
    starts: Array
    stops: Array


class Pieces(View):
    """Pieces of records. `identity` names the cuts in states, and `call` in `explain()`."""

    def __init__(self, parent: View, cuts: Cuts, identity: str, call: str) -> None:
        super().__init__(parent)
        old, self.summary = parent.schema, call
        old.refuse_to_cut(old.timed, call)
        refuse_unequal(old, cuts.by, call)
        _refuse_unequal_views(old, cuts.by, call)
        self._by, self._rows, self._numbers, self._starts, self._stops = cuts
        self._cuts_pieces = parent.structure.are_pieces
        # A transcript, or tokens that are not aligned in time, would be wrong for a piece.
        untimed = [n for n, f in old.fields.items() if f.lengths is not None and f.rate is None]
        self._whole_only = [*parent.structure.whole_only, *untimed]
        self.schema = self._declare(old.without(*self._whole_only).take(self._rows))

        self._also_cut = [name for name in self.schema.timed if name != self._by]
        self.needs = [Need(name, name, cuts=True) for name in self.schema.timed]
        self.structure = dataclasses.replace(self.structure, are_pieces=True)
        identities = (*self.applied.identities, identity)
        self.applied = self.applied._replace(identities=identities)

    def parent_request(self, request: Request) -> Request:
        return dataclasses.replace(request, rows=self._rows[request.rows], are_for_pieces=True)

    def prepare(self, records: Records) -> None:
        rows = records.request.rows
        starts, stops = self._starts[rows], self._stops[rows]
        records.remove(*self._whole_only)
        fields = self.schema.fields
        records.cut(self._by, starts, stops)
        for name in self._also_cut:
            ratio = fields[name].rates_of(rows) / fields[self._by].rates_of(rows)
            records.cut(name, rescale(starts, ratio), rescale(stops, ratio))
        if self._cuts_pieces:
            records.advance(starts, fields[self._by].rates_of(rows))
        else:
            records.remove("start")
        for record, row in zip(records.columns, rows.tolist(), strict=False):
            if not self._cuts_pieces:
                record["source_id"] = record["id"]
                record["start"] = self._starts.item(row)
                record["start_seconds"] = self._starts.item(row) / fields[self._by].rate_of(row)
            record["id"] = f"{record['id']}-{self._numbers.item(row)}"

    def provenance(self, request: Request) -> object:
        cuts = self._numbers, self._starts, self._stops
        return self._by, [values[request.rows].tolist() for values in cuts]

    def _declare(self, whole: Schema) -> Schema:
        rate = whole.fields[self._by].rate
        fields = dict(whole.fields)
        for name, field in whole.timed.items():
            ratio = field.rate / rate
            start, stop = rescale(self._starts, ratio), rescale(self._stops, ratio)
            fields[name] = field.resized(
                lambda n, start=start, stop=stop: np.maximum(0, np.minimum(n, stop) - start)  # type: ignore[misc]
            )
        if self._cuts_pieces:
            placed = advanced(whole, self._starts, rate)
        else:
            fields.pop("start", None)
            columns: dict[str, Column] = {**whole.columns, "source_id": whole.ids}
            columns |= {"start": self._starts, "start_seconds": self._starts / rate}
            placed = dataclasses.replace(whole, columns=columns)
        ids = whole.ids.joined(numbers=self._numbers)
        return dataclasses.replace(placed, ids=ids, fields=fields)


class Chunks(Pieces):
    def __init__(self, parent: View, chunking: Chunking, by: str | None) -> None:
        old, identity = parent.schema, chunking.identity()
        by = by or old.primary
        if old.varying(by).rate is None:
            raise UsageError(f"The field {by!r} is not aligned in time, so it is not chunked.")
        totals, *laid_out = _lay_out(old, by, chunking)
        call = identity.replace(Chunking.stored_name, "chunk", 1)
        super().__init__(parent, Cuts(by, *laid_out), identity, call)
        self._count, self._totals = chunking.count, totals

        if not (chunking.hop or chunking.count) and len(old):
            lost = 1 - (self._stops - self._starts).sum() / max(old.fields[by].upper.sum(), 1)
            note = f"chunks leave out {lost:.1%} of the frames, at the ends of records"
            self.report = self.report.adding(note=note if lost > 0 else None)
        if chunking.count and (spare := np.maximum(0, totals - chunking.count).sum()):
            self.report = self.report.adding(note=f"chunk(count=) leaves out {spare:,} chunk(s)")
        if not totals.all():
            dropped = Dropped.of(old, totals == 0, "too short for one chunk")
            self.report = self.report.adding(dropped=dropped)
        if chunking.count and (copies := np.maximum(0, chunking.count - totals[totals > 0]).sum()):
            self.report = self.report.adding(note=f"chunk(count=) repeats {copies:,} chunk(s)")

    def parent_request(self, request: Request) -> Request:
        if self._count:  # Each time that a chunk is repeated, earlier transforms draw anew.
            numbers, totals = self._numbers[request.rows], self._totals[self._rows[request.rows]]
            counts = (self._count - 1 - numbers % totals) // totals + 1
            request = request.of_copies(numbers // totals, counts)
        return super().parent_request(request)


def _refuse_unequal_views(schema: Schema, by: str, call: str) -> None:
    own = schema.fields[by]
    for name, other in schema.timed.items():
        if other.timeline == own.timeline:
            continue
        # Framing takes a little off the end of a field.
        slack = FRAME_TOLERANCE / np.minimum(np.minimum(own.rate, other.rate), DEFAULT_FRAME_RATE)
        if np.any(np.abs(own.upper / own.rate - other.upper / other.rate) > slack):
            raise UsageError(
                f"{call} cuts all fields at the same instants, but {by!r} and {name!r} do not "
                "last equally long. Cut the records first, and then Copy and Crop. If it is "
                "another recording, use Crop(field=), or remove it with without()."
            )


def _lay_out(schema: Schema, by: str, chunking: Chunking) -> tuple[Array, ...]:
    """Each record's count of distinct chunks; then each piece's record, number, start and stop."""
    require_one(frames=chunking.frames, seconds=chunking.seconds)
    field = schema.fields[by]
    lengths, rate = field.lower, field.rate
    if chunking.seconds is None:
        warn_if_seconds_were_meant("chunk", size := require_frames(chunking.frames), field)
    else:
        size = chunking.in_rows("seconds", rate)
    hop = size if chunking.hop is None else chunking.in_rows("hop", rate)
    shortest = 1 if chunking.min_length is None else chunking.in_rows("min_length", rate)
    if np.any(shortest > size):
        raise UsageError(f"min_length={chunking.min_length} is longer than a whole chunk.")

    totals = np.maximum(0, (lengths - size) // hop + 1)
    if chunking.keep_tail:
        covered = np.where(totals > 0, (totals - 1) * hop + size, 0)
        totals += (covered < lengths) & (lengths - totals * hop >= shortest)
    counts = (
        totals if chunking.count is None else require_int("count", chunking.count) * (totals > 0)
    )
    if counts.sum() > MAX_PIECES:
        raise UsageError(f"That gives {counts.sum():,} pieces; the limit is {MAX_PIECES:,}.")
    numbers, rows = ranges_joined(np.zeros_like(counts), counts)
    starts = numbers % totals[rows] * np.broadcast_to(hop, len(schema))[rows]
    stops = np.minimum(starts + np.broadcast_to(size, len(schema))[rows], field.upper[rows])
    return totals, rows, numbers, starts, stops
