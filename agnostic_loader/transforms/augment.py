"""Random changes that keep a record's shape. Draws are keyed by seed, epoch and record."""

import abc
import dataclasses
from numbers import Real
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, Range
from agnostic_loader.basics.randomness import Draws, below, fraction
from agnostic_loader.dsp.masking import mask
from agnostic_loader.errors import UsageError, require_fraction, require_int, require_range
from agnostic_loader.execution.channels import for_each_channel
from agnostic_loader.execution.measuring import Measuring
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.timelines import is_waveform
from agnostic_loader.transforms.base import BuiltIn, Contract


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Augmentation(BuiltIn):
    stored_order = "probability field"

    probability: float = 1.0
    field: str = "audio"

    def __post_init__(self) -> None:
        require_fraction("probability", self.probability)

    def contract(self, schema: Schema) -> Contract:
        field = schema.varying(self.field)
        if field.dtype != np.float32 or not self._fits(field):
            raise UsageError(
                f"{type(self).__name__} cannot change {self.field!r}, which is {field}."
            )
        return Contract(schema, [Need(self.field, self.field, self._why_whole())], draws=True)

    def prepare(self, records: Records) -> None:
        is_chosen, draws = self._draws(records)
        records.change(self.field, is_chosen, lambda source: self._changed(source, draws, records))

    def _draws(self, records: Records) -> tuple[Array, Draws]:
        """Which records are changed, and the random choices of the change."""
        chances, keys = records.draws().words(2)
        has_rows = records.arrays[self.field].lengths > 0
        return has_rows & (fraction(chances) < self.probability), Draws(keys)

    def _why_whole(self) -> str:
        return ""

    def _fits(self, field: Field) -> bool:
        has_channels = len(field.shape) == 1 and is_waveform(field)
        return has_channels or (not field.shape and field.rate is not None)

    @abc.abstractmethod
    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        """The operation that changes `source`. Only the records that were chosen go through it."""


@dataclasses.dataclass(frozen=True, repr=False)
class Gain(Augmentation):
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
        decibel_range("db", self.db)

    def _fits(self, field: Field) -> bool:
        return True

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        decibels = draws.uniform(*decibel_range("db", self.db)).tolist()
        # NumPy's power may round a value by its position in the array.
        return _Scale(source, np.array([10 ** (db / 20) for db in decibels], np.float32))


class _Scale(Mapper):
    in_place = True

    def __init__(self, source: Operation, factors: Array) -> None:
        super().__init__(source)
        self._factors = factors.reshape(-1, 1, *[1] * len(source.row_shape))

    def apply(self, values: Ragged, out: Ragged) -> None:
        np.multiply(values.padded(), self._factors[out.spans.records], out=out.padded())


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class SpecAugment(Augmentation):
    """Masks random stretches of time and random bands of frequency in features of (T, D).

    The shape stays the same, and there is no time warping. Each mask's size is drawn uniformly from
    0 up to its limit. It usually comes after `Cmvn` and before `Stack`. Features of
    (T, channels, D) get the same masks in each channel.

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

    stored_order = """
        probability field time_masks max_frames max_share frequency_masks max_bins fill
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
        return len(field.shape) in (1, 2)

    def prepare(self, records: Records) -> None:
        if len(records.schema.fields[self.field].shape) == 1:
            return super().prepare(records)
        return for_each_channel(records, self.field, self.field, super().prepare)

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        frames = records.real_lengths(self.field)
        (width,), count = source.row_shape, self.time_masks
        # Time masks come first. For each mask: its axis's size, and then the most that it covers.
        sizes, most = np.empty((2, count + self.frequency_masks, len(frames)), np.int64)
        sizes[:count], sizes[count:] = frames, width
        most[:count] = np.minimum(self.max_frames, frames * float(self.max_share))
        most[count:] = min(width, width // 3 if self.max_bins is None else self.max_bins)
        words = draws.words(2 * len(sizes))
        lengths = below(words[::2], most + 1)
        starts = below(words[1::2], sizes - lengths + 1)
        masked = _Mask(source, np.array([starts, starts + lengths]).T, count)
        if self.fill == "mean":
            return records.measured(masked)
        masked.measures[:], masked.is_measured = self.fill, True
        return masked

    def _why_whole(self) -> str:
        return "fills with the whole record's mean" if self.fill == "mean" else ""


class _Mask(Measuring):
    """Its measures are the values that it fills with."""

    in_place = True

    def __init__(self, source: Operation, masks: Array, time_masks: int) -> None:
        """`masks` is (records, masks, 2), their starts and stops. Time masks come first."""
        super().__init__(source)
        self._masks, self._time_masks = masks, time_masks

    def apply(self, values: Ragged, out: Ragged) -> None:
        records, count = out.spans.records, self._time_masks
        if not self.is_measured:
            self.measures[records] = [each.mean() for each in out.arrays()]
        masks, fills = self._masks.take(records, axis=0), self.measures[records]
        masks[:, :count] -= out.spans.starts[:, None, None]
        if not self.request.execution.is_compiled:
            mask(out.block(), masks[:, :count], masks[:, count:], fills)
        elif width := self.row_shape[0]:
            with forks.postponed:
                from agnostic_loader.dsp import compiled

            compiled.mask(*out.flat(), width, masks, count, fills)


def decibel_range(name: str, value: Any) -> tuple[float, float]:
    return require_range(name, value, "decibels", -200, 200)
