"""Lhotse's storage types. A place's `key` is the type, a space, and Lhotse's own key.

In a chunky archive, that key is an offset and the size of each chunk. There the place's `offset` is
where the chunks end, since an offset of 0 would stand for a file of one record.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import (
    DataError,
    LoaderError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.formats import lilcom
from agnostic_loader.formats.base import Format, Header, Place
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.formats.npy import Npy
from agnostic_loader.schema.dtypes import batch_dtype
from agnostic_loader.storage.files import File
from agnostic_loader.storage.remote.pieces import Range, offers_ranges

CHUNKY, CHUNK_ROWS = "lilcom_chunky", 500
FILES: dict[str, Format] = {"lilcom_files": lilcom.Lilcom(), "numpy_files": Npy()}
"""The types that have a file for each array."""
STORAGE_TYPES = (CHUNKY, *FILES, "chunked_lilcom_hdf5", "lilcom_hdf5", "numpy_hdf5")


class LhotseStorage(Format):
    partial_reads = "lilcom is decoded in whole chunks, or whole where it has none"
    has_ranges = True

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        bounds = _chunk_bounds(place, min(start, place.rows - 1), min(stop, place.rows))
        return [(bounds[0], bounds[-1])]

    def probe(self, place: Place) -> Header:
        """The stated shape, and the type of the first row. Reading that row checks the shape."""
        if place.offset and offers_ranges(place.path):  # A ranged read saves a whole download.
            place = place._replace(file=File(place.path, []))
        row = self._stored_rows(place, 0, np.empty((1, *place.row_shape), np.float32))
        return Header(place.rows, place.row_shape, batch_dtype(row.dtype).name)

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        if place.rows < 0 or start + len(out) <= place.rows:
            return self._stored_rows(place, start, out)
        # Where rounding leaves a cut a frame short, Lhotse repeats the last one.
        first = min(start, place.rows - 1)
        values = self._stored_rows(place, first, out[: place.rows - first])
        return values[np.minimum(np.arange(len(out)), len(values) - 1)]

    def _stored_rows(self, place: Place, start: int, out: Array) -> Array:
        storage, _, key = place.key.partition(" ")
        stop, shape = start + len(out), (place.rows, *place.row_shape)
        if not len(out):
            return out
        if format := FILES.get(storage):
            if place.rows < 0:
                place = place._replace(rows=max(stop, format.probe(place).rows))
            return format._read_rows(place, start, out)
        file = place.file or File(place.path)
        if storage == CHUNKY:
            first, *_, last = bounds = _chunk_bounds(place, start, stop)
            file.require(first, last - first, "the array")
            data = file.peek(first, last - first)
            chunks = (data[a - first : b - first] for a, b in itertools.pairwise(bounds))
            return _from_chunks(chunks, CHUNK_ROWS, place, start, stop)
        with _hdf5(file, key) as archive:
            stored = archive[key]
            if storage == "lilcom_hdf5":
                return lilcom.decoded(stored[()].tobytes(), shape, file)[start:stop]
            if storage == "numpy_hdf5":
                if stored.shape != shape:
                    raise shape_mismatch(file, stored.shape, shape)
                return np.asarray(stored[start:stop])
            size = int(archive["__LHOTSE_INTERNAL_CHUNK_SIZE__"][()])
            if len(stored) != -(-place.rows // size):
                raise DataError(f"{file} has {len(stored)} chunk(s) for {place.rows:,} frames.")
            chunks = (each.tobytes() for each in stored[start // size : -(-stop // size)])
            return _from_chunks(chunks, size, place, start, stop)


def _chunk_bounds(place: Place, start: int, stop: int) -> list[int]:
    """The offsets of the chunks that hold those rows, and the end of the last."""
    bounds = list(itertools.accumulate(map(int, place.key.partition(" ")[2].split(","))))
    return bounds[start // CHUNK_ROWS : -(-stop // CHUNK_ROWS) + 1]


def _from_chunks(chunks: Iterable[bytes], size: int, place: Place, start: int, stop: int) -> Array:
    """Decodes rows `start` to `stop`. `chunks` have `size` rows; the first holds `start`."""
    where, parts = printable(place.path), []
    for first, data in zip(range(start - start % size, stop, size), chunks, strict=True):
        values = lilcom.decoded(data, (min(size, place.rows - first), *place.row_shape), where)
        parts.append(values[max(0, start - first) : stop - first])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@contextlib.contextmanager
def _hdf5(file: File, key: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "lilcom")
    try:
        with h5py.File(file.local, "r") as archive:
            yield archive
    except Exception as error:
        if isinstance(error, LoaderError):
            raise
        raise_if_machine_fault(error, file.path)
        raise DataError(f"{file} has no readable HDF5 array {key!r}: {printable(error)}") from None
