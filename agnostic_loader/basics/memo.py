"""Results that are worth keeping between batches, within one bound for the whole process.

A result must be the same whether it was found here or worked out again.
"""

import collections
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from agnostic_loader.basics import forks

T = TypeVar("T")

_MOST_BYTES = 2**27
_BYTES_AN_ENTRY = 400


class Memo:
    """Forgets its oldest entries first."""

    def __init__(self) -> None:
        self._entries = collections.OrderedDict[Hashable, tuple[Any, int]]()
        self._bytes, self._lock = 0, forks.Lock()

    def get(self, key: Hashable) -> Any:
        return self._entries.get(key, (None,))[0]

    def keep(self, key: Hashable, value: object, size: int) -> None:
        entry = value, size + _BYTES_AN_ENTRY
        with self._lock:
            if self._entries.setdefault(key, entry) is entry:
                self._bytes += entry[1]
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def result(self, key: Hashable | None, work: Callable[[], T], size: Callable[[T], int]) -> T:
        """`work()`, which is done once for a key, and each time without one."""
        if key is None:
            return work()
        known: tuple[T] | None = self.get(key)  # The result itself may be None.
        if known is None:
            self.keep(key, known := (work(),), size(known[0]))
        return known[0]


memo = Memo()
