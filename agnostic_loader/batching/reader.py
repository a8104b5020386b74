"""Reading planned records straight into the arrays of a batch."""

import dataclasses
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from agnostic_loader.corpus.mapped import HOW_TO_DECLARE
from agnostic_loader.corpus.view import Reading, View
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.formats.base import Array
from agnostic_loader.formats.dense import batch_dtype, cast
from agnostic_loader.records.rows import Record, Rows
from agnostic_loader.records.schema import Field

Batch = dict[str, Array]
Shapes = dict[str, tuple[tuple[Any, ...], np.dtype[Any]]]

BOOKKEEPING = {"index": np.dtype("int32"), "valid": np.dtype("bool"), "weight": np.dtype("float32")}
_ALIGNMENT = 64
_RECORDS_TRIED_FOR_SHAPES = 100


class Abandoned(BaseException):
    """Nobody waits for this batch any more."""


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """JAX adopts a buffer on this boundary without a copy."""
    buffer = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % _ALIGNMENT)


class Contents:
    """The fields of a loader's batches: the corpus's, and those that a user's function adds."""

    def __init__(self, view: View, pad: Mapping[str, float], *, skip: bool) -> None:
        self.view, self.pad, self.skip = view, pad, skip
        self._added: dict[str, Field] | None = None if view.history.runs_user_code else {}

    def added_fields(self, sample: Record | None = None) -> dict[str, Field]:
        """Only a record shows them: `sample`, or if none has been seen yet, the first one."""
        if self._added is None:
            self._added = self.undeclared(self._first_record() if sample is None else sample)
        return self._added

    def undeclared(self, record: Record) -> dict[str, Field]:
        schema, found = self.view.schema, {}
        for name, value in record.items():
            if name in schema.fields or isinstance(schema.columns.get(name), np.ndarray):
                continue
            values = value.read() if isinstance(value, Rows) else value
            if isinstance(values, np.ndarray | np.generic | int | float | list):
                values = np.asarray(values)
                if values.dtype.kind in "fiubc":
                    found[name] = Field(values.shape, batch_dtype(values.dtype))
        return found

    def _first_record(self) -> Record:
        rows = range(min(len(self.view.schema), _RECORDS_TRIED_FOR_SHAPES))
        for row in rows:
            try:
                return self.view.read(row, Reading.of())
            except Exception as error:
                if not isinstance(error, DataError) or row == rows[-1]:
                    raise self.view.blame(row, error)  # noqa: B904  `blame` sets the cause.
        return {}


