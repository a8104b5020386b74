"""Where the members of a tar file lie."""

import os
import tarfile
from collections.abc import Iterator, Sequence

from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio.extent import Extent, Reader
from agnostic_loader.formats.kaldi.streams import unpacked
from agnostic_loader.index.listing import Inputs
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import File
from agnostic_loader.tables.table import Member, Table

_END_MARK = 2 * tarfile.BLOCKSIZE
# Zeros fill a tar's last record, and `tar --concatenate` may add another.
_USUAL_ZEROS = 2 * (_END_MARK + tarfile.RECORDSIZE)
_LARGEST_RECORD = 2**22


def open_tar(path: str) -> File:
    return File(unpacked(urls.absolute(path)))


def list_members(path: str, file: File) -> Iterator[tarfile.TarInfo]:
    """Yields all members but folders. At any damage, it raises a `DataError`."""
    try:
        with tarfile.open(fileobj=Reader(Extent(file, 0, file.size)), mode="r:") as archive:
            while member := archive.next():
                if not member.isdir():
                    yield member
            end = archive.offset
    except (tarfile.TarError, ValueError) as error:
        if file.peek(0, 4) == b"PAR1":
            raise UsageError(f"{printable(path)} is a Parquet file, for al.from_parquet.") from None
        raise DataError(f"{printable(path)} is cut short, or is no tar file ({error}).") from None
    _check_end(path, file, end)


def _check_end(path: str, file: File, end: int) -> None:
    """Checks that the tar really ends at `end`: tarfile also stops at damage or at any zeros."""
    if file.peek(end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise DataError(f"{printable(path)} is cut short or damaged at byte {end:,}.")
    # With `tar --blocking-factor`, tar's records are larger, and usually a power of two.
    record = min(file.size & -file.size, _LARGEST_RECORD)
    rest = file.size - end
    if rest > max(_USUAL_ZEROS, _END_MARK + record) or file.peek(end, rest).strip(b"\0"):
        raise DataError(
            f"{printable(path)} goes on for {rest:,} bytes from the zeros at byte {end:,}, which "
            "should be its end. It has a hole, as a failed download leaves, or is several tars "
            "joined with cat. Fetch it again, or keep the tars apart."
        )


def members_by_name(paths: Sequence[str], inputs: Inputs) -> dict[str, Member]:
    found = {}
    for path in paths:
        inputs.watch(path)
        file = open_tar(path)
        for member in list_members(path, file):
            if member.isreg() and not member.issparse():
                place = Member("audio", file.path, member.offset_data, member.size)
                found[member.name.removeprefix("./")] = place
    return found


def put_members(
    table: Table, column: str, tars: Sequence[str], names: list[str], inputs: Inputs
) -> None:
    """Makes `column` the members of `tars` that have these names, perhaps inside one folder."""
    found = members_by_name(tars, inputs)
    found = {name.partition("/")[2]: member for name, member in found.items()} | found
    table.put_members(column, [found.get(name) for name in names])
    where = os.path.basename(tars[0]) if len(tars) == 1 else "any tar"
    table.refuse([None if name in found else f"{name!r} is not in {where}." for name in names])
