"""Changes of sample rate and speed, through soxr."""

import dataclasses
from fractions import Fraction
from typing import Any

import numpy as np
import soxr

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import UsageError, require_int, require_positive
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Context, settled


@dataclasses.dataclass(frozen=True, repr=False)
class Resample(BuiltIn):
    """Brings every record's audio to `rate`: (N,) to (round(N * rate / its own rate),).

    corpus.map(al.Resample(16000), al.Fbank(80))
    """

    rate: int
    _: dataclasses.KW_ONLY
    field: str = "audio"

    def __post_init__(self) -> None:
        require_int("rate", self.rate)

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        if old.rate is None:
            raise UsageError(f"The field {self.field!r} has no rate to resample from.")
        new = old.resized(lambda n: _new_length(n, old.rate, self.rate), rate=self.rate)
        if self._sets_sample_rate(schema):
            rates = np.broadcast_to(self.rate, len(schema))
            schema = dataclasses.replace(schema, columns={**schema.columns, "sample_rate": rates})
        return schema.with_field(self.field, new)

    def apply(self, record: Record, context: Context) -> Record:
        if (old_rate := context.rate(self.field)) != self.rate:
            record[self.field] = _resampled(settled(record, self.field), old_rate, self.rate)
        if self._sets_sample_rate(context.schema):
            record["sample_rate"] = self.rate
        return record

    def _sets_sample_rate(self, schema: Schema) -> bool:
        is_main_audio = self.field == "audio" or "audio" not in schema.fields
        return is_main_audio and "sample_rate" in schema.columns


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Speed(BuiltIn):
    """Plays audio faster or slower, pitch included: (N,) to (round(N / factor),).

        corpus.map(al.Speed(0.9, 1.0, 1.1))  # one of the three, drawn anew each epoch

    Plans leave room for the slowest factor. With a single factor the length is exact.
    """

    moves_in_time = True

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

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        if others := [name for name in schema.timed if name != self.field]:
            raise UsageError(
                f"Speed would put {self.field!r} out of step with {others}, "
                "which are aligned with it in time."
            )
        upper = _new_length(old.upper, min(self.factors), 1)
        exact = old.min_lengths is None and len(set(self.factors)) == 1
        lower = None if exact else _new_length(old.lower, max(self.factors), 1)
        new = dataclasses.replace(old, lengths=upper, min_lengths=lower)
        return schema.with_field(self.field, new)

    def apply(self, record: Record, context: Context) -> Record:
        factor = self.factors[context.draws().below(len(self.factors))]
        if factor != 1:
            record[self.field] = _resampled(settled(record, self.field), factor, 1)
        return record


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    length = int(_new_length(len(samples), old_rate, new_rate))
    # soxr has a faster, exact path for a ratio of small integers.
    ratio = Fraction(old_rate / new_rate).limit_denominator(10**6)
    result: Array = soxr.resample(samples, ratio.numerator, ratio.denominator)
    if len(result) < length:  # soxr may round a half the other way.
        result = np.concatenate([result, np.zeros((length - len(result), *result.shape[1:]), "f4")])
    return np.ascontiguousarray(result[:length])


def _resampled(audio: Rows, old_rate: float, new_rate: float) -> Rows:
    length = int(_new_length(audio.length, old_rate, new_rate))
    return Rows.computed(
        lambda: resample(audio.read(), old_rate, new_rate), length, audio.row_shape
    )


def _new_length(length: Any, old_rate: Any, new_rate: float) -> Any:
    return np.floor(length * new_rate / old_rate + 0.5).astype(np.int64)
