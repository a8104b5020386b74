"""Timing a loader."""

import collections
import functools
import itertools
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import agnostic_loader as al
from agnostic_loader.schema.strings import Strings, positions_in


class Throughput(NamedTuple):
    batches: int
    records: int
    audio_seconds: float
    wall_seconds: float

    def figures(self) -> dict[str, float]:
        return {
            **self._asdict(),
            "audio_seconds_per_second": self.audio_seconds / self.wall_seconds,
            "records_per_second": self.records / self.wall_seconds,
            "batches_per_second": self.batches / self.wall_seconds,
        }

    def __str__(self) -> str:
        return (
            f"{self.audio_seconds / self.wall_seconds:,.0f} s of audio a second "
            f"({self.records:,} records in {self.batches:,} batches took {self.wall_seconds:.2f} s)"
        )


def stage_seconds(
    stored: al.Corpus, transforms: list[al.Transform], loader: al.Loader
) -> dict[str, float]:
    """One core's time for a batch, as the difference that each further stage makes."""
    batch = loader.batch(0)
    rows = positions_in(Strings.of(loader.ids(batch)).arrow(), stored.ids.arrow())
    corpora = itertools.accumulate(transforms, al.Corpus.map, initial=stored.select(rows))
    runs: list[Callable[[], object]] = [functools.partial(collections.deque, c, 0) for c in corpora]
    runs.append(functools.partial(loader.batch, 0))
    totals = np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(5)], axis=0)
    # A stage can come out below zero, since batches are filled without the copy of a lone record.
    seconds = np.diff(np.maximum.accumulate(totals), prepend=0)
    return dict(zip(["reading", *map(repr, transforms), "padding"], seconds.tolist(), strict=True))


def measure(loader: al.Loader, limit_seconds: float) -> Throughput:
    """Runs for about `limit_seconds`. The first batch, which starts the workers, is not timed."""
    schema = loader.corpus.schema
    name, rate = schema.primary, schema.single_rate(schema.primary)
    batches = records = rows = 0
    with loader.iterate(None) as iterator:
        next(iterator)
        started = time.perf_counter()
        for batch in iterator:
            batches += 1
            records += int(batch["valid"].sum())
            rows += int(batch[f"{name}_lengths"].sum())
            if (elapsed := time.perf_counter() - started) >= limit_seconds:
                break
    return Throughput(batches, records, rows / rate, elapsed)
