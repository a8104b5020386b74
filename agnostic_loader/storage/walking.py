"""The names of all files below a folder."""

import os
from collections.abc import Callable, Iterator

from agnostic_loader.errors import DataError, printable
from agnostic_loader.storage.files import unreadable


def walk(
    top: str,
    on_folder: Callable[[str], object] = str,
    below: str = "",
    above: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Paths below `top`, following links but not their loops, and passing over hidden names."""
    folder = os.path.join(top, below)
    if (real := os.path.realpath(folder)) in above:
        return
    on_folder(folder)
    try:
        with os.scandir(folder) as scan:
            entries = [(entry.name, entry.is_dir()) for entry in scan if entry.name[0] != "."]
    except OSError as error:
        if isinstance(error, NotADirectoryError):
            raise DataError(f"{printable(top)} is not a folder.") from None
        raise unreadable(folder.rstrip("/"), error) from None
    for name, is_folder in entries:
        if is_folder:
            yield from walk(top, on_folder, f"{below}{name}/", above | {real})
        else:
            yield below + name
