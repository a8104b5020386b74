"""HTK parameter files, in either byte order."""

import struct

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.formats.base import Format, Header, Place
from agnostic_loader.formats.dense import Dense
from agnostic_loader.storage.files import File

_HEADER = "iiHH"
_HEADER_BYTES = 12
_PERIODS_A_SECOND = 10_000_000
_USER_KIND = 9
_BASE_KIND, _COMPRESSED, _CHECKSUMMED = 0o77, 0o2000, 0o10000
_INTEGER_KINDS = {0: "WAVEFORM", 5: "IREFC", 10: "DISCRETE"}


class Htk(Format):
    def probe(self, place: Place) -> Header:
        dense, period = _layout(File(place.path))
        return dense.header()._replace(rate=_PERIODS_A_SECOND / period)

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file = File(place.path)
        return _layout(file)[0].shaped_as(place, file).read(file, start, start + len(out), out)


def _layout(file: File) -> tuple[Dense, int]:
    file.require(0, _HEADER_BYTES, "an HTK header")
    head = file.peek(0, _HEADER_BYTES)
    for order in "><":
        rows, period, row_bytes, kind = struct.unpack(order + _HEADER, head)
        size = _HEADER_BYTES + rows * row_bytes + (2 if kind & _CHECKSUMMED else 0)
        if size == file.size and rows >= 0 and period > 0 and row_bytes:
            break
    else:
        raise DataError(
            f"{file} is not an HTK file, or is cut short: in neither byte order does its "
            f"header agree with its {file.size:,} bytes."
        )
    if kind & _COMPRESSED:
        raise DataError(
            f"{file} is a compressed HTK file (_C), which is not read. "
            "Rewrite it with HCopy and SAVECOMPRESSED = F."
        )
    if kind & _BASE_KIND in _INTEGER_KINDS or row_bytes % 4:
        name = _INTEGER_KINDS.get(kind & _BASE_KIND, kind)
        raise DataError(f"{file} is an HTK file of kind {name}, which does not hold floats.")
    return Dense(_HEADER_BYTES, (rows, row_bytes // 4), np.dtype(order + "f4")), period


def encode_htk(matrix: Array, rate: float) -> bytes:
    """A big-endian file of kind USER."""
    rows, columns = matrix.shape
    if columns * 4 >= 2**15:
        raise UsageError(f"An HTK file holds at most 8,191 columns, not {columns:,}.")
    period = round(_PERIODS_A_SECOND / rate)
    header = struct.pack(">" + _HEADER, rows, period, columns * 4, _USER_KIND)
    return header + matrix.astype(">f4").tobytes()
