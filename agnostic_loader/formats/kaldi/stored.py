"""Kaldi objects as a format from which an index reads rows.

The index says how each matrix is encoded. So for the two usual encodings, FM and CM, one system
call reads a record's header and values, and the header is then compared with the expected one.
Any other object, and any whose header differs, goes through the parser in `objects.py`, which
reads it or names its fault.
"""

import dataclasses

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place, Places, ReadResult
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.formats.kaldi.compressed import decode_columns, is_read_whole
from agnostic_loader.formats.kaldi.objects import SCALE_BYTES, Kind, expected_headers, locate
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import File, kept_open, read_each

_FLOAT, _COMPRESSED = 1, 2
_ENCODINGS = {b"FM": _FLOAT, b"CM": _COMPRESSED}
# Records that are read together hold their files open, and compressed ones need a buffer.
_MOST_RECORDS_TOGETHER = 32
_MOST_COMPRESSED_BYTES = 2**22


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class Kaldi(Format):
    kind: Kind = "matrix"

    partial_reads = "a short compressed matrix is fetched whole, and decoded in part"

    def probe(self, place: Place) -> Header:
        found = locate(kept_open(File, place.path, self), place.offset, self.kind)
        dtype = "float32" if self.kind in ("matrix", "vector") else "int32"
        encoding = _ENCODINGS.get(found.token, 0)
        return Header(found.shape[0], found.shape[1:], dtype, encoding=encoding)

    def read_many(self, places: Places, out: Ragged) -> ReadResult:
        lengths, is_read = out.spans.lengths, np.zeros(len(places.paths), bool)
        columns = places.row_shape[0] if places.row_shape else 0
        encodings = places.encoding * ((places.part < 0) & (lengths > 0))
        is_compressed = (encodings == _COMPRESSED) & is_read_whole(places.rows, columns, lengths)
        largest = max((places.rows[is_compressed] * columns).tolist(), default=1)
        size = max(1, min(_MOST_RECORDS_TOGETHER, _MOST_COMPRESSED_BYTES // largest))
        for read, chosen in (
            (_read_floats, encodings == _FLOAT),
            (_read_compressed, is_compressed),
        ):
            numbers = chosen.nonzero()[0]
            for first in range(0, len(numbers), size):
                some = numbers[first : first + size]
                files = self._open([places.paths[number] for number in some.tolist()])
                is_read[some] = read(files, places.offset[some], places.rows[some], out[some])
        if others := (~is_read).nonzero()[0].tolist():
            return self._read_singly(places, out, others)
        return ReadResult(lengths, {})

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file, stop = kept_open(File, place.path, self), start + len(out)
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
        """None for a file that cannot be opened. Reading its records singly names the cause."""
        files: dict[str, File | None] = dict.fromkeys(paths)
        for path in files:
            try:
                files[path] = kept_open(File, path, self)
            except DataError:
                continue
        return [files[path] for path in paths]


def _read_floats(files: list[File | None], offsets: Array, rows: Array, out: Ragged) -> Array:
    """Reads FM matrices straight into `out`. Gives a mask of those that were as the index says."""
    expected = expected_headers(b"FM", rows, out.values.shape[1])
    headers, targets = np.empty_like(expected), out.arrays()
    header_bytes, row_bytes = headers.shape[1], out.values.strides[0]
    if out.spans.starts.any():  # The wanted rows do not follow the header, so it takes two reads.
        first_bytes = offsets + header_bytes + out.spans.starts * row_bytes
        counts = read_each(files, [[header] for header in headers], offsets.tolist())
        counts += read_each(files, [[target] for target in targets], first_bytes.tolist())
    else:
        buffers = list(map(list, zip(headers, targets, strict=True)))
        counts = read_each(files, buffers, offsets.tolist())
    is_complete = counts == header_bytes + out.spans.lengths * row_bytes
    is_expected: Array = is_complete & (headers == expected).all(axis=1)
    return is_expected


def _read_compressed(files: list[File | None], offsets: Array, rows: Array, out: Ragged) -> Array:
    """As `_read_floats`, for CM matrices. Each is read whole, and decoded for the wanted rows."""
    columns = out.values.shape[1]
    expected = expected_headers(b"CM", rows, columns)
    headers, sizes = np.empty_like(expected), columns * (8 + rows)
    ends = sizes.cumsum()
    stored, starts = np.empty(ends[-1], np.uint8), ends - sizes
    bounds = zip(headers, starts.tolist(), ends.tolist(), strict=True)
    buffers = [[header, stored[start:end]] for header, start, end in bounds]
    is_complete = read_each(files, buffers, offsets.tolist()) == headers.shape[1] + sizes

    expected[:, SCALE_BYTES] = headers[:, SCALE_BYTES]
    scales = headers[:, SCALE_BYTES].copy().view("<f4")
    sound: Array = is_complete & (headers == expected).all(axis=1) & np.isfinite(scales).all(axis=1)
    if sound.any():
        decode_columns(stored, starts[sound], rows[sound], scales[sound], out[sound])
    return sound
