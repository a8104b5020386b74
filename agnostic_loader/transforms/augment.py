"""Random changes that keep a record's shape. Draws are keyed by seed, epoch and record."""

import abc
import dataclasses
from numbers import Real
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import Draws, below
from agnostic_loader.dsp.masking import mask
from agnostic_loader.errors import DataError, UsageError, require_fraction, require_int
from agnostic_loader.execution.common import EachRecord, WholeRecords, either
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Needs, needed_whole
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn
from agnostic_loader.transforms.sounds import Sounds

Range = float | tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class _Augmentation(BuiltIn):
    probability: float = 1.0
    field: str = "audio"

    def __post_init__(self) -> None:
        require_fraction("probability", self.probability)

    @property
    def is_random(self) -> bool:
        return True

    def declare(self, schema: Schema) -> Schema:
        field = schema.varying(self.field)
        if field.dtype != np.float32 or not self._fits(field):
            raise UsageError(
                f"{type(self).__name__} cannot change {self.field!r}, which is {field}."
            )
        return schema

    def prepare(self, records: Records) -> None:
        chances, keys = records.draws().words(2)
        if self.probability == 1:
            source = records.with_true_length(self.field)
            records.arrays[self.field] = self._changed(source, keys, records)
            return
        is_chosen = (chances >> 11) / 2**53 < self.probability
        source = records.with_true_length(self.field, is_chosen)
        records.arrays[self.field] = either(is_chosen, self._changed(source, keys, records), source)

    def _fits(self, field: Field) -> bool:
        return not field.shape and field.rate is not None

    @abc.abstractmethod
    def _changed(self, source: Operation, keys: Array, records: Records) -> Operation:
        """The change, for all records. `keys` has the key of each one's random choices."""


