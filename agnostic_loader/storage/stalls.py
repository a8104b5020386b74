"""Telling the user of a request that gets no answer, while it is still waited for."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from agnostic_loader.basics import forks
from agnostic_loader.errors import printable

SECONDS_UNTIL_LOGGED = 10.0

log = logging.getLogger("agnostic_loader")


@dataclass(eq=False)
class _Wait:
    url: str
    progress: Callable[[], object]
    since: float
    seen: object = ()
    is_logged: bool = False


_waits: set[_Wait] = set()
_watchers: list[threading.Thread] = []
_lock = forks.Lock()
for _each in (_waits, _watchers):
    os.register_at_fork(after_in_child=_each.clear)


@contextlib.contextmanager
def watched(url: str, progress: Callable[[], object] = tuple) -> Iterator[None]:
    """Logs a warning if the block runs for long while the value of `progress()` stays the same."""
    wait = _Wait(url, progress, time.monotonic())
    try:
        with _lock:
            _waits.add(wait)
            if not _watchers:
                _watchers.append(threading.Thread(target=_watch, name="stalls", daemon=True))
                _watchers[0].start()
        yield
    finally:
        _waits.discard(wait)


def _watch() -> None:
    while True:
        time.sleep(SECONDS_UNTIL_LOGGED / 10)
        with _lock:
            if not (waits := _waits.copy()):
                return _watchers.clear()
        stalled = []
        for wait in waits:
            with contextlib.suppress(OSError):
                if (seen := wait.progress()) != wait.seen:
                    wait.since, wait.seen, wait.is_logged = time.monotonic(), seen, False
            if not wait.is_logged and time.monotonic() - wait.since >= SECONDS_UNTIL_LOGGED:
                wait.is_logged = True
                stalled.append(wait.url)
        if stalled:
            log.warning(
                "%d request(s) have stalled for %g s, such as that for %s. Still waiting.",
                *(len(stalled), SECONDS_UNTIL_LOGGED, printable(min(stalled))),
            )
