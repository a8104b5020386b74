"""Joining fields side by side."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.operation import Operation, Reader, run
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.base import BuiltIn, Contract


@dataclasses.dataclass(frozen=True, repr=False)
class Append(BuiltIn):
    """Joins fields side by side, so that (T, A) and (T, B) become one field of (T, A + B).

    A field of fixed shape, such as an i-vector, is repeated on every frame. The other fields must
    have the same rate and length. The result is float32 and replaces all of `fields`.
    `corpus.schema.fields[into].shape` tells its width without reading any data.

    Args:
        fields: The names of the fields, in the order of their columns in the result.
        into: The name of the result. By default it is the first of `fields`.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> corpus = corpus.with_column("ivector", np.zeros((len(corpus), 100)))
        >>> corpus.map(al.Append(["features", "ivector"]))[0]["features"].shape
        (140, 180)
    """

    fields: Sequence[str]
    into: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fields, str) or not self.fields:
            raise UsageError(f"fields must be a list of field names, but is {self.fields!r}.")
        object.__setattr__(self, "fields", tuple(self.fields))

    def contract(self, schema: Schema) -> Contract:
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
        into = self.into or self.fields[0]
        needs = [Need(into, n, whole="" if n in varying else "repeats it") for n in self.fields]
        return Contract(schema.without(*self.fields).with_field(into, joined), needs)

    def prepare(self, records: Records) -> None:
        fields = records.schema.fields
        varying = {n: records[n] for n in self.fields if fields[n].lengths is not None}
        lengths = np.min([part.lengths for part in varying.values()], axis=0)
        parts = [varying.get(name) or records.repeated(name, lengths) for name in self.fields]
        records.remove(*self.fields)
        records[self.into or self.fields[0]] = _SideBySide(parts, lengths)


class _SideBySide(Reader):
    computes = True

    def __init__(self, parts: list[Operation], lengths: Array) -> None:
        self._parts, self._widths = parts, [math.prod(part.row_shape) for part in parts]
        super().__init__(parts[0].request, lengths, (sum(self._widths),), np.float32)

    def read(self, out: Ragged) -> None:
        result, left = out.padded(), 0
        for part, width in zip(self._parts, self._widths, strict=True):
            values = part.scratch(out.spans)
            run(part, values)
            with np.errstate(all="ignore"):  # Padding may hold what float32 cannot.
                result[..., left : left + width] = values.padded().reshape(*result.shape[:2], width)
            left += width

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        return [(part, spans) for part in self._parts]
