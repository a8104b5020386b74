"""A checksum at the end of a cache entry, so that a damaged one is built again and never used."""

import contextlib
from pathlib import Path

from agnostic_loader.errors import DataError
from agnostic_loader.storage.cache.folder import lock_of
from agnostic_loader.storage.files import File, crc32, signature

CHECKSUM_BYTES = 4
_MOST_ALWAYS_CHECKED = 2**28
"""Larger entries would slow each start, so they are checked again only if their file changes."""


def seal(path: Path) -> None:
    file = File(str(path))
    with path.open("ab") as appended:
        appended.write(_checksum(file, file.size))


def note_as_intact(path: Path) -> None:
    """Checks a large new entry while it is still in the page cache, to spare later checks."""
    if signature(path)[0] > _MOST_ALWAYS_CHECKED:
        is_intact(path)


def is_intact(path: Path) -> bool:
    """Whether the entry's checksum matches. False if it is missing or unreadable."""
    state, note = signature(path), lock_of(path)
    is_large, size = state[0] > _MOST_ALWAYS_CHECKED, state[0] - CHECKSUM_BYTES
    with contextlib.suppress(OSError):
        if is_large and note.read_bytes() == repr(state).encode():
            return True
    try:
        if size <= 0 or _checksum(file := File(str(path)), size) != file.peek(size, CHECKSUM_BYTES):
            return False
    except DataError:
        return False
    if is_large:
        with contextlib.suppress(OSError):
            note.write_bytes(repr(state).encode())
    return True


def _checksum(file: File, size: int) -> bytes:
    return crc32(file, 0, size).to_bytes(CHECKSUM_BYTES, "little")
