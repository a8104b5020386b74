"""Mean and variance normalisation."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from agnostic_loader.aliases import Array, PathLike, Record
from agnostic_loader.errors import DataError, UsageError, require_int
from agnostic_loader.formats.kaldi.conf import read_conf
from agnostic_loader.formats.kaldi.table import as_table
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Context, settled
from agnostic_loader.transforms.stats import Stats, from_kaldi_sums, safe_std

_SLIDING_BLOCK = 1024
_SLIDING_VARIANCE_FLOOR = 1e-10


@dataclasses.dataclass(frozen=True, repr=False)
class Cmvn(BuiltIn):
    """Subtracts each column's mean and divides by its standard deviation. Shapes stay.

        al.Cmvn()                                     # each utterance by its own
        al.Cmvn(stats)                                # all by al.compute_stats(...)
        al.Cmvn("data/train/cmvn.scp", by="speaker")  # by the speaker's
        al.Cmvn(window=300, center=True)              # as Kaldi's apply-cmvn-sliding

    Args:
        stats: `Stats` or the path of saved ones; with `by`, a Kaldi table or a dict of them.
        by: the column, or "id", whose value is looked up in `stats`.
        variance: False subtracts the mean only, which is Kaldi's default.
        window: frames to slide over. If not `center`, they are those before the frame, but at
            the start at least `min_window`.
    """

    stats: Stats | PathLike | Mapping[str, Any] | None = None
    _: dataclasses.KW_ONLY
    by: str | None = None
    variance: bool = True
    window: int | None = None
    center: bool = False
    min_window: int = 100
    field: str = "features"

    def __post_init__(self) -> None:
        stats = self.stats
        if self.window is not None:
            require_int("window", self.window)
            require_int("min_window", self.min_window)
            if stats is not None or self.by:
                raise UsageError("A sliding window takes neither stats nor by=.")
        elif self.by:
            if stats is None or isinstance(stats, Stats):
                raise UsageError(f"by={self.by!r} needs a table of statistics, such as cmvn.scp.")
            object.__setattr__(self, "stats", as_table(stats, "matrix"))
        elif isinstance(stats, str | os.PathLike):
            object.__setattr__(self, "stats", Stats.load(stats))
        elif not isinstance(stats, Stats | None):
            raise UsageError("A table of statistics needs the column to look up: by='speaker'.")

    @classmethod
    def from_conf(cls, path: PathLike, **overrides: Any) -> Self:
        """Sliding normalisation from an option file of `apply-cmvn-sliding`, with its defaults."""
        defaults = {"cmn-window": 600, "min-cmn-window": 100, "center": False, "norm-vars": False}
        given = defaults | read_conf(path, {name: type(value) for name, value in defaults.items()})
        names = ("window", "min_window", "center", "variance")
        settings: dict[str, Any] = dict(zip(names, given.values(), strict=True))
        return cls(**settings | overrides)

    def declare(self, schema: Schema) -> Schema:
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
        return schema.with_field(self.field, dataclasses.replace(old, dtype="float32"))

    def apply(self, record: Record, context: Context) -> Record:
        if not isinstance(record[self.field], Rows):
            raise UsageError(f"Cmvn takes an array, but {self.field!r} is a single number.")
        rows = settled(record, self.field)
        if self.window is not None:
            record[self.field] = self._sliding(rows, self.window)
        elif self.stats is None:
            record[self.field] = Rows.computed(lambda: self._own(rows), rows.length, rows.row_shape)
        else:
            shape = context.schema.fields[self.field].shape
            stats = self._stats_for(record, math.prod(shape))
            mean, std = (v.reshape(shape).astype(np.float32) for v in (stats.mean, stats.std))

            def read(start: int, stop: int, out: Array | None) -> Array:
                return self._scaled(rows.cut(start, stop).read(), mean, std, out)

            record[self.field] = Rows(read, rows.length, rows.row_shape)
        return record

    def _scaled(self, values: Array, mean: Array, std: Array, out: Array | None = None) -> Array:
        result: Array = np.subtract(values, mean, out=out, dtype=np.float32)
        if self.variance:
            result /= std
        return result

    def _own(self, rows: Rows) -> Array:
        values = rows.read().astype(np.float64)
        if len(values):
            values -= values.mean(axis=0)
            if self.variance:
                values /= safe_std(np.einsum("t...,t...->...", values, values) / len(values))
        return values.astype(np.float32)

    def _stats_for(self, record: Record, width: int) -> Stats:
        if isinstance(self.stats, Stats):
            return self.stats
        assert isinstance(self.stats, Mapping)
        key = str(record[str(self.by)])
        entry = self.stats[key]
        stats = entry if isinstance(entry, Stats) else from_kaldi_sums(entry, f"the entry {key!r}")
        if len(stats.mean) != width:
            raise DataError(
                f"the statistics of {key!r} have {len(stats.mean)} columns, not {width}."
            )
        return stats

    def _sliding(self, rows: Rows, window: int) -> Rows:
        total = rows.length

        def read(start: int, stop: int, out: Array | None) -> Array:
            out = np.empty((stop - start, *rows.row_shape), np.float32) if out is None else out
            # Sums restart at fixed blocks, so a chunk reads little and equals its slice exactly.
            first = start - start % _SLIDING_BLOCK
            frames = np.arange(first, min(stop + -stop % _SLIDING_BLOCK, total))
            if stop == start:
                return out
            begins, ends = self._windows(frames, window, total)
            values = rows.cut(int(begins[0]), int(ends[-1])).read()
            frames, begins, ends = frames - begins[0], begins - begins[0], ends - begins[0]
            for at in range(first, stop, _SLIDING_BLOCK):
                block = slice(at - first, at - first + _SLIDING_BLOCK)
                done = self._slide(values, frames[block], begins[block], ends[block])
                target = out[max(at - start, 0) : at + _SLIDING_BLOCK - start]
                target[...] = done[max(start - at, 0) : stop - at]
            return out

        return Rows(read, total, rows.row_shape)

    def _windows(self, frames: Array, window: int, total: int) -> tuple[Array, Array]:
        if self.center:
            begins = np.maximum(0, frames - window // 2)
            ends = begins + window
        else:
            begins = np.maximum(0, frames - window)
            ends = np.maximum(frames + 1, min(self.min_window, window))
        # A window that passes the end slides back; it does not shrink.
        return np.maximum(0, begins - np.maximum(0, ends - total)), np.minimum(ends, total)

    def _slide(self, values: Array, frames: Array, begins: Array, ends: Array) -> Array:
        origin = begins[0]
        local = values[origin : ends[-1]].astype(np.float64)
        counts = (ends - begins).reshape(-1, *[1] * (values.ndim - 1))

        def window_means(terms: Array) -> Array:
            sums = np.zeros((len(terms) + 1, *terms.shape[1:]))
            np.cumsum(terms, axis=0, out=sums[1:])
            means: Array = (sums[ends - origin] - sums[begins - origin]) / counts
            return means

        mean = window_means(local)
        result: Array = local[frames - origin] - mean
        if self.variance:
            variance = np.maximum(window_means(local**2) - mean**2, _SLIDING_VARIANCE_FLOOR)
            result *= (counts > 1) / np.sqrt(variance)
        return result
