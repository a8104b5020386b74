"""Files without a name, through which a C library reads or writes bytes without calling Python."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from agnostic_loader.basics import forks
from agnostic_loader.errors import LoaderError

# Files are reused, since allocating new pages takes several times longer than filling them.
_MOST_KEPT, _LARGEST_KEPT = 16, 2**22
_kept: list[int] = []
forks.close_in_child(_kept)  # A child would otherwise share these files with its parent.


@contextlib.contextmanager
def memory_file(content: bytes = b"") -> Iterator[int]:
    """Yields the descriptor of a file with `content`: in memory on Linux, else in TMPDIR."""
    descriptor, done = -1, 0
    try:
        try:
            descriptor = _take()
            while done < len(content):
                done += os.pwrite(descriptor, memoryview(content)[done:], done)
            os.ftruncate(descriptor, done)
            os.lseek(descriptor, 0, os.SEEK_SET)
        except OSError as error:
            raise LoaderError(
                f"A temporary file cannot be written: {error.strerror}. "
                "The fault lies with the machine, not with the data."
            ) from error
        yield descriptor
    finally:
        if 0 < done <= _LARGEST_KEPT and len(_kept) < _MOST_KEPT:
            _kept.append(descriptor)
        elif descriptor >= 0:
            os.close(descriptor)


def _take() -> int:
    try:
        return _kept.pop()
    except IndexError:
        if hasattr(os, "memfd_create"):
            return os.memfd_create("agnostic-loader")
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
