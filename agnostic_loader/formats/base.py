"""What every array format offers: a look at one header, and a read of many records' rows."""

import abc
import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.engines import engine_for
from agnostic_loader.errors import DataError, printable
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.storage.files import File
from agnostic_loader.storage.remote.pieces import Range


class Header(NamedTuple):
    rows: int
    row_shape: tuple[int, ...] = ()
    dtype: str = "float32"
    rate: float = 0
    """Rows a second, where the file says."""
    channels: int = 1
    shortfall: int = 0
    """How many rows fewer than `rows` a decoder may find."""
    encoding: int = 0
    """The format's own number for how the values are stored. The index keeps it for reads."""


class Place(NamedTuple):
    """Where one stored array lies, and what the index says of it."""

    path: str
    offset: int = 0
    size: int = -1
    """Its size in bytes, if it lies inside a larger file that does not mark its end; else -1."""
    rows: int = -1
    row_shape: tuple[int, ...] = ()
    part: int = -1
    """The audio channel (`audio/channels.py`), or the first of the wanted columns; else -1."""
    rate: float = 0
    encoding: int = 0
    file: File | None = None
    """The file, if it is open already because it is read by ranges."""
    key: str = ""
    """What else the format needs to find it, such as its name in an archive."""


@dataclasses.dataclass(slots=True)
class Places:
    """A `Place` for each of many arrays, as columns."""

    paths: list[str]
    offset: Array
    size: Array
    rows: Array
    row_shape: tuple[int, ...]
    part: Array
    rate: Array
    encoding: Array
    files: dict[str, File] = dataclasses.field(default_factory=dict)
    keys: list[str] | None = None
    named_engines: Collection[str] = ("numpy",)

    @property
    def is_compiled(self) -> bool:
        """Whether the engine is Numba. Both engines read the same values, to the last bit."""
        return engine_for(self.named_engines) == "numba"

    def __getitem__(self, some: slice) -> "Places":
        columns = ("paths", "offset", "size", "rows", "part", "rate", "encoding", "keys")
        taken = {n: values[some] for n in columns if (values := getattr(self, n)) is not None}
        return dataclasses.replace(self, **taken)

    def archives(self) -> set[str]:
        """The files that hold more than one record, except those that are read by ranges."""
        return set(itertools.compress(self.paths, self.offset.tolist())) - self.files.keys()

    def __iter__(self) -> Iterator[Place]:
        offset, size, rows = self.offset.tolist(), self.size.tolist(), self.rows.tolist()
        part, rate = self.part.tolist(), self.rate.tolist()
        shapes = itertools.repeat(self.row_shape)
        encoding, files = self.encoding.tolist(), map(self.files.get, self.paths)
        keys = self.keys or itertools.repeat("")
        return map(Place, self.paths, offset, size, rows, shapes, part, rate, encoding, files, keys)


class ReadResult(NamedTuple):
    """The spans that came out short or failed, by their position."""

    short: dict[int, int]
    """The rows found, where the array ended before the span did."""
    faults: dict[int, DataError]
    are_finite: bool = False
    """Whether all values are known to be finite, which saves checking them."""


class Format(abc.ABC):
    partial_reads = ""
    """For `explain()`: what else must be read when only some rows are wanted."""
    has_ranges = False
    """Whether it can read by `byte_ranges`, from the `file` of a place that has one."""

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        """The bytes that the rows probably need, by default all. Others cost one more request."""
        return [(place.offset, place.offset + place.size)]

    def probe(self, place: Place) -> Header:
        """Reads the header at `place` for the index, and checks it against the file's size."""
        raise NotImplementedError

    def read_many(self, places: Places, out: Ragged) -> ReadResult:
        """Fills each span of `out` from its place. A bad file does not stop the others."""
        return self._read_singly(places, out, [False] * len(places.paths))

    def read_whole(self, place: Place, dtype: DTypeLike) -> Array:
        """`read_many` for one array, which must have all its rows."""
        offset, size, rows = (np.array([n]) for n in (place.offset, place.size, place.rows))
        part, rate, encoding = (np.array([n]) for n in (place.part, place.rate, place.encoding))
        places = Places([place.path], offset, size, rows, place.row_shape, part, rate, encoding)
        out = Ragged.end_to_end(Spans.whole(rows), place.row_shape, np.dtype(dtype))
        short, faults, _ = self.read_many(places, out)
        if faults or short:
            raise faults.get(0) or DataError(f"{printable(place.path)} is cut short.")
        return out.values

    @abc.abstractmethod
    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        """Reads `len(out)` rows from `start` on, into `out` if that saves a copy."""

    def _read_singly(self, places: Places, out: Ragged, is_read: list[bool]) -> ReadResult:
        """Reads, one at a time, each span that is not read yet."""
        result = ReadResult({}, {})
        if all(is_read):
            return result
        reads = zip(places, out.spans.starts.tolist(), out.arrays(), strict=True)
        for number, (place, start, target) in enumerate(reads):
            if is_read[number]:
                continue
            try:
                if (values := self._read_rows(place, start, target)) is not target:
                    target[: len(values)] = cast(values, target.dtype)
                    if len(values) < len(target):
                        result.short[number] = len(values)
            except DataError as error:
                result.faults[number] = error
        return result
