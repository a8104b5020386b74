"""Times each job with several worker counts, and finds how much of its time holds the GIL.

Rates are multiples of one thread's: medians of rounds, in each of which every setting has a turn.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import corpora
from jobs import JOBS, REMOTE, loader_of, server_for
from profiles import gil_share
from timing import CORES

SECONDS_A_TURN = 0.5


def frames_a_second(batches: Iterator[Any], seconds: float, workers: int) -> float:
    for _ in range(2 * workers + 2):  # These were made ahead, during the others' turns.
        next(batches)
    frames, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        frames += next(int(v.sum()) for k, v in next(batches).items() if k.endswith("_lengths"))
    time.sleep(seconds / 2)  # While the workers make batches ahead again.
    return frames / elapsed


def rates(name: str, folder: Path, counts: list[int], repeats: int) -> dict[str, float]:
    settings = {f"{count} threads": (count, False) for count in counts}
    if name in ("float", "python"):
        settings[f"{CORES} processes"] = (CORES, True)
    iterators = {
        title: loader_of(name, folder, workers=count, processes=processes).iterate(None)
        for title, (count, processes) in settings.items()
    }
    rounds = [
        [frames_a_second(iterators[t], SECONDS_A_TURN, settings[t][0]) for t in settings]
        for _ in range(1 + repeats)
    ][1:]
    for batches in iterators.values():
        batches.close()
    return {t: statistics.median(r[n] / r[0] for r in rounds) for n, t in enumerate(settings)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS, REMOTE, "python"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    arguments = parser.parse_args()
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs:
            with server_for(name, folder):
                found = rates(name, folder, arguments.threads, arguments.repeats)
                held = gil_share(name, folder)
            shown = ", ".join(f"{title} {rate:.2f}" for title, rate in list(found.items())[1:])
            print(f"{name:<20}{shown}; holds the GIL {held:.0%}", flush=True)


if __name__ == "__main__":
    main()
