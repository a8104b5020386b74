"""Kaldi objects as a format from which an index reads rows.

The index holds each matrix's encoding, or where lengths were stated, that of the longest. Matrices
that it expects in the two usual encodings, FM and CM, are read many at a time, and their headers
are then compared with the expected ones. Any other object, and any whose header differs, goes
through the parser in `objects.py`, which reads it or names its fault.
"""

import dataclasses
import itertools
import math

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Places, ReadResult
from agnostic_loader.formats.dense import read_with_headers, shape_mismatch, table_of
from agnostic_loader.formats.kaldi.objects import HEAD_BYTES, MATRIX_SIZES, Kind, locate
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import File, kept_open, most_files_together
from agnostic_loader.storage.remote.pieces import Range

_FLOAT, _COMPRESSED = 1, 2
_ENCODINGS = {b"FM": _FLOAT, b"CM": _COMPRESSED, b"DM": 3, b"CM2": 4, b"CM3": 5, b"FV": 6, b"DV": 7}
_LAYOUTS = {_FLOAT: (15, 4), 3: (15, 8), 4: (22, 2), 5: (22, 1), 6: (10, 4), 7: (10, 8), 0: (7, 5)}
"""For each row-major encoding, the bytes of its header and of one value. 0 is for integers."""
_CM_MARK = np.frombuffer(b"\0BCM ", np.uint8)


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class Kaldi(Format):
    kind: Kind = "matrix"

    partial_reads = "a short compressed matrix is fetched whole, and decoded in part"
    has_ranges = True

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        at, columns = place.offset, math.prod(place.row_shape)
        if place.encoding == _COMPRESSED:  # It is stored column by column.
            return [(at, at + HEAD_BYTES + columns * (8 + place.rows))]
        head, size = _LAYOUTS[place.encoding]
        values = at + head + start * columns * size, at + HEAD_BYTES + stop * columns * size
        return [(at, at + HEAD_BYTES), values]

    def probe(self, place: Place) -> Header:
        found = locate(kept_open(File, place.path, self), place.offset, self.kind)
        dtype = "float32" if self.kind in ("matrix", "vector") else "int32"
        encoding = _ENCODINGS.get(found.token, 0)
        return Header(found.shape[0], found.shape[1:], dtype, encoding=encoding)

    def read_many(self, places: Places, out: Ragged) -> ReadResult:
        is_read, size = [False] * len(places.paths), most_files_together()
        if self.kind == "matrix" and not places.files:
            if len(set(places.paths)) <= size:
                is_read = self._read_together(places, out)
            else:
                for some in (slice(n, n + size) for n in range(0, len(is_read), size)):
                    is_read[some] = self._read_together(places[some], out[some])
        # A compressed matrix is finite if the range in its header is, which has been checked.
        are_finite = places.is_compiled and all(is_read)
        return self._read_singly(places, out, is_read)._replace(are_finite=are_finite)

    def _read_together(self, places: Places, out: Ragged) -> list[bool]:
        """Reads FM matrices, and CM ones if the engine is Numba. Returns which were read."""
        files = self._open(places.paths)
        descriptors = [file.descriptor if file else -1 for file in files]
        encodings, is_read = places.encoding * (places.part < 0), [False] * len(files)
        if _FLOAT in (kinds := encodings.tolist()):
            sizes = zip(kinds, places.rows.tolist(), itertools.repeat(out.values.shape[1]))
            headers = [_float_header(*size) if kind == _FLOAT else b"" for kind, *size in sizes]
            is_read = read_with_headers(places, headers, out, descriptors=descriptors)
        if _COMPRESSED in kinds and places.is_compiled:
            with forks.postponed:
                from agnostic_loader.formats import compiled

            table = table_of(places, encodings == _COMPRESSED, out, descriptors)
            is_read = (compiled.read_compressed(table, _CM_MARK, out.values) | is_read).tolist()
        return is_read

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file, stop = place.file or kept_open(File, place.path, self), start + len(out)
        found, expected = locate(file, place.offset, self.kind), (place.rows, *place.row_shape)
        if found.shape == expected and place.part < 0:
            return found.read(file, start, stop, out)
        if found.shape[0] == place.rows:
            if not place.rows:
                return out
            if place.part >= 0 and place.part + expected[1] <= found.shape[1]:
                return found.read(file, start, stop)[:, place.part : place.part + expected[1]]
        raise shape_mismatch(f"{file}, offset {place.offset:,},", found.shape, expected)

    def _open(self, paths: list[str]) -> list[File | None]:
        """Each path's open file, or None if opening fails. Reading singly reports the cause."""
        files: dict[str, File | None] = dict.fromkeys(paths)
        for path in files:
            try:
                files[path] = kept_open(File, path, self)
            except DataError:
                continue
        return [files[path] for path in paths]


def _float_header(rows: int, columns: int) -> bytes:
    return b"\0BFM " + MATRIX_SIZES.pack(4, rows, 4, columns)
