"""The length of a FLAC file (RFC 9639) whose header leaves it open, as when it went to a pipe."""

import re

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.ends import FLAC_START, joined
from agnostic_loader.formats.audio.extent import Extent, remembered
from agnostic_loader.formats.audio.kinds import id3_bytes

SAMPLE_COUNT = slice(21, 26)
"""The bytes of a FLAC file whose lowest 36 bits are its number of samples."""
_BLOCK_SIZE = slice(10, 12)
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_BLOCK_SIZES = (0, 192, *(576 << n for n in range(4)), 0, 0, *(256 << n for n in range(8)))
_LONGEST_HEADER, _BYTES_AT_ONCE, _ID3V1_BYTES = 16, 2**20, 128
_FRAMES_TRIED = 3


def _crc_table(polynomial: int, bits: int) -> list[int]:
    table = [byte << bits - 8 for byte in range(256)]
    for _ in range(8):
        table = [(crc << 1) ^ (polynomial if crc >> bits - 1 else 0) for crc in table]
    return table


_CRC_8, _CRC_16 = _crc_table(0x107, 8), _crc_table(0x18005, 16)


def with_length(extent: Extent) -> Extent:
    """`extent` with a header that states the number of samples, found from its last frame."""
    start = id3_bytes(extent.peek(0, 10))
    info = bytearray(extent.peek(start, SAMPLE_COUNT.stop))
    block = int.from_bytes(info[_BLOCK_SIZE], "big")
    count = remembered(extent, "FLAC", lambda: _count(extent, start, block))
    info[SAMPLE_COUNT] = (int.from_bytes(info[SAMPLE_COUNT], "big") | count).to_bytes(5, "big")
    return extent.with_start(bytes(info), start + len(info))


def _count(extent: Extent, start: int, block: int) -> int:
    # The last frame of files that were joined would give the length of the last file.
    for at in range(start + 1, extent.size, _BYTES_AT_ONCE):
        if FLAC_START.search(extent.peek(at, _BYTES_AT_ONCE + 8)):
            raise joined(extent, "FLAC")
    longest = 8 * 4 * block + 2**10  # Eight channels of 32 bits, stored as they are.
    tail = extent.peek(max(0, extent.size - longest), longest)
    if tail[-_ID3V1_BYTES:].startswith(b"TAG"):
        tail = tail[:-_ID3V1_BYTES]
    tried = 0
    for at in reversed([sync.start() for sync in _SYNC.finditer(tail)]):
        if end := _end_of_frame(tail[at : at + _LONGEST_HEADER], block):
            crc = 0
            for byte in tail[at:]:
                crc = (crc << 8 & 0xFFFF) ^ _CRC_16[crc >> 8 ^ byte]
            if not crc and end < 2**36:
                return end
            if (tried := tried + 1) == _FRAMES_TRIED:
                break
    raise DataError(f"{extent} is cut short: it states no length, and ends within a frame.")


def _end_of_frame(header: bytes, block: int) -> int:
    """The sample at which the frame with this header ends, or 0 if these bytes are no header."""
    header = header.ljust(_LONGEST_HEADER, b"\0")
    size_code, rate_code = divmod(header[2], 16)
    # The frame's number, or its first sample, has a variable-length code like UTF-8's.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, at = header[4] & 0x7F >> ones, 4 + max(1, ones)
    for byte in header[5:at]:
        number = number << 6 | byte & 0x3F
    size = _BLOCK_SIZES[size_code]
    if size_code in (6, 7):
        size = 1 + int.from_bytes(header[at : at + size_code - 5], "big")
        at += size_code - 5
    crc = 0
    for byte in header[: at + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1]:
        crc = _CRC_8[crc ^ byte]
    if crc or ones in (1, 8) or not 0 < size <= block:
        return 0
    return (number if header[1] & 1 else number * block) + size
