"""Finding a file whose name another system has spelled in its own way.

Windows writes backslashes, macOS stores an accent as a character of its own, and both ignore case.
"""

import contextlib
import os
import unicodedata
from collections.abc import Callable, Collection

from agnostic_loader.storage.urls import is_url


def with_case(name: str) -> str:
    """`name` with forward slashes and composed accents (NFC), and with its case kept."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def folded(name: str) -> str:
    return with_case(name).lower()


class Spellings:
    """Finds files under other spellings. It lists each folder once, after calling `on_folder`."""

    def __init__(self, on_folder: Callable[[str], object]) -> None:
        self._on_folder = on_folder
        self._folders: dict[str, dict[str, list[str]]] = {}
        self._found: dict[str, str | None] = {}

    def find(self, path: str) -> str | None:
        """The absolute `path` as it is on disk, if exactly one file fits."""
        if is_url(path) or "\0" in path:
            return None
        return self._find(path) or self._find(path.replace("\\", "/"))

    def all_found(self, paths: Collection[str]) -> list[str]:
        """Each path as spelled on disk. `A.wav` is not taken for an `a.wav` that is listed too."""
        listed, found = set(map(with_case, paths)), []
        for path in paths:
            own = self.find(path) or path
            if own != path and (name := with_case(own)) != with_case(path) and name in listed:
                own = path
            found.append(own)
        return found

    def _find(self, path: str) -> str | None:
        above, name = os.path.split(path)
        if above not in self._found:
            self._found[above] = above if not above or os.path.isdir(above) else self._find(above)
        if not (folder := self._found[above]) or name in (".", ".."):
            return folder and os.path.join(folder, name)
        names = self._names(folder).get(folded(name), [])
        if name not in names:
            names = [each for each in names if with_case(each) == with_case(name)] or names
            name = names[0] if len(names) == 1 else ""
        return os.path.join(folder, name) if name else None

    def _names(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._folders:
            self._on_folder(folder)
            names = self._folders[folder] = {}
            with contextlib.suppress(OSError):  # Reading the file names the cause.
                for name in os.listdir(folder):
                    names.setdefault(folded(name), []).append(name)
        return self._folders[folder]
