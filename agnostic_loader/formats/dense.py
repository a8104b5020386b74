"""Uncompressed row-major arrays, which is what most formats hold after their header."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Places
from agnostic_loader.schema.dtypes import batch_dtype
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import File, most_files_together, opened_briefly
from agnostic_loader.storage.ranges import read_ranges


class Dense(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def checked(self, file: File) -> "Dense":
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.offset + size > file.size:
            file.require(self.offset, size, f"the {format_shape(self.shape)} array")
        return self

    def header(self) -> Header:
        return Header(self.shape[0], self.shape[1:], batch_dtype(self.dtype).name)

    def read(self, file: File, start: int, stop: int, out: Array | None = None) -> Array:
        shape = (stop - start, *self.shape[1:])
        if out is None or out.dtype != self.dtype or out.shape != shape:
            out = np.empty(shape, self.dtype)
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        return file.fill(out, self.offset + start * row_bytes)

    def shaped_as(self, place: Place, file: File) -> "Dense":
        """This array in the shape that the index expects. Only a vector may be reshaped."""
        expected = (place.rows, *place.row_shape)
        if self.shape == expected:
            return self
        if (len(self.shape) > 1 and place.rows) or self.shape[0] != math.prod(expected):
            raise shape_mismatch(file, self.shape, expected)
        return self._replace(shape=expected)


def read_with_headers(
    descriptors: list[int], offsets: Array, rows: Array, expected: list[bytes], out: Ragged
) -> list[bool]:
    """Fills `out` from uncompressed arrays of `rows` rows, each after its `expected` header.

    Returns whether each span's header and size were as expected. No span may be empty.
    """
    sizes, targets, row_bytes = list(map(len, expected)), out.byte_views(), out.values.strides[0]
    headers, firsts = [memoryview(bytearray(size)) for size in sizes], offsets + sizes
    at = offsets.tolist() + (firsts + out.spans.starts * row_bytes).tolist()
    buffers, wanted = headers + targets, sizes + (out.spans.lengths * row_bytes).tolist()
    if out.spans.stops.tolist() != rows.tolist():  # The last byte shows a file that is cut short.
        at += (firsts + rows * row_bytes - 1).tolist()
        buffers += [memoryview(bytearray(1))] * len(rows)
        wanted += [1] * len(rows)
    counts = read_ranges(descriptors * (len(at) // len(rows)), at, buffers)
    if counts == wanted and [header.obj for header in headers] == expected:
        return [True] * len(rows)
    return [
        header.obj == expected[n] and counts[n :: len(rows)] == wanted[n :: len(rows)]
        for n, header in enumerate(headers)
    ]


def read_files_with_headers(places: Places, expected: list[bytes], out: Ragged) -> list[bool]:
    """As `read_with_headers`, but opens the files too. It skips those with an empty header."""
    lengths = out.spans.lengths.tolist() if math.prod(places.row_shape) else [0] * len(expected)
    is_read = [bool(header and length) for header, length in zip(expected, lengths, strict=True)]
    for is_wanted, some in runs(is_read, most_files_together()):
        if is_wanted:
            with opened_briefly(places.paths[some]) as descriptors:
                offsets, rows = places.offset[some], places.rows[some]
                found = read_with_headers(descriptors, offsets, rows, expected[some], out[some])
            is_read[some] = found
    return is_read


def runs(values: Sequence[int], longest: int) -> list[tuple[int, slice]]:
    """Each run of equal values, in slices of at most `longest`, with its value."""
    found, start = [], 0
    for value, alike in itertools.groupby(values):
        stop = start + len(list(alike))
        found += [(value, slice(n, min(n + longest, stop))) for n in range(start, stop, longest)]
        start = stop
    return found


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{size:,}" for size in shape) or "single-value"


def shape_mismatch(where: object, found: tuple[int, ...], expected: tuple[int, ...]) -> DataError:
    return DataError(
        f"{where} holds a {format_shape(found)} array, but the index says "
        f"{format_shape(expected)}. "
        "Correct or remove the stated frame count; if the file has changed, open the corpus again."
    )


@dataclasses.dataclass(frozen=True)
class Raw(Format):
    """Headerless arrays, whose width and type the user states."""

    dim: int
    dtype: str = "<f4"

    def probe(self, place: Place) -> Header:
        return self._layout(File(place.path)).header()

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file = File(place.path)
        return self._layout(file).shaped_as(place, file).read(file, start, start + len(out), out)

    def _layout(self, file: File) -> Dense:
        dtype = np.dtype(self.dtype)
        rows, spare = divmod(file.size, self.dim * dtype.itemsize)
        if spare:
            raise DataError(
                f"{file} has {file.size:,} bytes, which is not a whole number of rows of "
                f"{self.dim} {dtype.name} values. Check dim=, or whether the file has a header."
            )
        return Dense(0, (rows, self.dim), dtype)
