"""Positioned reads that threads can share. A URL is read from its copy, or by ranges."""

import functools
import mmap
import operator
import os
import stat
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.cancellation import CancellingThreads, stop_if_cancelled
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import (
    DataError,
    LoaderError,
    MissingFileError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote.pieces import Piece, Ranged, offers_ranges
from agnostic_loader.storage.stores import Version
from agnostic_loader.storage.urls import is_url

OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK  # Otherwise opening a named pipe waits for a writer.
MISSING = (-1, 0, 0)
"""The signature of a file that is not there."""
_MOST_KEPT_OPEN, _MOST_TOGETHER = 48, 32
_kept: dict[tuple[object, ...], "File"] = {}
_BLOCK_BYTES = 2**18


def most_files_together() -> int:
    """How many files one thread may hold open at once, under the current descriptor limit."""
    return max(1, min(_MOST_TOGETHER, os.sysconf("SC_OPEN_MAX") // 64))


def unreadable(path: PathLike, error: OSError | ValueError) -> DataError:
    """The `DataError` for a failed open or read. Raises instead if the machine is at fault."""
    raise_if_machine_fault(error, path)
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
    ranged: Ranged | None = None
    _close: Callable[[], object] = tuple  # There is nothing to close yet.
    # A finalizer in Python would swallow a KeyboardInterrupt. This one calls `_close` from C.
    __del__ = property(operator.attrgetter("_close"))

    def __init__(self, path: str, pieces: list[Piece] | None = None) -> None:
        """A URL is read by ranges if it comes with `pieces`, or is larger than the cache."""
        self.path = path
        try:
            if not is_url(path):
                self.descriptor = os.open(path, OPEN_FLAGS)
            elif pieces is not None or _is_too_large_to_copy(path):
                self.ranged = Ranged(path, pieces or [])
                self.size = self.ranged.version.size
                return
            else:
                self.descriptor, self.copy = downloads.open_copy(path)
            self._close = functools.partial(os.close, self.descriptor)
            status = os.fstat(self.descriptor)
        except LoaderError:
            raise
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{self} is a folder, pipe or device, not a file.")
        self.size = status.st_size

    def __str__(self) -> str:
        return printable(self.path)

    @property
    def local(self) -> str:
        """A path for other libraries to open, for as long as this object lives."""
        if self.ranged:
            raise downloads.too_large(self.path, self.size)
        return f"/dev/fd/{self.descriptor}" if self.copy else self.path

    def identity(self) -> tuple[object, ...]:
        """A cache key for this file, which changes when the file does."""
        if self.ranged:
            return self.path, self.ranged.version
        # Each use of a copy changes its dates, but its name stands for the version.
        return self.path, self.copy or os.fstat(self.descriptor).st_ctime_ns

    def peek(self, offset: int, count: int) -> bytes:
        """Reads up to `count` bytes at `offset`."""
        if self.ranged:
            return bytes(self.ranged.view(offset, count))
        try:
            return os.pread(self.descriptor, count, offset)
        except OSError as error:
            raise unreadable(self.path, error) from None

    def fill(self, out: Array, offset: int) -> Array:
        """Fills the contiguous array `out` with the bytes from `offset` on."""
        if self.ranged:
            out.reshape(-1).view(np.uint8)[...] = self.view(offset, out.nbytes)
            return out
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

    def view(self, offset: int, count: int) -> Array:
        """The bytes as an array. A local file is mapped, so only the touched pages are read."""
        self.require(offset, count, "a record")
        if self.ranged:
            return np.frombuffer(self.ranged.view(offset, count), np.uint8)
        # Touching a map past the end of its file would end the process.
        if os.fstat(self.descriptor).st_size < self.size:
            raise self._shrunk()
        return np.frombuffer(self._map, np.uint8, count, offset)

    @forks.cached_property
    def _map(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ)

    def _shrunk(self) -> DataError:
        return DataError(f"{self} was cut short after it was opened.")


def _is_too_large_to_copy(url: str) -> bool:
    return offers_ranges(url) and downloads.version_in_use(url).size > downloads.cache_limit()


def kept_open(kind: Callable[[str], File], path: str, owner: object) -> Any:
    """Opens `path` as `kind`, and keeps it open between reads. Each `owner` opens it anew."""
    # Each step is atomic, so threads need no lock. At worst two open the same file.
    if (file := _kept.get(key := (kind, path, owner))) is not None:
        return file
    # A file may take three descriptors, so this leaves over half of the limit free.
    for oldest in list(_kept)[: -max(1, min(_MOST_KEPT_OPEN, os.sysconf("SC_OPEN_MAX") // 8))]:
        _kept.pop(oldest, None)
    file = kind(path)
    if file.copy and not all(os.path.exists(f.copy) for f in list(_kept.values()) if f.copy):
        close_kept()  # An evicted download takes its room for as long as it is open.
    _kept[key] = file
    return file


def close_kept() -> None:
    _kept.clear()


def signature(path: PathLike) -> tuple[int, int, int]:
    """Numbers that change whenever the file does, even if its old date is put back."""
    try:
        if is_url(path):
            return signature_of(downloads.current_version(str(path)))
        status = os.stat(path)
    except MissingFileError:
        return MISSING
    except LoaderError:
        raise
    except (OSError, ValueError) as error:
        raise_if_machine_fault(error, path)
        return MISSING
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def signature_of(version: Version) -> tuple[int, int, int]:
    return (version.size, derive(version.mark), 0)


def signatures(paths: list[str]) -> list[list[int]]:
    if sum(map(is_url, paths)) < 2:
        return [list(signature(path)) for path in paths]
    with CancellingThreads(downloads.PARALLEL_DOWNLOADS) as pool:
        return list(map(list, pool.map(signature, paths)))


def crc32(file: File, start: int, stop: int, value: int = 0) -> int:
    """The CRC-32 of bytes `start` to `stop`, continuing from the checksum `value`."""
    for at in range(start, stop, _BLOCK_BYTES):
        stop_if_cancelled()
        value = zlib.crc32(file.peek(at, min(_BLOCK_BYTES, stop - at)), value)
    return value
