"""The view whose records are pieces of longer ones."""

import dataclasses
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import UsageError, require_int, require_one, require_positive
from agnostic_loader.execution.view import Dropped, Located, Reading, View
from agnostic_loader.schema.schema import Schema, rescale
from agnostic_loader.schema.strings import Strings
from agnostic_loader.settings import Settings

MAX_PIECES = 2**31 - 1


@dataclasses.dataclass(frozen=True, repr=False)
class Chunking(Settings):
    """`hop` and `min_length` are in the unit of whichever of `frames` and `seconds` is given."""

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


class Pieces(View):
    def __init__(self, parent: View, chunking: Chunking, by: str | None) -> None:
        old = parent.schema
        self._parent, self._by = parent, by or old.primary
        if old.varying(self._by).rate is None:
            raise UsageError(
                f"The field {self._by!r} is not aligned in time, so it is not chunked."
            )
        totals, self._rows, self._numbers, self._starts, self._stops = _lay_out(
            old, self._by, chunking
        )
        self._also_cut = [name for name in old.timed if name != self._by]
        # What describes a whole utterance, and is not aligned with it, is untrue of a piece.
        untimed = [n for n, f in old.fields.items() if f.lengths is not None and f.rate is None]
        self._whole_only = [*parent.history.whole_only, *untimed]
        self.schema = self._declare(old.without(*self._whole_only).take(self._rows))

        self.history = dataclasses.replace(
            parent.history, are_pieces=True, built_ins=(*parent.history.built_ins, repr(chunking))
        )
        if not (chunking.hop or chunking.count) and len(old):
            lost = 1 - (self._stops - self._starts).sum() / max(old.fields[self._by].upper.sum(), 1)
            note = f"chunks leave out {lost:.1%} of the frames, at the ends of records"
            self.history = self.history.adding(note=note if lost > 0 else None)
        if chunking.count and (spare := np.maximum(0, totals - chunking.count).sum()):
            self.history = self.history.adding(note=f"chunk(count=) leaves out {spare:,} chunk(s)")
        if not totals.all():
            dropped = Dropped.of(old, totals == 0, "too short for one chunk")
            self.history = self.history.adding(dropped=dropped)
        if chunking.count and (copies := np.maximum(0, chunking.count - totals[totals > 0]).sum()):
            self.history = self.history.adding(note=f"chunk(count=) repeats {copies:,} chunk(s)")

    def read(self, row: int, reading: Reading) -> Record:
        source = self._rows.item(row)
        record = self._parent.read(source, reading)
        start, stop = self._starts.item(row), self._stops.item(row)
        fields = self._parent.schema.fields
        record[self._by] = record[self._by].cut(start, stop)
        for name in self._also_cut:
            ratio = fields[name].rate_of(source) / fields[self._by].rate_of(source)
            record[name] = record[name].cut(rescale(start, ratio), rescale(stop, ratio))
        for name in self._whole_only:
            record.pop(name, None)
        if not self._parent.history.are_pieces:
            record["source_id"] = record["id"]
        record["start"] = self._positions.item(row)
        record["start_seconds"] = self._seconds.item(row)
        record["id"] = f"{record['id']}-{self._numbers.item(row)}"
        return record

    def locate(self, rows: Array) -> Located | None:
        if self._also_cut or (located := self._parent.locate(self._rows[rows])) is None:
            return None
        shifts = zip(located[self._by], self._starts[rows].tolist(), strict=True)
        located[self._by] = [(format, place, first + by) for (format, place, first), by in shifts]
        return located

    def _declare(self, whole: Schema) -> Schema:
        rate = whole.fields[self._by].rate
        fields = dict(whole.fields)
        for name, field in whole.timed.items():
            ratio = field.rate / rate
            start, stop = rescale(self._starts, ratio), rescale(self._stops, ratio)
            fields[name] = field.resized(
                lambda n, start=start, stop=stop: np.maximum(0, np.minimum(n, stop) - start)  # type: ignore[misc]
            )
        self._seconds, self._positions = self._starts / rate, self._starts
        sources = whole.ids
        if self._parent.history.are_pieces:
            sources = Strings.of(whole.columns["source_id"])
            self._seconds = self._seconds + whole.columns["start_seconds"]
            self._positions = rescale(self._seconds, rate)
        fields.pop("start", None)
        columns = {
            **whole.columns,
            "source_id": sources,
            "start": self._positions,
            "start_seconds": self._seconds,
        }
        ids = whole.ids.joined(numbers=self._numbers)
        return dataclasses.replace(whole, ids=ids, fields=fields, columns=columns)


def _lay_out(schema: Schema, by: str, chunking: Chunking) -> tuple[Array, ...]:
    """Each record's distinct pieces; then each piece's record, number, start and stop."""
    require_one(frames=chunking.frames, seconds=chunking.seconds)
    field = schema.fields[by]
    lengths, rate = field.lower, field.rate
    size = chunking.in_rows("frames" if chunking.seconds is None else "seconds", rate)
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
    rows = np.repeat(np.arange(len(schema)), counts)
    numbers = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    starts = numbers % totals[rows] * np.broadcast_to(hop, len(schema))[rows]
    stops = np.minimum(starts + np.broadcast_to(size, len(schema))[rows], field.upper[rows])
    return totals, rows, numbers, starts, stops
