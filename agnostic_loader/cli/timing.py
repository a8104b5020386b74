"""Timing a loader."""

import time
from typing import Any, NamedTuple

import agnostic_loader as al
from agnostic_loader.loader.iterator import BatchIterator
from agnostic_loader.loader.loader import run_of
from agnostic_loader.loader.state import State

_NOISE = 0.05


class Setting(NamedTuple):
    workers: int
    processes: bool

    def __str__(self) -> str:
        return f"workers={self.workers}" + (", processes=True" if self.processes else "")


class Throughput(NamedTuple):
    batches: int
    records: int
    audio_seconds: float
    """The duration of all records, or 0 if the primary field has no rate."""
    wall_seconds: float

    @property
    def rate(self) -> float:
        return (self.audio_seconds or self.records) / self.wall_seconds

    def figures(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "audio_seconds_per_second": self.audio_seconds / self.wall_seconds,
            "records_per_second": self.records / self.wall_seconds,
            "batches_per_second": self.batches / self.wall_seconds,
        }

    def __str__(self) -> str:
        return (
            f"{self.rate:,.0f} {'s of audio' if self.audio_seconds else 'records'} a second "
            f"({self.records:,} records in {self.batches:,} batches took {self.wall_seconds:.2f} s)"
        )


def stage_seconds(loader: al.Loader) -> dict[str, float]:
    """One core's time for each stage of the first batch, as the minimum of five tries."""
    maker = run_of(loader).maker
    tries = [maker.make(maker.planned(0, 0)).seconds for _ in range(5)]
    return {title: min(seconds[title] for seconds in tries) for title in tries[0]}


def measure(loader: al.Loader, limit_seconds: float) -> Throughput:
    """Runs for about `limit_seconds`, with the loader's own workers."""
    own = Setting(run_of(loader).workers, run_of(loader).processes)
    return compare(loader, [own], limit_seconds)[own]


def compare(
    loader: al.Loader, settings: list[Setting], limit_seconds: float
) -> dict[Setting, Throughput]:
    """Times each setting. Each resumes where the last stopped, to avoid the page cache."""
    found: dict[Setting, Throughput] = {}
    state: State | None = None
    for setting in settings:
        run = run_of(loader)._replace(workers=setting.workers, processes=setting.processes)
        with BatchIterator(run, None, state) as batches:
            for _ in range(1 + 2 * setting.workers):  # The workers start, and fill their buffers.
                next(batches)
            found[setting], state = _timed(loader, batches, limit_seconds), batches.get_state()
    return found


def cheapest_of_the_fastest(found: dict[Setting, Throughput]) -> Setting:
    """The first setting that is as fast as the fastest, to within the measurement's noise."""
    best = max(each.rate for each in found.values())
    return next(setting for setting, each in found.items() if each.rate >= (1 - _NOISE) * best)


def _timed(loader: al.Loader, batches: BatchIterator, limit_seconds: float) -> Throughput:
    schema, count, records, audio_seconds = loader.corpus.schema, 0, 0, 0.0
    field, started = schema.fields[schema.primary], time.perf_counter()
    for batch in batches:
        count, records = count + 1, records + int((valid := batch["valid"]).sum())
        if field.rate is not None and (name := f"{schema.primary}_lengths") in batch:
            audio_seconds += (batch[name][valid] / field.rates_of(batch["index"][valid])).sum()
        if (elapsed := time.perf_counter() - started) >= limit_seconds:
            break
    return Throughput(count, records, float(audio_seconds), elapsed)
