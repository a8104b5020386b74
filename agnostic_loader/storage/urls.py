"""Paths that may be fsspec URLs. Endpoints, credentials and retries are the storage library's."""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from agnostic_loader.errors import (
    DataError,
    LoaderError,
    MissingExtraError,
    MissingFileError,
    import_extra,
    printable,
)

URL_START = r"^[a-z][a-z0-9+]+://"
# What each store calls the value that changes with an object's content.
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


class Version(NamedTuple):
    size: int
    mark: str


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and re.match(URL_START, path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path).removeprefix("file://")
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


@contextlib.contextmanager
def store(url: str, doing: str = "read") -> Iterator[tuple[Any, str]]:
    """The file system of `url`, and its name there. Faults in the block name the URL."""
    fsspec, (protocol, _, name) = import_extra("fsspec", "cloud"), url.partition("://")
    if "/./" in name or "/../" in name:  # A bucket would take these for parts of the name.
        name = posixpath.normpath(name)
    try:
        filesystem = fsspec.filesystem(protocol)
        filesystem.invalidate_cache()
        yield filesystem, f"{protocol}://{name}"
    except LoaderError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{protocol}:// needs a package that is missing ({error}). The 'cloud' extra has "
            "those for s3:// and gs://."
        ) from error
    except Exception as error:  # Each store has errors of its own.
        if isinstance(error, FileNotFoundError) and doing == "read":
            raise MissingFileError(f"{printable(url)} does not exist.") from None
        kind = DataError if doing == "read" else LoaderError
        raise kind(
            f"{printable(url)} cannot be {doing}: {type(error).__name__}: {printable(error)}."
        ) from error


def version(url: str) -> Version:
    with store(url) as (filesystem, name):
        facts = filesystem.info(name)
    if facts.get("type") == "directory":
        raise DataError(f"{printable(url)} is a folder, not a file.")
    if facts.get("size") is None:
        raise DataError(f"{printable(url)} cannot be read: its server does not tell its size.")
    return Version(facts["size"], next((str(facts[key]) for key in _MARKS if key in facts), ""))


def exists(path: str) -> bool:
    if not is_url(path):
        return os.path.exists(path)
    with contextlib.suppress(MissingFileError), store(path) as (filesystem, name):
        filesystem.info(name)
        return True
    return False


def matches(pattern: str) -> list[str]:
    if not is_url(pattern):
        return glob.glob(pattern, recursive=True)
    with store(pattern) as (filesystem, name):
        protocol = pattern.partition("://")[0]
        return [at if is_url(at) else f"{protocol}://{at}" for at in filesystem.glob(name)]


def sizes_in(folder: str) -> dict[str, int]:
    """The bytes of each entry, by name. A folder that does not exist has none."""
    if is_url(folder):
        with contextlib.suppress(MissingFileError), store(folder) as (filesystem, name):
            listed = filesystem.ls(name, detail=True)
            # A console makes a folder as an empty object whose name ends with a slash.
            return {
                posixpath.basename(e["name"]): e["size"] for e in listed if e["name"][-1:] != "/"
            }
        return {}
    try:
        with os.scandir(folder) as entries:
            return {each.name: each.stat().st_size if each.is_file() else 0 for each in entries}
    except FileNotFoundError:
        if os.path.isdir(folder):  # An entry has just gone.
            return sizes_in(folder)
        return {}
    except OSError as error:
        raise DataError(f"{printable(folder)} cannot be listed: {error.strerror}.") from None
