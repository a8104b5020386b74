"""Kaldi objects as a format from which an index reads rows."""

import dataclasses
import itertools
import math
import struct
from collections.abc import Sequence

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Stored
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.formats.kaldi.chunks import read_chunks
from agnostic_loader.formats.kaldi.compressed import CM_MARK, decode_columns, is_read_whole
from agnostic_loader.formats.kaldi.objects import Kind, locate
from agnostic_loader.storage.files import File, fill_each, kept_open

_FLOAT_MARK = b"\0BFM "
_FLOAT_HEADER = struct.Struct("<5sbibi")
_COMPRESSED_HEADER = struct.Struct("<5sffii")


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class Kaldi(Format):
    kind: Kind = "matrix"

    def probe(self, place: Place) -> Header:
        shape = locate(kept_open(File, place.path, self), place.offset, self.kind).shape
        dtype = "float32" if self.kind in ("matrix", "vector") else "int32"
        return Header(shape[0], shape[1:], dtype)

    def read(self, place: Place, start: int, stop: int, out: Array | None) -> Array:
        file: File = kept_open(File, place.path, self)
        if out is not None and out.ndim == 2 and _read_as_expected(file, place, start, out):
            return out
        found = locate(file, place.offset, self.kind)
        file.last_start = file.peek(place.offset, 5)
        expected = (place.rows, *place.row_shape)
        if found.shape == expected and place.part < 0:
            return found.read(file, start, stop, out)
        if found.shape[0] == place.rows:
            if not place.rows:
                return np.empty(expected, np.float32)
            if place.part >= 0 and place.part + expected[1] <= found.shape[1]:
                return found.read(file, start, stop)[:, place.part : place.part + expected[1]]
        raise shape_mismatch(f"{file}, offset {place.offset:,},", found.shape, expected)

    def read_together(self, sources: Sequence[Stored], lengths: list[int], out: Array) -> bool:
        if out.ndim != 3 or not out.size or not all(isinstance(s[0], Kaldi) for s in sources):
            return False
        try:
            parts = [(kept_open(File, at.path, owner), at, start) for owner, at, start in sources]
        except DataError:
            return False
        if all(file.last_start == _FLOAT_MARK and not start for file, _, start in parts):
            return _read_floats(parts, lengths, out)
        return min(lengths) == out.shape[1] and read_chunks(parts, out)


def _read_floats(parts: Sequence[tuple[File, Place, int]], lengths: list[int], out: Array) -> bool:
    """From the first row of each matrix. False if any is not as the index says."""
    columns, memory = out.shape[2], out.data.cast("B")
    headers = [bytearray(_FLOAT_HEADER.size) for _ in parts]
    buffers = [
        [header, memory[at : at + 4 * columns * length]]
        for header, at, length in zip(headers, itertools.count(0, out.strides[0]), lengths)
    ]
    size = len(parts) * _FLOAT_HEADER.size + 4 * columns * sum(lengths)
    expected = [_FLOAT_HEADER.pack(_FLOAT_MARK, 4, at.rows, 4, columns) for _, at, _ in parts]
    offsets = [place.offset for _, place, _ in parts]
    return fill_each([file for file, _, _ in parts], buffers, offsets, size) and headers == expected


def _read_as_expected(file: File, place: Place, start: int, out: Array) -> bool:
    """Fills `out`, if the matrix is encoded as its archive's last one was and has the indexed size.

    Header and values then come in one system call. Each call lets another thread take the GIL, and
    waiting to get it back costs more than the read. Anything unexpected is left to `locate`.
    """
    rows, columns, mark = place.rows, out.shape[1], file.last_start
    if place.part >= 0 or not out.size:
        return False
    if mark == _FLOAT_MARK and not start:
        header = bytearray(_FLOAT_HEADER.size)
        is_read = file.fill_all([header, out], place.offset, len(header) + out.nbytes)
        return is_read and header == _FLOAT_HEADER.pack(mark, 4, rows, 4, columns)
    if mark == CM_MARK and is_read_whole(rows, columns, len(out)):
        header, stored = (
            bytearray(_COMPRESSED_HEADER.size),
            np.empty(columns * (8 + rows), np.uint8),
        )
        if file.fill_all([header, stored], place.offset, len(header) + len(stored)):
            found, minimum, span, *shape = _COMPRESSED_HEADER.unpack(header)
            if found == mark and shape == [rows, columns] and math.isfinite(minimum + span):
                decode_columns(stored, minimum, span, start, out)
                return True
    return False
