"""Indexes kept in the user's cache directory, built once and rebuilt when their inputs change."""

import contextlib
import fcntl
import hashlib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from agnostic_loader.corpus.index import Index
from agnostic_loader.errors import LoaderError
from agnostic_loader.formats.files import cache_directory, signature, written_whole

INDEX_VERSION = 1
"""Raise it whenever the same files would give another index. Old entries are then passed over."""


def cached_index(key: tuple[object, ...], build: Callable[[], Index]) -> Index:
    """`key` holds every path and option that the index depends on."""
    name = hashlib.sha256(ascii((INDEX_VERSION, key)).encode()).hexdigest()[:32]
    path = cache_directory() / "index" / f"{name}.arrow"
    if index := _load_if_current(path):
        return index
    with _locked(path.with_suffix(".lock")):
        # Ranks that start together wait here for the first one's index.
        if index := _load_if_current(path):
            return index
        index = build()
        try:
            with written_whole(path) as partial:
                index.save(partial)
        except LoaderError as error:
            message = (
                f"The index is not cached: {error} AGNOSTIC_LOADER_CACHE names another folder."
            )
            warnings.warn(message, stacklevel=2)
            return index
        return Index.load(str(path))


def _load_if_current(path: Path) -> Index | None:
    try:
        index = Index.load(str(path))
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return None
    inputs = index.metadata["inputs"].items()
    return index if all(list(signature(name)) == seen for name, seen in inputs) else None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Without locks, ranks repeat the work but still agree, since the write is atomic.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
        yield
