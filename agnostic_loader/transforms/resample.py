"""Changes of sample rate and speed."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.resampling import (
    resample_stretch,
    resampled_length,
    stretch_for,
)
from agnostic_loader.errors import UsageError, require_int, require_positive
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.schema.parts import TimedParts, moved, parts_column
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema, Starts, with_bounds
from agnostic_loader.schema.timelines import is_activity, sets_start, whole_frames, with_starts
from agnostic_loader.transforms.base import BuiltIn, Contract, with_choice


@dataclasses.dataclass(frozen=True, repr=False)
class Resample(BuiltIn):
    """Resamples every record's audio to one sample rate.

    Audio of (N,) becomes `(round(N * rate / old_rate),)`. A record that already has the rate is
    left as it is.

    Args:
        rate: The new sample rate, in Hz.
        field: The field that holds the audio.

    Examples:
        >>> record = al.synthetic_corpus().map(al.Resample(8000))[0]
        >>> record["audio"].shape, record["sample_rate"]
        ((11399,), 8000)
    """

    stored_order = "rate field"

    rate: int
    _: dataclasses.KW_ONLY
    field: str = "audio"

    def __post_init__(self) -> None:
        require_int("rate", self.rate)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        if old.rate is None:
            raise UsageError(f"The field {self.field!r} has no rate to resample from.")
        new = old.resized(lambda n: resampled_length(n, old.rate, self.rate), rate=self.rate)
        if column := self._rate_column(schema):
            schema = schema.with_column(column, np.broadcast_to(self.rate, len(schema)))
        return Contract(schema.with_field(self.field, new))

    def prepare(self, records: Records) -> None:
        resample_field(records, self.field, records.rates(self.field), self.rate)
        if column := self._rate_column(records.schema):
            records.set_column(column, itertools.repeat(self.rate))

    def _rate_column(self, schema: Schema) -> str | None:
        """The column that states the field's rate, such as `prompt_sample_rate`."""
        names = [f"{self.field.removesuffix('audio')}sample_rate"]
        names += [] if "audio" in schema.fields else ["sample_rate"]
        return next((name for name in names if name in schema.columns), None)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Speed(BuiltIn):
    """Speed perturbation: plays the audio faster or slower, which also changes its pitch.

    Audio of (N,) becomes `(round(N / factor),)`. Each record gets one of the factors, drawn anew in
    each epoch, so batches are planned with room for the slowest. With a single factor, the lengths
    are known exactly. Activity targets and the times in `parts` follow the audio.

    Args:
        *factors: The speeds to choose from, each from 0.1 to 10. The usual ones are 0.9, 1.0 and
            1.1.
        field: The field that holds the audio.
        choice: The name of a field that gets the position of the drawn factor among `factors`, so
            that a changed speed can count as another speaker.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> corpus[0]["audio"].shape, corpus.map(al.Speed(1.1))[0]["audio"].shape
        ((22798,), (20725,))
    """

    stored_order = "factors field"

    factors: tuple[float, ...]
    field: str = "audio"
    choice: str | None = None

    def __init__(self, *factors: float, field: str = "audio", choice: str | None = None) -> None:
        if not factors:
            raise UsageError("Speed needs at least one factor, as in Speed(0.9, 1.0, 1.1).")
        checked = tuple(require_positive("A speed factor", factor) for factor in factors)
        if not 0.1 <= min(checked) <= max(checked) <= 10:
            raise UsageError(f"Speed factors must lie from 0.1 to 10, but are {factors}.")
        vars(self).update(factors=checked, field=field, choice=choice)

    def contract(self, schema: Schema) -> Contract:
        old, is_drawn = schema.varying(self.field), len(set(self.factors)) > 1
        targets = self._targets(schema)
        if others := [name for name in targets if not is_activity(schema, name)]:
            raise UsageError(
                f"Speed would put {self.field!r} out of step with {others}, "
                "which are aligned with it in time. A Copy can come after it, but frame targets "
                "other than activity cannot be combined with it."
            )
        upper = resampled_length(old.upper, min(self.factors), 1)
        is_exact = old.min_lengths is None and not is_drawn
        lower = None if is_exact else resampled_length(old.lower, max(self.factors), 1)
        new = dataclasses.replace(old, lengths=upper, min_lengths=lower)
        if set(self.factors) != {1} and sets_start(schema, self.field):
            schema = with_starts(schema, Starts.STRETCHED)
        for name in targets:
            ratio = schema.fields[name].rate / old.rate
            schema = with_bounds(
                schema, name, *(whole_frames(n, ratio) for n in (new.lower, upper))
            )
        if column := parts_column(schema, self.field):
            slowest = functools.partial(_at_speed, schema.columns[column], min(self.factors))
            how = schema.drawn.get(column) or ("times" if is_drawn else None)
            schema = schema.with_column(column, TimedParts.computed(slowest, len(schema)), how)
        schema = with_choice(schema.with_field(self.field, new), self.choice)
        return Contract(schema, draws=is_drawn, moved=[self.field, *targets])

    def prepare(self, records: Records) -> None:
        schema, chosen = records.schema, np.zeros(len(records.request), np.int32)
        if len(set(self.factors)) > 1:
            chosen = records.draws().below(len(self.factors))
        factors = np.array(self.factors)[chosen]
        if sets_start(schema, self.field):
            records.speeds = records.speeds * factors
        resample_field(records, self.field, factors, 1)
        for name in self._targets(schema):
            ratios = records.rates(name) / records.rates(self.field)
            frames = whole_frames(records[self.field].lengths, ratios)
            records[name] = _Stretched(records[name], frames, factors)
        if records.columns and (column := parts_column(schema, self.field)):
            pairs = zip(records.column(column), factors.tolist(), strict=True)
            records.set_column(column, [moved(parts, speed=factor) for parts, factor in pairs])
        if self.choice:
            records.add_number(self.choice, chosen.astype(np.int32))

    def _targets(self, schema: Schema) -> list[str]:
        return [name for name in schema.aligned_with(self.field) if name != self.field]


