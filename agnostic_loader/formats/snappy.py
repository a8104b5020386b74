"""Reading a range of bytes out of a Snappy stream, such as a page of a Parquet file.

Snappy compresses each 64 KiB of its input by itself, so decompression can start at any of those
blocks. A *virtual offset*, as in BGZF, holds both where a block starts in the file and how far
into its content a range starts.
"""

import pyarrow as pa

from agnostic_loader.errors import DataError
from agnostic_loader.storage.files import File

BLOCK_BYTES = 2**16
_SKIP_BITS = 17


def virtual_offset(position: int, skip: int | None) -> int:
    """Packs a position and a skip into one offset. `skip` is None for uncompressed bytes."""
    return position << _SKIP_BITS | (0 if skip is None else skip + 1)


def split_offset(offset: int) -> tuple[int, int | None]:
    position, skip = divmod(offset, 2**_SKIP_BITS)
    return position, skip - 1 if skip else None


def read(file: File, position: int, skip: int, size: int) -> bytes:
    """`size` bytes of content, from `skip` bytes into the block that starts at `position`."""
    # The last element may reach to the end of its block, and Snappy can add a sixth.
    packed = file.peek(position, (skip + size + BLOCK_BYTES) * 7 // 6 + 32)
    try:
        return decompress(packed, 0, skip + size)[1][skip : skip + size]
    except ValueError:
        raise DataError(f"{file} is damaged, or has changed. Open the corpus again.") from None


def decompress(packed: bytes, start: int, size: int) -> tuple[int, bytes]:
    """The elements from `start` on that give at least `size` bytes: their end, and their content.

    Raises ValueError if they are damaged, or refer to content before `start`.
    """
    try:
        end, found = _walk(packed, start, size)
        stream = _varint(found) + packed[start:end]
        return end, pa.decompress(stream, found, "snappy", asbytes=True)
    except (IndexError, OSError) as error:
        raise ValueError(error) from None


def _walk(packed: bytes, at: int, size: int) -> tuple[int, int]:
    """Walks over elements until they give `size` bytes. Returns their end and their true size."""
    found = 0
    while found < size:
        tag = packed[at]  # Its lowest bits tell a literal from a copy of earlier content.
        kind, length = tag & 3, tag >> 2
        if kind == 1:
            at, found = at + 2, found + (length & 7) + 4
        elif kind:
            at, found = at + (3 if kind == 2 else 5), found + length + 1
        else:
            if (extra := length - 59) > 0:  # That many more bytes hold a literal's length.
                length = int.from_bytes(packed[at + 1 : at + 1 + extra], "little")
                at += extra
            at, found = at + length + 2, found + length + 1
    if at > len(packed):
        raise IndexError("a literal runs past the end")
    return at, found


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])
