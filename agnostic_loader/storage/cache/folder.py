"""The user's cache directory, and work that is done once for all processes that share it."""

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agnostic_loader.basics import forks

SPOOL, SPOOL_NAME = "spool", "[0-9a-f]{32}|[0-9a-f]{24}-[0-9a-f]{24}"

_open_locks: set[int] = set()
# A child would otherwise hold these locks for as long as it lives, even if its parent is killed.
forks.close_in_child(_open_locks)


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
