"""The last few plans, each made once however many threads ask for it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from agnostic_loader.basics import forks

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    def __init__(self, size: int) -> None:
        self._size, self._lock = size, forks.Lock()
        self._values: dict[K, V] = {}

    def get(self, key: K, make: Callable[[], V]) -> V:
        if (value := self._values.get(key)) is None:  # One that is there needs no lock.
            with self._lock:
                if (value := self._values.get(key)) is None:
                    while len(self._values) >= self._size:
                        del self._values[next(iter(self._values))]
                    value = self._values[key] = make()
        return value
