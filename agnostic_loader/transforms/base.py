"""The contract between a transform and the rest of the library."""

import abc
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agnostic_loader.aliases import Record
from agnostic_loader.errors import DataError
from agnostic_loader.randomness import Draws, derive
from agnostic_loader.schema import inference
from agnostic_loader.schema.rows import Rows, with_arrays, with_rows
from agnostic_loader.schema.schema import Schema
from agnostic_loader.settings import Settings


class Transform(abc.ABC):
    """A step from record to record that says in advance what it does to shapes.

        class EveryOther(al.Transform):
            def declare(self, schema):
                old = schema.varying("features")
                new = old.resized(lambda n: (n + 1) // 2, rate=old.rate / 2)
                return schema.with_field("features", new)

            def __call__(self, record, rng):
                return {**record, "features": record["features"][::2]}

    Several threads call one transform at once, so it must keep no state between records.
    """

    def declare(self, schema: Schema) -> Schema:
        """The fields and lengths of the output, for all records at once. By default, the same."""
        return schema

    @abc.abstractmethod
    def __call__(self, record: Record, rng: np.random.Generator) -> Record:
        """The transformed record. `rng` is keyed by seed, epoch, record and transform."""


class Context(NamedTuple):
    """What a built-in transform knows besides the record."""

    schema: Schema
    row: int
    key_parts: tuple[int | str, ...]
    shared: dict[object, Any]
    """The same for all records of one batch."""

    def draws(self) -> Draws:
        return Draws(derive(*self.key_parts))

    def rate(self, name: str) -> float:
        return self.schema.fields[name].rate_of(self.row)


class BuiltIn(Transform, Settings):
    """A frozen dataclass that works on unread `Rows`, and is named in the loader's state."""

    moves_in_time: ClassVar[bool] = False

    @abc.abstractmethod
    def apply(self, record: Record, context: Context) -> Record:
        """Changes `record`, which no one else holds, and returns it."""

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        given = inference.standard_record({"id": "", **record})
        outline = inference.outline(given)
        if fault := inference.disagreement(outline, outline):
            raise DataError(f"The record cannot be transformed: {fault}")
        schema = inference.infer_schema([outline], {})
        for name, field in schema.fields.items():
            if isinstance(given[name], np.ndarray):
                given[name] = inference.standard_values(name, given[name], np.dtype(field.dtype))
        for rejected, reason in self.declare(schema).rejections:
            if rejected[0]:
                raise DataError(f"The record cannot be transformed: {reason}.")
        # A bit generator's raw stream, unlike a Generator's methods, is stable across releases.
        key = 0 if rng is None else int(rng.bit_generator.random_raw())
        result = with_arrays(self.apply(with_rows(given), Context(schema, 0, (key,), {})))
        return {name: value for name, value in result.items() if name != "id" or "id" in record}


def settled(record: Record, name: str) -> Rows:
    """The field's rows, with a length that can be relied on."""
    rows: Rows = record[name].settled()
    record[name] = rows
    return rows