@dataclasses.dataclass(frozen=True, repr=False)
class Gain(_Augmentation):
    """Makes audio louder or quieter by a random number of decibels.

    The shape stays the same. Nothing is clipped, so samples may leave the range from -1 to 1.

    Args:
        db: The gain in decibels: one number, or a range `(low, high)` to draw from uniformly.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field to scale.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> quiet = speech.map(al.Gain(-20))  # A range would be al.Gain((-10, 3)).
        >>> print(round(quiet[0]["audio"].max() / speech[0]["audio"].max(), 3))
        0.1
    """

    db: Range = (-6.0, 6.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _bounds("db", self.db)

    def _fits(self, field: Field) -> bool:
        return True

    def _changed(self, source: Operation, keys: Array, records: Records) -> Operation:
        decibels = Draws(keys).uniform(*_bounds("db", self.db)).tolist()
        # NumPy's power may round a value by its position in the array.
        return _Scale(source, np.array([10 ** (db / 20) for db in decibels], np.float32))


class _Scale(Mapper):
    in_place = True

    def __init__(self, source: Operation, factors: Array) -> None:
        super().__init__(source)
        self._factors = factors.reshape(-1, 1, *[1] * len(source.row_shape))

    def apply(self, values: Ragged, out: Ragged) -> None:
        np.multiply(values.padded(), self._factors[out.spans.records], out=out.padded())


@dataclasses.dataclass(frozen=True, repr=False)
class AddNoise(_Augmentation):
    """Adds a random stretch of a randomly chosen noise to the audio, which stays (N,).

    The noise is resampled if its rate differs, and looped if it is shorter than the record. Its
    level is set against the mean power of the whole record.

    Args:
        corpus: The noises, in mono: a `Corpus`, or any sequence of records that have `audio` and
            `sample_rate`.
        snr: The signal-to-noise ratio in decibels: one number, or a range `(low, high)` to draw
            from uniformly.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> noisy = speech.map(al.AddNoise(al.open("noises"), snr=10))
        >>> clean, noise = speech[0]["audio"], noisy[0]["audio"] - speech[0]["audio"]
        >>> round(10 * np.log10((clean @ clean) / (noise @ noise)))
        10
    """

    corpus: Any
    snr: Range = (10.0, 20.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _bounds("snr", self.snr)
        object.__setattr__(self, "corpus", Sounds(self.corpus))

    def _changed(self, source: Operation, keys: Array, records: Records) -> Operation:
        rates = records.rates(self.field)

        def noisy(record: int, speech: Array) -> Array:
            draws = Draws(keys.item(record))
            snr = draws.uniform(*_bounds("snr", self.snr))
            noise = self.corpus.draw(draws, rates.item(record), len(speech))
            speech += _with_energy(noise, _energy(speech) / 10 ** (snr / 10))
            return speech

        return EachRecord(source, noisy)

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        needed_whole(needs, self.field, f"{self!r} measures the whole record's power")


@dataclasses.dataclass(frozen=True, repr=False)
class Reverb(_Augmentation):
    """Convolves the audio with a randomly chosen room impulse response.

    The result keeps the record's length (N,) and its power. It is aligned on the peak of the
    response, so frame labels stay in step with the audio.

    Args:
        corpus: The impulse responses, in mono: a `Corpus`, or any sequence of records that have
            `audio` and `sample_rate`. A response is resampled if its rate differs.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> reverberant = speech.map(al.Reverb(al.open("rirs")))
        >>> speech[0]["audio"].shape, reverberant[0]["audio"].shape
        ((22798,), (22798,))
    """

    corpus: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "corpus", Sounds(self.corpus))

    def _changed(self, source: Operation, keys: Array, records: Records) -> Operation:
        rates = records.rates(self.field)

        def reverberant(record: int, dry: Array) -> Array:
            response = self.corpus.draw(Draws(keys.item(record)), rates.item(record))
            if not response.any():
                raise DataError("the impulse response that it drew is silent.")
            size = 2 ** (len(dry) + len(response)).bit_length()
            size = size // 4 * 3 if size // 4 * 3 >= len(dry) + len(response) else size
            wet = np.fft.irfft(np.fft.rfft(dry, size) * np.fft.rfft(response, size), size)
            return _with_energy(wet[np.argmax(np.abs(response)) :][: len(dry)], _energy(dry))

        return EachRecord(source, reverberant)

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        needed_whole(needs, self.field, f"{self!r} keeps the whole record's power")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class SpecAugment(_Augmentation):
    """Masks random stretches of time and random bands of frequency in features of (T, D).

    The shape stays the same, and there is no time warping. Each mask's size is drawn uniformly from
    0 up to its limit. It usually comes after `Cmvn` and before `Stack`.

    Args:
        time_masks: The number of time masks.
        max_frames: The greatest length of one time mask, in frames.
        max_share: The greatest length of one time mask as a fraction of the record, from 0 to 1.
            Both limits apply.
        frequency_masks: The number of frequency masks.
        max_bins: The greatest width of one frequency mask, in bins. By default it is a third of D.
        fill: The value that masked cells get. 0 suits normalised features, and "mean" uses the mean
            of the record.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field to mask.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80), al.Cmvn(), al.SpecAugment())
        >>> is_masked = corpus[0]["features"] == 0
        >>> print(is_masked.all(axis=1).sum(), "frames and", is_masked.all(axis=0).sum(), "bins")
        21 frames and 19 bins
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
        for name in ("time_masks", "max_frames", "frequency_masks"):
            require_int(name, getattr(self, name), 0)
        require_int("max_bins", self.max_bins or 0, 0)
        require_fraction("max_share", self.max_share)
        if self.fill != "mean" and not isinstance(self.fill, Real):
            raise UsageError(f"fill must be a number or 'mean', but is {self.fill!r}.")

    def _fits(self, field: Field) -> bool:
        return len(field.shape) == 1

    def _changed(self, source: Operation, keys: Array, records: Records) -> Operation:
        frames = records.real_lengths(self.field)
        (width,), count = source.row_shape, self.time_masks
        # Time masks come first. For each mask: its axis's size, and then the most that it covers.
        sizes, most = np.empty((2, count + self.frequency_masks, len(keys)), np.int64)
        sizes[:count], sizes[count:] = frames, width
        most[:count] = np.minimum(self.max_frames, frames * float(self.max_share))
        most[count:] = min(width, width // 3 if self.max_bins is None else self.max_bins)
        words = Draws(keys).words(2 * len(sizes))
        lengths = below(words[::2], most + 1)
        starts = below(words[1::2], sizes - lengths + 1)
        masked = _Mask(source, np.array([starts, starts + lengths]).T, count, self.fill)
        return WholeRecords(masked) if self.fill == "mean" else masked

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        if self.fill == "mean":
            needed_whole(needs, self.field, f"{self!r} fills with the whole record's mean")


class _Mask(Mapper):
    in_place = True

    def __init__(self, source: Operation, masks: Array, time_masks: int, fill: float | str) -> None:
        """`masks` is (records, masks, 2), their starts and stops. Time masks come first."""
        super().__init__(source)
        self._masks, self._time_masks, self._fill = masks, time_masks, fill

    def apply(self, values: Ragged, out: Ragged) -> None:
        masks, count = self._masks[out.spans.records], self._time_masks
        fills = np.zeros(len(masks), np.float32)
        fills[:] = [each.mean() for each in out.arrays()] if self._fill == "mean" else self._fill
        stretches = masks[:, :count] - out.spans.starts[:, None, None]
        mask(out.block(), stretches, masks[:, count:], fills)


def _bounds(name: str, value: Any) -> tuple[float, float]:
    low, high = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    if not (
        isinstance(low, Real)
        and isinstance(high, Real)
        and -200 <= float(low) <= float(high) <= 200
    ):
        raise UsageError(f"{name} must be decibels, as a number or (low, high), but is {value!r}.")
    return float(low), float(high)


def _energy(samples: Array) -> float:
    return float(np.square(samples).sum(dtype=np.float64))


def _with_energy(samples: Array, energy: float) -> Array:
    """Silence stays silent."""
    scaled: Array = samples * np.float32(np.sqrt(energy / (_energy(samples) or np.inf)))
    return scaled
