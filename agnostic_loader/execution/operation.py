"""Operations, and `run`, which executes a chain of them for many records.

An operation stands for one field of a request's records, after some step. It knows their lengths
and has made its random choices, but holds no values. Each field is a chain: a `Reader`, and then
`Mapper`s that each make values from those of the operation before. For example: read from an
archive, crop, normalise, mask. An operation may also take rows from `others`, which are chains too.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.errors import DataError
from agnostic_loader.execution.request import Request
from agnostic_loader.schema.ragged import ALL, Ragged, Spans

# Records go through a chain in groups, so that each operation finds its input in the CPU's last
# cache. Smaller groups would fit a faster cache, but lose more than that in Python.
_GROUP_BYTES = 2**23
# A chain that only reads gains nothing from the cache. Its groups just let a run be cancelled.
_READ_ONLY_GROUP_BYTES = 2**24
# NumPy copies rows that are shorter than its ufunc buffer into that buffer, which is slow.
_UFUNC_BUFFER_VALUES = 1024

Missing = dict[int, int]
"""For each record that ended before its estimated length, how many of the wanted rows it lacks."""


class Operation:
    computes: ClassVar[bool] = True
    """Whether this operation computes on values. If so, each `Ragged` that it gets has `padded()`,
    and no span is empty. If not, it only reads values or renumbers rows, in any `Ragged`."""

    def __init__(
        self, request: Request, lengths: Array, row_shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.request, self.row_shape = request, row_shape
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.lengths = lengths
        """Each record's rows. Where they are only stated or estimated, the upper bound."""
        self.min_lengths: Array | None = None
        """Each record's rows that are certain to exist. None if all `lengths` are exact."""
        self.title = request.execution.stopwatch.title
        """The label under which `agnostic-loader bench` reports its time."""

    @property
    def lower(self) -> Array:
        return self.lengths if self.min_lengths is None else self.min_lengths

    def others(self, spans: Spans) -> Sequence[tuple["Operation", Spans]]:
        """The other chains from which `spans` are made, each with the rows that are needed."""
        return ()

    def with_header_lengths(self) -> "Operation":
        """This operation with the lengths that files' headers give, where metadata stated them."""
        return self

    def scratch(self, spans: Spans) -> Ragged:
        """Memory for `spans` of this operation's values, each padded to the longest."""
        count, stride = spans.records.size, max(spans.lengths.tolist())
        values = self.request.execution.pool.empty((count * stride, *self.row_shape), self.dtype)
        return Ragged(values, np.arange(count) * stride, spans, stride)


class Reader(Operation, abc.ABC):
    """The start of a chain. It reads files or memory, or combines its `others` by running them."""

    computes = False

    @abc.abstractmethod
    def read(self, out: Ragged) -> Missing | None:
        """Fills `out`, and reports each bad record to `request.fail`."""

    def expect(self, spans: Spans) -> None:
        """Called by `announce`, to say that `spans` will be read."""


class Mapper(Operation):
    """Makes values from its source's. By default it keeps their lengths, row shape and type."""

    in_place: ClassVar[bool] = False
    """Whether `apply` gets the same memory as input and output, if their types agree."""

    def __init__(
        self,
        source: Operation,
        lengths: Array | None = None,
        row_shape: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            source.request,
            source.lengths if lengths is None else lengths,
            source.row_shape if row_shape is None else row_shape,
            source.dtype if dtype is None else dtype,
        )
        self.source = source

    def needs(self, spans: Spans) -> Spans:
        """The rows of the source from which `spans` are made."""
        return spans

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        """Where the source is to put the rows `needed` for `out`."""
        if self.in_place and self.dtype == self.source.dtype:
            return out.holding(needed)
        return self.source.scratch(needed)

    def apply(self, values: Ragged, out: Ragged) -> None:
        """Computes `out` from the source's `values`. No record's result may depend on another."""
        raise NotImplementedError


