"""Mean and variance normalisation."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.dsp.normalisation import SlidingWindow, normalise, safe_std, standardise
from agnostic_loader.errors import DataError, UsageError, require_int, require_positive
from agnostic_loader.execution.measuring import Measuring
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.formats.kaldi.conf import read_conf
from agnostic_loader.formats.kaldi.table import as_table
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Contract
from agnostic_loader.transforms.stats import Stats, from_kaldi_sums


@dataclasses.dataclass(frozen=True, repr=False)
class Cmvn(BuiltIn):
    """Normalises features: subtracts each column's mean and divides by its standard deviation.

    The shape, such as (T, D), stays the same. The statistics come from one of four places:

    - `Cmvn()` uses each utterance's own.
    - `Cmvn(stats)` uses one set for all records, as `compute_stats` gives it.
    - `Cmvn("data/train/cmvn.scp", by="speaker")` looks up each speaker's.
    - `Cmvn(window=300, center=True)` uses a sliding window, as Kaldi's `apply-cmvn-sliding` does.

    `Cmvn(field="audio", epsilon=1e-7)` normalises the waveform as wav2vec2's feature extractor
    does.

    Args:
        stats: A `Stats`, or the path of saved statistics. With `by`, it is a Kaldi table of
            statistics, or a dict of them.
        by: The column, or "id", whose value is each record's key in `stats`.
        variance: Whether to divide by the standard deviation. False only subtracts the mean, which
            is Kaldi's default.
        window: The length of a sliding window, in frames. It excludes `stats` and `by`.
        center: Whether the sliding window is centred on the frame. Otherwise it covers the frames
            that lead up to it.
        min_window: The least length, in frames, that a window which is not centred has at the start
            of an utterance.
        field: The field to normalise.
        epsilon: A number that is added to the variance, so that near silence is not amplified.

    Examples:
        >>> features = al.synthetic_corpus().map(al.Fbank(80), al.Cmvn())[0]["features"]
        >>> print(features.shape, round(abs(features.mean()), 3), round(features.std(), 3))
        (140, 80) 0.0 1.0
    """

    stored_order = "stats by variance window center min_window field epsilon"

    stats: Stats | PathLike | Mapping[str, Any] | None = None
    _: dataclasses.KW_ONLY
    by: str | None = None
    variance: bool = True
    window: int | None = None
    center: bool = False
    min_window: int = 100
    field: str = "features"
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        if self.epsilon:
            require_positive("epsilon", self.epsilon)
        stats = self.stats
        if self.window is not None:
            require_int("window", self.window)
            require_int("min_window", self.min_window)
            if stats is not None or self.by:
                raise UsageError("A sliding window takes neither stats nor by=.")
        elif self.by:
            if stats is None or isinstance(stats, Stats):
                raise UsageError(f"by={self.by!r} needs a table of statistics, such as cmvn.scp.")
        elif not isinstance(stats, Stats | str | os.PathLike | None):
            raise UsageError("A table of statistics needs the column to look up: by='speaker'.")

    @classmethod
    def from_conf(cls, path: PathLike, **overrides: Any) -> Self:
        """Makes a sliding normalisation from an option file of Kaldi's `apply-cmvn-sliding`.

        Options that the file leaves out have Kaldi's defaults: a window of 600 frames that is not
        centred, and no variance normalisation.

        Args:
            path: The option file, with lines such as `--cmn-window=300`.
            **overrides: Arguments of `Cmvn`, which take precedence over the file.

        Examples:
            >>> cmvn = al.Cmvn.from_conf("conf/cmvn.conf")
            >>> cmvn.window, cmvn.center, cmvn.variance
            (300, True, False)
        """
        defaults = {"cmn-window": 600, "min-cmn-window": 100, "center": False, "norm-vars": False}
        given = defaults | read_conf(path, {name: type(value) for name, value in defaults.items()})
        names = ("window", "min_window", "center", "variance")
        settings: dict[str, Any] = dict(zip(names, given.values(), strict=True))
        return cls(**settings | overrides)

    def load_settings(self) -> dict[str, Any]:
        if self.by and not isinstance(self.stats, Stats | None):
            return {"stats": as_table(self.stats, "matrix")}
        return (
            {"stats": Stats.load(self.stats)} if isinstance(self.stats, str | os.PathLike) else {}
        )

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field) if self.stats is None else schema.field(self.field)
        if isinstance(self.stats, Stats) and len(self.stats.mean) != math.prod(old.shape):
            raise UsageError(
                f"The statistics have {len(self.stats.mean)} columns, but {self.field!r} is {old}. "
                "Compute them at the point in the pipeline where they are applied."
            )
        if self.by and isinstance(table := self.stats, Mapping):
            keys = schema.column(self.by)
            schema.refuse(
                np.fromiter((str(key) not in table for key in keys), bool),
                lambda row: f"there are no CMVN statistics for its {self.by} {keys[row]!r}",
                "Compute them again, or filter() such records out.",
            )
        if old.lengths is None and not old.shape:
            raise UsageError(f"Cmvn takes an array, but {self.field!r} is a single number.")
        is_own = self.window is None and self.stats is None
        return Contract(
            schema.with_field(self.field, dataclasses.replace(old, dtype="float32")),
            [Need(self.field, self.field, whole="takes the mean of all frames")] if is_own else [],
            has_outside_data=self.stats is not None,
        )

    def prepare(self, records: Records) -> None:
        source = records[self.field]
        if self.window is not None:
            sizes = int(self.window), bool(self.center), int(self.min_window)
            window = SlidingWindow(*sizes, bool(self.variance), float(self.epsilon))
            records[self.field] = _BySlidingWindow(source, window)
            return
        width = math.prod(records.schema.fields[self.field].shape)
        result = _Normalised(source, width, self.variance, self.epsilon)
        if self.stats is None:
            records[self.field] = records.measured(result)
            return
        records[self.field], result.is_measured = result, True
        if isinstance(self.stats, Stats):
            result.measures[:] = self._statistics(self.stats)
            return
        look_up = functools.cache(functools.partial(self._look_up, width))
        keys = map(str, records.column(str(self.by)))
        for record, found in enumerate(records.request.for_each(look_up, keys)):
            result.measures[record] = 0 if found is None else found

    def _look_up(self, width: int, key: str) -> Array:
        assert isinstance(self.stats, Mapping)
        entry = self.stats[key]
        stats = entry if isinstance(entry, Stats) else from_kaldi_sums(entry, f"the entry {key!r}")
        if len(stats.mean) != width:
            raise DataError(
                f"the statistics of {key!r} have {len(stats.mean)} columns, not {width}."
            )
        return self._statistics(stats)

    def _statistics(self, stats: Stats) -> Array:
        statistics = np.zeros((3, len(stats.mean)), np.float32)
        statistics[0] = stats.mean
        statistics[2] = 1 / safe_std(stats.variance + self.epsilon) if self.variance else 1
        return statistics


class _Normalised(Measuring):
    """Its measures are the statistics that `standardise` takes."""

    in_place = True

    def __init__(self, source: Operation, width: int, variance: bool, epsilon: float) -> None:
        """`width` is the values of a row, or of all rows if the field has a fixed shape."""
        super().__init__(source, (3, width))
        self._variance, self._epsilon = bool(variance), float(epsilon)

    def apply(self, values: Ragged, out: Ragged) -> None:
        if values.values is not out.values:  # They have another type.
            out.padded()[...] = values.padded()
        if not (statistics := self.measures[records := out.spans.records]).size:
            return
        frames = out.block().reshape(len(records), -1, statistics.shape[2])
        if self.request.execution.is_compiled:
            with forks.postponed:
                from agnostic_loader.dsp import compiled

            options = not self.is_measured, self._variance, self._epsilon
            compiled.normalise(*out.flat(), statistics, *options)
        elif self.is_measured:
            standardise(frames, statistics)
        else:
            lengths = out.spans.lengths
            statistics = normalise(frames, lengths, variance=self._variance, epsilon=self._epsilon)
        self.measures[records] = statistics


class _BySlidingWindow(Mapper):
    def __init__(self, source: Operation, window: SlidingWindow) -> None:
        super().__init__(source, dtype=np.float32)
        self._window = window

    def needs(self, spans: Spans) -> Spans:
        totals = self.lengths[spans.records]
        return Spans(spans.records, *self._window.frames_needed(spans.starts, spans.stops, totals))

    def apply(self, values: Ragged, out: Ragged) -> None:
        origins, spans = values.spans.starts, out.spans
        totals, width = self.lengths[spans.records], math.prod(self.row_shape)
        if self.request.execution.is_compiled and width and self.source.dtype == self.dtype:
            with forks.postponed:
                from agnostic_loader.dsp import compiled

            firsts = values.offsets - origins, out.offsets - spans.starts
            table = np.array([*firsts, totals, spans.starts, spans.stops], np.int64)
            source, target = (each.values.reshape(-1, width) for each in (values, out))
            compiled.slide(self._window, source, table, target)
            return
        numbers = origins.tolist(), totals.tolist(), spans.starts.tolist()
        for arguments in zip(values.arrays(), *numbers, out.arrays(), strict=True):
            self._window.normalise(*arguments)
