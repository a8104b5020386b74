"""Where the members of a tar file lie."""

import os
import tarfile
from collections.abc import Iterator, Sequence

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.extent import Extent
from agnostic_loader.formats.kaldi.streams import unpacked
from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources.rows.table import Member, Table
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import File


def open_tar(path: str) -> File:
    return File(unpacked(urls.absolute(path)))


def list_members(path: str, file: File) -> Iterator[tarfile.TarInfo]:
    """All but the folders."""
    try:
        with tarfile.open(fileobj=(whole := Extent(file, 0, file.size)), mode="r:") as archive:
            while member := archive.next():
                if not member.isdir():
                    yield member
            end = archive.offset
    except (tarfile.TarError, ValueError) as error:
        whole.raise_any_fault()
        raise DataError(f"{printable(path)} is cut short, or is no tar file ({error}).") from None
    whole.raise_any_fault()
    # tarfile takes a cut or damaged header for the end of the archive.
    if file.peek(end, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise DataError(f"{printable(path)} is cut short or damaged at byte {end:,}.")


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
