"""The bytes of one audio file, wherever they lie, and how a decoder gets at them.

Python raises KeyboardInterrupt in whatever Python code the main thread runs next. If that is a
callback from C, the exception is lost and the decoder sees a failed read. So a decoder gets a
descriptor: the file's own, or that of a copy in memory. Only where a copy would cost far more than
the part that is wanted does it read through callbacks, and then never on the main thread.
"""

import _thread
import contextlib
import dataclasses
import io
import os
import pickle
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from agnostic_loader.basics import cancellation
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.memo import memo
from agnostic_loader.storage.cache.entries import cached_array
from agnostic_loader.storage.files import File
from agnostic_loader.storage.memory_files import memory_file

T = TypeVar("T")

_ALWAYS_COPIED, _MOST_COPIED = 2**16, 2**26
_LEAST_SHARE_COPIED = 1 / 16
_LARGEST_SCANNED_AGAIN = 2**19


@dataclasses.dataclass(slots=True)
class Extent:
    """`prefix`, and then `count` bytes of `file` from `offset` on, as for a member of a tar."""

    file: File
    offset: int
    count: int
    prefix: bytes = b""

    @property
    def size(self) -> int:
        return len(self.prefix) + self.count

    def __str__(self) -> str:
        return str(self.file)

    def peek(self, at: int, count: int) -> bytes:
        """Reads up to `count` bytes from position `at`."""
        stop, size = min(at + count, self.size), len(self.prefix)
        if stop <= (first := max(at, size)):
            return self.prefix[at:stop]
        return self.prefix[at:] + self.file.peek(self.offset + first - size, stop - first)

    def with_start(self, start: bytes, replaced: int) -> "Extent":
        """These bytes, with `start` in place of the first `replaced` of them."""
        skipped = max(0, replaced - len(self.prefix))
        prefix = start + self.prefix[replaced:]
        return Extent(self.file, self.offset + skipped, self.count - skipped, prefix)

    def part(self, start: int, stop: int) -> "Extent":
        rest = self.with_start(b"", start)
        prefix = rest.prefix[: stop - start]
        return Extent(rest.file, rest.offset, min(stop - start - len(prefix), rest.count), prefix)

    def identity(self) -> tuple[object, ...] | None:
        """A cache key for these bytes, or None if they are all in memory."""
        if not self.count:
            return None
        return (*self.file.identity(), self.offset, self.count, self.prefix)


def remembered(extent: Extent, question: object, work: Callable[[], T]) -> T:
    """Caches `work()` for this extent, since each chunk of a long file opens the file again."""
    identity, key_bytes = extent.identity(), len(extent.file.path) + len(extent.prefix)
    key = None if identity is None else (identity, question)
    return memo.result(key, work, lambda answer: key_bytes + len(pickle.dumps(answer)))


def seek_table(extent: Extent, name: str, scan: Callable[[], Array]) -> Array:
    """`remembered`, for a scan of all bytes. For a large file, processes and runs share it."""

    def load() -> Array:
        identity = extent.identity() if extent.size > _LARGEST_SCANNED_AGAIN else None
        return np.array(cached_array(identity and (name, identity), scan))  # A map holds a file.

    return remembered(extent, name, load)


class Reader(io.RawIOBase):
    """An extent as a file object."""

    def __init__(self, extent: Extent) -> None:
        self._extent, self._position = extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._extent.size)[whence])
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._extent.peek(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Callbacks(Reader):
    fault: BaseException | None = None
    """The error of a failed read. It cannot be raised there, since the decoder calls from C."""

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            cancellation.stop_if_cancelled()
            return 0 if self.fault else super().readinto(buffer)
        except BaseException as error:
            self.fault = error
            return 0


Source = int | Reader
"""What a decoder reads: a descriptor, or a file object."""


class NeedsThreadError(Exception):
    """The decoding that raised this must be done again through `off_main_thread`."""


@contextlib.contextmanager
def as_source(extent: Extent, share: float, states_its_size: bool = False) -> Iterator[Source]:
    """Yields a source for a decoder, which will read about `share` of `extent`, from 0 to 1.

    With `states_its_size`, the decoder starts where a descriptor stands, and finds the end itself.
    """
    file, size = extent.file, extent.size
    # A remote file has been fetched whole only if most of it is wanted.
    is_worth_a_copy = share >= (0.5 if file.ranged else _LEAST_SHARE_COPIED)
    is_in_place = states_its_size if extent.offset else extent.count == file.size
    if is_in_place and not extent.prefix and not file.ranged:
        if extent.offset:
            os.lseek(file.descriptor, extent.offset, os.SEEK_SET)
        yield file.descriptor
    elif size <= (_MOST_COPIED if is_worth_a_copy or not extent.count else _ALWAYS_COPIED):
        with memory_file(extent.peek(0, size)) as copy:
            yield copy
    elif _is_main_thread():
        if not file.ranged:  # An earlier decoder may have moved the descriptor's position.
            os.lseek(file.descriptor, 0, os.SEEK_SET)
        raise NeedsThreadError
    else:
        callbacks = _Callbacks(extent)
        try:
            yield callbacks
        finally:
            if callbacks.fault:  # It is the cause of whatever else has gone wrong.
                raise callbacks.fault from None


def bytes_consumed(source: Source) -> int:
    """How far a decoder has read."""
    return os.lseek(source, 0, os.SEEK_CUR) if isinstance(source, int) else source.tell()


def off_main_thread(work: Callable[[], T]) -> T:
    """The result of `work`, from a thread that runs no signal handlers. Ctrl-C cancels it."""
    if not _is_main_thread():
        return work()
    # Unlike a future, this queue has no lock that an interrupt could leave held.
    cancelled, outcome = threading.Event(), queue.SimpleQueue[tuple[Any, BaseException | None]]()

    def run() -> None:
        cancellation.watch(cancelled)
        try:
            outcome.put((work(), None))
        except BaseException as error:
            outcome.put((None, error))

    try:
        _thread.start_new_thread(run, ())  # Thread's finalizer could swallow an interrupt.
        result, error = outcome.get()
    finally:
        cancelled.set()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
