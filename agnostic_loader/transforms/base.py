"""The contract between a transform and the rest of the library."""

import abc
from typing import ClassVar

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import derive
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import DataError
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import Needs
from agnostic_loader.schema import inference
from agnostic_loader.schema.schema import Schema


class Transform(abc.ABC):
    """The base class for a transform of your own that changes a field's length or shape.

    Batches are planned before any data is read. So a transform has two methods: `declare` says in
    advance what it does to shapes and lengths, and `__call__` transforms one record. Every record
    is checked against the declaration. To change only values, pass a plain function to `Corpus.map`
    instead.

    Several threads call one transform at once, so it must keep no state between records.

    Examples:
        >>> class EveryOther(al.Transform):
        ...     def declare(self, schema):
        ...         old = schema.varying("features")
        ...         new = old.resized(lambda n: (n + 1) // 2, rate=old.rate / 2)
        ...         return schema.with_field("features", new)
        ...
        ...     def __call__(self, record, rng):
        ...         return {**record, "features": record["features"][::2]}
        >>> al.synthetic_corpus().map(al.Fbank(80), EveryOther())[0]["features"].shape
        (70, 80)
    """

    def declare(self, schema: Schema) -> Schema:
        """Says which fields and lengths the output has, for all records at once.

        It is called when the transform is mapped over a corpus. By default nothing changes.

        Args:
            schema: The fields, lengths and columns of the input.

        Returns:
            The schema of the output.

        Examples:
            >>> declared = al.Fbank(80).declare(al.synthetic_corpus().schema)
            >>> declared.fields["features"].shape, declared.fields["features"].lengths[:3].tolist()
            ((80,), [140, 134, 128])
        """
        return schema

    @abc.abstractmethod
    def __call__(self, record: Record, rng: np.random.Generator) -> Record:
        """Transforms one record. A built-in transform can also be called without `rng`.

        Args:
            record: A dict of the record's fields and columns.
            rng: The only source of randomness that keeps runs reproducible. It is seeded by the
                loader's seed, the epoch, the record and the transform.

        Returns:
            The transformed record.

        Examples:
            >>> record = {"audio": np.zeros(16000, np.float32), "sample_rate": 16000}
            >>> al.Fbank(80)(record)["features"].shape
            (98, 80)
        """


class BuiltIn(Transform, Settings):
    """A frozen dataclass that adds operations for many records at once, and is named in states."""

    moves_in_time: ClassVar[bool] = False

    @property
    def is_random(self) -> bool:
        return False

    @abc.abstractmethod
    def prepare(self, records: Records) -> None:
        """Puts this transform's operations on top of those in `records.arrays`."""

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        """Changes `needs` to what this transform needs of its input, which has `schema`.

        By default, part of a field is made from about the same part of it.
        """

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        given = inference.standard_record({"id": "", **record})
        outline = inference.outline(given)
        if fault := inference.disagreement(outline, outline):
            raise DataError(f"The record cannot be transformed: {fault}")
        schema = inference.infer_schema([outline], {})
        for rejected, reason in self.declare(schema).rejections:
            if rejected[0]:
                raise DataError(f"The record cannot be transformed: {reason}.")
        # A bit generator's raw stream, unlike a Generator's methods, is stable across releases.
        records = _OneRecord(schema, 0 if rng is None else int(rng.bit_generator.random_raw()))
        records.load([given], schema, inference.standard_values)
        self.prepare(records)
        (result,) = records.read()
        return {name: value for name, value in result.items() if name != "id" or "id" in record}


class _OneRecord(Records):
    """A record that a built-in transform is called on directly, outside any corpus."""

    def __init__(self, schema: Schema, key: int) -> None:
        super().__init__(Execution(schema, np.zeros(1, int), with_columns=True).request(), schema)
        self._key = key

    def random_keys(self) -> Array:
        return np.array([derive(self._key)], np.uint64)
