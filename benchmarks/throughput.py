"""Times this library beside its peers, on a corpus that it makes in a temporary folder.

Each peer runs at its best worker count. Then whole epochs are interleaved, and medians compared.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jobs import JOBS, Job
from peers import Epoch

OURS = "agnostic-loader"


def seconds_for(epoch: Epoch) -> float:
    started = time.perf_counter()
    for _ in epoch():
        pass
    return time.perf_counter() - started


def check_agreement(job: Job, name: str, epoch: Epoch) -> None:
    ours = job.loader.batch(0)
    theirs = np.asarray(next(iter(epoch())))
    expected = ours["features"][ours["valid"], : ours["features_lengths"].max()]
    np.testing.assert_allclose(theirs, expected, rtol=0, atol=job.tolerance, err_msg=name)


def run(job: Job, repeats: int) -> dict[str, Any]:
    loader, batches, frames = job.loader, [], 0
    for batch in loader.iterate(1):
        batches.append([job.items[row] for row in batch["index"] if row >= 0])
        frames += int(batch["features_lengths"].sum())
    audio_seconds = frames / loader.corpus.schema.fields["features"].rate

    cores = len(os.sched_getaffinity(0))
    epochs: dict[str, Epoch] = {OURS: lambda: loader.iterate(1)}
    workers = {}
    for name, peer in job.peers.items():
        trials = []
        for count in sorted({0, 1, cores, cores + 1}):
            epoch = peer(batches, count)
            if name not in job.unlike:
                check_agreement(job, name, epoch)
            trials.append((min(seconds_for(epoch), seconds_for(epoch)), count, epoch))
        _, workers[name], epochs[name] = min(trials)
        del trials

    times: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(repeats):
        for name, epoch in epochs.items():
            times[name].append(seconds_for(epoch))
    rates = {name: audio_seconds / statistics.median(taken) for name, taken in times.items()}
    fastest = max(job.peers, key=rates.__getitem__)
    return {
        "job": job.title,
        "audio_seconds_per_second": rates,
        "workers": workers,
        "fastest_peer": fastest,
        "ratio": rates[OURS] / rates[fastest],
    }


def show(result: dict[str, Any]) -> None:
    print(f"\n{result['job']}: {result['ratio']:.2f} times {result['fastest_peer']}")
    for name, rate in result["audio_seconds_per_second"].items():
        workers = f"{result['workers'][name]} workers" if name in result["workers"] else ""
        print(f"  {name:<28}{rate:>9,.0f} s of audio a second  {workers}", flush=True)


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
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.data or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["AGNOSTIC_LOADER_CACHE"] = temporary
        for name in arguments.jobs or JOBS:
            results.append(run(JOBS[name](folder), arguments.repeats))
            show(results[-1])
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