def run(operation: Operation, out: Ragged) -> Missing:
    """Fills `out` with the rows that its spans name. A failed record's rows are undefined."""
    if operation.request.execution.is_dry_run:  # It leaves all rows undefined.
        announce(operation, out.spans)
        return {}
    mappers, reader = _chain(operation)
    computes = reader.computes or any(mapper.computes for mapper in mappers)
    out = out[operation.request.not_failed(out.spans.records)]
    if computes:
        out = out[out.spans.lengths > 0]
    if not (count := out.offsets.size):
        return {}

    # The backward pass, for all records at once: which rows does each operation have to give?
    spans = [out.spans]
    for mapper in mappers:
        spans.append(mapper.needs(spans[-1]))

    largest = max(map(_largest_bytes, (*mappers, reader), spans))
    size = max(1, (_GROUP_BYTES if computes else _READ_ONLY_GROUP_BYTES) // largest)
    size = -(-count // -(-count // size))  # Groups of one size can share their memory.
    missing: Missing = {}
    for first in range(0, count, size):
        stop_if_cancelled()
        group = slice(first, first + size) if size < count else ALL
        target = result = out[group]
        if computes and not target.stride:
            result = operation.scratch(target.spans)
        missing |= _forward(mappers, reader, [each[group] for each in spans[1:]], result)
        if result is not target:
            target.copy_from(result)
    for record in missing if operation.min_lengths is None else ():
        operation.request.fail(record, DataError("it ends earlier than it did. It is damaged."))
    return missing


def announce(operation: Operation, spans: Spans) -> None:
    """The backward pass alone, which tells each reader what will be asked of it.

    Remote bytes can then be fetched ahead, and a field and its copy can be read together.
    """
    if not (spans := spans[spans.lengths > 0]).records.size:
        return
    mappers, reader = _chain(operation)
    for each in (*mappers, reader):
        for other in each.others(spans):
            announce(*other)
        if isinstance(each, Mapper):
            spans = each.needs(spans)
    reader.expect(spans)


def read_arrays(operation: Operation, spans: Spans | None = None) -> list[Array]:
    """The rows that exist of `spans`, by default of all records, in arrays that may be changed."""
    spans = spans or Spans.whole(operation.lengths)
    out = Ragged.end_to_end(spans, operation.row_shape, operation.dtype)
    if not (missing := run(operation, out)):
        return out.arrays()
    pairs = zip(out.arrays(), spans.records.tolist(), strict=True)
    return [values[: len(values) - missing.get(record, 0)] for values, record in pairs]


def _chain(operation: Operation) -> tuple[list[Mapper], Reader]:
    """The mappers from last to first, and the reader that feeds the first."""
    mappers = []
    while isinstance(operation, Mapper):
        mappers.append(operation)
        operation = operation.source
    assert isinstance(operation, Reader)
    return mappers, operation


def _forward(mappers: list[Mapper], reader: Reader, needed: list[Spans], out: Ragged) -> Missing:
    """The forward pass for one group. Where all mappers work in place, only `out` is touched."""
    time, buffers, steps = reader.request.execution.stopwatch.time, [out], []
    for mapper, spans in zip(mappers, needed, strict=True):
        buffers.append(mapper.input_buffer(spans, buffers[-1]))
        if mapper.computes:
            steps.append((mapper, buffers[-1], buffers[-2]))
    missing = time(reader.title, reader.read, buffers[-1])
    if steps:
        with np.errstate(all="ignore"):  # Padding may hold NaN or infinity.
            np.setbufsize(_UFUNC_BUFFER_VALUES)  # `errstate` restores the size when it exits.
            for mapper, values, result in reversed(steps):
                time(mapper.title, mapper.apply, values, result)
    return missing or {}


def _largest_bytes(operation: Operation, spans: Spans) -> int:
    rows: int = max(spans.lengths.tolist())
    return max(1, rows * math.prod(operation.row_shape) * operation.dtype.itemsize)
