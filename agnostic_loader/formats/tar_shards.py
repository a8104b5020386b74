"""An export's WebDataset tars, in which the index knows each member's place and checksum."""

import dataclasses
import tarfile
import zlib
from typing import BinaryIO

from agnostic_loader.basics.aliases import Array
from agnostic_loader.formats.base import Format, Place
from agnostic_loader.formats.entries import decode
from agnostic_loader.formats.shards import damaged
from agnostic_loader.storage.files import File, kept_open
from agnostic_loader.storage.remote.pieces import Range


@dataclasses.dataclass(frozen=True, eq=False)  # Each instance owns its open files.
class TarShard(Format):
    """A place's encoding is the CRC-32 of its bytes."""

    export: str
    is_audio: bool = False

    partial_reads = "a tar's member is always fetched whole, to check its checksum"
    has_ranges = True

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        return [(place.offset, place.offset + place.size)]

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        file = place.file or kept_open(File, place.path, self)
        content = file.peek(place.offset, place.size)
        if len(content) < place.size or zlib.crc32(content) != place.encoding:
            cause = f"the member at byte {place.offset:,} is not the one that this export wrote"
            raise damaged(file, cause)
        return decode(content, place, start, out, file, self.is_audio)


def add_member(tar: BinaryIO, name: str, content: bytes) -> int:
    """Gives the offset of its content. The header has no date or owner, so reruns are alike."""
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
