"""Positioned reads that threads can share. A URL is read from its copy in the cache."""

import collections
import contextlib
import functools
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, PathLike
from agnostic_loader.errors import DataError, MissingFileError, printable
from agnostic_loader.randomness import derive
from agnostic_loader.storage import downloads
from agnostic_loader.storage.urls import is_url

# A mapped file takes two descriptors; this many fit well under a limit of 256.
_MOST_SHARED_FILES = 48
MOST_FILES_TOGETHER = max(1, min(32, os.sysconf("SC_OPEN_MAX") // 32))
"""How many files one thread may hold open to read them together."""
_kept_copies = collections.deque[Path](maxlen=_MOST_SHARED_FILES)


def unreadable(path: PathLike, error: OSError | ValueError) -> DataError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        missing = MissingFileError(f"{printable(path)} does not exist.")
        missing.path = os.fspath(path)
        return missing
    cause = getattr(error, "strerror", None) or error
    return DataError(f"{printable(path)} cannot be read: {cause}.")


class File:
    """A file open for reading. It closes with its last reference, so no reader loses it."""

    descriptor = -1
    copy: Path | None = None

    def __init__(self, path: str) -> None:
        self.path = self.local = path
        """`local` is for other libraries to open, for as long as this object lives."""
        if is_url(path):
            self.descriptor, self.copy = downloads.open_copy(path)
            self.local = f"/dev/fd/{self.descriptor}"
        try:
            if self.descriptor < 0:
                # Without O_NONBLOCK, opening a named pipe would wait for a writer.
                self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            status = os.fstat(self.descriptor)
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{self} is a folder, pipe or device, not a file.")
        self.size = status.st_size

    def __del__(self, close: object = os.close) -> None:
        # `close` is bound early because `os` may be gone when the interpreter shuts down.
        if self.descriptor >= 0 and callable(close):
            close(self.descriptor)

    def __str__(self) -> str:
        return printable(self.path)

    def peek(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes."""
        try:
            return os.pread(self.descriptor, count, offset)
        except OSError as error:
            raise unreadable(self.path, error) from None

    def fill(self, out: Array, offset: int) -> Array:
        """Fills the contiguous array `out` with the bytes from `offset` on."""
        try:
            done = os.preadv(self.descriptor, [out.data], offset) if out.size else 0
            while done < out.nbytes:
                rest = out.reshape(-1).view(np.uint8)[done:]
                count = os.preadv(self.descriptor, [rest.data], offset + done)
                if not count:
                    raise self._shrunk()
                done += count
        except OSError as error:
            raise unreadable(self.path, error) from None
        return out

    def require(self, offset: int, count: int, what: str) -> None:
        """Raises unless the file holds `count` bytes at `offset`."""
        if offset + count > self.size:
            raise DataError(
                f"{self} ends at byte {self.size:,}, but {what} needs {count:,} bytes "
                f"from offset {offset:,}. The file is cut short or damaged."
            )

    def mapped(self) -> mmap.mmap:
        # Touching a map past the end of its file would end the process.
        if os.fstat(self.descriptor).st_size < self.size:
            raise self._shrunk()
        return self._map

    @functools.cached_property
    def _map(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ)

    def _shrunk(self) -> DataError:
        return DataError(f"{self} was cut short after it was opened.")


@contextlib.contextmanager
def opened_briefly(paths: list[str]) -> Iterator[list[int]]:
    """Each file's descriptor, unchecked, or -1 where opening fails. `File` can name the cause."""
    descriptors = []
    try:
        for path in paths:
            try:
                descriptors.append(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
            except (OSError, ValueError):
                descriptors.append(-1)
        yield descriptors
    finally:
        # Successive descriptors are closed in one call, since each call hands over the GIL.
        opened = set(descriptors) - {-1}
        firsts, lasts = (sorted(n for n in opened if n + step not in opened) for step in (-1, 1))
        for first, last in zip(firsts, lasts, strict=True):
            os.closerange(first, last + 1)


@functools.lru_cache(_MOST_SHARED_FILES)
def kept_open(kind: Callable[[str], File], path: str, owner: object) -> Any:
    """An archive, as a `File` of some kind, between reads. A new `owner` sees it as it is now."""
    if is_url(path) and not all(map(os.path.exists, _kept_copies.copy())):
        _kept_copies.clear()
        kept_open.cache_clear()  # An evicted download takes its room for as long as it is open.
    if (file := kind(path)).copy:
        _kept_copies.append(file.copy)
    return file


def signature(path: PathLike) -> tuple[int, int, int]:
    """Numbers that change whenever the file does, even if its old date is put back."""
    try:
        if is_url(path):
            size, mark = downloads.current_version(str(path))
            return (size, derive(mark), 0)
        status = os.stat(path)
    except (OSError, ValueError, MissingFileError):
        return (-1, 0, 0)
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def signatures(paths: list[str]) -> list[list[int]]:
    if sum(map(is_url, paths)) < 2:
        return [list(signature(path)) for path in paths]
    with ThreadPoolExecutor(downloads.PARALLEL_DOWNLOADS) as pool:
        return list(map(list, pool.map(signature, paths)))
