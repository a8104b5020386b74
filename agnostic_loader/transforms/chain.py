"""Joining fields end to end, as for a language model's input."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.execution.common import Constant, EndToEnd, Placed
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need, View
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Contract


@dataclasses.dataclass(frozen=True, repr=False)
class Placeholders(Settings):
    """A part of a `Chain`: one token, as many times as an encoder has outputs for a field.

    A record in which that field is empty gets none.

    Args:
        id: The token's number.
        field: The field whose length decides the count, such as "features". It stays in the record.
        count: A function from a NumPy array of the field's true lengths to as many numbers of
            tokens. A longer field must never get fewer.

    Examples:
        >>> audio = al.Placeholders(7, "features", lambda frames: frames // 50)
        >>> al.synthetic_corpus().map(al.Fbank(80), al.Chain([1], audio, into="ids"))[0]["ids"]
        array([1, 7, 7], dtype=int32)
    """

    stored_order = "id field count"

    id: int
    field: str
    count: Callable[[Array], Any]

    def __post_init__(self) -> None:
        require_int("id", self.id, -(2**31))
        if not callable(self.count):
            raise UsageError(f"count must be a function, as lambda n: n // 4, not {self.count!r}.")

    def _counts(self, lengths: Array) -> Array:
        try:
            counts = np.asarray(self.count(lengths.copy()))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The count of Placeholders gets an array of lengths, and fails on it: {error}"
            ) from error
        is_whole = counts.dtype.kind in "iuf" and (counts % 1 == 0).all()
        if counts.shape not in ((), lengths.shape) or not is_whole:
            raise UsageError(
                f"The count of Placeholders must give a whole number for each length, not {counts}."
            )
        return np.where(lengths > 0, counts, 0).clip(0).astype(np.int64)

    def _bounds(self, schema: Schema) -> tuple[Array, Array]:
        field = schema.varying(self.field).without_padding()
        lengths = np.unique([field.lower, field.upper])
        if (np.diff(self._counts(lengths)) < 0).any():
            raise UsageError("The count of Placeholders must never fall as a length rises.")
        return self._counts(field.lower), self._counts(field.upper)


Part = str | Sequence[int] | Placeholders


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Chain(BuiltIn):
    """Puts fields end to end, so that (A, ...) and (B, ...) become one field of (A + B, ...).

    The result replaces those fields. The field `<into>_parts` has, for each position, the number of
    the part that it came from, counted from 1. It is 0 on padding. If all fields have one rate, the
    result has it too, so that a budget in seconds covers them together.

    Args:
        *parts: Each is the name of a field, such as tokens, codes or features; a list of ids that
            every record gets; or `Placeholders`. In codes of (T, codebooks), an id fills a row.
        into: The name of the result.

    Examples:
        >>> corpus = al.from_records([{"text": "ab"}]).map(al.Tokenize(al.Vocabulary("ab")))
        >>> record = corpus.map(al.Chain([8, 9], "tokens", [7], into="ids"))[0]
        >>> record["ids"].tolist(), record["ids_parts"].tolist()
        ([8, 9, 0, 1, 7], [1, 1, 2, 2, 3])
    """

    stored_order = "parts into"

    parts: tuple[Part, ...]
    into: str

    def __init__(self, *parts: Part, into: str) -> None:
        if not parts:
            raise UsageError("Chain needs parts, as in Chain([1], 'tokens', into='input_ids').")
        own = (part if isinstance(part, str | Placeholders) else _ids(part) for part in parts)
        vars(self).update(parts=tuple(own), into=into)

    @property
    def _names(self) -> list[str]:
        return [part for part in self.parts if isinstance(part, str)]

    def contract(self, schema: Schema) -> Contract:
        fields = [schema.varying(name) for name in self._names]
        schema.refuse_to_cut(self._names, "Chain")
        first = fields[0] if fields else Field((), "int32")
        for name, field in zip(self._names, fields, strict=True):
            is_rate_other = (
                field.rate is not None
                and first.rate is not None
                and np.any(field.rate != first.rate)
            )
            if (field.shape, field.dtype) != (first.shape, first.dtype) or is_rate_other:
                raise UsageError(
                    f"Chain needs fields of one width, type and rate, but {self._names[0]!r} is "
                    f"{first} and {name!r} is {field}."
                )
        rest = schema.without(*self._names)
        rest.require_unused(self.into, f"{self.into}_parts")
        lower, upper = np.zeros((2, len(schema)), np.int64)
        for least, most in (_bounds(schema, part) for part in self.parts):
            lower, upper = lower + least, upper + most
        rate = first.rate if all(field.rate is not None for field in fields) else None
        # Timed fields that stay were aligned with a part at most, and not with the whole.
        timeline = 0 if rate is not None and not rest.timed else schema.free_timeline()
        chained = Field(first.shape, first.dtype, rate=rate, _timeline=timeline).between(
            lower, upper
        )
        numbers = dataclasses.replace(chained, shape=(), dtype="int32")
        counted = [part.field for part in self.parts if isinstance(part, Placeholders)]
        return Contract(
            rest.with_field(self.into, chained).with_field(f"{self.into}_parts", numbers),
            [Need(self.into, name) for name in [None, *self._names]]
            + [Need(f"{self.into}_parts", None)],
            moved=[name for name in self._names if name in schema.timed],
            composes=True,
            rules=[_StaysAsCounted(schema.timed[n].timeline) for n in counted if n in schema.timed],
            has_outside_data=bool(counted),
        )

    def prepare(self, records: Records) -> None:
        request, field = records.request, records.declared.fields[self.into]
        owners, lengths = np.arange(len(request)), np.zeros(len(request), np.int64)
        values, numbers = [], []
        for number, part in enumerate(self.parts, 1):
            own = records[part] if isinstance(part, str) else _constant(records, part, field)
            values.append(Placed(own, owners, lengths))
            numbers.append(
                Placed(Constant(request, own.lengths, (), "int32", number), owners, lengths)
            )
            lengths = lengths + own.lengths
        records.remove(*self._names)
        records[self.into] = EndToEnd(request, lengths, values)
        records[f"{self.into}_parts"] = EndToEnd(request, lengths, numbers)


def _bounds(schema: Schema, part: Part) -> tuple[Any, Any]:
    if isinstance(part, str):
        return schema.fields[part].lower, schema.fields[part].upper
    return part._bounds(schema) if isinstance(part, Placeholders) else (len(part), len(part))


def _constant(records: Records, part: Sequence[int] | Placeholders, field: Field) -> Operation:
    if isinstance(part, Placeholders):
        records[part.field]  # This settles its lengths.
        lengths, rows = part._counts(records.real_lengths(part.field)), int(part.id)
        return Constant(records.request, lengths, field.shape, field.dtype, rows)
    ids = np.reshape(part, (len(part), *[1] * len(field.shape)))
    return Constant(
        records.request, np.full(len(records.request), len(ids)), field.shape, field.dtype, ids
    )


def _ids(part: Any) -> tuple[int, ...]:
    ids = np.asarray(part)
    if ids.ndim != 1 or (ids.size and (ids.dtype.kind not in "iu" or abs(ids).max() >= 2**31)):
        raise UsageError(
            f"A part of Chain is a field's name, a list of ids such as [1], or Placeholders, not "
            f"{part!r:.60}."
        )
    return tuple(ids.tolist())


@dataclasses.dataclass(frozen=True)
class _StaysAsCounted:
    """The rule that keeps the lengths from which `Placeholders` were counted."""

    timeline: int

    def __call__(self, before: View, after: View) -> View:
        for step in after.since(before):
            assert step.parent is not None
            for name, old in step.parent.schema.timed.items():
                is_counted = name in step.moved and old.timeline == self.timeline
                if is_counted and step.schema.fields.get(name, old) != old:
                    raise UsageError(
                        f"Placeholders have been counted from the length of {name!r}, which "
                        f"{step.title} changes. Put it before Chain."
                    )
        return after
