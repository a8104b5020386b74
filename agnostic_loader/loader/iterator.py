"""The iterator over a run's batches, whose whole state is a position."""

import sys
import time
from typing import Any, Self

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, StateError, UsageError, require_int
from agnostic_loader.loader.run import Run
from agnostic_loader.loader.state import State
from agnostic_loader.loader.workers import engine
from agnostic_loader.loader.workers.engine import ToDevice, placed
from agnostic_loader.loader.workers.handle import Workers
from agnostic_loader.loader.workers.steps import Outcome, Steps

Epochs = int | range | None


class BatchIterator:
    """The iterator that `Loader.iterate` returns, whose position can be saved and restored.

    Its state counts the batches that have been handed out, and not those that workers have read
    ahead. Use it in a `with` statement, or call `close`, to stop its workers.

    Attributes:
        epoch: The epoch of the last batch.
        step: The number of that epoch's batches that have been handed out.
        seconds_waited: The total time, in seconds, that the caller has waited for batches.
        skipped: The number of unreadable records that this iterator has skipped. A record counts
            each time that it is skipped.

    Examples:
        >>> with al.Loader(al.synthetic_corpus(), al.Batches(60)).iterate(epochs=2) as batches:
        ...     print([(batches.epoch, batches.step) for batch in batches])
        [(0, 1), (0, 2), (1, 1), (1, 2)]
    """

    epoch: int
    step: int
    seconds_waited: float
    skipped: int
    _at_epoch_end: bool
    _valid: Array | None = None

    def __init__(
        self,
        run: Run,
        epochs: Epochs,
        state: State | None = None,
        place: ToDevice | None = None,
        prefetch: int = 0,
        first_step: int = 0,
    ) -> None:
        self._run, self._place, self._prefetch = run, place, prefetch
        self._first_epoch, self._stop_epoch = epoch_bounds(epochs)
        self._workers: Workers | None = None
        self._closed = False
        self._move_to(self._first_epoch, first_step)
        self.seconds_waited = 0.0
        if run.maker.schedule.divides_shards and run.maker.fetching:
            run.maker.fetching.warn_of_a_small_cache()
        if state is not None:
            self.set_state(state)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> dict[str, Any]:
        if self._closed:
            raise UsageError("This iterator is closed. loader.iterate() makes a new one.")
        epoch, step = (self.epoch + 1, 0) if self._at_epoch_end else (self.epoch, self.step)
        is_idle = self._workers is None and self._run.is_idle
        if is_idle or (self._stop_epoch is not None and epoch >= self._stop_epoch):
            self._halt()
            raise StopIteration
        started = time.perf_counter()
        try:
            if self._workers is None or self._workers.are_inherited:
                self._workers = self._start(epoch, step)
            batch, outcome = next(self._workers.elements)
            self._accept(outcome, epoch, step)
        except BaseException:
            # The position stays, so the next call tries this step again.
            self._halt()
            raise
        self.epoch, self.step, self._valid = epoch, step + 1, outcome.valid
        self._at_epoch_end = self.step == outcome.epoch_steps
        self.seconds_waited += time.perf_counter() - started
        return batch

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(epoch={self.epoch}, step={self.step})"

    def get_state(self) -> State:
        """Gives the position after the last batch that was handed out, to save with a checkpoint.

        Returns:
            A new, small dict of plain JSON types, which is equal on all ranks.

        Examples:
            >>> with al.Loader(al.synthetic_corpus(), al.Batches(50)).iterate(epochs=1) as batches:
            ...     print([batches.get_state()["step"] for batch in batches])
            [1, 2, 3]
        """
        return self._run.state_at(self.epoch, self.step)

    def set_state(self, state: State) -> None:
        """Moves to a saved position, without reading any of the batches before it.

        Args:
            state: The result of an earlier `get_state()`. One from other data or settings is a
                `StateError`, unless the loader has `on_change="continue"`.

        Examples:
            >>> with al.Loader(al.synthetic_corpus(), al.Batches(50)).iterate(epochs=1) as batches:
            ...     states = [batches.get_state() for batch in batches]
            ...     batches.set_state(states[0])
            ...     print([len(batch["audio"]) for batch in batches])
            [50, 20]
        """
        run, epoch, step = self._run.resumed(state)
        at_end = step == run.steps(epoch)
        if epoch + at_end < self._first_epoch:
            raise StateError(
                f"The state is in epoch {epoch}, but these epochs start at {self._first_epoch}."
            )
        self._halt()
        self._run = run
        self._move_to(epoch, step)

    def close(self) -> None:
        """Stops the workers. The state can still be read afterwards."""
        self._halt()
        self._closed = True

    def _move_to(self, epoch: int, step: int) -> None:
        self.epoch, self.step = epoch, step
        self._at_epoch_end = step > 0 and step == self._run.steps(epoch)
        self.skipped = 0
        self._skipped_this_epoch: set[int] = set()

    def _start(self, epoch: int, step: int) -> Workers:
        run = self._run
        steps = Steps(run.maker, epoch, step, self._stop_epoch)
        elements = engine.in_order(steps, run.workers, in_processes=run.processes)
        if self._place is not None:
            depth = self._prefetch if run.workers else 0
            elements = placed(elements, self._place, depth, steps.cancel)
        return Workers(elements, steps.cancel)

    def _halt(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()

    def _accept(self, outcome: Outcome, epoch: int, step: int) -> None:
        if isinstance(outcome.error, LoaderError):
            raise outcome.error
        if outcome.error is not None:
            raise LoaderError(
                f"Step {step} of epoch {epoch} failed: {outcome.error!r}"
            ) from outcome.error
        if (outcome.epoch, outcome.step) != (epoch, step):
            raise LoaderError(f"A worker lost step {step} of epoch {epoch}.")
        if epoch != self.epoch:
            self._skipped_this_epoch.clear()
        self._run.tally.add(outcome.skipped, outcome.cut_files)
        self._skipped_this_epoch.update(row for row, _ in outcome.skipped)
        if len(self._skipped_this_epoch) > self._run.max_skipped:
            raise DataError(
                f"{len(self._skipped_this_epoch):,} records of epoch {epoch} are unreadable, which "
                f"is past the limit of max_skipped={self._run.max_skipped:,}. The last was "
                f"{outcome.skipped[-1][1]}"
            )
        self.skipped += len(outcome.skipped)


def last_valid(batches: BatchIterator) -> Array:
    """Which rows of the last batch hold a record, whatever a user's function has made of it."""
    assert batches._valid is not None
    return np.asarray(batches._valid.reshape(len(batches._valid), -1).any(axis=1))


def epoch_bounds(epochs: Epochs) -> tuple[int, int | None]:
    if epochs is None:
        return 0, None
    if not isinstance(epochs, range):
        return 0, require_int("epochs", epochs, 0)
    if epochs.step != 1 or epochs.start < 0:
        raise UsageError(f"epochs must count up by one from 0 or more, but is {epochs!r}.")
    return epochs.start, epochs.stop


def calling_line() -> tuple[str, int]:
    """Where the function that calls this one was called."""
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno
