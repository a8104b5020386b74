"""The bytes of one audio file, wherever they lie, as a file that a decoder can read."""

import io
import os

from agnostic_loader.storage.files import File


class Extent(io.RawIOBase):
    """`prefix`, and then `count` bytes of `file` from `offset` on, as for a member of a tar."""

    fault: BaseException | None = None
    """Of a read, which a decoder calls from C, where it cannot be raised."""

    def __init__(self, file: File, offset: int, count: int, prefix: bytes = b"") -> None:
        self.file, self.size = file, len(prefix) + count
        self._offset, self._prefix, self._position = offset, prefix, 0
        is_whole = count == file.size and not prefix and not file.ranged
        self.descriptor = file.descriptor if is_whole else None
        """Where this is a whole file. A decoder reads that without calling Python."""

    def __str__(self) -> str:
        return str(self.file)

    def peek(self, at: int, count: int) -> bytes:
        """Up to `count` bytes."""
        stop, size = min(at + count, self.size), len(self._prefix)
        if stop <= (first := max(at, size)):
            return self._prefix[at:stop]
        return self._prefix[at:] + self.file.peek(self._offset + first - size, stop - first)

    def with_start(self, start: bytes, replaced: int) -> "Extent":
        """These bytes, with `start` in place of the first `replaced` of them."""
        skipped = max(0, replaced - len(self._prefix))
        count = self.size - len(self._prefix) - skipped
        return Extent(self.file, self._offset + skipped, count, start + self._prefix[replaced:])

    def identity(self) -> tuple[object, ...] | None:
        """A key for what is learnt from these bytes. Those that are held in memory have none."""
        return None if self._prefix else (*self.file.identity(), self._offset, self.size)

    def bytes_consumed(self) -> int:
        """How far a decoder has read."""
        return os.lseek(self.descriptor, 0, os.SEEK_CUR) if self.descriptor else self._position

    def raise_any_fault(self) -> None:
        if self.fault:
            raise self.fault

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            data = b"" if self.fault else self.peek(self._position, len(buffer))
        except BaseException as error:  # Ctrl-C too, which may come while a store is waited for.
            self.fault = error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
