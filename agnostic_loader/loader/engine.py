"""Runs steps on Grain's threads or processes. No other module imports Grain."""

import itertools
import threading
from collections.abc import Generator

from agnostic_loader.loader.steps import Element, Steps

_SECONDS_TO_WAIT_FOR_A_THREAD = 5


def run(steps: Steps, workers: int, *, processes: bool) -> Generator[Element, None, None]:
    """The elements in order. Closing the generator ends the workers."""
    if not workers:
        yield from map(steps.__getitem__, itertools.count())
    else:
        yield from _on_threads(steps, workers)


def _on_threads(steps: Steps, workers: int) -> Generator[Element, None, None]:
    import grain  # It imports JAX where that is installed, which takes seconds.

    # An element is a whole batch, so Grain's default of 500 would hold gigabytes.
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers + 1)
    elements = iter(grain.MapDataset.source(steps).to_iter_dataset(options))
    try:
        while True:
            yield next(elements)
    finally:
        steps.workshop.abandoned.set()
        elements.close()
        for thread in steps.threads - {threading.current_thread()}:
            thread.join(_SECONDS_TO_WAIT_FOR_A_THREAD)
