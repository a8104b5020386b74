"""A shard of an export: its records as they are stored, and its part of the index."""

import abc
import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.errors.redaction import unsigned_url
from agnostic_loader.execution.pipeline import read_records
from agnostic_loader.index.parquet import index_writer
from agnostic_loader.jobs.export.job import Job, is_audio
from agnostic_loader.schema.dtypes import are_finite, cast
from agnostic_loader.schema.inference import must_be_finite

PARTS = "parts"
Numbers = dict[str, tuple[int, ...]]
"""For each array of a record, the values that `Target.numbers` names."""
Add = Callable[[int, Record], Numbers]
"""Writes a record, given with its row."""
Read = Callable[[str, dict[str, Any]], Array]
"""Reads an array back, given its field and its record's row of the index."""
Part = tuple[pa.Table, dict[str, Any]]


class Target(abc.ABC):
    """A format to export to."""

    last: str
    """The file that is written last, and so shows that the export is whole."""
    version = 1
    """The first export version with this format. Older releases then ask for an upgrade."""
    numbers: tuple[str, ...] = ("offset",)
    """The index's columns that locate an array in its shard."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def check(self, record: Record) -> None:  # noqa: B027
        """Raises for a record that this format cannot hold."""

    @abc.abstractmethod
    def files(self, shard: int) -> list[str]:
        """The names of a shard's files, relative to the export's folder."""

    @abc.abstractmethod
    def writer(self, partials: dict[str, Path]) -> contextlib.AbstractContextManager[Add]:
        """Writes a shard's files to these temporary paths."""

    @abc.abstractmethod
    def reader(self, shard: int) -> Read:
        """A function that reads arrays back from a written shard."""

    @abc.abstractmethod
    def finish(self, parts: Iterable[Part]) -> None:
        """Writes the index of all shards."""


def part_name(shard: int) -> str:
    return f"{PARTS}/{shard:05}.parquet"


def write_part(target: Target, shard: int, table: pa.Table, about: dict[str, Any]) -> None:
    with index_writer(target.job.path(part_name(shard)), index_schema(target), about) as writer:
        writer.write_table(table)


def index_schema(target: Target) -> pa.Schema:
    job, numbers = target.job, (*target.numbers, "rows", "length", "least")
    types = {"id": pa.large_string(), "shard": pa.int32()}
    for column, dtype in job.columns.items():
        types[f"column/{column}"] = pa.from_numpy_dtype(dtype) if dtype else pa.large_string()
    for field in job.arrays:
        types |= {f"{field}/{key}": pa.int64() for key in numbers}
        types[f"{field}/rate"] = pa.float64()
    return pa.schema(types)


def stored_records(target: Target, shard: int) -> Iterator[tuple[int, Record | DataError]]:
    """Yields each corpus row of a shard, with its record as it is stored, or with its error."""
    job, rows = target.job, target.job.rows(shard)
    for row, record in zip(rows.tolist(), read_records(job.view, rows), strict=True):
        try:
            if not isinstance(record, DataError):
                _check_keys(job, record)
                record |= {name: _stored(job, name, record) for name in job.arrays}
                for name, kind in job.columns.items():
                    record[name] = _listed(job, name, record.get(name), kind)
                record["id"] = unsigned_url(record["id"])
                target.check(record)
        except (DataError, UsageError) as error:
            if not isinstance(blamed := job.view.schema.blame(row, error), DataError):
                raise blamed from None
            record = blamed
        yield row, record


def _check_keys(job: Job, record: Record) -> None:
    """Raises if a record's keys differ from the first record's, which set the export's fields."""
    known = {"id", *job.columns, *job.arrays}
    new = [
        n for n, v in record.items() if n not in known and isinstance(v, str | Number | np.ndarray)
    ]
    lacking = [n for n in (*job.arrays, *job.scalars) if n not in record]
    if odd := new + lacking:
        raise UsageError(f"a function adds {odd[0]!r} to some records, but not to all.")


def _listed(job: Job, name: str, value: Any, dtype: np.dtype[Any] | None) -> Any:
    if dtype is None:
        if value is None:
            return None
        if name not in job.json_columns:
            return unsigned_url(str(value))
        return None if value == "" else json.dumps(_unsigned(value), default=np.ndarray.tolist)
    if dtype.kind == "f" and (value is None or (type(value) is str and not value)):
        return math.nan
    try:
        return cast(np.asarray(value), dtype).item()
    except (DataError, ValueError, TypeError) as error:
        raise UsageError(f"its {name!r} cannot be stored: {error}") from None


def _unsigned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unsigned(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_unsigned, value))
    return unsigned_url(value) if isinstance(value, str) else value


def _stored(job: Job, name: str, record: Record) -> Array:
    field, options = job.arrays[name], job.options
    values = cast(np.asarray(record.get(name, ())), np.dtype(field.dtype))
    if (values.shape if field.lengths is None else values.shape[1:]) != field.shape:
        raise UsageError(f"its {name!r} is {values.shape}, but that of other records is {field}.")
    if must_be_finite(name, values.shape[1:]) and not are_finite(values):  # Reading would fail.
        raise DataError(f"its {name!r} holds NaN or infinity.")
    if is_audio(name, field) and options.round_audio:
        if not job.may_clip and (peak := np.abs(values).max(initial=0)) > 1:
            raise UsageError(
                f"its audio reaches {peak:.6g}, but Kaldi's 16-bit WAV holds only -1 to 1. Make it "
                "quieter, or pass ",
                Option("round_audio", True),
                " to have it clipped.",
            )
        values = np.round(values * 2**15).clip(-(2**15), 2**15 - 1) / np.float32(2**15)
    if (name, options.features) != ("features", "float16") or values.dtype.kind != "f":
        return values
    try:
        return cast(values, np.dtype(np.float16))
    except DataError as error:  # The option is at fault, so the record is not one to drop.
        raise UsageError(f"of its features, {error}") from None
