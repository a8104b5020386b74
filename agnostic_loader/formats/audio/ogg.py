"""The pages of an Ogg file (RFC 3533), checked where a decoder uses them.

A decoder passes over a page whose checksum fails, and gives later audio in its place. To check all
pages for each chunk of a long file would take longer than to decode it.
"""

import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.ends import cut_short, joined
from agnostic_loader.formats.audio.extent import Extent

# After the header come the size of each segment, and then the segments.
_HEADER, _CHECKSUM_AT = struct.Struct("<5xBqII4xB"), 22
_PAGE, _IS_LAST = b"OggS\0", 4
_FIRST_PAGE = _PAGE + b"\2" + bytes(8)
_LONGEST_PAGE = _HEADER.size + 255 * 256
_BLOCK_BYTES = 2**15
_OPUS_GRANULES_A_SECOND = 48000
_MOST_GRANULES_A_PACKET = 5760
_SECONDS_BEFORE_A_SEEK = 2  # libsndfile may start to decode this much earlier.
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    start: int
    stop: int
    flags: int
    granule: int
    """The time at which its last whole packet ends; 0 for headers, and -1 if it has no packet."""
    serial: int
    number: int
    segments: int


class Stream:
    """An Ogg stream whose first and last pages are intact. They fix its length and timing."""

    def __init__(self, extent: Extent, frames: int, rate: int, is_opus: bool) -> None:
        self._extent, self._frames, self._rate = extent, frames, rate
        self._granules_a_sample = _OPUS_GRANULES_A_SECOND / rate if is_opus else 1
        self._last = _last_page(extent)
        self._check_pages(_pages(extent, 0), None, 0, 1)

    def check(self, start: int, stop: int, consumed: int) -> None:
        """Checks the pages of these samples, for which a decoder has read up to `consumed`."""
        extent, first = self._extent, max(0, start - _SECONDS_BEFORE_A_SEEK * self._rate)
        low, high = max(0, self._granule(first)), self._granule(stop)
        back = _BLOCK_BYTES // 4 + extent.size * (stop - first) // max(1, self._frames)
        while first and back < consumed:
            pages = _pages(extent, consumed - back)
            page = next((p for p in pages if p.serial == self._last.serial and p.granule > 0), None)
            if page and page.granule <= low:
                return self._check_pages(pages, page, low, high)
            back *= 2
        return self._check_pages(_pages(extent, 0), None, low, high)

    def holds_its_length(self) -> bool:
        """Whether each page has enough packets for the time by which it advances."""
        pages = _pages(self._extent, 0)
        timed = (page for page in pages if page.serial == self._last.serial and page.granule > 0)
        return all(
            page.granule - before.granule <= page.segments * _MOST_GRANULES_A_PACKET
            for before, page in itertools.pairwise(timed)
        )

    def _granule(self, sample: int) -> float:
        return self._last.granule - (self._frames - sample) * self._granules_a_sample

    def _check_pages(
        self, pages: Iterator[_Page], before: _Page | None, low: float, high: float
    ) -> None:
        """Raises if a page is lost between those granules. `before` precedes `pages`."""
        for page in pages:
            if page.serial != self._last.serial:
                if not before:
                    raise joined(self._extent, "Ogg")
                continue
            # In a recording of a broadcast, the numbers jump right after the headers.
            follows = not before or page.number == before.number + 1
            follows = follows or bool(before and not before.granule and page.start == before.stop)
            if not follows and not 0 < page.granule <= low:
                break
            if page.granule >= high or page.flags & _IS_LAST:
                return
            before = page
        raise _damaged(self._extent, before.stop if before else 0)


def with_opus_rate(extent: Extent, head: bytes) -> Extent:
    """Sets 48 kHz in an Opus header with no rate, which libsndfile would decode at 8 kHz."""
    at = _HEADER.size + sum(head[_HEADER.size - 1 : _HEADER.size])
    rate = slice(at + 12, at + 16)
    if not head.startswith(b"OpusHead", at) or any(head[rate]):
        return extent
    if not (first := _page_at(head, 0, 0)):
        return extent
    page = bytearray(head[: first.stop])
    page[rate] = _OPUS_GRANULES_A_SECOND.to_bytes(4, "little")
    page[_CHECKSUM_AT : _CHECKSUM_AT + 4] = _checksum(bytes(page))
    return extent.with_start(bytes(page), first.stop)


def _last_page(extent: Extent) -> _Page:
    """The last page, which must be complete and marked as the last. A tag may follow it."""
    stop = extent.size
    while True:
        first = max(0, stop - 2 * _LONGEST_PAGE)
        if (at := (tail := extent.peek(first, stop - first)).rfind(_PAGE)) >= 0:
            break
        if not first:
            raise cut_short(extent)
        stop = first + _LONGEST_PAGE
    if at + _page_size(tail, at) > len(tail):
        raise cut_short(extent)
    if not (page := _page_at(tail, at, first)):
        raise _damaged(extent, first + at)
    if not page.flags & _IS_LAST:
        raise cut_short(extent)
    # Chained streams have serial numbers of their own, and each counts its pages from 0.
    if tail.find(_FIRST_PAGE, not first) >= 0 or page.start > (page.number + 1) * _LONGEST_PAGE:
        raise joined(extent, "Ogg")
    return page


def _pages(extent: Extent, position: int) -> Iterator[_Page]:
    """Yields the pages from `position` on whose checksums match."""
    count = _BLOCK_BYTES
    while len(block := extent.peek(position, count)) >= _HEADER.size:
        at, is_final = 0, len(block) < count
        while (at := block.find(_PAGE, at)) >= 0:
            if at + _page_size(block, at) > len(block) and not is_final:
                break
            if page := _page_at(block, at, position):
                yield page
            at = page.stop - position if page else at + 1
        if is_final:
            return
        position += at if at >= 0 else len(block) - len(_PAGE)
        count = min(2 * count, 4 * _LONGEST_PAGE)


def _page_size(block: bytes, at: int) -> int:
    """The page's size. If its header is cut off, the size reaches past the end of `block`."""
    segments = sum(block[at + _HEADER.size - 1 : at + _HEADER.size])
    return _HEADER.size + segments + sum(block[at + _HEADER.size : at + _HEADER.size + segments])


def _page_at(block: bytes, at: int, position: int) -> _Page | None:
    """The page at `at`, or None if it is cut or damaged. `position` is the block's offset."""
    if (stop := at + _page_size(block, at)) > len(block):
        return None
    flags, granule, serial, number, segments = _HEADER.unpack_from(block, at)
    if _checksum(block[at:stop]) != block[at + _CHECKSUM_AT : at + _CHECKSUM_AT + 4]:
        return None
    return _Page(position + at, position + stop, flags, granule, serial, number, segments)


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits of each byte mirrored, and without its two inversions."""
    mirrored = bytearray(page.translate(_MIRRORED))
    mirrored[_CHECKSUM_AT : _CHECKSUM_AT + 4] = bytes(4)
    return (zlib.crc32(mirrored, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_MIRRORED)


def _damaged(extent: Extent, position: int) -> DataError:
    return DataError(
        f"{extent} is damaged: the Ogg page at byte {position:,} is missing, or fails its checksum."
    )
