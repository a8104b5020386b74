"""Runs steps on Grain's threads or processes. No other module imports Grain."""

import functools
import itertools
import os
import threading
from collections.abc import Generator

from agnostic_loader.errors import LoaderError
from agnostic_loader.loader.workers import processes
from agnostic_loader.loader.workers.steps import Element, Steps
from agnostic_loader.parallel.shipping import in_file

_SECONDS_TO_WAIT_FOR_A_THREAD = 5


def run(steps: Steps, workers: int, *, in_processes: bool) -> Generator[Element, None, None]:
    """The elements in order. Closing the generator ends the workers."""
    if not workers:
        yield from map(steps.__getitem__, itertools.count())
    elif in_processes:
        yield from _in_processes(steps, workers)
    else:
        yield from _on_threads(steps, workers)


def _on_threads(steps: Steps, workers: int) -> Generator[Element, None, None]:
    import grain  # It imports JAX where that is installed, which takes seconds.

    # An element is a whole batch, so Grain's default of 500 would hold gigabytes. With few, the
    # memory that is written next is also more often still in the CPU's cache.
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers)
    # `MapDataset.source` would walk through each batch for its metrics, holding the GIL.
    dataset = grain.MapDataset.range(len(steps)).map(steps.__getitem__)
    elements = iter(dataset.to_iter_dataset(options))
    try:
        while True:
            yield next(elements)
    finally:
        steps.cancelled.set()
        elements.close()
        for thread in steps.threads - {threading.current_thread()}:
            thread.join(_SECONDS_TO_WAIT_FOR_A_THREAD)


def _in_processes(steps: Steps, workers: int) -> Generator[Element, None, None]:
    processes.refuse_inside_a_worker()
    import grain

    with in_file(steps) as stored:
        source = processes.StepsInFile(stored, len(steps))
        one_by_one = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        dataset = grain.MapDataset.source(source).to_iter_dataset(one_by_one)
        options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=1)
        start = functools.partial(processes.start_worker, os.getpid(), source)
        elements = iter(dataset.mp_prefetch(options, start))
        try:
            while True:
                yield processes.out_of_shared_memory(next(elements))
        except (RuntimeError, OSError, EOFError) as error:
            raise LoaderError(
                f"A worker process failed: {error} It may have been killed for want of memory, or "
                f"of room in /dev/shm. {processes.MAIN_GUARD}"
            ) from None
        finally:
            elements.close()
