"""A run's steps as a random-access source, whose elements are plain data that cannot fail."""

import bisect
import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable

from agnostic_loader.basics.aliases import Array, Batch
from agnostic_loader.basics.buffers import BufferPool
from agnostic_loader.basics.cancellation import Cancelled, watch
from agnostic_loader.errors import LoaderError
from agnostic_loader.execution.request import Wanted
from agnostic_loader.loader.fetching import ReadingAhead
from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.loader.task import StepResult, Task
from agnostic_loader.planning.epoch import Planned

_SECONDS_JUDGED = 2
_LEAST_BUSY_SHARE = 0.55

MOST_IDLE_BUFFERS = 16
_STEPS_OF_A_START = 16
"""Planning the next epoch must not hold up the first batches after a resume."""


class WaitingTime:
    """Notices that threads wait, as for a disk or a network, rather than compute.

    The threads share it without a lock, since a step that is lost from the sums does no harm.
    """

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


@dataclasses.dataclass
class Outcome:
    """What a worker says about one step."""

    epoch: int = -1
    step: int = -1
    epoch_steps: int = 0
    skipped: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    cut_files: list[str] = dataclasses.field(default_factory=list)
    valid: Array | None = None
    error: BaseException | None = None


Element = tuple[Batch, Outcome]


class Steps:
    """Element k is the k-th batch from a position on, through all later epochs."""

    def __init__(self, maker: BatchMaker, epoch: int, step: int, stop_epoch: int | None) -> None:
        self.maker, self._first_epoch, self._stop_epoch = maker, epoch, stop_epoch
        self._starts = [-step]
        self._lock = threading.Lock()
        self.cancelled = threading.Event()
        self.threads: set[threading.Thread] = set()
        pool = BufferPool(MOST_IDLE_BUFFERS)
        self.run_task: Callable[[Task], StepResult] = lambda task: task.run(maker.collator, pool)
        """Runs a task. With `processes=True`, the engine replaces it with a call to a process."""
        self.waiting: WaitingTime | None = None
        self._ahead = ReadingAhead[Planned]() if maker.by_ranges else None

    def cancel(self) -> None:
        self.cancelled.set()
        if self._ahead:
            self._ahead.close()

    def __len__(self) -> int:
        # Epochs may differ in length, so only the iterator knows where the run ends.
        return 2**62

    def on_a_worker(self, index: int) -> Element:
        """As `self[index]`, on a thread that ends with the run."""
        if (thread := threading.current_thread()) not in self.threads:
            self.threads.add(thread)
            watch(self.cancelled)
        return self[index]

    def __getitem__(self, index: int) -> Element:
        try:
            if (position := self._locate(index)) is None:
                return {}, Outcome()
            epoch, step, steps = position
            waiting = self.waiting  # Another thread may clear it.
            run = functools.partial(waiting.time, self.run_task) if waiting else self.run_task
            fetched = self._ahead and self._ahead.take(index, self._plan_ahead)
            planned, pieces = fetched or (self.maker.planned(epoch, step), None)
            result = self.maker.make(planned, run, pieces)
            if index >= _STEPS_OF_A_START and 2 * step >= steps:
                self.maker.schedule.prepare(epoch + 1)
            return result.batch, Outcome(*position, result.skipped, result.cut_files, result.valid)
        except Cancelled:
            return {}, Outcome()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Grain would take a StopIteration for the end.
            return {}, Outcome(error=error)

    def _plan_ahead(self, index: int, current: int) -> tuple[Planned, list[Wanted]] | None:
        """A later step and its ranges. It stops after the next epoch, since plans take memory."""
        now, then = (bisect.bisect_right(self._starts, each) for each in (current, index))
        with contextlib.suppress(LoaderError):  # The step raises it when its turn comes.
            if then <= now + 1 and (position := self._locate(index)):
                planned = self.maker.planned(*position[:2])
                return planned, self.maker.wanted(planned)
        return None

    def _locate(self, index: int) -> tuple[int, int, int] | None:
        """The epoch, the step and the epoch's steps, or None past the end."""
        starts = self._starts
        if index >= starts[-1]:
            with self._lock:
                while index >= starts[-1]:
                    epoch = self._first_epoch + len(starts) - 1
                    if self._stop_epoch is not None and epoch >= self._stop_epoch:
                        return None
                    starts.append(starts[-1] + len(self.maker.schedule.epoch(epoch)))
        number = bisect.bisect_right(starts, index) - 1
        steps = starts[number + 1] - starts[number]
        return self._first_epoch + number, index - starts[number], steps
