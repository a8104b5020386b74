"""Kaldi objects as a format from which an index reads rows."""

import dataclasses

import numpy as np

from agnostic_loader.formats.base import Array, Header, Place
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.formats.files import shared_file
from agnostic_loader.formats.kaldi.objects import Kind, locate


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class Kaldi:
    kind: Kind = "matrix"

    def probe(self, place: Place) -> Header:
        shape = locate(shared_file(place.path, self), place.offset, self.kind).shape
        dtype = "float32" if self.kind in ("matrix", "vector") else "int32"
        return Header(shape[0], shape[1:], dtype)

    def read(self, place: Place, start: int, stop: int, out: Array | None) -> Array:
        file = shared_file(place.path, self)
        found = locate(file, place.offset, self.kind)
        expected = (place.rows, *place.row_shape)
        if found.shape == expected and place.part < 0:
            return found.read(file, start, stop, out)
        if found.shape[0] == place.rows:
            if not place.rows:
                return np.empty(expected, np.float32)
            if place.part >= 0 and place.part + expected[1] <= found.shape[1]:
                return found.read(file, start, stop)[:, place.part : place.part + expected[1]]
        raise shape_mismatch(f"{file}, offset {place.offset:,},", found.shape, expected)
