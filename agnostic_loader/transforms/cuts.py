"""Transforms that keep some instants of a record, in all fields that vary in time."""

import dataclasses
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import (
    UsageError,
    require_choice,
    require_int,
    require_one,
    require_positive,
)
from agnostic_loader.execution.common import Extended
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.schema import Schema, Starts, rescale, with_bounds
from agnostic_loader.schema.timelines import (
    advanced,
    refuse_unequal,
    require_frames,
    sets_start,
    warn_if_seconds_were_meant,
    with_starts,
)
from agnostic_loader.transforms.base import BuiltIn, Contract


def row_ratios(schema: Schema, by: str, records: Records | None = None) -> dict[str, Any]:
    """How many rows each field that is aligned with `by` has for one of its rows."""
    if schema.varying(by).rate is None:
        return dict.fromkeys(schema.aligned_with(by), 1.0)
    aligned = schema.aligned_with(by)
    rates = {name: records.rates(name) if records else f.rate for name, f in aligned.items()}
    return {name: rate / rates[by] for name, rate in rates.items()}


class Cutting(BuiltIn):
    field: str | None

    def _cutting(self, schema: Schema, **facts: Any) -> Contract:
        """The contract of a cut whose output has `schema`."""
        names = [name for by in self._measured(schema) for name in schema.aligned_with(by)]
        needs = [Need(name, name, cuts=True) for name in names]
        return Contract(schema, needs, moved=names, **facts)

    def _measured(self, schema: Schema) -> list[str]:
        """The fields to measure: `field`, or else the primary field of each timeline."""
        names = [self.field or schema.primary]
        if self.field is None and schema.varying().rate is not None:
            timelines = {field.timeline for field in schema.timed.values()}
            for timeline in sorted(timelines - {schema.varying().timeline}):
                own = {n: f for n, f in schema.timed.items() if f.timeline == timeline}
                names.append(dataclasses.replace(schema, fields=own).primary)
        for name in names:
            schema.refuse_to_cut(schema.aligned_with(name), type(self).__name__)
        return names


@dataclasses.dataclass(frozen=True, repr=False)
class Trim(Cutting):
    """Removes `n` frames from each end of a record, so that (T, D) becomes (T - 2 * n, D).

    Every other field that varies in time loses the same stretches. After `Splice(5)`, `Trim(5)`
    removes the frames whose context was made up by repeating the edges.

    A record of `2 * n` frames or fewer is left with none, and a `Loader` then raises an error that
    names it.

    Args:
        n: The number of frames to remove at each end.
        field: The field whose frames `n` counts. By default it is the primary field: `features`, or
            else the one with the lowest rate.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> corpus[0]["features"].shape, corpus.map(al.Trim(5))[0]["features"].shape
        ((140, 80), (130, 80))
    """

    stored_order = "n field"

    n: int
    _: dataclasses.KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        require_int("n", self.n, 0)

    def contract(self, schema: Schema) -> Contract:
        for by in self._measured(schema):
            refuse_unequal(schema, by, type(self).__name__)
            measured = schema.fields[by]
            for name, ratio in row_ratios(schema, by).items():
                old, start = schema.fields[name], rescale(self.n, ratio)
                lower, upper = (
                    np.maximum(0, np.minimum(own, rescale(frames - self.n, ratio)) - start)
                    for own, frames in ((old.lower, measured.lower), (old.upper, measured.upper))
                )
                schema = with_bounds(schema, name, lower, upper)
            if self.n and sets_start(schema, by):
                schema = advanced(schema, self.n, measured.rate)
        return self._cutting(schema)

    def prepare(self, records: Records) -> None:
        for by in self._measured(records.schema):
            stops = records[by].lengths - self.n
            for name, ratio in row_ratios(records.schema, by, records).items():
                records.cut(name, rescale(self.n, ratio), rescale(stops, ratio))
            if self.n and sets_start(records.schema, by):
                records.advance(self.n, records.rates(by))


@dataclasses.dataclass(frozen=True, repr=False)
class Crop(Cutting):
    """Keeps a stretch of fixed length from a random start, which is drawn anew in each epoch.

    Features of (T, D) become (frames, D), and all fields that are aligned with them are cut at the
    same times. Only that stretch is read from the file, unless an earlier transform needs the whole
    record.

    Args:
        frames: The length to keep, in frames of `field`, or in samples if that is audio. Give
            either this or `seconds`.
        field: The field that is measured. By default it is the primary field: `features`, or else
            the one with the lowest rate. A field that is not aligned with it, such as a second
            recording, gets a start of its own, or is left alone if `field` names another field.
        seconds: The length to keep, in seconds.
        short: What happens to a shorter record. "keep" leaves it whole, "pad" adds zeros, and
            "wrap" repeats it. What is added counts towards the record's length.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> corpus.map(al.Fbank(80), al.Crop(100))[0]["features"].shape
        (100, 80)
        >>> corpus.map(al.Crop(seconds=3, short="wrap"))[0]["audio"].shape
        (48000,)
    """

    stored_order = "frames field seconds short"

    frames: int | None = None
    _: dataclasses.KW_ONLY
    field: str | None = None
    seconds: float | None = None
    short: Literal["keep", "pad", "wrap"] = "keep"

    def __post_init__(self) -> None:
        require_one(frames=self.frames, seconds=self.seconds)
        if self.seconds is None:
            require_frames(self.frames)
        else:
            require_positive("seconds", self.seconds)
        require_choice("short", self.short, ("keep", "pad", "wrap"))

    def contract(self, schema: Schema) -> Contract:
        for by in self._measured(schema):
            refuse_unequal(schema, by, type(self).__name__)
            measured = schema.fields[by]
            if self.seconds and measured.rate is None:
                raise UsageError(f"seconds= needs a field with a rate, but {by!r} has none.")
            if self.frames:
                warn_if_seconds_were_meant("Crop", self.frames, measured)
            frames = self._frames(measured.rate)
            last_start = np.maximum(0, measured.upper - frames)
            for name, ratio in row_ratios(schema, by).items():
                old, size = schema.fields[name], rescale(frames, ratio)
                if self.short == "keep":
                    left = old.lower if name == by else old.lower - rescale(last_start, ratio)
                    bounds = np.clip(left, 0, size), np.minimum(old.upper, size)
                else:  # There is nothing to lengthen in an empty record.
                    bounds = size * (old.lower > 0), size * (old.upper > 0)
                schema = with_bounds(schema, name, *bounds)
            if sets_start(schema, by) and last_start.any():
                schema = with_starts(schema, Starts.DRAWN)
        return self._cutting(schema, draws=True)

    def prepare(self, records: Records) -> None:
        draws = records.draws()
        for by in self._measured(records.schema):
            frames = self._frames(records.rates(by) if self.seconds else None)
            lengths = records.measure(by)
            starts = draws.below(np.maximum(0, lengths - frames) + 1)
            if records.request.execution.only_lengths:
                starts = np.zeros_like(starts)  # No start gives the other fields more rows.
            for name, ratio in row_ratios(records.schema, by, records).items():
                first, size = rescale(starts, ratio), rescale(frames, ratio)
                if self.short != "keep":
                    # All fields repeat after the same time, whatever their last rows add to it.
                    periods = np.where(lengths < frames, rescale(lengths, ratio), first + size)
                    self._lengthen(records, name, periods, first + size)
                records.cut(name, first, first + size)
            if sets_start(records.schema, by):
                records.advance(starts, records.rates(by))

    def _frames(self, rate: Any) -> Any:
        return self.frames or np.maximum(1, rescale(self.seconds, rate))

    def _lengthen(self, records: Records, name: str, periods: Array, stops: Array) -> None:
        """Pads or repeats the field to `stops` rows. Records that have as many are left alone."""

        def longer(source: Operation) -> Operation:
            if self.short == "pad":
                return Extended(source, stops, "constant")
            return Extended(Extended(source, np.maximum(periods, 1), "constant"), stops, "wrap")

        records.change(name, np.minimum(records.lower(name), periods) < stops, longer)
