"""Headerless arrays, whose width and type the user states."""

import dataclasses

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place
from agnostic_loader.formats.dense import Dense
from agnostic_loader.storage.files import File


@dataclasses.dataclass(frozen=True)
class Raw(Format):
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
