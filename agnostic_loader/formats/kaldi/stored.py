"""Kaldi objects as a format from which an index reads rows.

The index holds each matrix's encoding, or where lengths were stated, that of the longest. Matrices
that it expects in the two usual encodings, FM and CM, are read many at a time, and their headers
are then compared with the expected ones. Any other object, and any whose header differs, goes
through the parser in `objects.py`, which reads it or names its fault.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Places, ReadResult
from agnostic_loader.formats.dense import read_with_headers, runs, shape_mismatch
from agnostic_loader.formats.kaldi.compressed import decode, is_read_whole, percentiles, tables
from agnostic_loader.formats.kaldi.objects import (
    COMPRESSED_HEADER,
    HEAD_BYTES,
    MATRIX_SIZES,
    Kind,
    locate,
)
from agnostic_loader.schema.ragged import Ragged, gather
from agnostic_loader.storage.files import File, kept_open, most_files_together
from agnostic_loader.storage.ranges import read_range, read_ranges
from agnostic_loader.storage.remote.pieces import Range

_FLOAT, _COMPRESSED = 1, 2
_ENCODINGS = {b"FM": _FLOAT, b"CM": _COMPRESSED, b"DM": 3, b"CM2": 4, b"CM3": 5, b"FV": 6, b"DV": 7}
_LAYOUTS = {_FLOAT: (15, 4), 3: (15, 8), 4: (22, 2), 5: (22, 1), 6: (10, 4), 7: (10, 8), 0: (7, 5)}
"""For each row-major encoding, the bytes of its header and of one value. 0 is for integers."""
_MARKED_HEADER = np.dtype([("mark", "S5"), *COMPRESSED_HEADER.descr])
_MOST_COMPRESSED_BYTES = 2**24
_LONGEST_CROP = 400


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
        is_read = [False] * len(places.paths)
        for encoding, run in () if places.files else _runs(places, out.spans.lengths):
            if encoding in (_FLOAT, _COMPRESSED):
                read = _read_floats if encoding == _FLOAT else _read_compressed
                files = self._open(places.paths[run])
                descriptors = [file.descriptor if file else -1 for file in files]
                is_read[run] = read(descriptors, places.offset[run], places.rows[run], out[run])
        # A compressed matrix is finite if the range in its header is, which has been checked.
        are_finite = all(is_read) and set(places.encoding.tolist()) == {_COMPRESSED}
        return self._read_singly(places, out, is_read)._replace(are_finite=are_finite)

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


def _runs(places: Places, lengths: Array) -> list[tuple[int, slice]]:
    """Successive records that can be read together, with their encoding; 0 if they cannot."""
    encodings = (places.encoding * ((lengths > 0) & (places.part < 0))).tolist()
    most_files = most_files_together()
    size = len(encodings) if len(set(places.paths)) <= most_files else most_files
    if _COMPRESSED in encodings:
        (columns,) = places.row_shape
        size = max(1, min(size, _MOST_COMPRESSED_BYTES // (columns * max(places.rows.tolist()))))
        is_mapped = ~is_read_whole(places.rows, columns, lengths) & (places.encoding == _COMPRESSED)
        for number in is_mapped.nonzero()[0].tolist():
            encodings[number] = 0
    return runs(encodings, size)


def _read_floats(descriptors: list[int], offsets: Array, rows: Array, out: Ragged) -> list[bool]:
    """Reads FM matrices straight into `out`. Tells for each whether it was as the index says."""
    columns = out.values.shape[1]
    expected = [b"\0BFM " + MATRIX_SIZES.pack(4, count, 4, columns) for count in rows.tolist()]
    return read_with_headers(descriptors, offsets, rows, expected, out)


def _read_compressed(
    descriptors: list[int], offsets: Array, rows: Array, out: Ragged
) -> list[bool]:
    """As `_read_floats`, for CM matrices. Each is read whole, and decoded for the wanted rows."""
    columns, are_crops = out.values.shape[1], 0 < out.stride <= _LONGEST_CROP
    head = _MARKED_HEADER.itemsize + 8 * columns
    sizes = head + (columns if are_crops else 0) * rows
    ends = sizes.cumsum()
    stored, starts = np.empty(ends[-1] + _LONGEST_CROP, np.uint8), ends - sizes
    memory, bounds = stored.data, zip(starts.tolist(), ends.tolist(), strict=True)
    counts = read_ranges(descriptors, offsets.tolist(), [memory[a:b] for a, b in bounds])

    headers = gather(stored, starts, _MARKED_HEADER.itemsize).view(_MARKED_HEADER)[:, 0]
    found = [headers[name].tolist() for name in ("scales", "mark", "rows", "columns")]
    is_read = [
        others == [b"\0BCM ", own_rows, columns, size] and -math.inf < low + span < math.inf
        for own_rows, size, (low, span), *others in zip(
            rows.tolist(), sizes.tolist(), *found, counts, strict=True
        )
    ]
    scales = headers["scales"]
    if not all(is_read):
        scales[np.logical_not(is_read)] = 0
    groups = tables(percentiles(stored, starts + _MARKED_HEADER.itemsize, columns, scales))
    if are_crops:
        firsts = (starts + head + out.spans.starts)[:, None] + rows[:, None] * np.arange(columns)
        _decode_crops(groups, stored, firsts, out.block())
    else:
        places = zip(descriptors, (offsets + head).tolist(), rows.tolist(), strict=True)
        _read_and_decode(itertools.chain.from_iterable(groups), list(places), out, is_read)
    return is_read


def _decode_crops(groups: Iterator[Array], stored: Array, firsts: Array, crops: Array) -> None:
    """Decodes several crops at a time. `firsts` has each column's first wanted byte in `stored`."""
    done = 0
    for group in groups:  # The codes after a shorter crop become its padding.
        some, done = slice(done, done + len(group)), done + len(group)
        decode(group, gather(stored, firsts[some], crops.shape[1]), crops[some])


def _read_and_decode(
    each_table: Iterator[Array],
    places: list[tuple[int, int, int]],
    out: Ragged,
    is_read: list[bool],
) -> None:
    """Reads and decodes one matrix at a time, while its codes are still in the CPU's cache."""
    columns, starts = out.values.shape[1], out.spans.starts.tolist()
    memory = np.empty(columns * max(rows for *_, rows in places), np.uint8)
    spans = zip(each_table, places, starts, out.arrays(), strict=True)
    for number, (table, (descriptor, offset, rows), start, target) in enumerate(spans):
        if is_read[number]:
            codes = np.ndarray((1, columns, rows), np.uint8, memory)
            is_read[number] = read_range(descriptor, offset, codes.data) == codes.size
            decode(table, codes[..., start : start + len(target)], target[None])
