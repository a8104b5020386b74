"""Every record's fields, widths and lengths, known without reading any."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, UsageError
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.strings import Strings

DEFAULT_FRAME_RATE = 100.0
FRAME_TOLERANCE = 5
"""Aligned fields that differ by fewer frames than this are cut to the shorter."""
PLACE = ("source_id", "start", "start_seconds")
"""The columns that say where in its recording a chunk or a segment lies."""

Column = Strings | Array


class Starts(enum.IntEnum):
    """Whether the columns `start` and `start_seconds` are exact. A read record's always are."""

    KNOWN = 0
    STRETCHED = 1
    """They are exact, but after `Speed` a later cut no longer moves them by its own offset."""
    DRAWN = 2
    """They are known only once a record is read."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """Describes one numeric field of all records: its shape, type, lengths and rate.

    Every field goes into the batch. A `Transform` declares its output with these, and
    `corpus.schema.fields` has those of a corpus. A field that varies in length is `(T, *shape)` in
    each record, and its T *rows* are frames, samples or tokens. Each argument becomes an attribute.

    Args:
        shape: The shape of one row if the length varies, such as (80,) for features and () for
            audio. Otherwise it is the shape of the whole value.
        dtype: The NumPy type of the values.
        lengths: Each record's number of rows, or an upper bound on it, as an array of (records,).
            It is None for a field of fixed shape.
        min_lengths: The lower bounds, likewise, where lengths are random or estimated.
        rate: The rows a second, or None for a field that is not aligned in time, such as tokens.
            Only if records differ in rate is it an array of (records,).

    Examples:
        >>> al.Field((80,), lengths=np.array([140, 98]), rate=100)
        Field(float32[T, 80] at 100 a second, T from 98 to 140)
        >>> al.Field((256,))  # The same shape for every record.
        Field(float32[256])
    """

    shape: tuple[int, ...] = ()
    dtype: DTypeLike = "float32"
    lengths: Array | None = None
    min_lengths: Array | None = None
    rate: Any = None
    _: dataclasses.KW_ONLY
    _timeline: int = 0
    _unpadded: "Field | None" = None
    _length_column: str = ""
    _absent: Array | None = None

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
        """The greatest number of rows that each record can have, as an array of (records,)."""
        if self.lengths is None:
            raise UsageError(f"A field of the fixed shape {self.shape} has no lengths.")
        return self.lengths

    @property
    def lower(self) -> Array:
        """The least number of rows that each record can have, as an array of (records,)."""
        return self.upper if self.min_lengths is None else self.min_lengths

    def resized(self, new_length: Callable[[Array], Array], **changes: Any) -> "Field":
        """Gives a copy of this field with other lengths.

        Args:
            new_length: A function from an array of lengths to the new ones. It is applied to both
                bounds, so a longer input must never give a shorter output.
            **changes: Other attributes to replace, such as `shape` or `rate`.

        Examples:
            >>> field = al.Field((80,), lengths=np.array([140, 98]), rate=100)
            >>> field.resized(lambda lengths: lengths // 2, rate=field.rate / 2)
            Field(float32[T, 80] at 50 a second, T from 49 to 70)
        """
        lower = None if self.min_lengths is None else new_length(self.min_lengths)
        return dataclasses.replace(
            self, lengths=new_length(self.upper), min_lengths=lower, **changes
        )

    def between(self, lower: Array, upper: Array, **changes: Any) -> "Field":
        least = None if np.array_equal(lower, upper) else lower
        return dataclasses.replace(self, lengths=upper, min_lengths=least, **changes)

    @property
    def timeline(self) -> int:
        """Fields with the same number are cropped together. `Copy` may start a new one.

        For fields that have no rate, 0 says that they are aligned with no other.
        """
        return self._timeline

    @property
    def absent(self) -> Array:
        """Marks the records that may lack this field. For them, having no rows is no fault."""
        return np.broadcast_to(False, len(self.upper)) if self._absent is None else self._absent

    @property
    def length_column(self) -> str:
        """For a field with its own padding, the name of the column with each true length.

        Such a field cannot be cut, since it would no longer be known where its padding starts.
        """
        return self._length_column

    def padded_from(self, unpadded: "Field", length_column: str) -> "Field":
        """A copy of this field, marked as padded beyond the true lengths that `unpadded` has."""
        return dataclasses.replace(self, _unpadded=unpadded, _length_column=length_column)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of a record's array without its first axis."""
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
        unpadded = self._unpadded and self._unpadded.take(rows)
        absent = None if self._absent is None else self._absent[rows]
        return self.resized(lambda n: n[rows], rate=rate, _unpadded=unpadded, _absent=absent)

    @property
    def duration(self) -> "Field":
        """The field whose lengths and rate give the records' true durations."""
        return self._unpadded or self

    def without_padding(self) -> "Field":
        """This field with only the rows that its records' true durations cover."""
        if self._unpadded is None:
            return self
        return self._unpadded.resized(
            lambda samples: np.minimum(self.upper, self.rows_covering(samples)),
            shape=self.shape,
            dtype=self.dtype,
            rate=self.rate,
        )

    def rows_covering(self, samples: Array) -> Array:
        """The number of this field's rows that start within `samples` rows of `duration`."""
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
    """What is known of all records without reading any: their ids, fields and columns.

    `corpus.schema` gives one. `Transform.declare` takes the schema of its input, and returns that
    of its output. A schema is immutable, and `len(schema)` is the number of records.

    Attributes:
        ids: The records' ids.
        fields: A `Field` for each numeric field, by name.
        columns: The columns by name, such as `text` and `speaker`. Each has one value for each
            record, and is held in the index.

    Examples:
        >>> schema = al.synthetic_corpus().schema
        >>> list(schema.fields), list(schema.columns)
        (['audio'], ['text', 'speaker', 'sample_rate'])
    """

    ids: Strings
    fields: Mapping[str, Field]
    columns: Mapping[str, Column]
    origins: Strings
    """For messages: where each record was listed, and its file."""
    record_files: RecordFiles | None = None
    rejections: tuple[tuple[Array, str], ...] = ()
    starts: Starts = Starts.KNOWN
    drawn: Mapping[str, Literal["values", "times"]] = dataclasses.field(default_factory=dict)
    """The columns that a record draws anew in each epoch. `columns` has only their type; or if just
    the times in `parts` are drawn, one possible draw."""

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
        """Gives a field that varies in length. A missing field, or a fixed one, is a `UsageError`.

        Args:
            name: The name of the field. By default it is the primary field.

        Examples:
            >>> al.synthetic_corpus().map(al.Fbank(80)).schema.varying("features")
            Field(float32[T, 80] at 100 a second, T from 36 to 182)
        """
        field = self.field(name or self.primary)
        if field.lengths is None:
            raise UsageError(
                f"The field {name!r} has the fixed shape {field.shape}, and no length."
            )
        return field

    def column(self, name: str) -> Column:
        """Gives a column's value for every record, as an array or a sequence of strings.

        Args:
            name: The name of the column. "id" is a column too.

        Examples:
            >>> al.synthetic_corpus().schema.column("text")[0]
            'four zero nine one'
        """
        if name == "id":
            return self.ids
        if name not in self.columns:
            hint = (
                "A column with a role has that role's name, such as 'text' for 'sentence'; "
                "describe() lists them. with_column() adds a column."
            )
            if name == "parts":
                hint = "segment(max_seconds=), merge() and Mix make it, and later cuts remove it."
            raise UsageError(
                f"There is no column {name!r}; the columns are {['id', *self.columns]}. {hint}"
            )
        if name in PLACE[1:] and self.starts == Starts.DRAWN:
            raise UsageError(
                f"After Crop, or a cut that follows Speed, {name!r} is known only once a record is "
                "read. Take it from the record, or from the corpus before that step."
            )
        if name in self.drawn:
            raise UsageError(
                f"{name!r} is drawn anew in each epoch, so it is known only once a record is read. "
                "Use it before that step: tokenize or filter a pool before it is attached, and "
                "put tokens together with Chain."
            )
        return self.columns[name]

    def with_column(
        self, name: str, column: Column, drawn: Literal["values", "times"] | None = None
    ) -> "Schema":
        others = {n: how for n, how in self.drawn.items() if n != name}
        columns, own = {**self.columns, name: column}, {name: drawn} if drawn else {}
        return dataclasses.replace(self, columns=columns, drawn=others | own)

    def with_field(self, name: str, field: Field) -> "Schema":
        """Gives a copy of this schema in which a field is added or replaced.

        Args:
            name: The name of the field.
            field: Its shape, type, lengths and rate.

        Examples:
            >>> list(al.synthetic_corpus().schema.with_field("embedding", al.Field((256,))).fields)
            ['audio', 'embedding']
        """
        return dataclasses.replace(self, fields={**self.fields, name: field})

    def without(self, *names: str) -> "Schema":
        """Gives a copy of this schema that lacks some fields and columns.

        Args:
            *names: The fields and columns to remove.

        Examples:
            >>> list(al.synthetic_corpus().schema.without("text").columns)
            ['speaker', 'sample_rate']
        """
        return dataclasses.replace(
            self,
            fields={name: v for name, v in self.fields.items() if name not in names},
            columns={name: v for name, v in self.columns.items() if name not in names},
            drawn={name: v for name, v in self.drawn.items() if name not in names},
        )

    def rejecting(self, mask: Array, reason: str) -> "Schema":
        """Gives a copy of this schema that marks records to be left out of the corpus.

        Return it from `Transform.declare` to drop the records that a transform cannot handle.

        Args:
            mask: An array of (records,) that is True for each record to leave out.
            reason: The words under which `corpus.dropped` counts them.

        Examples:
            >>> class NoShort(al.Transform):
            ...     def declare(self, schema):
            ...         return schema.rejecting(schema.varying().lower < 8000, "too short")
            ...
            ...     def __call__(self, record, rng):
            ...         return record
            >>> [(each.reason, each.count) for each in al.synthetic_corpus().map(NoShort()).dropped]
            [('too short', 4)]
        """
        return dataclasses.replace(self, rejections=(*self.rejections, (mask, reason)))

    @property
    def timed(self) -> dict[str, Field]:
        """The fields that are aligned in time, which are those that have a rate, by name."""
        return {name: field for name, field in self.fields.items() if field.rate is not None}

    @forks.cached_property
    def primary(self) -> str:
        """The name of the field whose frames an argument such as `frames=` counts.

        It is `features`, or else the field with the lowest rate. A `Copy` that is not aligned, and
        whatever is made from it, is chosen last.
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
        if own.rate is None and not own.timeline:
            return {name: own}
        return {
            n: field
            for n, field in self.fields.items()
            if field.timeline == own.timeline and (field.rate is None) == (own.rate is None)
        }

    def refuse_to_cut(self, names: Iterable[str], cutter: str) -> None:
        for name in names:
            if self.fields[name].length_column:
                raise UsageError(
                    f"{name!r} is padded to a fixed duration, so {cutter} cannot cut it. "
                    "Cut the audio, before the front end that pads it."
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

    def require_unused(self, *names: object) -> None:
        for name in names:
            if not isinstance(name, str) or name in ("", "id", *self.fields, *self.columns):
                raise UsageError(f"A new field needs a name that is not in use, unlike {name!r}.")

    def free_timeline(self) -> int:
        return 1 + max((field.timeline for field in self.fields.values()), default=0)

    def where(self, row: int) -> str:
        """A record's id and file, for a message."""
        origin = self.origins[row]
        return f"record {self.ids[row]!r}" + (f" ({origin})" if origin else "")

    def blame(self, row: int, error: Exception) -> LoaderError:
        """A copy of `error`, which arose in reading `row`, that names the record."""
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
            starts=self.starts,
            drawn=self.drawn,
        )


def with_bounds(schema: Schema, name: str, lower: Array, upper: Array) -> Schema:
    return schema.with_field(name, schema.fields[name].between(lower, upper))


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
