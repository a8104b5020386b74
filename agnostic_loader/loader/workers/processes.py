"""Starting worker processes, and having them run tasks.

All workers take tasks from one socket. Each message there is two descriptors: a connection, over
which the task goes out and its result comes back, and the block of the ring that is to be filled.
"""

import contextlib
import multiprocessing
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from agnostic_loader.basics.cancellation import SECONDS_BETWEEN_LOOKS, stop_if_cancelled
from agnostic_loader.errors import LoaderError, UsageError
from agnostic_loader.loader.collation.collator import Collator
from agnostic_loader.loader.task import StepResult, Task
from agnostic_loader.loader.workers.in_process import serve
from agnostic_loader.loader.workers.ring import Block, Ring, handed_out
from agnostic_loader.parallel.shipping import in_file

TASKS_A_WORKER = 2
"""One task is under way and one is queued, so that no worker waits for the next."""

_SECONDS_TO_END = 1

# At its exit, a child of `os.fork` would end its parent's workers as if they were its own.
# multiprocessing has no public way to disown a process.
os.register_at_fork(after_in_child=lambda: vars(multiprocessing.process)["_children"].clear())


@contextlib.contextmanager
def worker_processes(collator: Collator, count: int) -> Iterator[Callable[[Task], StepResult]]:
    """A function that threads can call to have a task run by the next free worker."""
    _refuse_inside_a_worker()
    with contextlib.ExitStack() as stack:
        workers: list[BaseProcess] = []
        stack.callback(_end, workers)
        with _faults_named():
            ours, theirs = socket.socketpair()
            stack.enter_context(ours)
            # A `Connection` passes any descriptor to a new process, so the file can go at once.
            with (
                theirs,
                in_file(collator) as stored,
                Connection(os.open(stored.path, os.O_RDONLY)) as file,
            ):
                arguments = os.getpid(), theirs, file, stored
                for _ in range(count):
                    spawn = multiprocessing.get_context("spawn")
                    (worker := spawn.Process(target=serve, args=arguments, daemon=True)).start()
                    workers.append(worker)
        yield _Dispatcher(collator, ours, workers).run


class _Dispatcher:
    def __init__(
        self, collator: Collator, tasks: socket.socket, workers: list[BaseProcess]
    ) -> None:
        self._collator, self._tasks = collator, tasks
        self._sentinels = [worker.sentinel for worker in workers]
        self._most_ahead = TASKS_A_WORKER * len(workers)
        self._ring = Ring(self._most_ahead + 4)

    def run(self, task: Task) -> StepResult:
        shapes = self._collator.declared_shapes(task.shape)
        with _faults_named():
            memory = self._ring.memory_for(shapes)
            assert isinstance(memory.base, Block)
            try:
                result = self._ask(task, memory.base)
            except BaseException:
                self._ring.forget()  # A worker may still be writing.
                raise
        if isinstance(result, LoaderError):
            raise result
        return result._replace(batch=handed_out(memory, result.batch, self._most_ahead))

    def _ask(self, task: Task, block: Block) -> StepResult | LoaderError:
        ours, theirs = multiprocessing.Pipe()
        with ours:
            with theirs:
                socket.send_fds(self._tasks, [b"."], [theirs.fileno(), block.descriptor])
            ours.send((task, block.number, self._ring.blocks.copy()))
            waiting = select.poll()
            for descriptor in (ours.fileno(), *self._sentinels):
                waiting.register(descriptor, select.POLLIN)
            while not (ready := dict(waiting.poll(1000 * SECONDS_BETWEEN_LOOKS))):
                stop_if_cancelled()
            if ours.fileno() not in ready:
                raise EOFError
            result: StepResult | LoaderError = ours.recv()
            return result


@contextlib.contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise LoaderError(
            "A worker process failed. It may have been killed for want of memory, or have printed "
            "an error of its own. With processes=True, a script must start its work under "
            "`if __name__ == '__main__':`."
        ) from None
    except OSError as error:
        raise LoaderError(f"Worker processes cannot run: {error.strerror}.") from None


def _end(workers: list[BaseProcess]) -> None:
    """Ends the workers. An idle one ends by itself once the socket is closed."""
    deadline = time.monotonic() + _SECONDS_TO_END
    try:
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _refuse_inside_a_worker() -> None:
    if multiprocessing.current_process().daemon:
        raise UsageError(
            "processes=True cannot start workers inside another worker, such as a torch "
            "DataLoader's. Use to_torch(loader) in place of the DataLoader."
        )
