"""Every record's fields, widths and lengths, known without reading any."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader import forks
from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, UsageError
from agnostic_loader.messages import Message, Option
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.strings import Strings

DEFAULT_FRAME_RATE = 100.0
FRAME_TOLERANCE = 5
"""Aligned fields that differ by fewer frames than this are cut to the shorter."""

Column = Strings | Array


class Unpadded(NamedTuple):
    """The audio behind a field that is padded to a fixed duration, as Whisper's features are."""

    audio: "Field"
    column: str
    """The number that holds each record's samples, once it is read."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """One numeric field of all records. Each field goes into the batch.

        al.Field((80,), lengths=frames, rate=100)  # (T, 80) for each record
        al.Field((256,))                           # the same shape for every record
        field.resized(lambda n: n // 2, rate=field.rate / 2)

    Attributes:
        shape: of one row where the length varies, else of the whole value.
        lengths: each record's rows, or their upper bound; None for a fixed shape.
        min_lengths: the lower bound, where a length is random or estimated.
        rate: rows a second, or None for a field that is not aligned in time, such as tokens.
            It is an array, with a rate for each record, only where they differ.
    """

    shape: tuple[int, ...] = ()
    dtype: DTypeLike = "float32"
    lengths: Array | None = None
    min_lengths: Array | None = None
    rate: Any = None
    _: dataclasses.KW_ONLY
    _timeline: int = 0
    _unpadded: Unpadded | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        for name in ("lengths", "min_lengths"):
            if (values := getattr(self, name)) is not None:
                frozen = np.asarray(values, np.int64).view()
                frozen.flags.writeable = False
                object.__setattr__(self, name, frozen)
        if self.rate is not None:
            rates = np.asarray(self.rate)
            if rates.strides == (0,):  # One value stands for all records.
                rates = rates[:1]
            rates = rates.astype(np.float64, copy=False)
            if rates.size and rates.min() == rates.max():
                object.__setattr__(self, "rate", float(rates.flat[0]))
            else:
                object.__setattr__(self, "rate", rates if rates.size else DEFAULT_FRAME_RATE)

    @property
    def upper(self) -> Array:
        """(records,) the most rows that each can have."""
        if self.lengths is None:
            raise UsageError(f"A field of the fixed shape {self.shape} has no lengths.")
        return self.lengths

    @property
    def lower(self) -> Array:
        """(records,) the fewest rows that each can have."""
        return self.upper if self.min_lengths is None else self.min_lengths

    def resized(self, new_length: Callable[[Array], Array], **changes: Any) -> "Field":
        """This field after a rising function of its lengths, and any other `changes`."""
        lower = None if self.min_lengths is None else new_length(self.min_lengths)
        return dataclasses.replace(
            self, lengths=new_length(self.upper), min_lengths=lower, **changes
        )

    @property
    def timeline(self) -> int:
        """Fields with the same number are cropped together. `Copy` may start a new one."""
        return self._timeline

    @property
    def unpadded(self) -> Unpadded | None:
        """How long the records really are, if `LogMel.whisper` has padded them."""
        return self._unpadded

    @property
    def row_shape(self) -> tuple[int, ...]:
        """What follows the first axis of a record's array."""
        return self.shape[1:] if self.lengths is None else self.shape

    def rate_of(self, row: int) -> float:
        return self.rate if isinstance(self.rate, float) else float(self.rate[row])

    def rates_of(self, rows: Array) -> Array:
        is_shared = isinstance(self.rate, float)
        rates: Array = np.full(len(rows), self.rate) if is_shared else self.rate[rows]
        return rates

    def take(self, rows: Array) -> "Field":
        if self.lengths is None:
            return self
        rate = self.rate[rows] if isinstance(self.rate, np.ndarray) else self.rate
        unpadded = self.unpadded and self.unpadded._replace(audio=self.unpadded.audio.take(rows))
        return self.resized(lambda lengths: lengths[rows], rate=rate, _unpadded=unpadded)

    @property
    def duration(self) -> "Field":
        """The field whose lengths and rate give the records' true durations."""
        return self.unpadded.audio if self.unpadded else self

    def without_padding(self) -> "Field":
        """This field with only the rows that its records' true durations cover."""
        if self.unpadded is None:
            return self
        return self.unpadded.audio.resized(
            lambda samples: np.minimum(self.upper, self.rows_covering(samples)),
            shape=self.shape,
            dtype=self.dtype,
            rate=self.rate,
        )

    def rows_covering(self, samples: Array) -> Array:
        """The rows that start within that many samples of the unpadded audio."""
        rows: Array = np.ceil(samples * (self.rate / self.duration.rate) - 1e-6).astype(np.int64)
        return rows

    def __repr__(self) -> str:
        if self.lengths is None or not len(self.lengths):
            return f"Field({self})"
        return f"Field({self}, T from {self.lower.min():,} to {self.upper.max():,})"

    def __str__(self) -> str:
        sizes = [*(["T"] if self.lengths is not None else []), *map(str, self.shape)]
        rate = (
            "mixed rates" if isinstance(self.rate, np.ndarray) else f"{self.rate or 0:g} a second"
        )
        return f"{self.dtype!s}[{', '.join(sizes)}]" + ("" if self.rate is None else f" at {rate}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Schema:
    """What a transform may know of all records at once, and declares of its output.

        features = schema.varying("features")
        return schema.with_field("features", features.resized(lambda n: n // 2))

    Attributes:
        ids: the records' ids.
        fields: the numeric fields, by name.
        columns: one value a record, such as `text` and `speaker`, held in the index.
    """

    ids: Strings
    fields: Mapping[str, Field]
    columns: Mapping[str, Column]
    origins: Strings
    """For messages: where each record was listed, and its file."""
    record_files: RecordFiles | None = None
    rejections: tuple[tuple[Array, str], ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {field}" for name, field in self.fields.items())
        return f"Schema({len(self):,} records; {fields}; columns: {', '.join(self.columns)})"

    def field(self, name: str) -> Field:
        """As `fields[name]`, with an error that says how to get a missing one."""
        if name not in self.fields:
            fault = f"There is no field {name!r}; the fields are {list(self.fields)}. "
            hint = _FIELD_HINTS.get(name, "Only a Transform can declare a new one.")
            raise UsageError(Message(fault, hint))
        return self.fields[name]

    def varying(self, name: str | None = None) -> Field:
        """The field `name`, or the primary one, which must vary in length."""
        field = self.field(name or self.primary)
        if field.lengths is None:
            raise UsageError(
                f"The field {name!r} has the fixed shape {field.shape}, and no length."
            )
        return field

    def column(self, name: str) -> Column:
        """One value for each record. "id" is a column too."""
        if name == "id":
            return self.ids
        if name not in self.columns:
            hint = "with_column() adds one, and from_manifest(columns=) names one by another name."
            if name == "parts":
                hint = "segment(max_seconds=) makes it, and later cuts and Speed remove it."
            raise UsageError(
                f"There is no column {name!r}; the columns are {['id', *self.columns]}. {hint}"
            )
        return self.columns[name]

    def with_field(self, name: str, field: Field) -> "Schema":
        """This schema with a field added or replaced."""
        return dataclasses.replace(self, fields={**self.fields, name: field})

    def without(self, *names: str) -> "Schema":
        """This schema less the fields and columns of those names."""
        return dataclasses.replace(
            self,
            fields={name: v for name, v in self.fields.items() if name not in names},
            columns={name: v for name, v in self.columns.items() if name not in names},
        )

    def rejecting(self, mask: Array, reason: str) -> "Schema":
        """Has the records that `mask` marks left out of the corpus, and counted under `reason`."""
        return dataclasses.replace(self, rejections=(*self.rejections, (mask, reason)))

    @property
    def timed(self) -> dict[str, Field]:
        """The fields that are aligned in time."""
        return {name: field for name, field in self.fields.items() if field.rate is not None}

    @forks.cached_property
    def primary(self) -> str:
        """The field that `frames` counts: `features`, else the coarsest one.

        A copy that is not aligned, and what is made from it, comes last.
        """
        varying = {name: field for name, field in self.fields.items() if field.lengths is not None}
        if not varying:
            raise UsageError(f"No field varies in length; the fields are {list(self.fields)}.")
        timed = self.timed
        first = min((field.timeline for field in timed.values()), default=0)
        if "features" in varying and varying["features"].timeline <= first:
            return "features"
        if not timed:
            return next(iter(varying))
        return min(timed, key=lambda name: (timed[name].timeline, np.min(timed[name].rate)))

    def aligned_with(self, name: str) -> dict[str, Field]:
        """The fields that are cut at the same instants as `name`, which is among them."""
        own = self.varying(name)
        if own.rate is None:
            return {name: own}
        return {n: field for n, field in self.timed.items() if field.timeline == own.timeline}

    def refuse_to_cut(self, names: Iterable[str], cutter: str) -> None:
        """Raises if one of these fields has padding, whose start would no longer be known."""
        for name in names:
            if self.fields[name].unpadded:
                raise UsageError(
                    f"{name!r} is padded to a fixed duration, so {cutter} cannot cut it. "
                    "Cut the audio, before LogMel.whisper."
                )

    def single_rate(self, name: str) -> float:
        """The rate that all records share for the field `name`."""
        rate = self.varying(name).rate
        if rate is None:
            raise UsageError(f"The field {name!r} has no rate, so it has no length in seconds.")
        if isinstance(rate, np.ndarray):
            rates, firsts, counts = np.unique(rate, return_index=True, return_counts=True)
            usual, other = np.argsort(-counts, kind="stable")[:2]
            formatted = [
                f"{counts[n]:,} at {rates[n]:g} Hz, such as {self.where(firsts[n])}"
                for n in (usual, other)
            ]
            raise DataError(
                f"The field {name!r} has mixed rates: {', and '.join(formatted)}. "
                f"Bring audio to one rate first, as in corpus.map(al.Resample({rates[usual]:g}))."
            )
        return float(rate)

    def where(self, row: int) -> str:
        """A record's id and file, for a message."""
        origin = self.origins[row]
        return f"record {self.ids[row]!r}" + (f" ({origin})" if origin else "")

    def blame(self, row: int, error: Exception) -> LoaderError:
        """`error`, which arose in reading `row`, as one that names the record."""
        for kind in (DataError, UsageError):
            if isinstance(error, kind):
                blamed: LoaderError = kind(Message(f"{self.where(row)}: ", error))
                break
        else:
            name = "" if type(error) is LoaderError else f"{type(error).__name__}: "
            blamed = LoaderError(f"{self.where(row)}: {name}{error}")
            blamed.__cause__ = error
        blamed.__suppress_context__ = True
        return blamed

    def refuse(self, mask: Array, fault: Callable[[int], str], way_out: str) -> None:
        """Raises a `DataError` for the first record that `mask` marks, if any."""
        if count := int(np.count_nonzero(mask)):
            row = int(np.argmax(mask))
            others = f" The same goes for {count - 1:,} more." if count > 1 else ""
            raise DataError(Message(f"{self.where(row)}: {fault(row)}.{others} ", way_out))

    def take(self, rows: Array) -> "Schema":
        return Schema(
            self.ids.take(rows),
            {name: field.take(rows) for name, field in self.fields.items()},
            {name: column.take(rows) for name, column in self.columns.items()},
            self.origins.take(rows),
            self.record_files and self.record_files.take(rows),
        )


def rescale(position: Any, ratio: Any) -> Any:
    """Row numbers of one field as row numbers of another with `ratio` times its rate."""
    scaled = position * ratio + 0.5
    return scaled.astype(np.int64) if isinstance(scaled, np.ndarray) else int(scaled)


_FIELD_HINTS = {
    "features": "Fbank, Mfcc or LogMel makes it from audio; field= names another.",
    "tokens": "Tokenize makes it from text.",
    "audio": Message(
        "Fbank, Mfcc and LogMel replace it, so transforms of audio come before them, or work on a "
        "Copy. A source that also has stored features gives its audio with ",
        Option("use", "audio"),
        ".",
    ),
}
