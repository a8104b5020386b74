"""Joining fields side by side."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import UsageError
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Context, settled


@dataclasses.dataclass(frozen=True, repr=False)
class Append(BuiltIn):
    """Replaces `fields` with their columns side by side: (T, A) and (T, B) to (T, A + B).

        corpus.map(al.Append(["features", "ivector"], into="features"))

    A field of fixed shape, such as an i-vector, is repeated on every frame. `into` is by default
    the first field, and `corpus.schema.fields[into].shape` tells the width.
    """

    fields: Sequence[str]
    into: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fields, str) or not self.fields:
            raise UsageError(f"fields must be a list of field names, but is {self.fields!r}.")
        object.__setattr__(self, "fields", tuple(self.fields))

    def declare(self, schema: Schema) -> Schema:
        varying = [name for name in self.fields if schema.field(name).lengths is not None]
        if not varying:
            raise UsageError(f"None of {self.fields} varies in length.")
        first = schema.fields[varying[0]]
        for name in varying[1:]:
            other = schema.fields[name]
            if not np.allclose(other.rate or 0, first.rate or 0):
                raise UsageError(
                    f"Append needs fields of one rate, but {varying[0]!r} is {first} and "
                    f"{name!r} is {other}."
                )
            schema.refuse(
                other.upper != first.upper,
                lambda row, name=name, other=other: (  # type: ignore[misc]
                    f"{varying[0]!r} has {first.upper[row]:,} rows, "
                    f"and {name!r} has {other.upper[row]:,}"
                ),
                "join() cuts fields to the shorter, and join(repeat=True) lengthens one.",
            )
        width = sum(math.prod(schema.fields[name].shape) for name in self.fields)
        joined = dataclasses.replace(first, shape=(width,), dtype="float32")
        return schema.without(*self.fields).with_field(self.into or self.fields[0], joined)

    def apply(self, record: Record, context: Context) -> Record:
        declared = [context.schema.fields[name] for name in self.fields]
        parts = [
            record[name] if field.lengths is None else settled(record, name)
            for name, field in zip(self.fields, declared, strict=True)
        ]
        ends = np.cumsum([0, *(math.prod(field.shape) for field in declared)]).tolist()

        def read(start: int, stop: int, out: Array | None) -> Array:
            out = np.empty((stop - start, ends[-1]), np.float32) if out is None else out
            for part, field, left, right in zip(parts, declared, ends, ends[1:], strict=False):
                values = part if field.lengths is None else part.cut(start, stop)
                values = values.read() if isinstance(values, Rows) else values
                out[:, left:right] = np.reshape(values, (-1, right - left))
            return out

        lengths = [p.length for p, f in zip(parts, declared, strict=True) if f.lengths is not None]
        for name in self.fields:
            record.pop(name, None)
        record[self.into or self.fields[0]] = Rows(read, min(lengths), (ends[-1],))
        return record
