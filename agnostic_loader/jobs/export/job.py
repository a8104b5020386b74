"""What one export holds, and how its records are divided among shards."""

import dataclasses
import hashlib
import math
import os
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.pipeline import provenance, read_records
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.loader.collation.added import added_fields, first_record
from agnostic_loader.schema.schema import Field
from agnostic_loader.schema.strings import JsonValues, Strings

MAX_SHARDS = 100_000
VALUES_VERSION = 4
"""Raise this whenever a reader or a transform gives other values. Reruns then compare records."""
_RECORDS_SAMPLED, _VALUES_SUMMED = 16, 2**13


class Options(NamedTuple):
    format: str
    audio: str
    round_audio: bool
    features: str
    shard_megabytes: float
    on_error: str


@dataclasses.dataclass(frozen=True)
class Job:
    view: View
    folder: str
    options: Options
    arrays: dict[str, Field]
    """The fields that go into shards."""
    scalars: dict[str, Field]
    """The fields that hold a single number, which go into the index."""
    columns: dict[str, np.dtype[Any] | None]
    """Each column's type, or None for text. The scalars are among them."""
    bounds: Array
    """The row at which each shard starts, and then the end."""
    may_clip: bool
    """Whether the user passed `round_audio`. Kaldi's format always rounds, but clips only then."""

    @classmethod
    def of(cls, view: View, folder: str, options: Options, may_clip: bool) -> "Job":
        schema = view.schema
        sample = first_record(view)
        fields = {**schema.fields, **added_fields(schema, sample)}
        scalars = {name: f for name, f in fields.items() if f.lengths is None and not f.shape}
        arrays = {name: field for name, field in fields.items() if name not in scalars}
        if not arrays:
            raise UsageError(f"There are no arrays to export; the fields are {list(fields)}.")
        if "column" in arrays:
            raise UsageError(
                "An export's index has its own 'column'. Give that field another name."
            )
        columns = {
            name: None if isinstance(values, Strings) else values.dtype
            for name, values in schema.columns.items()
            if name not in arrays
        }
        for name, field in scalars.items():
            columns[name] = np.dtype("f8" if np.dtype(field.dtype).kind == "f" else field.dtype)
        # A user's function may add text too.
        columns |= {n: None for n, value in sample.items() if isinstance(value, str) and n != "id"}
        bounds = _bounds(len(schema), arrays, options)
        return cls(view, folder, options, arrays, scalars, columns, bounds, may_clip)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @forks.cached_property
    def json_columns(self) -> list[str]:
        """The names of the columns that are stored as JSON."""
        return [n for n, each in self.view.schema.columns.items() if isinstance(each, JsonValues)]

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def rate(self, name: str, row: int) -> float:
        field = self.arrays[name]
        return 0.0 if field.rate is None else field.rate_of(row)

    def rows(self, shard: int) -> Array:
        return np.arange(self.bounds[shard], self.bounds[shard + 1])

    def provenance(self, shard: int) -> str | None:
        """A digest that changes whenever a shard's values may, or None if only reading can tell."""
        found = provenance(self.view, Execution(self.view.schema, self.rows(shard)).request())
        if found is None:
            return None
        text = ascii((VALUES_VERSION, self.may_clip, found))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @forks.cached_property
    def sample(self) -> list[list[float]]:
        """Sums of a few records' values, to detect other content when no shard can be compared.

        They are compared loosely, since another machine rounds differently.
        """
        rows = np.linspace(0, len(self.view.schema) - 1, _RECORDS_SAMPLED).astype(int).tolist()
        distinct = list(dict.fromkeys(rows))
        found = list(map(self._figures, read_records(self.view, distinct)))
        return [found[distinct.index(row)] for row in rows]

    def _figures(self, record: Record | DataError) -> list[float]:
        if isinstance(record, DataError):  # The record may be mended before the next run.
            return []
        texts = derive(*(str(record.get(name)) for name, kind in self.columns.items() if not kind))
        figures = [float(texts % 1000), float(texts // 1000 % 1000)]
        for name in (*self.arrays, *self.scalars):
            figures += _sums(np.ravel(record.get(name, 0)).real)
        return figures

    @forks.cached_property
    def fingerprint(self) -> str:
        schema = self.view.schema
        settings = self.options._replace(on_error="", shard_megabytes=0)
        formatted = (tuple(settings), self.view.applied.identities, list(self.columns))
        digest = hashlib.sha256(ascii(formatted).encode() + schema.ids.digest())
        numbers = [self.bounds]
        for name, field in self.arrays.items():
            digest.update(f"{name} {field}".encode())
            if field.lengths is not None:
                numbers.append(field.lengths)
        for column in schema.columns.values():
            if isinstance(column, Strings):
                digest.update(column.digest())
            else:
                numbers.append(column)
        for values in numbers:
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:32]


def _sums(values: Array) -> list[float]:
    """The sum of sizes, and one that is weighted by position, to show flipped signs and reordering.

    The second is offset from 0, so that a relative tolerance works.
    """
    size = weighted = 0.0
    for first in range(0, len(values), _VALUES_SUMMED):
        some = values[first : first + _VALUES_SUMMED].astype(float)
        some[~np.isfinite(some)] = 0
        weights = 0.1 + 0.8 / max(1, len(values) - 1) * np.arange(first, first + len(some))
        size += float((sizes := np.abs(some)).sum())
        weighted += float((some + sizes) @ weights)
    return [size, size + weighted]


def is_audio(name: str, field: Field) -> bool:
    return name == "audio" and field.rate is not None and field.dtype == np.float32


def _bounds(count: int, arrays: dict[str, Field], options: Options) -> Array:
    """Each shard's first row, and the end. It uses uncompressed sizes, so no record is read."""
    sizes = np.ones(count, np.int64)
    for name, field in arrays.items():
        is_halved = is_audio(name, field) or (name, options.features) == ("features", "float16")
        row_bytes = math.prod(field.shape) * (2 if is_halved else np.dtype(field.dtype).itemsize)
        sizes += row_bytes * (1 if field.lengths is None else field.lengths)
    shard = (np.cumsum(sizes) - sizes) // math.ceil(options.shard_megabytes * 1e6)
    bounds = np.append(np.flatnonzero(np.diff(shard, prepend=-1)), count)
    if len(bounds) - 1 > MAX_SHARDS:
        raise UsageError(
            f"That gives {len(bounds) - 1:,} shards; the limit is {MAX_SHARDS:,}. Raise ",
            Option("shard_megabytes"),
            ".",
        )
    return bounds
