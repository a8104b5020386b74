"""Times this library beside its peers, on a corpus that it makes in a temporary folder.

Each peer runs at its best worker count. Then runs are interleaved, and medians compared. The faster
a contender is, the more batches its runs have, so that none is too short to time.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import corpora
import numpy as np
from jobs import JOBS, Contender, Job
from peers import Epoch
from timing import (
    CORES,
    LEAST_BATCHES,
    SECONDS_A_RUN,
    Rate,
    audio_seconds,
    loaders_rate,
    seconds_for,
)

OURS, NUMPY = "agnostic-loader", "agnostic-loader, NumPy alone"


def with_numpy_alone(rate: Rate) -> Rate:
    """The library reads the variable for each batch, so one loader serves both engines."""
    return mock.patch.dict(os.environ, AGNOSTIC_LOADER_ENGINE="numpy")(rate)


def check_agreement(job: Job, name: str, epoch: Epoch) -> None:
    ours = job.loader.batch(0)
    theirs, *_ = map(np.asarray, epoch())
    expected = ours["features"][ours["valid"]]
    if not job.loader.corpus.schema.fields["features"].length_column:
        expected = expected[:, : ours["features_lengths"].max()]
    if job.is_masked:
        in_both = (theirs != 0) & (expected != 0)
        assert in_both.mean() > 0.2
        theirs, expected = theirs[in_both], expected[in_both]
    np.testing.assert_allclose(theirs, expected, rtol=0, atol=job.tolerance, err_msg=name)


def rehearse(job: Job) -> list[tuple[list[Any], float]]:
    """For each batch of some epochs, what a peer reads and the seconds of audio in it."""
    loader = job.loader
    return [
        (
            [job.items[row] for row in batch["index"] if row >= 0],
            audio_seconds(loader, batch, job.field),
        )
        for batch in loader.iterate(math.ceil(3 * LEAST_BATCHES / loader.steps()))
    ]


def at_its_best(contender: Contender, steps: list[tuple[list[Any], float]]) -> tuple[int, Rate]:
    def started(count: int, workers: int) -> Rate:
        batches, seconds = zip(*itertools.islice(itertools.cycle(steps), count), strict=True)
        seconds_for(epoch := contender(batches, workers))
        return lambda: sum(seconds) / seconds_for(epoch)

    def batches_for(rate: float, workers: int) -> int:
        """A whole number of turns, so that no worker waits for a last batch."""
        count = SECONDS_A_RUN * rate / statistics.mean(seconds for _, seconds in steps)
        return max(1, workers) * math.ceil(max(count, LEAST_BATCHES) / max(1, workers))

    counts = sorted({CORES // 4, CORES // 2, CORES, CORES + 1})
    rate = started(3 * CORES, CORES)()
    # A third of a run is enough to choose by.
    trials = [started(batches_for(rate, 3 * workers) // 3, workers) for workers in counts]
    rates = np.max([[trial() for trial in trials] for _ in range(2)], axis=0)
    trials.clear()
    best = counts[rates.argmax()]
    return best, started(batches_for(rates.max(), best), best)


def run(job: Job, repeats: int) -> dict[str, Any]:
    steps, ours, workers = rehearse(job), loaders_rate(job.loader, job.field), {}
    runs = {OURS: ours, NUMPY: with_numpy_alone(ours)}
    runs[NUMPY]()  # The rehearsal has warmed the other engine up.
    for name, contender in [*job.peers.items(), *filter(None, [job.ceiling])]:
        if isinstance(contender, Job):
            runs[name] = loaders_rate(contender.loader)
            runs[name]()
            continue
        if name in job.peers and name not in job.unlike:
            check_agreement(job, name, contender([steps[0][0]], 0))
        workers[name], runs[name] = at_its_best(contender, steps)
    # A virtual machine takes back memory that lies idle, so each timed run follows an untimed one.
    rounds = [{name: (rate(), rate())[1] for name, rate in runs.items()} for _ in range(repeats)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in runs}
    fastest = max(job.peers, key=rates.__getitem__)
    ratios = [each[OURS] / each[fastest] for each in rounds]
    return {
        "job": job.title,
        "audio_seconds_per_second": rates,
        "workers": workers,
        "fastest_peer": fastest,
        "ratio": rates[OURS] / rates[fastest],
        "numpy_ratio": rates[NUMPY] / rates[fastest],
        "range": [min(ratios), max(ratios)],
        "ceiling": job.ceiling and [job.ceiling[0], rates[OURS] / rates[job.ceiling[0]]],
    }


def show(result: dict[str, Any]) -> None:
    spread = "{:.2f} to {:.2f} by round".format(*result["range"])
    share = "; {1:.0%} of {0}".format(*result["ceiling"]) if result["ceiling"] else ""
    share += f"; {result['numpy_ratio']:.2f} with NumPy alone"
    print(
        f"\n{result['job']}: {result['ratio']:.2f} times {result['fastest_peer']} ({spread}){share}"
    )
    for name, rate in result["audio_seconds_per_second"].items():
        workers = f"{result['workers'][name]} workers" if name in result["workers"] else ""
        print(f"  {name:<34}{rate:>9,.0f} s of audio a second  {workers}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    parser.add_argument("--peers", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # The peers warn of read-only arrays and of many workers.
    results = []
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs or JOBS:
            job = JOBS[name](folder)
            job.peers = {n: p for n, p in job.peers.items() if any(w in n for w in arguments.peers)}
            if not job.peers:
                parser.error(f"{name} has none of those peers")
            results.append(run(job, arguments.repeats))
            show(results[-1])
            if arguments.json:  # After each job, so that a run that is stopped leaves its results.
                arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
