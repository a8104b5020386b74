"""Runs steps on Grain's threads, and moves batches to a device."""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agnostic_loader.basics.aliases import Batch
from agnostic_loader.loader.workers.processes import TASKS_A_WORKER, worker_processes
from agnostic_loader.loader.workers.steps import Element, Steps, WaitingTime
from agnostic_loader.parallel.cores import usable_cores

_SECONDS_TO_WAIT_FOR_THREADS = 5

ToDevice = Callable[[Batch], Any]


def in_order(steps: Steps, workers: int, *, in_processes: bool) -> Generator[Element, None, None]:
    """Yields the steps' elements. Closing the generator ends the workers."""
    if not workers:
        try:
            yield from map(steps.__getitem__, itertools.count())
        finally:
            steps.cancel()
    elif in_processes:
        with worker_processes(steps.maker.collator, workers) as on_a_process:
            steps.run_task = on_a_process
            threads = TASKS_A_WORKER * workers  # Each plans a step, and waits for its batch.
            yield from _on_threads(steps, threads, threads)
    else:
        # Threads beyond the cores only slow each other down, unless some of them wait.
        view = steps.maker.collator.view
        files = view.schema.record_files
        is_remote = (files and files.any_remote) or view.remote_inputs()
        may_wait = is_remote or view.applied.runs_user_code or steps.maker.collator.functions
        at_first = workers if may_wait else min(workers, usable_cores())
        yield from _on_threads(steps, at_first, workers)


def _on_threads(steps: Steps, count: int, most: int) -> Generator[Element, None, None]:
    """Runs on `count` threads, and on `most` once those are seen to spend much time waiting."""
    elements = _prefetched(steps, count, 0)
    try:
        if count < most:
            steps.waiting, done = WaitingTime(), 0
            while not steps.waiting.is_long:
                yield next(elements)
                done += 1
            elements.close()
            steps.waiting, elements = None, _prefetched(steps, most, done)
        while True:
            yield next(elements)
    finally:
        steps.cancel()
        elements.close()
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_THREADS
        for thread in steps.threads - {threading.current_thread()}:
            thread.join(deadline - time.monotonic())


def _prefetched(steps: Steps, threads: int, first: int) -> Any:
    import grain  # It imports JAX where that is installed, which takes seconds.

    # An element is a whole batch, so Grain's default of 500 would hold gigabytes. With few, the
    # memory that is written next is also more often still in the CPU's cache.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
    # `MapDataset.source` would walk through each batch for its metrics, holding the GIL.
    dataset = grain.MapDataset.range(first, len(steps)).map(steps.on_a_worker)
    return iter(dataset.to_iter_dataset(options))


def placed(
    elements: Generator[Element, None, None],
    place: ToDevice,
    depth: int,
    cancel: Callable[[], None],
) -> Generator[Element, None, None]:
    """`elements` with each batch placed, up to `depth` of them before they are asked for."""

    def fetch() -> Element:
        batch, outcome = next(elements)
        return (place(batch) if batch else batch), outcome

    pool = ThreadPoolExecutor(1, thread_name_prefix="agnostic-loader-transfer")
    try:
        pending = collections.deque(pool.submit(fetch) for _ in range(depth))
        while True:
            if depth:
                element = pending.popleft().result()
                pending.append(pool.submit(fetch))
            else:
                element = fetch()
            yield element
    finally:
        cancel()
        pool.shutdown(cancel_futures=True)
        elements.close()
