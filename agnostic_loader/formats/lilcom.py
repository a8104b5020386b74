"""Arrays compressed with lilcom. The format has no checksum, so its shapes are checked."""

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Format, Header, Place
from agnostic_loader.formats.dense import shape_mismatch
from agnostic_loader.storage.files import File

_LONGEST_HEADER = 256


class Lilcom(Format):
    """One array that fills a file, or a member of a tar."""

    partial_reads = "each array is decoded whole"
    has_ranges = True

    def probe(self, place: Place) -> Header:
        file = File(place.path)
        shape = shape_of(file.peek(place.offset, _LONGEST_HEADER), file)
        return Header(shape[0], shape[1:])

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file = place.file or File(place.path)
        size = file.size - place.offset if place.size < 0 else place.size
        file.require(place.offset, size, "the array")
        whole = decoded(file.peek(place.offset, size), (place.rows, *place.row_shape), file)
        return whole[start : start + len(out)]


def shape_of(data: bytes, where: object) -> tuple[int, ...]:
    lilcom = import_extra("lilcom", "lilcom")
    try:
        return tuple(lilcom.get_shape(data))
    except ValueError:
        raise DataError(f"{where} is damaged, or holds no lilcom data at that place.") from None


def decoded(data: bytes, shape: tuple[int, ...], where: object) -> Array:
    """Decompresses `data`. The shape is checked first, since a damaged one could exhaust memory."""
    if (found := shape_of(data, where)) != shape:
        raise shape_mismatch(where, found, shape)
    lilcom = import_extra("lilcom", "lilcom")
    try:
        values: Array = lilcom.decompress(data)
    except ValueError:
        raise DataError(f"{where} is damaged: its lilcom data cannot be decoded.") from None
    return values
