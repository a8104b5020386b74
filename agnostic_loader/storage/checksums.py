"""Checksums of files of any size."""

import zlib

from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.storage.files import File

_BLOCK_BYTES = 2**18


def crc32(file: File, start: int, stop: int, value: int = 0) -> int:
    """Of those bytes, going on from the checksum `value` of earlier ones."""
    for at in range(start, stop, _BLOCK_BYTES):
        stop_if_cancelled()
        value = zlib.crc32(file.peek(at, min(_BLOCK_BYTES, stop - at)), value)
    return value
