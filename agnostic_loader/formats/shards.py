"""An export's shards: ArrayRecord files or WebDataset tars, whose arrays are FLAC or .npy files."""

import contextlib
import dataclasses
import json
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_late
from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.formats.audio.extent import Extent, remembered
from agnostic_loader.formats.base import Format, Place
from agnostic_loader.formats.entries import WAY_OUT, decode
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.files import File, close_kept, crc32, kept_open
from agnostic_loader.storage.urls import name_of

_LEAST_READ_IN_PART = 2**18
_ARRAY_RECORD = "array_record.python.array_record_module"


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class Shard(Format):
    """Arrays in an ArrayRecord file. A place's offset is the number of its entry."""

    export: str
    is_audio: bool = False

    partial_reads = "a shard's entry is always fetched whole, to check its hash"

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        shard = kept_open(_OpenShard, place.path, self)
        if shard.label != _label(self.export, place.path):
            raise DataError(f"{shard} belongs to another export, or was renamed. {WAY_OUT}")
        return decode(
            Extent(shard, 0, 0, shard.entry(place.offset)), place, start, out, self.is_audio
        )


class _OpenShard(File):
    def __init__(self, path: str) -> None:
        array_record_module = import_late(_ARRAY_RECORD)
        super().__init__(path)
        # These options suit random access. The default ones read megabytes ahead.
        options = "readahead_buffer_size:0,max_parallelism:0"
        with self._named_faults():
            self._reader = array_record_module.ArrayRecordReader(self.local, options)
            if not self._reader.ok():
                self._reader.close()  # This raises the cause.
        self.label = self.entry(0)

    def entry(self, number: int) -> bytes:
        """Reads one entry, which ArrayRecord checks against its hash."""
        with self._named_faults():
            content: bytes = self._reader.read([number])[0]
        return content

    @contextlib.contextmanager
    def _named_faults(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, IndexError) as error:
            raise_if_machine_fault(error, self)
            raise damaged(self, printable(error).partition(";")[0]) from None


@contextlib.contextmanager
def shard_writer(partial: Path, export: str, path: str) -> Iterator[Callable[[bytes], int]]:
    """Yields a function that adds an entry and gives its number."""
    array_record_module = import_late(_ARRAY_RECORD)
    count = 0

    def attempt(action: Callable[..., None], *arguments: bytes) -> None:
        try:
            action(*arguments)
        except RuntimeError as error:
            raise OSError(str(error).partition(";")[0]) from None

    def add(content: bytes) -> int:
        nonlocal count
        attempt(writer.write, content)
        count += 1
        return count - 1

    # Entries that are stored singly and uncompressed are read several times faster at random.
    writer = array_record_module.ArrayRecordWriter(str(partial), "group_size:1,uncompressed")
    try:
        add(_label(export, path))
        yield add
        attempt(writer.close)
    finally:
        if writer.is_open():
            with contextlib.suppress(RuntimeError):
                writer.close()


def damaged(shard: File, cause: str) -> DataError:
    """The error for a damaged shard. It discards any cached copy, which alone may be at fault."""
    way_out = WAY_OUT
    if downloads.discard(shard.path):
        close_kept()
        way_out = f"The next read fetches it anew. If that fails too: {WAY_OUT}"
    return DataError(f"{shard} is cut short or damaged ({cause}). {way_out}")


def _label(export: str, path: str) -> bytes:
    return json.dumps({"export": export, "shard": name_of(path)}).encode()


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class TarShard(Format):
    """Arrays in the members of a tar. A place's encoding is the CRC-32 of its bytes."""

    export: str
    is_audio: bool = False

    partial_reads = "a tar's member is read whole to check its checksum; a long local one only once"
    has_ranges = True

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file = place.file or kept_open(File, place.path, self)
        member = Extent(file, place.offset, max(0, min(place.size, file.size - place.offset)))

        def require(checksum: int) -> None:
            if member.size < place.size or checksum != place.encoding:
                cause = f"the member at byte {place.offset:,} is not the one that this export wrote"
                raise damaged(file, cause)

        if file.ranged or place.size < _LEAST_READ_IN_PART or 2 * len(out) > place.rows:
            member = Extent(file, 0, 0, member.peek(0, place.size))
            require(zlib.crc32(member.prefix))
        else:  # A failure is not remembered, since a damaged copy is fetched again.
            bounds = place.offset, place.offset + member.size
            remembered(member, ("CRC-32", place.encoding), lambda: require(crc32(file, *bounds)))
        return decode(member, place, start, out, self.is_audio)


def add_member(tar: BinaryIO, name: str, content: bytes) -> int:
    """Appends a member, and returns its content's offset. With no date or owner, reruns match."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.write(member.tobuf(tarfile.PAX_FORMAT, "utf-8"))
    offset = tar.tell()
    tar.write(content)
    tar.write(bytes(-len(content) % tarfile.BLOCKSIZE))
    return offset


def end_tar(tar: BinaryIO) -> None:
    tar.write(bytes(2 * tarfile.BLOCKSIZE))
    tar.write(bytes(-tar.tell() % tarfile.RECORDSIZE))
