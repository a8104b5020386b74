"""Where one field of every record lies on disk."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError, MissingFileError
from agnostic_loader.formats.audio import LENGTH_TOLERANCE_SECONDS, Audio
from agnostic_loader.formats.base import Format, Place, Stored
from agnostic_loader.formats.htk import Htk
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.formats.npy import Npy
from agnostic_loader.formats.raw import Raw
from agnostic_loader.formats.shards import Shard
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Field

FORMATS: dict[str, Callable[..., Format]] = {
    "audio": Audio,
    "htk": Htk,
    "kaldi": Kaldi,
    "npy": Npy,
    "raw": Raw,
    "shard": Shard,
}

NUMBERS = ("offset", "size", "rows", "part", "rate", "start", "length", "least")
"""A `Place`'s numbers, then the record's first row there, and its length's two bounds."""


@dataclasses.dataclass
class Layout:
    """What all records share. It is stored as JSON."""

    format: str
    options: dict[str, Any]
    row_shape: tuple[int, ...] = ()
    dtype: str = "float32"
    unverified: bool = False
    """Whether audio lengths are a manifest's word, with no header read."""
    fixed: bool = False
    """Whether all records have one shape, and so no length."""
    hint: str = ""
    """What to say of a path that names nothing."""

    def open(self) -> Format:
        return FORMATS[self.format](**self.options)


class StoredField:
    def __init__(self, layout: Layout, paths: pa.DictionaryArray, **numbers: Any) -> None:
        """Each of `numbers` is an array, or one value for all records."""
        self.layout, self.paths = layout, paths
        defaults = {"offset": 0, "size": -1, "part": -1, "rate": 0, "start": 0}
        numbers.setdefault("length", numbers["rows"])
        numbers.setdefault("least", numbers["length"])
        given = {**defaults, **numbers}
        self.numbers = {name: np.broadcast_to(given[name], len(paths)) for name in NUMBERS}
        # Most numbers are the same for all records, and only the others are looked up.
        self._shared = [given[name] if np.ndim(given[name]) == 0 else None for name in NUMBERS]
        self._own = [
            (n, v.item) for n, v in enumerate(self.numbers.values()) if self._shared[n] is None
        ]
        self._exact = numbers["least"] is numbers["length"]
        self._format, self._dtype = layout.open(), np.dtype(layout.dtype)
        self._row_shape = tuple(layout.row_shape)
        self._codes, files = paths.indices.to_numpy(), paths.dictionary
        # Records share archives, and asking Arrow for a string costs microseconds.
        self._path = functools.lru_cache(1024)(lambda code: files[code].as_py())

    def take(self, rows: Array) -> "StoredField":
        taken = {name: values[rows] for name, values in self.numbers.items()}
        if self._exact:
            del taken["least"]
        return StoredField(self.layout, self.paths.take(rows), **taken)

    def field(self) -> Field:
        rates, least = self.numbers["rate"], self.numbers["least"]
        rate = rates if rates[:1].all() else None
        lengths = self.numbers["length"]
        if self.layout.fixed:
            return Field((lengths[0], *self._row_shape), self._dtype)
        return Field(self._row_shape, self._dtype, lengths, None if self._exact else least, rate)

    @property
    def is_certain(self) -> bool:
        """Whether every record has lengths, and just those that the index states."""
        return self._exact and not (self.layout.unverified or self.layout.fixed)

    def locate(self, rows: Array) -> list[Stored]:
        offset, size, count, part, rate, first = (
            self.numbers[name][rows].tolist() if shared is None else itertools.repeat(shared)
            for name, shared in zip(NUMBERS[:6], self._shared, strict=False)
        )
        paths, shape = (
            map(self._path, self._codes[rows].tolist()),
            itertools.repeat(self._row_shape),
        )
        places = map(Place, paths, offset, size, count, shape, part, rate)
        return list(zip(itertools.repeat(self._format), places, first))

    def rows(self, row: int, cut: list[str]) -> Rows:
        numbers: list[Any] = self._shared.copy()
        for position, item in self._own:
            numbers[position] = item(row)
        offset, size, rows, part, rate, first, length, sure = numbers
        path = self._path(self._codes.item(row))
        place = Place._make((path, offset, size, rows, self._row_shape, part, rate))
        runs_on = False
        if self.layout.unverified:
            sure = max(0, min(sure, rows - int(LENGTH_TOLERANCE_SECONDS * rate) - first))
            runs_on = first + length >= rows

        def read(start: int, stop: int, out: Array | None) -> Array:
            # One sample more shows whether the audio runs past its planned end.
            extra = runs_on and stop == length
            try:
                values = self._format.read(place, first + start, first + stop + extra, out)
            except MissingFileError as error:
                raise DataError(f"{error} {self.layout.hint}") from None
            if values is out and not extra:
                return values
            if len(values) < min(stop, sure) - start:
                raise DataError(f"{path!r} is shorter than it was. Open the corpus again.")
            if len(values) > stop - start:
                cut.append(path)
            return cast(values[: stop - start], self._dtype)

        return Rows(read, length, self._row_shape, sure, 0, (self._format, place, first))
