"""Locks that a forked child does not inherit in their held state.

A child has only the thread that forked. A lock that another thread held at that moment would never
be released there.
"""

# A fork runs the last hook first. Ours must precede logging's, whose lock imports need.
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lock:
    """A lock for up to `holders` threads at once. It is free in a forked child or a pickle."""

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


class cached_property(Generic[T]):
    """`functools.cached_property` without its lock, which in Python 3.11 all instances share."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value


_locks = weakref.WeakSet[Lock]()


def _free_all() -> None:
    for lock in _locks:
        lock._reset()


os.register_at_fork(after_in_child=_free_all)


postponed = threading.RLock()
"""Forks wait for this. It is for imports on worker threads: a child would wait for their end."""
_awaited: list[Any] = [postponed]


def wait_for(lock: Any) -> None:
    """Makes each fork wait until no other thread holds `lock`, whose work cannot be left midway."""
    with postponed:
        _awaited.append(lock)


def _hold() -> None:
    # An import may need the other locks, and may add to them, so its own comes first.
    for lock in _awaited:
        lock.acquire()


def _release() -> None:
    for lock in reversed(_awaited):
        lock.release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)


def close_in_child(descriptors: list[int] | set[int]) -> None:
    """Makes each forked child close and forget whatever `descriptors` then holds."""

    def close() -> None:
        while descriptors:
            os.close(descriptors.pop())

    os.register_at_fork(after_in_child=close)