@dataclasses.dataclass
class BatchReader:
    """Reads the records of one step, and keeps count of what went wrong."""

    contents: Contents
    records: Array
    occurrences: Array | None
    reading: Reading
    abandoned: threading.Event | None = None
    skipped: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    _added: list[tuple[Any, Record]] = dataclasses.field(default_factory=list)

    def shapes(self, rows: int, widths: Mapping[str, Any], slots: tuple[int, ...] = ()) -> Shapes:
        """`slots` is the further axis, if any, of what is one value for each record."""
        shapes: Shapes = {}
        for name, field in self.contents.view.schema.fields.items():
            inner = (widths[name],) if name in widths else slots
            shapes[name] = ((rows, *inner, *field.shape), np.dtype(field.dtype))
            if name in widths:
                shapes[f"{name}_lengths"] = ((rows, *slots), np.dtype("int32"))
        return shapes | {name: ((rows, *slots), dtype) for name, dtype in BOOKKEEPING.items()}

    def allocate(self, shapes: Shapes) -> Batch:
        return {name: aligned_empty(*shape) for name, shape in shapes.items()}

    def attempt(self, member: int, use: Callable[[Record, int], None]) -> bool:
        """Reads the plan's record `member` for `use`. False if it was unreadable, and skipped."""
        if self.abandoned is not None and self.abandoned.is_set():
            raise Abandoned
        row, reading, view = self.records.item(member), self.reading, self.contents.view
        if self.occurrences is not None:
            reading = reading.varied(self.occurrences.item(member))
        try:
            use(view.read(row, reading), row)
        except Exception as error:
            if not (self.contents.skip and isinstance(error, DataError)):
                raise view.blame(row, error)  # noqa: B904  `blame` sets the cause.
            self.skipped.append((row, str(view.blame(row, error))))
            return False
        return True

    def read_row(self, batch: Batch, position: int, member: int) -> bool:
        def use(record: Record, row: int) -> None:
            self.place(batch, position, record, row, lambda name: batch[name][position])

        return self.attempt(member, use)

    def place(
        self, batch: Batch, slot: Any, record: Record, row: int, room: Callable[[str], Array]
    ) -> None:
        """Puts a record at `slot`, and each varying field at the start of its `room`, padded."""
        schema = self.contents.view.schema
        for name, field in schema.fields.items():
            value = record[name]
            if field.lengths is None:
                batch[name][slot] = value.read() if isinstance(value, Rows) else value
                continue
            check_length(name, value, field, row)
            target = room(name)
            length = len(value.read(target[: value.length]))
            target[length:] = self.contents.pad.get(name, 0)
            batch[f"{name}_lengths"][slot] = length
            if not length and name == schema.primary:
                raise DataError(f"its {name!r} has no rows: the audio is too short, or empty.")
        if self.contents.view.history.runs_user_code:
            self._keep_added(slot, record)
        batch["index"][slot] = row

    def clear_row(self, batch: Batch, slot: Any) -> None:
        for name, values in batch.items():
            values[slot] = self.contents.pad.get(name, 0)
        batch["index"][slot] = -1

    def finish(self, batch: Batch, global_count: int) -> Batch:
        for name, field in self.contents.added_fields().items():
            batch[name] = aligned_empty(
                (*batch["index"].shape, *field.shape), np.dtype(field.dtype)
            )
            batch[name][...] = self.contents.pad.get(name, 0)
        for slot, added in self._added:
            for name, values in added.items():
                batch[name][slot] = values
        np.greater_equal(batch["index"], 0, out=batch["valid"])
        np.divide(batch["valid"], np.float32(global_count), out=batch["weight"])
        return batch

    def _keep_added(self, slot: Any, record: Record) -> None:
        expected, found = self.contents.added_fields(record), self.contents.undeclared(record)
        spelled = [
            {name: str(field) for name, field in fields.items()} for fields in (found, expected)
        ]
        if spelled[0] != spelled[1]:
            raise UsageError(
                f"a function added {spelled[0]} to this record, but {spelled[1]} to another. What "
                f"a plain function adds must have one shape and type. {HOW_TO_DECLARE}"
            )
        refuse_reserved_names(found, self.contents.view.schema.fields)
        added = {}
        for name, field in found.items():
            values = record[name].read() if isinstance(record[name], Rows) else record[name]
            added[name] = cast(np.asarray(values), np.dtype(field.dtype))
        self._added.append((slot, added))


def check_length(name: str, rows: Rows, field: Field, row: int) -> None:
    upper = field.upper.item(row)
    if rows.length > upper or (field.rate is None and rows.length < field.lower.item(row)):
        raise UsageError(
            f"{name!r} has {rows.length:,} rows, but {upper:,} were planned. A tokenizer must be "
            "deterministic, and text must be changed with with_column(), not by a function."
        )


def refuse_reserved_names(names: Mapping[str, Field], fields: Mapping[str, Field]) -> None:
    varying = [name for name, field in fields.items() if field.lengths is not None]
    derived = {f"{n}_{suffix}" for n in varying for suffix in ("lengths", "segments", "positions")}
    if taken := [name for name in names if name in BOOKKEEPING or name in derived]:
        raise UsageError(f"The batch has its own {taken[0]!r}. Give that field another name.")
