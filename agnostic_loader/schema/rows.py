"""Arrays that have not been read yet.

Inside the library a record's arrays are `Rows`. Cutting one costs nothing, and transforms wrap
one in another, so in the end only the wanted rows are read and computed, straight into the batch.
"""

from collections.abc import Callable

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.formats.base import Stored

Read = Callable[[int, int, Array | None], Array]
"""Gives rows `start` to `stop`, in the array offered or in one that nothing else holds."""


class Rows:
    __slots__ = ("_read", "_start", "_stored", "length", "row_shape", "sure")

    def __init__(
        self,
        read: Read,
        length: int,
        row_shape: tuple[int, ...],
        sure: int | None = None,
        start: int = 0,
        stored: Stored | None = None,
    ) -> None:
        self._read, self._start, self._stored = read, start, stored
        self.length = length
        self.row_shape = row_shape
        self.sure = length if sure is None else sure
        """How many rows are certain to exist. Only audio of estimated length has fewer."""

    @classmethod
    def of(cls, array: Array) -> "Rows":
        def read(start: int, stop: int, out: Array | None) -> Array:
            if out is None:
                return array[start:stop].copy()
            out[...] = array[start:stop]
            return out

        return cls(read, len(array), array.shape[1:])

    @classmethod
    def computed(
        cls, compute: Callable[[], Array], length: int, row_shape: tuple[int, ...]
    ) -> "Rows":
        """Rows that can only be made all at once."""
        return cls(lambda start, stop, out: compute()[start:stop], length, row_shape)

    def cut(self, start: int, stop: int) -> "Rows":
        if start <= stop <= self.sure:  # The usual case, made for every chunk.
            return Rows(
                self._read, stop - start, self.row_shape, None, self._start + start, self._stored
            )
        length = max(0, min(stop, self.length) - start)
        sure = max(0, min(length, self.sure - start))
        first = self._start + min(start, self.length)
        return Rows(self._read, length, self.row_shape, sure, first, self._stored)

    def stored(self) -> Stored | None:
        """Where these rows lie, if no transform has touched them."""
        whole = self._stored
        return whole and (whole[0], whole[1], whole[2] + self._start)

    def settled(self) -> "Rows":
        """These rows with their true length, which for some audio means decoding it now."""
        return self if self.sure == self.length else Rows.of(self.read())

    def read(self, out: Array | None = None) -> Array:
        """The values. Given a contiguous `out` of this length, the part of it that they fill."""
        values = self._read(self._start, self._start + self.length, out)
        if out is None or values is out:
            return values
        filled = out[: len(values)]
        filled[...] = values
        return filled


def with_arrays(record: Record) -> Record:
    return {name: v.read() if isinstance(v, Rows) else v for name, v in record.items()}


def with_rows(record: Record) -> Record:
    return {
        name: Rows.of(v) if isinstance(v, np.ndarray) and v.ndim else v
        for name, v in record.items()
    }
