"""Transforms that regroup a field's rows, or add their neighbours' values to them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import require_int
from agnostic_loader.execution.common import clamped_rows
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Contract

_VALUES_AT_ONCE = 2**18


@dataclasses.dataclass(frozen=True, repr=False)
class Frame(BuiltIn):
    """Cuts a field into overlapping windows, which go on a new axis.

    A field of (T, ...) becomes `(1 + (T - size) // hop, size, ...)`. Samples or frames at the end
    that fill no window are left out.

    Args:
        size: The length of a window, in samples for audio and in frames for features.
        hop: The distance from one window's start to the next, in the same unit.
        field: The field to cut. By default it is the primary field: `features`, or else the one
            with the lowest rate.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Crop(seconds=1), al.Frame(400, 160))
        >>> corpus[0]["audio"].shape
        (98, 400)
    """

    stored_order = "size hop field"

    size: int
    hop: int
    _: dataclasses.KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        require_int("size", self.size)
        require_int("hop", self.hop)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        new = old.resized(
            lambda rows: np.maximum(0, (rows - self.size) // self.hop + 1),
            shape=(self.size, *old.shape),
            rate=_slower(old, self.hop),
        )
        return Contract(schema.with_field(self.field or schema.primary, new))

    def prepare(self, records: Records) -> None:
        name = self.field or records.schema.primary
        records[name] = _Windows(records[name], self.size, self.hop)


class _Windows(Mapper):
    def __init__(self, source: Operation, size: int, hop: int) -> None:
        counts = np.maximum(0, (source.lengths - size) // hop + 1)
        super().__init__(source, counts, (size, *source.row_shape))
        self._size, self._hop = size, hop

    def needs(self, spans: Spans) -> Spans:
        stops = (spans.stops - 1) * self._hop + self._size
        return Spans(spans.records, spans.starts * self._hop, stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        windows = sliding_window_view(values.padded(), self._size, axis=1)[:, :: self._hop]
        out.padded()[...] = np.moveaxis(windows, -1, 2)


@dataclasses.dataclass(frozen=True, repr=False)
class Stack(BuiltIn):
    """Joins every `n` frames into one wide frame, so that (T, D) becomes (T // n, n * D).

    The frame rate falls by the factor `n`. Frames that are left over at the end are dropped.

    Args:
        n: The number of frames to join.
        field: The field to stack.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> corpus[0]["features"].shape, corpus.map(al.Stack(3))[0]["features"].shape
        ((140, 80), (46, 240))
    """

    stored_order = "n field"

    n: int
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("n", self.n)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        width = self.n * math.prod(old.shape)
        new = old.resized(lambda rows: rows // self.n, shape=(width,), rate=_slower(old, self.n))
        return Contract(schema.with_field(self.field, new))

    def prepare(self, records: Records) -> None:
        records[self.field] = _Stacked(records[self.field], self.n)


class _Stacked(Mapper):
    """Stacked frames have the same bytes as unstacked ones, so the source writes them in place."""

    computes = False

    def __init__(self, source: Operation, n: int) -> None:
        super().__init__(source, source.lengths // n, (n * math.prod(source.row_shape),))
        self._n = n

    def needs(self, spans: Spans) -> Spans:
        return Spans(spans.records, spans.starts * self._n, spans.stops * self._n)

    def input_buffer(self, needed: Spans, out: Ragged) -> Ragged:
        unstacked = out.values.reshape(len(out.values) * self._n, *self.source.row_shape)
        return Ragged(unstacked, out.offsets * self._n, needed, out.stride * self._n)


@dataclasses.dataclass(frozen=True, repr=False)
class Splice(BuiltIn):
    """Joins each frame with its neighbours, so that (T, D) becomes (T, (2 * context + 1) * D).

    The first and last frames are repeated to give context at the edges.

    Args:
        context: The number of neighbouring frames on each side.
        by_coefficient: The order of the columns. If False, whole frames follow each other. If True,
            all values of the first coefficient come first, then those of the second, and so on.
        field: The field to splice.

    Examples:
        >>> al.synthetic_corpus().map(al.Mfcc(13), al.Splice(5))[0]["features"].shape
        (140, 143)
    """

    stored_order = "context by_coefficient field"

    context: int
    by_coefficient: bool = False
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("context", self.context, 0)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        width = (2 * self.context + 1) * math.prod(old.shape)
        return Contract(schema.with_field(self.field, dataclasses.replace(old, shape=(width,))))

    def prepare(self, records: Records) -> None:
        source, copies = records[self.field], 2 * self.context + 1
        records[self.field] = _FromNeighbours(source, self.context, copies, self._splice)

    def _splice(self, shifted: list[Array], out: Array) -> None:
        frames = out.shape[:2]
        if self.by_coefficient:
            np.stack(shifted, axis=3, out=out.reshape(*frames, -1, len(shifted)))
        else:
            np.concatenate(shifted, axis=2, out=out)


@dataclasses.dataclass(frozen=True, repr=False)
class Deltas(BuiltIn):
    """Appends time derivatives, as Kaldi's `add-deltas` does: (T, D) to (T, (order + 1) * D).

    Args:
        order: The highest derivative. 1 appends deltas, and 2 also appends delta-deltas.
        window: The number of frames on each side from which a first derivative is computed.
        field: The field to extend.

    Examples:
        >>> al.synthetic_corpus().map(al.Mfcc(13), al.Deltas())[0]["features"].shape
        (140, 39)
    """

    stored_order = "order window field"

    order: int = 2
    window: int = 2
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("order", self.order)
        require_int("window", self.window)

    def contract(self, schema: Schema) -> Contract:
        old = schema.varying(self.field)
        width = (self.order + 1) * math.prod(old.shape)
        new = dataclasses.replace(old, shape=(width,), dtype="float32")
        return Contract(schema.with_field(self.field, new))

    def prepare(self, records: Records) -> None:
        source, reach = records[self.field], self.order * self.window
        records[self.field] = _FromNeighbours(
            source, reach, self.order + 1, self._differentiate, np.float32
        )

    def _differentiate(self, shifted: list[Array], out: Array) -> None:
        out[...] = 0
        for kernel, result in zip(
            self._kernels, np.split(out, self.order + 1, axis=2), strict=True
        ):
            for weight, values in zip(kernel, shifted, strict=True):
                if weight:
                    result += weight * values

    @forks.cached_property
    def _kernels(self) -> list[Array]:
        # Each order's kernel acts on the original rows; a delta of deltas differs at the edges.
        steps = np.arange(-self.window, self.window + 1)
        kernels = [np.ones(1)]
        for _ in range(self.order):
            kernels.append(np.convolve(kernels[-1], steps / (steps @ steps)))
        longest = len(kernels[-1])
        return [np.pad(k, (longest - len(k)) // 2).astype(np.float32) for k in kernels]


class _FromNeighbours(Mapper):
    """Widens each frame `copies` times, by calling `join` on the `reach` frames on each side.

    `join` gets the frames shifted by -reach to reach, each (records, frames, width), and fills its
    second argument.
    """

    def __init__(
        self,
        source: Operation,
        reach: int,
        copies: int,
        join: Callable[[list[Array], Array], None],
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(source, row_shape=(copies * math.prod(source.row_shape),), dtype=dtype)
        self._reach, self._join = reach, join

    def needs(self, spans: Spans) -> Spans:
        stops = np.minimum(spans.stops + self._reach, self.lengths[spans.records])
        return Spans(spans.records, np.maximum(0, spans.starts - self._reach), stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        # Joining makes many passes, so it takes few records at a time.
        size, reach = max(1, _VALUES_AT_ONCE // out.padded()[0].size), self._reach
        for first in range(0, len(out.offsets), size):
            some = slice(first, first + size)
            result = out[some].padded()
            count = result.shape[1]
            wide = clamped_rows(values[some], out.spans.starts[some] - reach, count + 2 * reach)
            wide = wide.reshape(*wide.shape[:2], -1)
            self._join([wide[:, shift : shift + count] for shift in range(2 * reach + 1)], result)


def _slower(field: Field, factor: int) -> object:
    return None if field.rate is None else field.rate / factor
