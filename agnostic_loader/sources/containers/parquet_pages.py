"""Where the values of a binary column lie in a Parquet file, so that they can be read in place.

Parquet's usual encodings keep each value's bytes together. So a value that Arrow has decoded is
found again by searching the pages in their order, whatever else those hold.
"""

import bisect
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from agnostic_loader.formats import snappy
from agnostic_loader.storage.files import File

_LONGEST_COMPRESSED_VALUE = 2**24
"""Reading any part of a value in a compressed page decompresses the whole value, hence a limit."""
_LONGEST_PAGE_HEADER = 2**24
# The numbers of fields in parquet.thrift: of a PageHeader, and of its DataPageHeaderV2.
_SIZE, _STORED_SIZE, _VERSION_2 = 2, 3, 8
_LEVEL_SIZES, _IS_COMPRESSED = (5, 6), 7


class NotInPlaceError(Exception):
    """The audio cannot be read in place. The message completes "the audio is copied, since"."""


class _Page(NamedTuple):
    content: bytes
    position: int
    """The offset of the page's first byte in the file."""
    blocks: list[tuple[int, int]]
    """For each Snappy block, where its content starts and where it lies in the file."""


class ValueFinder:
    """Finds the values of one column in one row group. They must be asked for in order."""

    def __init__(self, file: File, chunk: Any) -> None:
        if chunk.compression not in ("UNCOMPRESSED", "SNAPPY"):
            raise NotInPlaceError(f"it is compressed with {chunk.compression}")
        first = chunk.dictionary_page_offset or chunk.data_page_offset
        end = first + chunk.total_compressed_size
        self._pages = _pages(file, first, end, chunk.compression == "SNAPPY")
        self._page, self._at = _Page(b"", 0, []), 0
        self._found: dict[bytes, tuple[int, int | None]] = {}

    def find(self, value: bytes) -> tuple[int, int | None]:
        """A value's file offset and None, or its Snappy block's offset and its offset in that."""
        # Dictionary encoding stores a repeated value only once.
        if (key := hashlib.sha256(value).digest()) in self._found:
            return self._found[key]
        while (start := self._page.content.find(value, self._at)) < 0:
            if (page := next(self._pages, None)) is None:
                raise NotInPlaceError("its encoding does not keep a value's bytes together")
            self._page, self._at = page, 0
        self._at, blocks = start + len(value), self._page.blocks
        if not blocks:
            self._found[key] = self._page.position + start, None
        elif len(value) > _LONGEST_COMPRESSED_VALUE:
            raise NotInPlaceError("it has compressed recordings of over 16 MiB")
        else:
            first, position = blocks[bisect.bisect(blocks, start, key=lambda block: block[0]) - 1]
            self._found[key] = position, start - first
        return self._found[key]


def _pages(file: File, position: int, end: int, is_snappy: bool) -> Iterator[_Page]:
    while position < end:
        header, position = _page_header(file, position)
        size, stored_size, more = header[_SIZE], header[_STORED_SIZE], header.get(_VERSION_2, {})
        file.require(position, stored_size, "a page")
        levels = sum(more.get(field, 0) for field in _LEVEL_SIZES)  # Levels are never compressed.
        stored = file.peek(position + levels, stored_size - levels)
        if is_snappy and more.get(_IS_COMPRESSED, True):
            yield _decompressed(stored, position + levels, size - levels)
        else:
            yield _Page(stored, position + levels, [])
        position += stored_size


def _decompressed(stored: bytes, position: int, size: int) -> _Page:
    reader = _Thrift(stored)
    reader.varint()  # The stream starts with its decompressed size.
    at, parts, blocks, done = reader.at, [], [], 0
    while done < size:
        blocks.append((done, position + at))
        try:
            at, content = snappy.decompress(stored, at, min(snappy.BLOCK_BYTES, size - done))
        except ValueError:
            content = b""
        if not 0 < len(content) <= snappy.BLOCK_BYTES:
            raise NotInPlaceError("its Snappy blocks cannot be decompressed one by one")
        parts.append(content)
        done += len(content)
    return _Page(b"".join(parts), position, blocks)


def _page_header(file: File, position: int) -> tuple[dict[int, Any], int]:
    """A header's fields and its end. It can be long, as it may hold the page's min and max."""
    for size in (2**10, 2**16, _LONGEST_PAGE_HEADER):
        reader = _Thrift(file.peek(position, size))
        try:
            header = reader.struct()
            if header[_SIZE] >= 0 and header[_STORED_SIZE] >= 0:
                return header, position + reader.at
        except (LookupError, TypeError, RecursionError):
            continue
    raise NotInPlaceError("the header of a page cannot be read")


class _Thrift:
    """As much of Thrift's compact protocol as a page's header uses."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def struct(self) -> dict[int, Any]:
        fields, number = {}, 0
        while byte := self._byte():
            number = number + (byte >> 4) if byte >> 4 else self._integer()
            fields[number] = self._value(byte & 15)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (1, 2):
            return kind == 1
        if kind in (4, 5, 6):
            return self._integer()
        if kind == 8:  # Bytes, which are not needed.
            size = self.varint()
            self.at += size
            return None
        return {12: self.struct}[kind]()

    def _integer(self) -> int:
        zigzag = self.varint()
        return zigzag >> 1 ^ -(zigzag & 1)

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self._byte()) & 0x7F) << shift
            if byte < 0x80:
                break
        return number

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]
