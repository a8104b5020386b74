"""Random changes that keep a record's shape. Draws are keyed by seed, epoch and record."""

import abc
import dataclasses
from numbers import Real
from typing import Any, Literal

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import DataError, UsageError, require_fraction, require_int
from agnostic_loader.randomness import Draws
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Context, settled
from agnostic_loader.transforms.sounds import Sounds

Range = float | tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class _Augmentation(BuiltIn):
    probability: float = 1.0
    field: str = "audio"

    def __post_init__(self) -> None:
        require_fraction("probability", self.probability)

    def declare(self, schema: Schema) -> Schema:
        field = schema.varying(self.field)
        if field.dtype != np.float32 or not self._fits(field):
            raise UsageError(
                f"{type(self).__name__} cannot change {self.field!r}, which is {field}."
            )
        return schema

    def apply(self, record: Record, context: Context) -> Record:
        draws = context.draws()
        if draws.uniform() < self.probability:
            rows, key = settled(record, self.field), draws.word()
            record[self.field] = self._changed(rows, key, context)
        return record

    def _fits(self, field: Field) -> bool:
        return not field.shape and field.rate is not None

    @abc.abstractmethod
    def _changed(self, rows: Rows, key: int, context: Context) -> Rows:
        """Rows may be read more than once, so each read starts its draws from `key`."""


@dataclasses.dataclass(frozen=True, repr=False)
class Gain(_Augmentation):
    """Scales audio by `db` decibels: a number, or drawn evenly from a range. Nothing is clipped.

    corpus.map(al.Gain((-10, 3), probability=0.5))
    """

    db: Range = (-6.0, 6.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _bounds("db", self.db)

    def _fits(self, field: Field) -> bool:
        return True

    def _changed(self, rows: Rows, key: int, context: Context) -> Rows:
        factor = np.float32(10 ** (Draws(key).uniform(*_bounds("db", self.db)) / 20))

        def read(start: int, stop: int, out: Array | None) -> Array:
            values = rows.cut(start, stop).read(out)
            values *= factor
            return values

        return Rows(read, rows.length, rows.row_shape)


@dataclasses.dataclass(frozen=True, repr=False)
class AddNoise(_Augmentation):
    """Adds a random stretch of a random noise, `snr` decibels below the record's mean power.

        corpus.map(al.AddNoise(al.open("musan/noise"), snr=(5, 20), probability=0.5))

    `corpus` is a corpus, or any sequence of records with `audio` and `sample_rate`. A noise is
    resampled if need be, and looped if it is short. `snr` is a number, or a range to draw from.
    """

    corpus: Any
    snr: Range = (10.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _bounds("snr", self.snr)
        object.__setattr__(self, "corpus", _sounds(self.corpus))

    def _changed(self, rows: Rows, key: int, context: Context) -> Rows:
        def compute() -> Array:
            draws, speech = Draws(key), rows.read()
            snr = draws.uniform(*_bounds("snr", self.snr))
            if len(speech):
                noise = self.corpus.draw(draws, context.rate(self.field), len(speech))
                speech += _with_energy(noise, _energy(speech) / 10 ** (snr / 10))
            return speech

        return Rows.computed(compute, rows.length, ())


@dataclasses.dataclass(frozen=True, repr=False)
class Reverb(_Augmentation):
    """Convolves audio with a random room impulse response from `corpus`.

        corpus.map(al.Reverb(al.open("rirs/"), probability=0.5))

    The result keeps the record's length and power, and is aligned on the response's peak, so
    that labels stay in step. `corpus` is as for `AddNoise`.
    """

    corpus: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "corpus", _sounds(self.corpus))

    def _changed(self, rows: Rows, key: int, context: Context) -> Rows:
        def compute() -> Array:
            dry, response = rows.read(), self.corpus.draw(Draws(key), context.rate(self.field))
            if not response.any():
                raise DataError("the impulse response that it drew is silent.")
            size = 2 ** (len(dry) + len(response)).bit_length()
            size = size // 4 * 3 if size // 4 * 3 >= len(dry) + len(response) else size
            wet = np.fft.irfft(np.fft.rfft(dry, size) * np.fft.rfft(response, size), size)
            return _with_energy(wet[np.argmax(np.abs(response)) :][: len(dry)], _energy(dry))

        return Rows.computed(compute, rows.length, ())


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class SpecAugment(_Augmentation):
    """Masks random stretches of frames and bands of columns of `features` (T, D).

        corpus.map(al.Fbank(80), al.Cmvn(), al.SpecAugment(), al.Stack(3))

    Args:
        max_frames: a time mask is up to this long, and up to `max_share` of the record.
        max_bins: a frequency mask is up to this wide; by default a third of the columns.
        fill: what masks hold. 0 suits normalised features; "mean" is the record's mean.
    """

    time_masks: int = 2
    max_frames: int = 100
    max_share: float = 0.2
    frequency_masks: int = 2
    max_bins: int | None = None
    fill: float | Literal["mean"] = 0.0
    field: str = "features"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("time_masks", "max_frames", "frequency_masks", "max_bins"):
            require_int(name, getattr(self, name) or 0, 0)
        require_fraction("max_share", self.max_share)
        if self.fill != "mean" and not isinstance(self.fill, Real):
            raise UsageError(f"fill must be a number or 'mean', but is {self.fill!r}.")

    def _fits(self, field: Field) -> bool:
        return len(field.shape) == 1

    def _changed(self, rows: Rows, key: int, context: Context) -> Rows:
        draws, (width,) = Draws(key), rows.row_shape
        longest = min(self.max_frames, int(rows.length * self.max_share))
        widest = min(width, width // 3 if self.max_bins is None else self.max_bins)
        stretches = [_span(draws, longest, rows.length) for _ in range(self.time_masks)]
        bands = [_span(draws, widest, width) for _ in range(self.frequency_masks)]

        def read(start: int, stop: int, out: Array | None) -> Array:
            values = rows.cut(start, stop).read(out)
            fill: Any = self.fill
            if fill == "mean":
                fill = (
                    (values if len(values) == rows.length else rows.read()).mean()
                    if len(values)
                    else 0
                )
            for first, last in stretches:
                values[max(0, first - start) : max(0, last - start)] = fill
            for first, last in bands:
                values[:, first:last] = fill
            return values

        return Rows(read, rows.length, rows.row_shape)


def _span(draws: Draws, longest: int, size: int) -> tuple[int, int]:
    length = draws.below(longest + 1)
    start = draws.below(size - length + 1)
    return start, start + length


def _bounds(name: str, value: Any) -> tuple[float, float]:
    low, high = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    if not (
        isinstance(low, Real)
        and isinstance(high, Real)
        and -200 <= float(low) <= float(high) <= 200
    ):
        raise UsageError(f"{name} must be decibels, as a number or (low, high), but is {value!r}.")
    return float(low), float(high)


def _sounds(records: Any) -> Sounds:
    return records if isinstance(records, Sounds) else Sounds(records)


def _energy(samples: Array) -> float:
    return float(np.square(samples).sum(dtype=np.float64))


def _with_energy(samples: Array, energy: float) -> Array:
    """Silence stays silent."""
    scaled: Array = samples * np.float32(np.sqrt(energy / (_energy(samples) or np.inf)))
    return scaled
