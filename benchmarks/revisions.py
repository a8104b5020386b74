"""Times this checkout beside another, on every job of `throughput.py` and on some more.

Each checkout runs in a process of its own. They take turns, and the medians are compared.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import corpora
from jobs import JOBS
from timing import Rate, loaders_rate, seconds_for

import agnostic_loader as al

OTHER_JOBS = ("corpus[i]", "corpus[i]+fbank", "noise", "reverb")


def rate_of(name: str, folder: Path) -> Rate:
    if name not in OTHER_JOBS:
        job = JOBS[name](folder)
        return loaders_rate(job.loader, job.field)
    if name == "corpus[i]":
        corpus = JOBS["float"](folder).loader.corpus
        return lambda: 1 / seconds_for(lambda: (record for _ in range(3) for record in corpus))
    clips = al.open(corpora.audio_files(folder, "wav", clips=True))
    if name == "corpus[i]+fbank":
        corpus = clips[:1000].map(al.Fbank(40), al.Cmvn(), al.SpecAugment())
        return lambda: 1 / seconds_for(corpus.__iter__)
    speech = al.open(corpora.audio_files(folder, "wav"))
    step = al.AddNoise(speech) if name == "noise" else al.Reverb(clips)
    return loaders_rate(al.Loader(speech.map(al.Crop(seconds=2), step), al.Batches(64)), "audio")


def serve(name: str, kept: Path) -> None:
    """Answers each line of the input with the rate of one run."""
    with corpora.working_folder(kept) as folder:
        rate = rate_of(name, folder)
        for _ in sys.stdin:
            print(rate(), flush=True)


def ratios(name: str, folder: Path, other: Path, repeats: int) -> list[float]:
    def timed(process: subprocess.Popen[str]) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    def started(checkout: Path) -> subprocess.Popen[str]:
        command = [sys.executable, __file__, str(checkout), name, "--data", str(folder), "--serve"]
        variables = {**os.environ, "PYTHONPATH": str(checkout.absolute())}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        timed(process := subprocess.Popen(command, env=variables, text=True, **pipes))
        return process

    with started(other) as theirs, started(Path(__file__).parents[1]) as ours:
        return [timed(ours) / timed(theirs) for _ in range(repeats)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder of the other checkout")
    parser.add_argument("jobs", nargs="*", default=[*JOBS, *OTHER_JOBS])
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.jobs[0], arguments.data)
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs:
            found = ratios(name, folder, arguments.other, arguments.repeats)
            low, median, high = statistics.quantiles(found)
            print(f"{name:<18}{median:.2f} times as fast ({low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    main()
