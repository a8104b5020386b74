"""The user's cache directory: its entries' paths, locks and checksums."""

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agnostic_loader.basics import forks
from agnostic_loader.errors import DataError
from agnostic_loader.storage.files import File, crc32, signature

SPOOL, SPOOL_NAME = "spool", "[0-9a-f]{32}|[0-9a-f]{24}-[0-9a-f]{24}"

_open_locks: set[int] = set()
# A child would otherwise hold these locks for as long as it lives, even if its parent is killed.
forks.close_in_child(_open_locks)
CHECKSUM_BYTES = 4
_MOST_ALWAYS_CHECKED = 2**28
"""Larger entries would slow each start, so they are checked again only if their file changes."""


def cache_directory() -> Path:
    if chosen := os.environ.get("AGNOSTIC_LOADER_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agnostic-loader")


def cache_path(folder: str, key: object, suffix: str = "") -> Path:
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    return cache_directory() / folder / (name + suffix)


def spool_path(name: str) -> Path:
    """The path of a spooled copy. Pruning recognises these by `SPOOL_NAME`."""
    assert re.fullmatch(SPOOL_NAME, name), name
    return cache_directory() / SPOOL / name


def is_spooled(path: str) -> bool:
    return re.search(f"/{SPOOL}/({SPOOL_NAME})$", path) is not None


def lock_of(path: Path) -> Path:
    return path.with_suffix(".lock")


def mark_as_used(path: Path) -> None:
    """Touches the entry's lock file. Touching the entry itself would make it look rebuilt."""
    with contextlib.suppress(OSError):
        lock_of(path).touch()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Locks `path` across processes, so ranks that start together wait for the first one."""
    descriptor = -1
    try:
        # Without locks, ranks repeat the work but still agree, since writes are atomic.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(lock_of(path), os.O_WRONLY | os.O_CREAT, 0o666)
            _open_locks.add(descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if descriptor in _open_locks:
            with contextlib.suppress(OSError):  # A child of C's fork() would keep it after a close.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            _open_locks.remove(descriptor)
            os.close(descriptor)


def seal(path: Path) -> None:
    """Appends a checksum, so that a damaged entry is built again and never used."""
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
