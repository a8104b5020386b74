"""Transforms that regroup a field's rows, or add their neighbours' values to them."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.errors import require_int
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.transforms.base import BuiltIn, Context, settled


@dataclasses.dataclass(frozen=True, repr=False)
class Frame(BuiltIn):
    """Windows of `size` rows, one every `hop`: (T, ...) to (1 + (T - size) // hop, size, ...).

        corpus.map(al.Frame(400, 160))  # audio (16000,) becomes (98, 400)

    `field` is by default the primary one. Rows that fill no window are left out.
    """

    size: int
    hop: int
    _: dataclasses.KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        require_int("size", self.size)
        require_int("hop", self.hop)

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        new = old.resized(
            lambda rows: np.maximum(0, (rows - self.size) // self.hop + 1),
            shape=(self.size, *old.shape),
            rate=_slower(old, self.hop),
        )
        return schema.with_field(self.field or schema.primary, new)

    def apply(self, record: Record, context: Context) -> Record:
        name = self.field or context.schema.primary
        rows = settled(record, name)

        def read(start: int, stop: int, out: Array | None) -> Array:
            values = rows.cut(start * self.hop, (stop - 1) * self.hop + self.size).read()
            framed: Array = values[
                np.arange(stop - start)[:, None] * self.hop + np.arange(self.size)
            ]
            return framed

        count = max(0, (rows.length - self.size) // self.hop + 1)
        record[name] = Rows(read, count, (self.size, *rows.row_shape))
        return record


@dataclasses.dataclass(frozen=True, repr=False)
class Stack(BuiltIn):
    """Joins every `n` frames into one and leaves out the rest: (T, D) to (T // n, n * D).

    corpus.map(al.Fbank(80), al.Stack(3))  # one second becomes (32, 240)
    """

    n: int
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("n", self.n)

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        width = self.n * math.prod(old.shape)
        new = old.resized(lambda rows: rows // self.n, shape=(width,), rate=_slower(old, self.n))
        return schema.with_field(self.field, new)

    def apply(self, record: Record, context: Context) -> Record:
        rows, n = settled(record, self.field), self.n
        width = n * math.prod(rows.row_shape)

        def read(start: int, stop: int, out: Array | None) -> Array:
            wanted = rows.cut(start * n, stop * n)
            if out is None:
                return wanted.read().reshape(stop - start, width)
            wanted.read(out.reshape(wanted.length, *rows.row_shape))
            return out

        record[self.field] = Rows(read, rows.length // n, (width,))
        return record


@dataclasses.dataclass(frozen=True, repr=False)
class Splice(BuiltIn):
    """Joins each frame with `context` frames on each side: (T, D) to (T, (2 * context + 1) * D).

        corpus.map(al.Splice(5))

    The first and last frames are repeated at the edges. With `by_coefficient`, each
    coefficient's course in time is contiguous, instead of each frame.
    """

    context: int
    by_coefficient: bool = False
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("context", self.context, 0)

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        width = (2 * self.context + 1) * math.prod(old.shape)
        return schema.with_field(self.field, dataclasses.replace(old, shape=(width,)))

    def apply(self, record: Record, context: Context) -> Record:
        def join(shifted: list[Array]) -> Array:
            return np.stack(shifted, axis=2 if self.by_coefficient else 1)

        rows = settled(record, self.field)
        record[self.field] = _from_neighbours(rows, self.context, 2 * self.context + 1, join)
        return record


@dataclasses.dataclass(frozen=True, repr=False)
class Deltas(BuiltIn):
    """Appends Kaldi's time derivatives up to `order`: (T, D) to (T, (order + 1) * D).

    corpus.map(al.Mfcc(13), al.Deltas())  # (T, 39)
    """

    order: int = 2
    window: int = 2
    _: dataclasses.KW_ONLY
    field: str = "features"

    def __post_init__(self) -> None:
        require_int("order", self.order)
        require_int("window", self.window)

    def declare(self, schema: Schema) -> Schema:
        old = schema.varying(self.field)
        width = (self.order + 1) * math.prod(old.shape)
        new = dataclasses.replace(old, shape=(width,), dtype="float32")
        return schema.with_field(self.field, new)

    def apply(self, record: Record, context: Context) -> Record:
        def join(shifted: list[Array]) -> Array:
            count, width = shifted[0].shape
            result = np.zeros((count, self.order + 1, width), np.float32)
            for order, kernel in enumerate(self._kernels):
                for weight, values in zip(kernel, shifted, strict=True):
                    if weight:
                        result[:, order] += weight * values
            return result

        rows = settled(record, self.field)
        record[self.field] = _from_neighbours(rows, self.order * self.window, self.order + 1, join)
        return record

    @functools.cached_property
    def _kernels(self) -> list[Array]:
        # Each order's kernel acts on the original rows; a delta of deltas differs at the edges.
        steps = np.arange(-self.window, self.window + 1)
        kernels = [np.ones(1)]
        for _ in range(self.order):
            kernels.append(np.convolve(kernels[-1], steps / (steps @ steps)))
        longest = len(kernels[-1])
        return [np.pad(k, (longest - len(k)) // 2).astype(np.float32) for k in kernels]


def _from_neighbours(
    rows: Rows, reach: int, copies: int, join: Callable[[list[Array]], Array]
) -> Rows:
    """Rows that `join` makes from copies of `rows` shifted by -reach to reach."""
    width = math.prod(rows.row_shape)

    def read(start: int, stop: int, out: Array | None) -> Array:
        first, count = max(0, start - reach), stop - start
        values = rows.cut(first, stop + reach).read().reshape(-1, width)
        if count:
            values = values.take(np.arange(start - reach, stop + reach) - first, 0, mode="clip")
        shifted = [values[shift : shift + count] for shift in range(2 * reach + 1)]
        return join(shifted).reshape(count, copies * width)

    return Rows(read, rows.length, (copies * width,))


def _slower(field: Field, factor: int) -> object:
    return None if field.rate is None else field.rate / factor
