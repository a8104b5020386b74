"""Reading planned records straight into the arrays of a batch."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, Batch, Record, Shapes
from agnostic_loader.corpus.mapped import HOW_TO_DECLARE
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import Reading
from agnostic_loader.loader.buffers import BufferPool
from agnostic_loader.loader.bulk import pad_rows, read_stored
from agnostic_loader.loader.contents import BOOKKEEPING, Contents, refuse_reserved_names
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Field

Room = Callable[[str, Any, int], Array]
"""Given a field, a slot and a length, the part of the batch for those rows and their padding."""

_Copy = tuple[str, Rows, Array]

_RECORDS_STAGED = 64


class Abandoned(BaseException):
    """Nobody waits for this batch any more."""


@dataclasses.dataclass
class Workshop:
    """What the steps of one run share."""

    buffers: BufferPool = dataclasses.field(default_factory=BufferPool)
    abandoned: threading.Event = dataclasses.field(default_factory=threading.Event)

    def go_on(self) -> None:
        if self.abandoned.is_set():
            raise Abandoned


@dataclasses.dataclass
class BatchReader:
    """Reads the records of one step, and keeps count of what went wrong.

    Records are staged in groups, and then read. A read pushes the interpreter out of the CPU's
    cache, so bookkeeping between reads would take several times as long.
    """

    contents: Contents
    records: Array
    occurrences: Array | None
    reading: Reading
    workshop: Workshop = dataclasses.field(default_factory=Workshop)
    skipped: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    _staged: list[tuple[Any, int, list[_Copy]]] = dataclasses.field(default_factory=list)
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
        return {name: self.workshop.buffers.empty(*shape) for name, shape in shapes.items()}

    def attempt(self, member: int, use: Callable[..., None], *arguments: Any) -> bool:
        """Calls `use` with the plan's record `member` and its row. False if it was skipped."""
        self.workshop.go_on()
        row, reading = self.records.item(member), self.reading
        if self.occurrences is not None:
            reading = reading.varied(self.occurrences.item(member))
        try:
            use(self.contents.view.read(row, reading), row, *arguments)
        except Exception as error:
            self._skip_or_raise(row, error)
            return False
        return True

    def read_located(self, batch: Batch, members: Array) -> bool:
        """Fills the batch with these records and then filler, if no record needs a transform.

        False otherwise, and on any fault, which staging the records one by one will name.
        """
        view, rows, count = self.contents.view, self.records[members], len(members)
        if not count or (located := view.locate(rows)) is None:
            return False
        for name, field in view.schema.fields.items():
            if isinstance(values := located[name], np.ndarray):
                batch[name][:count] = values
                continue
            batch[f"{name}_lengths"][:count] = lengths = field.upper[rows].tolist()
            if not all(lengths):
                return False
            try:
                read_stored(values, lengths, batch[name][:count], self.workshop.go_on)
            except Exception:
                return False
            pad_rows(batch[name][:count], lengths, self.contents.pad.get(name, 0))
        batch["index"][:count] = rows
        if count < len(batch["index"]):
            self.clear(batch, slice(count, None), batch)
        return True

    def stage(self, batch: Batch, slot: Any, member: int, room: Room) -> bool:
        """Puts a record at `slot`, with each varying field where `room` says, as `attempt`."""
        if len(self._staged) >= _RECORDS_STAGED:
            self._read_staged(batch)
        return self.attempt(member, self._stage, batch, slot, room)

    def clear(self, batch: Batch, slot: Any, names: Iterable[str]) -> None:
        for name in names:
            batch[name][slot] = -1 if name == "index" else self.contents.pad.get(name, 0)

    def finish(self, batch: Batch, global_count: int) -> Batch:
        self._read_staged(batch)
        for name, field in self.contents.added_fields().items():
            shape = (*batch["index"].shape, *field.shape)
            batch[name] = self.workshop.buffers.empty(shape, np.dtype(field.dtype))
            self.clear(batch, ..., [name])
        for slot, added in self._added:
            for name, values in added.items() if batch["index"][slot] >= 0 else ():
                batch[name][slot] = values
        np.greater_equal(batch["index"], 0, out=batch["valid"])
        np.divide(batch["valid"], np.float32(global_count), out=batch["weight"])
        return batch

    def _stage(self, record: Record, row: int, batch: Batch, slot: Any, room: Room) -> None:
        view, copies, varying = self.contents.view, [], []
        for name, field in view.schema.fields.items():
            value = record[name]
            if field.lengths is not None:
                if value.sure != field.lengths.item(row):
                    check_length(name, value, field, row)
                    value = value.settled()
                if not value.length and name == view.schema.primary:
                    raise DataError(f"its {name!r} has no rows: it is too short, or empty.")
                varying.append((name, value))
            elif isinstance(value, Rows):
                copies.append((name, value, batch[name][slot]))
            else:
                batch[name][slot] = value
        if view.history.runs_user_code:
            self._keep_added(slot, record)
        for name, value in varying:
            batch[name + "_lengths"][slot] = value.length
            copies.append((name, value, room(name, slot, value.length)))
        batch["index"][slot] = row
        self._staged.append((slot, row, copies))

    def _read_staged(self, batch: Batch) -> None:
        self._read_together(batch)
        for slot, row, copies in self._staged:
            self.workshop.go_on()
            try:
                for name, rows, target in copies:
                    if rows.length == len(target):
                        rows.read(target)
                    else:
                        rows.read(target[: rows.length])
                        target[rows.length :] = self.contents.pad.get(name, 0)
            except Exception as error:
                self._skip_or_raise(row, error)
                self._unstage(batch, slot, copies)
        self._staged.clear()

    def _read_together(self, batch: Batch) -> None:
        """Reads, and takes off the list, each field that its format reads faster in one go."""
        if not self._staged or not isinstance(first := self._staged[0][0], int):
            return
        stop, lists = self._staged[-1][0] + 1, [copies for _, _, copies in self._staged]
        for number, (name, some, _) in reversed(list(enumerate(lists[0]))):
            if some.stored() is None or self.contents.view.schema.fields[name].lengths is None:
                continue
            block, rows = batch[name][first:stop], [copies[number][1] for copies in lists]
            stored = [place for each in rows if (place := each.stored())]
            lengths = [each.length for each in rows]
            if len(stored) == len(block) and stored[0][0].read_together(stored, lengths, block):
                pad_rows(block, lengths, self.contents.pad.get(name, 0))
                for copies in lists:
                    del copies[number]

    def _unstage(self, batch: Batch, slot: Any, copies: list[_Copy]) -> None:
        for name, field in self.contents.view.schema.fields.items():
            self.clear(batch, slot, ["index", name if field.lengths is None else f"{name}_lengths"])
            if isinstance(slot, int):  # A packed row has other records too.
                self.clear(batch, slot, [name])
        for name, _, target in copies:
            target[...] = self.contents.pad.get(name, 0)

    def _skip_or_raise(self, row: int, error: Exception) -> None:
        blamed = self.contents.view.blame(row, error)
        if not (self.contents.skip and isinstance(error, DataError)):
            raise blamed
        self.skipped.append((row, str(blamed)))

    def _keep_added(self, slot: Any, record: Record) -> None:
        expected, found = self.contents.added_fields(record), self.contents.undeclared(record)
        formatted = [
            {name: str(field) for name, field in fields.items()} for fields in (found, expected)
        ]
        if formatted[0] != formatted[1]:
            raise UsageError(
                f"a function added {formatted[0]} to this record, but {formatted[1]} to another. What "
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
