"""Locks that a forked child does not inherit in their held state.

A child has only the thread that forked. A lock that another thread held at that moment would never
be released there.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Lock:
    """For `with`. Up to `holders` threads hold it at once. A child, or a pickle, finds it free."""

    def __init__(self, holders: int = 1) -> None:
        self._holders = holders
        self._reset()
        _locks.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, (self._holders,)

    def __enter__(self) -> None:
        self._semaphore.acquire()

    def __exit__(self, *exception: object) -> None:
        self._semaphore.release()

    def _reset(self) -> None:
        self._semaphore = threading.Semaphore(self._holders)


class cached_property(functools.cached_property[T]):
    """Without the lock that it has in Python 3.11, where all instances of a class share one."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()


_locks = weakref.WeakSet[Lock]()


def _free_all() -> None:
    for lock in _locks:
        lock._reset()


os.register_at_fork(after_in_child=_free_all)
