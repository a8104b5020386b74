"""Kaldi objects as a format from which an index reads rows."""

import dataclasses
import math
import struct
from collections.abc import Sequence

import numpy as np

from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Array, Format, Header, Place, Stored
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.formats.files import File, kept_open
from agnostic_loader.formats.kaldi.chunks import read_chunks
from agnostic_loader.formats.kaldi.compressed import CM_MARK, decode_columns, is_read_whole
from agnostic_loader.formats.kaldi.objects import Kind, locate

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

    def read_together(self, sources: Sequence[Stored], out: Array) -> bool:
        if out.ndim != 3 or not all(isinstance(owner, Kaldi) for owner, _, _ in sources):
            return False
        try:
            chunks = [(kept_open(File, at.path, owner), at, start) for owner, at, start in sources]
        except DataError:
            return False
        return read_chunks(chunks, out)


def _read_as_expected(file: File, place: Place, start: int, out: Array) -> bool:
    """Fills `out`, if the matrix is encoded as its archive's last one was and has the indexed size.

    Header and values then come in one system call. Each call lets another thread take the GIL, and
    waiting to get it back costs more than the read. Anything unexpected is left to `locate`.
    """
    rows, columns, mark = place.rows, out.shape[1], file.last_start
    if place.part >= 0 or not out.size:
        return False
    if mark == b"\0BFM " and not start:
        header = bytearray(_FLOAT_HEADER.size)
        return file.fill_all([header, out], place.offset, len(header) + out.nbytes) and (
            _FLOAT_HEADER.unpack(header) == (mark, 4, rows, 4, columns)
        )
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
