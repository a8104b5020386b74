"""What every array format offers: a look at a header, and a read of some rows."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

from agnostic_loader.aliases import Array


class Header(NamedTuple):
    rows: int
    row_shape: tuple[int, ...] = ()
    dtype: str = "float32"
    rate: float = 0
    """Rows a second, where the file says."""
    channels: int = 1
    shortfall: int = 0
    """How many rows fewer than `rows` a decoder may find."""


class Place(NamedTuple):
    """Where one stored array lies, and what the index believes of it."""

    path: str
    offset: int = 0
    size: int = -1
    """Its bytes, where it lies inside a larger file that does not mark its end; else -1."""
    rows: int = -1
    row_shape: tuple[int, ...] = ()
    part: int = -1
    """The audio channel, or the first of the wanted columns; -1 for the usual choice."""
    rate: float = 0


class Format(abc.ABC):
    @abc.abstractmethod
    def probe(self, place: Place) -> Header:
        """The header at `place`, after checking it against the size of the file."""

    @abc.abstractmethod
    def read(self, place: Place, start: int, stop: int, out: Array | None) -> Array:
        """Rows `start` to `stop`: in `out` where that saves a copy, else in a fresh array."""

    def read_together(self, sources: Sequence["Stored"], lengths: list[int], out: Array) -> bool:
        """Starts each row of `out` with a source's rows, if that is faster than one by one."""
        return False


Stored = tuple[Format, Place, int]
"""Rows from some row on, which need nothing but reading."""
