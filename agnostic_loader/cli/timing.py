"""Timing a loader."""

import time
from typing import NamedTuple

import agnostic_loader as al
from agnostic_loader.execution.buffers import BufferPool
from agnostic_loader.loader.loader import run_of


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


def stage_seconds(loader: al.Loader) -> dict[str, float]:
    """One core's time for the first batch, by stage: the least of five tries."""
    tries = [run_of(loader).maker.make(0, 0, BufferPool()).seconds for _ in range(5)]
    return {title: min(seconds[title] for seconds in tries) for title in tries[0]}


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
