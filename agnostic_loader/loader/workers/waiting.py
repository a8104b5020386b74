"""Noticing that threads wait, as for a disk or a network, rather than compute."""

import time
from collections.abc import Callable

from agnostic_loader.loader.task import StepResult, Task

_SECONDS_JUDGED = 2
_LEAST_BUSY_SHARE = 0.55


class WaitingTime:
    """Threads share it without a lock, since a step that is lost from the sums does no harm."""

    def __init__(self) -> None:
        self.is_long = False
        self._seconds = self._busy_seconds = 0.0

    def time(self, run: Callable[[Task], StepResult], task: Task) -> StepResult:
        started, busy_before = time.perf_counter(), time.thread_time()
        result = run(task)
        self._busy_seconds += time.thread_time() - busy_before
        self._seconds += time.perf_counter() - started
        if self._seconds > _SECONDS_JUDGED:
            self.is_long |= self._busy_seconds < _LEAST_BUSY_SHARE * self._seconds
            self._seconds = self._busy_seconds = 0.0
        return result
