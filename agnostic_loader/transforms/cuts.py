"""Transforms that keep some instants of a record, in all fields that vary in time."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, PathLike, Record
from agnostic_loader.errors import DataError, UsageError, require_choice, require_int
from agnostic_loader.formats.kaldi.table import as_table
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Schema, rescale
from agnostic_loader.transforms.base import BuiltIn, Context, settled


def _ratios(
    schema: Schema, field: str | None, row: int | None = None
) -> tuple[str, dict[str, Any]]:
    """The measured field, and each aligned field's rows for one of its rows."""
    name = field or schema.primary
    if schema.varying(name).rate is None:
        return name, {name: 1.0}
    rates = {n: f.rate if row is None else f.rate_of(row) for n, f in schema.timed.items()}
    return name, {other: rate / rates[name] for other, rate in rates.items()}


def _with_bounds(schema: Schema, name: str, lower: Array, upper: Array) -> Schema:
    least = None if np.array_equal(lower, upper) else lower
    field = dataclasses.replace(schema.fields[name], lengths=upper, min_lengths=least)
    return schema.with_field(name, field)


@dataclasses.dataclass(frozen=True, repr=False)
class Trim(BuiltIn):
    """Keeps frames [n, T - n), and the same stretch of every other field that varies in time.

        corpus.map(al.Splice(5), al.Trim(5))  # no frame with repeated context remains

    A record of 2 * n frames or fewer is left with none, which a `Loader` refuses by name.
    """

    moves_in_time = True

    n: int
    _: dataclasses.KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        require_int("n", self.n, 0)

    def declare(self, schema: Schema) -> Schema:
        by, ratios = _ratios(schema, self.field)
        measured = schema.fields[by]
        for name, ratio in ratios.items():
            old, start = schema.fields[name], rescale(self.n, ratio)
            lower, upper = (
                np.maximum(0, np.minimum(own, rescale(frames - self.n, ratio)) - start)
                for own, frames in ((old.lower, measured.lower), (old.upper, measured.upper))
            )
            schema = _with_bounds(schema, name, lower, upper)
        return schema

    def apply(self, record: Record, context: Context) -> Record:
        by, ratios = _ratios(context.schema, self.field, context.row)
        stop = settled(record, by).length - self.n
        for name, ratio in ratios.items():
            record[name] = record[name].cut(rescale(self.n, ratio), rescale(stop, ratio))
        return record


@dataclasses.dataclass(frozen=True, repr=False)
class Crop(BuiltIn):
    """Keeps `frames` frames from a random start, drawn anew each epoch, in all aligned fields.

        corpus.filter(min_frames=200).map(al.Crop(200))  # always (200, D)

    Only those rows are read, where the earlier transforms allow. A shorter record stays whole.
    """

    moves_in_time = True

    frames: int
    _: dataclasses.KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        require_int("frames", self.frames)

    def declare(self, schema: Schema) -> Schema:
        by, ratios = _ratios(schema, self.field)
        last_start = np.maximum(0, schema.fields[by].upper - self.frames)
        for name, ratio in ratios.items():
            old, size = schema.fields[name], rescale(self.frames, ratio)
            left = old.lower if name == by else old.lower - rescale(last_start, ratio)
            schema = _with_bounds(schema, name, np.clip(left, 0, size), np.minimum(old.upper, size))
        return schema

    def apply(self, record: Record, context: Context) -> Record:
        by, ratios = _ratios(context.schema, self.field, context.row)
        # Starting within the rows that are sure to exist spares decoding all of an MP3.
        start = context.draws().below(max(0, record[by].sure - self.frames) + 1)
        for name, ratio in ratios.items():
            first = rescale(start, ratio)
            record[name] = record[name].cut(first, first + rescale(self.frames, ratio))
        return record


@dataclasses.dataclass(frozen=True, repr=False)
class KeepVoiced(BuiltIn):
    """Keeps the frames that a table of 0s and 1s marks as voiced: (T, D) to (voiced, D).

        corpus.map(al.Cmvn(window=300, center=True), al.KeepVoiced("data/train/vad.scp"))

    `vad` is a path or rspecifier, what `read_kaldi(..., kind="vector")` gives, or a dict by id.
    It is read through once here, for the lengths. With `on_error="drop"`, records with no
    decisions, with the wrong number, or with no voiced frame are left out and counted.
    """

    moves_in_time = True

    vad: PathLike | Mapping[str, Any] = dataclasses.field(compare=False)
    _: dataclasses.KW_ONLY
    field: str = "features"
    on_error: str = "raise"

    def __post_init__(self) -> None:
        require_choice("on_error", self.on_error, ("raise", "drop"))
        object.__setattr__(self, "vad", as_table(self.vad, "vector"))

    def declare(self, schema: Schema) -> Schema:
        by, ratios = _ratios(schema, self.field)
        frames = schema.fields[by].upper
        for name in ratios:
            field = schema.fields[name]
            if field.min_lengths is not None or not np.array_equal(field.upper, frames):
                raise UsageError(
                    f"KeepVoiced needs one row of {name!r} for each decision, but its lengths are "
                    f"random, estimated, or other than those of {by!r}."
                )
        lengths = np.zeros(len(schema), np.int64)
        for row, id_ in enumerate(schema.ids):
            try:
                lengths[row] = len(self._voiced(id_, frames.item(row)))
            except DataError as error:
                if self.on_error == "raise":
                    raise DataError(
                        f"{schema.where(row)}: {error} "
                        "KeepVoiced(on_error='drop') leaves such records out."
                    ) from None
        for name in ratios:
            schema = _with_bounds(schema, name, lengths, lengths)
        return schema.rejecting(lengths == 0, "no usable voice activity decisions")

    def apply(self, record: Record, context: Context) -> Record:
        by, ratios = _ratios(context.schema, self.field, context.row)
        voiced = self._voiced(record["id"], record[by].length)
        for name in ratios:
            record[name] = _chosen(record[name], voiced)
        return record

    def _voiced(self, id_: str, frames: int) -> Array:
        assert isinstance(self.vad, Mapping)
        if id_ not in self.vad:
            raise DataError("the VAD table has no entry for it.")
        decisions = np.asarray(self.vad[id_])
        if decisions.shape != (frames,):
            raise DataError(f"it has {frames:,} frames, but {decisions.size:,} VAD decisions.")
        voiced = np.flatnonzero(decisions)
        if not len(voiced) or (decisions[voiced] != 1).any():
            raise DataError("its VAD decisions must be 0 or 1, with at least one voiced frame.")
        return voiced


def _chosen(rows: Rows, positions: Array) -> Rows:
    def read(start: int, stop: int, out: Array | None) -> Array:
        wanted = positions[start:stop]
        first, last = (int(wanted[0]), int(wanted[-1])) if len(wanted) else (0, -1)
        values: Array = rows.cut(first, last + 1).read()[wanted - first]
        return values

    return Rows(read, len(positions), rows.row_shape)
