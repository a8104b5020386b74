"""The parts of a path that may be a URL."""

import os
import re

URL_START = r"^[a-z][a-z0-9+]+://"
QUERY = r"^(https?://[^?]*)\?.*$|^([a-z][a-z0-9+]+://[^?]*)\?[\w-]+=.*$"
"""Matches a URL with a query. In a bucket, a question mark may also be part of a name."""


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path and re.match(URL_START, path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path).removeprefix("file://")
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


def split_query(path: str) -> tuple[str, str]:
    """Splits a URL before the question mark of its query. Other paths have an empty query."""
    match = re.match(QUERY, path) if "?" in path else None
    before = (match[1] or match[2]) if match else path
    return before, path[len(before) :]


def name_of(path: str) -> str:
    """The file's base name, without a URL's query."""
    return os.path.basename(split_query(path)[0])


def folder_of(path: str) -> str:
    """The file's folder. A URL's query is dropped, since it belongs to that file alone."""
    return os.path.dirname(split_query(path)[0])


def join(folder: str, name: str) -> str:
    """Joins `name` to `folder`. The folder's query, such as a signature, stays at the end."""
    before, query = split_query(folder)
    return (f"{before.rstrip('/')}/{name}" if name else before.rstrip("/")) + query
