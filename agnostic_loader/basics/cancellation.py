"""Ending the work of a thread whose result nobody waits for any more."""

import concurrent.futures.thread
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

SECONDS_BETWEEN_LOOKS = 0.05


class _Own(threading.local):
    event: threading.Event | None = None


_own = _Own()


class Cancelled(BaseException):
    pass


def watch(event: threading.Event | None) -> None:
    """Makes `event` cancel the calling thread's work from now on."""
    _own.event = event


def stop_if_cancelled() -> None:
    if (event := _own.event) and event.is_set():
        raise Cancelled


def abandonable(wait: Callable[[], T]) -> T:
    """Returns `wait()`, which may block. On cancellation, it is left running on its own thread."""
    if _own.event is None:
        return wait()
    future = concurrent.futures.Future[T]()

    def run() -> None:
        try:
            future.set_result(wait())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result_of(future)


def result_of(future: concurrent.futures.Future[T]) -> T:
    """Waits for the future's result. Raises `Cancelled` if this thread is cancelled first."""
    while not future.done() and not concurrent.futures.wait([future], SECONDS_BETWEEN_LOOKS).done:
        stop_if_cancelled()
        # At exit, Python waits for executors' threads before it runs anything that would cancel.
        # No public flag or hook comes that early: even the main thread still counts as alive.
        if concurrent.futures.thread._shutdown:
            raise Cancelled
    return future.result()


class CancellingThreads(concurrent.futures.ThreadPoolExecutor):
    """A thread pool that cancels its running work when its `with` block is left."""

    def __init__(self, count: int) -> None:
        self._cancelled = threading.Event()
        super().__init__(count, initializer=watch, initargs=(self._cancelled,))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._cancelled.set()
        super().shutdown(wait, cancel_futures=cancel_futures)