def _at_speed(column: Any, speed: float, rows: Array) -> list[Any]:
    return [moved(parts, speed=speed) for parts in column.take(rows)]


class _Stretched(Mapper):
    """Each frame is the one in which its middle lay before the change of speed."""

    def __init__(self, source: Operation, frames: Array, factors: Array) -> None:
        super().__init__(source, frames * (source.lengths > 0))
        self._factors = factors

    def needs(self, spans: Spans) -> Spans:
        first, last = (self._before(spans.records, n) for n in (spans.starts, spans.stops - 1))
        return Spans(spans.records, first, last + 1)

    def apply(self, values: Ragged, out: Ragged) -> None:
        frames = out.spans.starts[:, None] + np.arange(out.padded().shape[1])
        frames = self._before(
            out.spans.records[:, None], np.minimum(frames, out.spans.stops[:, None] - 1)
        )
        out.padded()[...] = values.values[frames + (values.offsets - values.spans.starts)[:, None]]

    def _before(self, records: Array, frames: Array) -> Array:
        earlier = ((frames + 0.5) * self._factors[records]).astype(np.int64)
        found: Array = np.minimum(earlier, self.source.lengths[records] - 1)
        return found


def resample_field(records: Records, name: str, old_rates: Array, new_rates: Array | int) -> None:
    records.change(name, old_rates != new_rates, lambda old: _Resampled(old, old_rates, new_rates))


class _Resampled(Mapper):
    """Resamples only the wanted stretch, with a margin on each side for the filter."""

    def __init__(self, source: Operation, old_rates: Array, new_rates: Array | int) -> None:
        super().__init__(source, resampled_length(source.lengths, old_rates, new_rates))
        self._rates = np.array([old_rates, np.zeros_like(old_rates) + new_rates])

    def needs(self, spans: Spans) -> Spans:
        rates = self._rates[:, spans.records].tolist()
        stretches = map(stretch_for, spans.starts.tolist(), spans.stops.tolist(), *rates)
        starts, stops = np.array(list(stretches)).T
        return Spans(spans.records, starts, np.minimum(stops, self.source.lengths[spans.records]))

    def apply(self, values: Ragged, out: Ragged) -> None:
        records = out.spans.records
        given = values.arrays(), values.spans.starts.tolist(), *self._rates[:, records].tolist()
        wanted = out.spans.starts.tolist(), out.arrays()
        self.request.for_each(resample_stretch, *given, *wanted, records=records)
