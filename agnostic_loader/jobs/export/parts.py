"""One task of an export: a shard's files, and its part of the index."""

import abc
import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.pipeline import read_records
from agnostic_loader.jobs.export.job import Job, is_audio
from agnostic_loader.messages import Option
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.sources.containers.indexes import INDEX_KEY
from agnostic_loader.storage.writing import written_whole

PARTS = "parts"
Numbers = dict[str, tuple[int, ...]]
"""For each array of a record, its values of the target's `numbers`."""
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
    """The format version that first had it. An earlier release then asks to be upgraded."""
    numbers: tuple[str, ...] = ("offset",)
    """What the index keeps of where an array lies."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def check(self, record: Record) -> None:  # noqa: B027
        """Raises for a record that this format cannot hold."""

    @abc.abstractmethod
    def files(self, shard: int) -> list[str]:
        """A shard's names in the export's folder."""

    @abc.abstractmethod
    def writer(self, partials: dict[str, Path]) -> contextlib.AbstractContextManager[Add]:
        """Writes a shard's files to these temporary paths."""

    @abc.abstractmethod
    def reader(self, shard: int) -> Read:
        """Reads from a shard that has been written."""

    @abc.abstractmethod
    def finish(self, parts: Iterable[Part]) -> None:
        """Writes the index of all shards."""


def part_name(shard: int) -> str:
    return f"{PARTS}/{shard:05}.parquet"


def write_shard(target: Target, shard: int) -> None:
    job, faults = target.job, list[str]()
    provenance = job.provenance(shard)  # First, so that a file which changes meanwhile shows.
    with contextlib.ExitStack() as files:
        partials = {n: files.enter_context(written_whole(job.path(n))) for n in target.files(shard)}
        with target.writer(partials) as add:
            records = _readable(job, stored_records(target, shard), faults)
            rows = [_write(target, row, record, add) | {"shard": shard} for row, record in records]
        sizes = {name: os.path.getsize(partial) for name, partial in partials.items()}
        about = {"export": job.fingerprint, "sizes": sizes, "faults": faults}
        # The part goes first, so that a shard which has appeared is never written again.
        table = pa.Table.from_pylist(rows, _index_schema(target))
        write_part(target, shard, table, about | {"provenance": provenance})


def write_part(target: Target, shard: int, table: pa.Table, about: dict[str, Any]) -> None:
    with parquet_writer(target, part_name(shard)) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({INDEX_KEY: json.dumps(about)})


@contextlib.contextmanager
def parquet_writer(target: Target, name: str) -> Iterator[Any]:
    from pyarrow import parquet  # Few programs need it, and it takes time to import.

    options = {"compression": "zstd", "write_page_checksum": True}
    with (
        written_whole(target.job.path(name)) as partial,
        parquet.ParquetWriter(partial, _index_schema(target), **options) as writer,
    ):
        yield writer


def _index_schema(target: Target) -> pa.Schema:
    job, numbers = target.job, (*target.numbers, "rows", "length", "least")
    types = {"id": pa.large_string(), "shard": pa.int32()}
    for column, dtype in job.columns.items():
        types[f"column/{column}"] = pa.from_numpy_dtype(dtype) if dtype else pa.large_string()
    for field in job.arrays:
        types |= {f"{field}/{key}": pa.int64() for key in numbers}
        types[f"{field}/rate"] = pa.float64()
    return pa.schema(types)


def stored_records(target: Target, shard: int) -> Iterator[tuple[int, Record | DataError]]:
    """A shard's rows of the corpus, each with its record as the export stores it, or its fault."""
    job, rows = target.job, target.job.rows(shard)
    for row, record in zip(rows.tolist(), read_records(job.view, rows), strict=True):
        try:
            if not isinstance(record, DataError):
                _check_keys(job, record)
                record |= {name: _stored(job, name, record) for name in job.arrays}
                record |= {n: _listed(n, record.get(n), kind) for n, kind in job.columns.items()}
                target.check(record)
        except (DataError, UsageError) as error:
            if not isinstance(blamed := job.view.schema.blame(row, error), DataError):
                raise blamed from None
            record = blamed
        yield row, record


def _readable(
    job: Job, records: Iterable[tuple[int, Record | DataError]], faults: list[str]
) -> Iterator[tuple[int, Record]]:
    for row, record in records:
        if not isinstance(record, DataError):
            yield row, record
        elif job.options.on_error == "drop":
            faults.append(str(record))
        else:
            drop = Option("on_error", "drop")
            raise DataError(record, " With ", drop, ", the export leaves bad records out.")


def _check_keys(job: Job, record: Record) -> None:
    """The first record shows what a function adds."""
    known = {"id", *job.columns, *job.arrays}
    new = [
        n for n, v in record.items() if n not in known and isinstance(v, str | Number | np.ndarray)
    ]
    lacking = [n for n in (*job.arrays, *job.scalars) if n not in record]
    if odd := new + lacking:
        raise UsageError(f"a function adds {odd[0]!r} to some records, but not to all.")


def _listed(name: str, value: Any, dtype: np.dtype[Any] | None) -> Any:
    if dtype is None:
        return None if value is None else (json.dumps if type(value) is list else str)(value)
    try:
        return cast(np.asarray(value), dtype).item()
    except (DataError, ValueError, TypeError) as error:
        raise UsageError(f"its {name!r} cannot be stored: {error}") from None


def _stored(job: Job, name: str, record: Record) -> Array:
    field, options = job.arrays[name], job.options
    values = cast(np.asarray(record.get(name, ())), np.dtype(field.dtype))
    if (values.shape if field.lengths is None else values.shape[1:]) != field.shape:
        raise UsageError(f"its {name!r} is {values.shape}, but that of other records is {field}.")
    if is_audio(name, field) and options.round_audio:
        if not np.isfinite(values).all():
            raise DataError("its audio holds NaN or infinity.")
        values = np.round(values * 2**15).clip(-(2**15), 2**15 - 1) / np.float32(2**15)
    if (name, options.features) != ("features", "float16") or values.dtype.kind != "f":
        return values
    with np.errstate(over="ignore"):
        halved = values.astype(np.float16)
    if (lost := values[np.isinf(halved) & np.isfinite(values)]).size:
        raise UsageError(f"its features hold {lost[0]:g}, which is too large for float16.")
    return halved


def _write(target: Target, row: int, record: Record, add: Add) -> dict[str, Any]:
    """The record's row of the index."""
    job, places = target.job, add(row, record)
    listed, applied = {"id": record["id"]}, job.view.applied
    listed |= {f"column/{name}": record[name] for name in job.columns}
    for name, field in job.arrays.items():
        rows = length = least = len(record[name])
        # A random length is now known. An estimated one keeps its bounds, and so the same plans.
        if field.lengths is not None and not (applied.moved_in_time or applied.runs_user_code):
            length, least = int(field.upper[row]), min(rows, int(field.lower[row]))
        numbers = {"rows": rows, "length": length, "least": least, "rate": job.rate(name, row)}
        numbers |= zip(target.numbers, places[name], strict=True)
        listed |= {f"{name}/{key}": value for key, value in numbers.items()}
    return listed
