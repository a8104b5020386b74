"""Indexes kept in the user's cache directory, built once and rebuilt when their inputs change."""

import gc
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from agnostic_loader.errors import LoaderError
from agnostic_loader.errors.messages import warn
from agnostic_loader.index import secrets
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import are_unchanged
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.entries import is_intact, note_as_intact
from agnostic_loader.storage.cache.folder import cache_path, locked, mark_as_used
from agnostic_loader.storage.writing import written_whole

INDEX_VERSION = 17
"""Raise it whenever the same files would give another index. Old entries are then passed over."""
_WORTH_RELEASING = 2**27


def cached_index(key: tuple[object, ...], build: Callable[[], Index]) -> Index:
    """`key` holds every path and option that the index depends on."""
    if index := current_index(key):
        return index
    with leases.holding([path := _path(key)]), locked(path):
        if index := current_index(key):
            return index
        index = build()
        if (stored := secrets.concealed(index, secrets.placeholders(key))) is None:
            return index
        try:
            with written_whole(path) as partial:
                stored.save(partial)
        except LoaderError as error:
            warn(f"The index is not cached: {error} AGNOSTIC_LOADER_CACHE names another folder.")
            return index
        if index.batch.nbytes > _WORTH_RELEASING:  # Frees its memory and temporary files now.
            del index, stored
            gc.collect()
            pa.default_memory_pool().release_unused()
        note_as_intact(path)
        return _loaded(key)


def _loaded(key: tuple[object, ...]) -> Index:
    hold = leases.Hold([path := _path(key)])
    index = secrets.revealed(Index.load(str(path)), secrets.placeholders(key))
    index.hold = hold
    mark_as_used(path)
    return index


def _path(key: tuple[object, ...]) -> Path:
    return cache_path("index", (INDEX_VERSION, key), ".arrow")


def current_index(key: tuple[object, ...]) -> Index | None:
    if not is_intact(_path(key)):
        return None
    try:
        index = _loaded(key)
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return None
    return index if are_unchanged(index.metadata) else None
