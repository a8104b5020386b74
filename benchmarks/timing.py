"""How one run is timed."""

import itertools
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import agnostic_loader as al

CORES = len(os.sched_getaffinity(0))
SECONDS_A_RUN, LEAST_BATCHES = 0.6, 9 * CORES
_EPOCHS_A_RUN = 1000

Rate = Callable[[], float]
"""Does one run, and gives its seconds of audio a second."""


def seconds_for(epoch: Callable[[], Iterable[Any]]) -> float:
    started = time.perf_counter()
    for _ in epoch():
        pass
    return time.perf_counter() - started


def audio_seconds(loader: al.Loader, batch: dict[str, Any], field: str = "features") -> float:
    return int(batch[f"{field}_lengths"].sum()) / loader.corpus.schema.fields[field].rate


def loaders_rate(loader: al.Loader, field: str = "features") -> Rate:
    """A run includes the start of the workers. It has epochs, and so draws, of its own."""
    firsts = itertools.count(0, _EPOCHS_A_RUN)

    def rate() -> float:
        first, seconds, started = next(firsts), 0, time.perf_counter()
        with loader.iterate(range(first, first + _EPOCHS_A_RUN)) as batches:
            for count, batch in enumerate(batches, 1):
                seconds += audio_seconds(loader, batch, field)
                elapsed = time.perf_counter() - started
                if elapsed >= SECONDS_A_RUN and count >= LEAST_BATCHES:
                    break
        return seconds / elapsed

    return rate
