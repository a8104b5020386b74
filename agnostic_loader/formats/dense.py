"""Uncompressed row-major arrays, which is what most formats hold after their header."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Places
from agnostic_loader.schema.dtypes import batch_dtype
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import OPEN_FLAGS, File

PCM_SCALE = np.float32(2**-15)
BYTES_WORTH_A_CALL = 2**12
_MOST_READ_WITH_HEADER = 2**16
"""If the header is another, these bytes were read in vain."""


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


def table_of(
    places: Places, header_sizes: ArrayLike, out: Ragged, descriptors: list[int] | None
) -> Array:
    """Seven rows of integers, in which a loop over many records finds what it needs of each.

    A descriptor of -1 asks it to open the path, and a header's size of 0 to leave the record out.
    """
    table, spans = np.empty((7, len(places.paths)), np.int64), out.spans
    table[0], table[1], table[2] = descriptors or -1, places.offset, header_sizes
    table[3:] = places.rows, spans.starts, spans.stops, out.offsets
    return table


def read_with_headers(
    places: Places,
    headers: list[bytes],
    out: Ragged,
    *,
    is_pcm: bool = False,
    descriptors: list[int] | None = None,
) -> list[bool]:
    """Fills `out` from uncompressed arrays, each after its expected header, unless that is empty.

    It opens local files, unless it gets their `descriptors`. With `is_pcm`, it scales 16-bit
    samples to floats. Returns whether each array was as expected, all there and, if the engine is
    Numba, finite.
    """
    table = table_of(places, list(map(len, headers)), out, descriptors)
    width, paths = 2 if is_pcm else out.values.strides[0], "\0".join([*places.paths, ""])
    if not (places.is_compiled and paths.count("\0") == len(headers)):
        reads = zip(places.paths, headers, out.arrays(), table.T.tolist(), strict=True)
        return [bool(read[1]) and _read_one(*read, width, is_pcm) for read in reads]
    with forks.postponed:
        from agnostic_loader.formats import compiled

    joined = (np.frombuffer(each, np.uint8) for each in (b"".join(headers), os.fsencode(paths)))
    is_float, memory = out.values.dtype.kind in "fc", out.values.reshape(-1).view(np.uint8)
    found: list[bool] = compiled.read_dense(
        table, *joined, width, is_pcm, is_float, memory
    ).tolist()
    return found


def _read_one(
    path: str, header: bytes, out: Array, numbers: list[int], width: int, is_pcm: bool
) -> bool:
    given, offset, size, rows, start, stop, _ = numbers
    file, values = given, np.empty(len(out), "<i2") if is_pcm else out
    before, after = start * width, (rows - stop) * width
    try:
        file = os.open(path, OPEN_FLAGS) if given < 0 else given
        # Each call hands the GIL to another thread, so a short array takes only one.
        if before + after < BYTES_WORTH_A_CALL and values.nbytes <= _MOST_READ_WITH_HEADER:
            parts = bytearray(size), bytearray(before), values.data, bytearray(after)
            is_good = os.preadv(file, parts, offset) == size + rows * width and parts[0] == header
        else:
            is_good = os.pread(file, size, offset) == header
            if is_good and not start < stop == rows:  # The last byte shows a cut file.
                is_good = bool(os.pread(file, 1, offset + size + rows * width - 1))
            if is_good and values.size:
                is_good = os.preadv(file, [values.data], offset + size + before) == values.nbytes
    except (OSError, ValueError):
        return False
    finally:
        if file != given:
            os.close(file)
    if is_good and is_pcm:
        np.multiply(values, PCM_SCALE, out=out)
    return is_good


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
