"""Files without a name, which hold what is too large for memory and vanish with their process."""

import contextlib
import io
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from agnostic_loader.errors import LACKS_AND_OUTAGES, LoaderError, printable
from agnostic_loader.storage.cache.folder import cache_directory

MOST_BYTES_IN_MEMORY = 2**22


class SpillBuffer:
    """A buffer of bytes that moves to a temporary file in the cache folder once it is large.

    They stay in memory if that folder is read-only, since a cache is optional.
    """

    def __init__(self) -> None:
        self._held = bytearray()
        self._file: io.FileIO | None = None
        self._may_spill = True

    def write(self, data: memoryview) -> None:
        if self._may_spill and len(self._held) + data.nbytes > MOST_BYTES_IN_MEMORY:
            self._spill()
        if self._file is None:
            self._held += data
            return
        with _explained():
            while data.nbytes:  # A write may be partial.
                data = data.cast("B")[self._file.write(data) :]

    def finish(self, *, writable: bool = False) -> bytearray | mmap.mmap:
        """Returns all that was written. The file's space is freed with the result."""
        if self._file is None:
            return self._held
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        with _explained(), self._file:
            return mmap.mmap(self._file.fileno(), 0, access=access)

    def _spill(self) -> None:
        self._may_spill = False
        with _explained():
            try:
                (folder := cache_directory()).mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            except OSError as error:
                if error.errno in LACKS_AND_OUTAGES:
                    raise
                return
        weakref.finalize(self, self._file.close)
        held, self._held = self._held, bytearray()
        self.write(memoryview(held))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoaderError(
            f"A temporary file in {printable(cache_directory())} cannot be written: "
            f"{error.strerror or error}. Indexing a large corpus needs room there for two to "
            "three times its index. AGNOSTIC_LOADER_CACHE names another folder."
        ) from error


@contextlib.contextmanager
def named_when_written(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that on Linux gets its name only once written, so a kill leaves nothing."""
    try:
        descriptor = os.open(path.parent, getattr(os, "O_TMPFILE", 0) | os.O_RDWR, 0o666)
    except OSError:
        with path.open("wb") as named:
            yield named
        return
    with open(descriptor, "w+b") as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        try:  # Python follows the link only if src_dir_fd is given. Its value is not used.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            file.seek(0)
            with path.open("wb") as named:
                shutil.copyfileobj(file, named)
