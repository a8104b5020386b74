"""What a worker process does. It plans nothing, sees no GPU, and ends when its parent does."""

import contextlib
import mmap
import os
import signal
import socket
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from agnostic_loader.basics.buffers import BufferPool
from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.errors.messages import Message
from agnostic_loader.loader.collation.collator import Collator
from agnostic_loader.loader.task import StepResult, Task
from agnostic_loader.loader.workers.ring import arrays_in, described
from agnostic_loader.loader.workers.steps import MOST_IDLE_BUFFERS
from agnostic_loader.parallel.shipping import InFile

_SECONDS_BETWEEN_LOOKS = 0.2


def serve(parent: int, tasks: socket.socket, pipeline: Connection, stored: InFile) -> None:
    # Ctrl-C reaches every process of the terminal; the parent then ends its workers in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    if jax := sys.modules.get("jax"):  # If the script imported JAX, it has read them already.
        jax.config.update("jax_platforms", "cpu")
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()

    worker = _Worker(stored._replace(path=f"/dev/fd/{pipeline.fileno()}"))
    while descriptors := socket.recv_fds(tasks, 1, 2)[1]:
        # The parent may have given up the task.
        with Connection(descriptors[0]) as connection, contextlib.suppress(EOFError, OSError):
            connection.send(worker.run(descriptors[1], *connection.recv()))
        os.close(descriptors[1])


class _Worker:
    def __init__(self, stored: InFile) -> None:
        self._pool = BufferPool(MOST_IDLE_BUFFERS)
        self._blocks: dict[int, mmap.mmap] = {}
        self._collator: Collator | LoaderError
        try:
            self._collator = stored.load()
        except Exception as error:
            self._collator = LoaderError(f"A worker cannot load the pipeline: {printable(error)}")

    def run(
        self, descriptor: int, task: Task, block: int, existing: set[int]
    ) -> StepResult | LoaderError:
        """Runs a task. In the result, an `InBlock` stands for each array that lies in the block."""
        if isinstance(self._collator, LoaderError):
            return self._collator
        try:
            # Blocks stay mapped, since touching a new map's pages takes longer than filling them.
            self._blocks = {n: mapped for n, mapped in self._blocks.items() if n in existing}
            if block not in self._blocks:
                self._blocks[block] = mmap.mmap(descriptor, 0)
            shapes = self._collator.declared_shapes(task.shape)
            batch = arrays_in(self._blocks[block], shapes)
            result = task.run(self._collator, self._pool, batch=batch)
            sent: dict[str, Any] = {
                name: described(values, self._blocks[block])
                for name, values in result.batch.items()
            }
            return result._replace(batch=sent)
        except BaseException as error:
            return _plain(error)
        finally:
            for stream in (sys.stdout, sys.stderr):  # A busy worker is ended by a signal.
                stream.flush()


def _plain(error: BaseException) -> LoaderError:
    """An error that pickles, whatever the user's code has raised."""
    kind = next((each for each in (DataError, UsageError) if isinstance(error, each)), LoaderError)
    plain = kind(Message(error) if isinstance(error, LoaderError) else repr(error))
    if kind is LoaderError:
        plain.add_note("In the worker:\n" + "".join(traceback.format_exception(error)))
    return plain


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
