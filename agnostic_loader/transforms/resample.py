"""Changes of sample rate and speed."""

import dataclasses
import itertools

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
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema, Starts
from agnostic_loader.schema.timelines import sets_start, with_starts
from agnostic_loader.transforms.base import BuiltIn, Contract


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
        if self._sets_sample_rate(schema):
            rates = np.broadcast_to(self.rate, len(schema))
            schema = dataclasses.replace(schema, columns={**schema.columns, "sample_rate": rates})
        return Contract(schema.with_field(self.field, new))

    def prepare(self, records: Records) -> None:
        resample_field(records, self.field, records.rates(self.field), self.rate)
        if self._sets_sample_rate(records.schema):
            records.set_column("sample_rate", itertools.repeat(self.rate))

    def _sets_sample_rate(self, schema: Schema) -> bool:
        is_main_audio = self.field == "audio" or "audio" not in schema.fields
        return is_main_audio and "sample_rate" in schema.columns


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Speed(BuiltIn):
    """Speed perturbation: plays the audio faster or slower, which also changes its pitch.

    Audio of (N,) becomes `(round(N / factor),)`. Each record gets one of the factors, drawn anew in
    each epoch, so batches are planned with room for the slowest. With a single factor, the lengths
    are known exactly.

    Args:
        *factors: The speeds to choose from, each from 0.1 to 10. The usual ones are 0.9, 1.0 and
            1.1.
        field: The field that holds the audio.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> corpus[0]["audio"].shape, corpus.map(al.Speed(1.1))[0]["audio"].shape
        ((22798,), (20725,))
    """

    factors: tuple[float, ...]
    field: str = "audio"

    def __init__(self, *factors: float, field: str = "audio") -> None:
        if not factors:
            raise UsageError("Speed needs at least one factor, as in Speed(0.9, 1.0, 1.1).")
        checked = tuple(require_positive("A speed factor", factor) for factor in factors)
        if not 0.1 <= min(checked) <= max(checked) <= 10:
            raise UsageError(f"Speed factors must lie from 0.1 to 10, but are {factors}.")
        object.__setattr__(self, "factors", checked)
        object.__setattr__(self, "field", field)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        if others := [name for name in schema.aligned_with(self.field) if name != self.field]:
            raise UsageError(
                f"Speed would put {self.field!r} out of step with {others}, "
                "which are aligned with it in time. A Copy can come after it, but frame targets "
                "cannot be combined with it."
            )
        upper = resampled_length(old.upper, min(self.factors), 1)
        exact = old.min_lengths is None and len(set(self.factors)) == 1
        lower = None if exact else resampled_length(old.lower, max(self.factors), 1)
        new = dataclasses.replace(old, lengths=upper, min_lengths=lower)
        if set(self.factors) != {1} and sets_start(schema, self.field):
            schema = with_starts(schema, Starts.STRETCHED)
        return Contract(
            schema.with_field(self.field, new),
            draws=len(set(self.factors)) > 1,
            moves_in_time=True,
        )

    def prepare(self, records: Records) -> None:
        factors = np.full(len(records.request), self.factors[0])
        if len(set(self.factors)) > 1:
            factors = np.array(self.factors)[records.draws().below(len(self.factors))]
        if sets_start(records.schema, self.field):
            records.speeds = records.speeds * factors
        resample_field(records, self.field, factors, 1)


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
