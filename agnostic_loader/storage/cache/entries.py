"""Cached indexes and arrays. Each ends in a checksum, so that a damaged one is built again."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import cache_path, lock_of, locked, mark_as_used
from agnostic_loader.storage.files import File, crc32, signature
from agnostic_loader.storage.writing import written_whole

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


def cached_array(
    key: object, compute: Callable[[], Array], is_current: Callable[[Array], bool] = lambda _: True
) -> Array:
    """The result of `compute`, memory-mapped from the cache. A key of None is never cached."""
    if key is None:
        return compute()
    leases.hold([path := cache_path("arrays", key, ".npy")])
    with locked(path):
        mark_as_used(path)
        # np.load raises SystemError at random on threads, in early releases of Python 3.11.
        with contextlib.suppress(OSError, ValueError, EOFError, SystemError):
            if is_intact(path) and is_current(values := np.asarray(np.load(path, mmap_mode="r"))):
                return values
        values = compute()
        with contextlib.suppress(LoaderError), written_whole(path) as partial:
            with partial.open("wb") as file:
                np.save(file, values)
            seal(partial)
    return values
