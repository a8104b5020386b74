"""Times this library beside its peers, on a corpus that it makes in a temporary folder.

Each peer runs at its best worker count. Then whole runs are interleaved, and medians compared.
"""

import argparse
import json
import os
import statistics
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import corpora
import numpy as np
from jobs import JOBS, Contender, Job
from peers import Batches, Epoch

OURS, NUMPY = "agnostic-loader", "agnostic-loader, NumPy alone"


def seconds_for(epoch: Epoch) -> float:
    started = time.perf_counter()
    for _ in epoch():
        pass
    return time.perf_counter() - started


def with_numpy_alone(epoch: Epoch) -> Iterator[Any]:
    """The library reads the variable for each batch, so one loader serves both engines."""
    with mock.patch.dict(os.environ, AGNOSTIC_LOADER_ENGINE="numpy"):
        yield from epoch()


def check_agreement(job: Job, name: str, epoch: Epoch) -> None:
    ours = job.loader.batch(0)
    theirs = np.asarray(next(iter(epoch())))
    expected = ours["features"][ours["valid"]]
    if not job.loader.corpus.schema.fields["features"].length_column:
        expected = expected[:, : ours["features_lengths"].max()]
    if job.is_masked:
        in_both = (theirs != 0) & (expected != 0)
        assert in_both.mean() > 0.2
        theirs, expected = theirs[in_both], expected[in_both]
    np.testing.assert_allclose(theirs, expected, rtol=0, atol=job.tolerance, err_msg=name)


def rehearse(job: Job) -> tuple[Batches, float]:
    """What a peer reads for each batch of a timed run, and that run's seconds of audio."""
    batches, frames = [], 0
    for batch in job.loader.iterate(job.epochs):
        batches.append([job.items[row] for row in batch["index"] if row >= 0])
        frames += int(batch["features_lengths"].sum())
    return batches, frames / job.loader.corpus.schema.fields["features"].rate


def at_its_best(contender: Contender, batches: Batches) -> tuple[int, Epoch]:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({0, 1, cores, cores + 1})
    # A third of the batches is enough to choose by. The first run also starts the workers.
    trials = {count: contender(batches[: len(batches) // 3], count) for count in counts}
    rounds = [[seconds_for(trial) for trial in trials.values()] for _ in range(4)]
    best = counts[int(np.argmin(np.median(rounds[1:], axis=0)))]
    trials.clear()
    epoch = contender(batches, best)
    seconds_for(epoch)
    return best, epoch


def run(job: Job, repeats: int) -> dict[str, Any]:
    batches, audio_seconds = rehearse(job)
    ours = partial(job.loader.iterate, job.epochs)
    runs = {OURS: (audio_seconds, ours), NUMPY: (audio_seconds, partial(with_numpy_alone, ours))}
    seconds_for(runs[NUMPY][1])  # The rehearsal has warmed the other engine up.
    workers = {}
    for name, contender in [*job.peers.items(), *filter(None, [job.ceiling])]:
        if isinstance(contender, Job):
            runs[name] = rehearse(contender)[1], partial(contender.loader.iterate, contender.epochs)
            continue
        workers[name], epoch = at_its_best(contender, batches)
        if name in job.peers and name not in job.unlike:
            check_agreement(job, name, epoch)
        runs[name] = audio_seconds, epoch
    rounds = []
    for _ in range(repeats):
        rounds.append({})
        for name, (seconds, epoch) in runs.items():
            rounds[-1][name] = seconds / seconds_for(epoch)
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
        print(f"  {name:<32}{rate:>9,.0f} s of audio a second  {workers}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # The peers warn of read-only arrays and of many workers.
    results = []
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs or JOBS:
            results.append(run(JOBS[name](folder), arguments.repeats))
            show(results[-1])
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
