"""Arrays that take long to compute, such as token counts, kept in the cache."""

import contextlib
from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import LoaderError
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import cache_path, is_intact, locked, mark_as_used, seal
from agnostic_loader.storage.writing import written_whole


def cached_array(
    key: object, compute: Callable[[], Array], is_current: Callable[[Array], bool] = lambda _: True
) -> Array:
    """The result of `compute`, memory-mapped from the cache. A key of None is never cached."""
    if key is None:
        return compute()
    leases.hold([path := cache_path("arrays", key, ".npy")])
    with locked(path):
        mark_as_used(path)
        # np.load raises SystemError at random on threads, in early releases of Python 3.11.
        with contextlib.suppress(OSError, ValueError, EOFError, SystemError):
            if is_intact(path) and is_current(values := np.asarray(np.load(path, mmap_mode="r"))):
                return values
        values = compute()
        with contextlib.suppress(LoaderError), written_whole(path) as partial:
            with partial.open("wb") as file:
                np.save(file, values)
            seal(partial)
    return values
