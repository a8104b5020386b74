"""NumPy's .npy files, read in part and never unpickled."""

import functools
import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.base import Format, Header, Place, Places, ReadResult
from agnostic_loader.formats.dense import Dense, read_with_headers, shape_mismatch
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import File
from agnostic_loader.storage.remote.pieces import Range

_USUAL_HEADER, _LONGEST_HEADER = 128, 1024
_START_OF_TEXT = {b"\1\0": 10, b"\2\0": 12, b"\3\0": 12}  # By the format's version.
# The header's text is a Python dict of three keys, in any order. Python 2 wrote u'text' and 12L.
_TYPE, _SIZE = r"[<>|=]?[A-Za-z?]\w*(\[\w+\])?", r"(0|-?[1-9]\d*)L?\s*"
_VALUES = {
    "descr": rf"""u?'{_TYPE}'|u?"{_TYPE}"|\[.*\]""",
    "fortran_order": "True|False",
    "shape": rf"\(\s*(({_SIZE},\s*)+({_SIZE})?)?\)",
}
_ENTRY = "|".join(rf"""('{k}'|"{k}")\s*:\s*(?P<{k}>{v})""" for k, v in _VALUES.items())
_DICT = re.compile(rf"\s*\{{(\s*u?({_ENTRY})\s*(,|(?=\}}))){{3}}\s*\}}\s*", re.ASCII)


class Npy(Format):
    has_ranges = True

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        row_bytes = 4 * math.prod(place.row_shape)
        if place.size >= 0 and place.rows:
            row_bytes = max(0, place.size - _USUAL_HEADER) // place.rows
        first = place.offset + _USUAL_HEADER
        values = first + start * row_bytes, first + stop * row_bytes + _LONGEST_HEADER
        return [(place.offset, place.offset + _LONGEST_HEADER), values]

    def probe(self, place: Place) -> Header:
        return _layout(File(place.path), place.offset)[0].header()

    def read_many(self, places: Places, out: Ragged) -> ReadResult:
        """Files are read together, and singly where a header is not what the index expects."""
        expected = list(
            map(_usual_headers(places.row_shape, out.values.dtype), places.rows.tolist())
        )
        is_read = read_with_headers(places, expected, out)
        are_finite = places.is_compiled and all(is_read)
        return self._read_singly(places, out, is_read)._replace(are_finite=are_finite)

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file, stop = place.file or File(place.path), start + len(out)
        dense, column_major = _layout(file, place.offset)
        if not column_major:
            return dense.shaped_as(place, file).read(file, start, stop, out)
        if dense.shape != (place.rows, *place.row_shape):
            raise shape_mismatch(file, dense.shape, (place.rows, *place.row_shape))
        stored = file.view(dense.offset, math.prod(dense.shape) * dense.dtype.itemsize)
        whole = np.ndarray(dense.shape, dense.dtype, stored, order="F")
        return whole[start:stop].copy(order="C")


@functools.lru_cache(8)
def _usual_headers(row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[int], bytes]:
    """What np.save writes before such an array, by its number of rows."""

    @functools.lru_cache(8192)
    def header(rows: int) -> bytes:
        described = {"descr": dtype.str, "fortran_order": False, "shape": (rows, *row_shape)}
        npy_format.write_array_header_1_0(stream := io.BytesIO(), described)
        return stream.getvalue()

    return header


def layout_in(head: bytes, size: int, where: object) -> Dense:
    """The row-major array that fills a .npy file of `size` bytes, which starts with `head`."""
    dense, column_major = _described(head, where)
    if column_major or dense.offset + math.prod(dense.shape) * dense.dtype.itemsize != size:
        raise DataError(f"{where} holds a damaged .npy file.")
    return dense


def _layout(file: File, offset: int) -> tuple[Dense, bool]:
    dense, column_major = _described(file.peek(offset, _LONGEST_HEADER), file)
    return dense._replace(offset=offset + dense.offset).checked(file), column_major


def _described(head: bytes, where: object) -> tuple[Dense, bool]:
    if not head.startswith(npy_format.MAGIC_PREFIX):
        raise DataError(f"{where} is not a .npy file: it starts with {head[:8]!r}.")
    size = head.find(b"\n", 10) + 1
    try:
        shape, column_major, dtype = _parse_header(head[:size])
    except (ValueError, TypeError) as error:
        raise DataError(f"{where} has a damaged .npy header: {printable(error)}") from None
    if dtype.hasobject:
        raise DataError(f"{where} holds pickled Python objects, which are never loaded.")
    if dtype.kind == "V":
        raise DataError(f"{where} holds named fields or raw bytes, not an array of numbers.")
    if dtype.kind not in "fiubc" or not shape or min(shape) < 0:
        raise DataError(f"{where} holds {dtype} of shape {shape}, not an array of numbers.")
    return Dense(size, shape, dtype), column_major and len(shape) > 1


@functools.lru_cache(8192)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, order and type. NumPy's parser uses `ast`, unsafe on threads in early 3.11."""
    if (start := _START_OF_TEXT.get(header[6:8])) is None:
        raise ValueError("it is cut short, or of an unknown version")
    if start + int.from_bytes(header[8:start], "little") != len(header):
        raise ValueError("its stated length is wrong")
    text = header[start:].decode("latin-1")
    if not (found := _DICT.fullmatch(text)) or None in found.group(*_VALUES):
        raise ValueError(f"it reads {text.strip()!r:.200}")
    shape = tuple(map(int, re.findall(r"-?\d+", found["shape"])))
    # A list of fields is of no use here, so NumPy's type for raw bytes stands for it.
    dtype = np.dtype("V" if found["descr"][0] == "[" else found["descr"].lstrip("u")[1:-1])
    return shape, found["fortran_order"] == "True", dtype
