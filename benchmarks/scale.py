"""Times opening, starting and resuming on large manifests, each in a fresh process.

The manifests have LibriSpeech-like transcripts and exact lengths. Their rows name a few real files.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import agnostic_loader as al

STAGES = ("first open", "start", "resume at 90%")


def write_manifest(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    words = "the of and to a in that he was it his i with as had for you her not is".upper().split()
    rows = []
    for frames in range(200, 1700, 3):
        np.save(folder / f"{frames}.npy", np.zeros((frames, 8), np.float32))
        rows.append(f"{frames}.npy,{frames},{' '.join(rng.choice(words, frames // 25))}\n")
    with (folder / "manifest.csv").open("w") as file:
        file.write("id,path,frames,text\n")
        choices = rng.integers(len(rows), size=count).tolist()
        file.writelines(f"utterance-{n:09},{rows[choice]}" for n, choice in enumerate(choices))


def peak_megabytes() -> float:
    """Mapped files included. ru_maxrss would count the parent's memory too."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def run_stage(stage: str, folder: Path) -> None:
    corpus = al.from_manifest(folder / "manifest.csv")
    if stage != "first open":
        loader = al.Loader(corpus, al.Buckets(8, seconds=600))
        state = loader.iterate(1).get_state()
        if stage != "start":
            state["step"] = loader.steps() * 9 // 10
        next(loader.iterate(1, state))
    print(json.dumps([time.time(), peak_megabytes()]))


def measure(stage: str, folder: Path) -> tuple[float, float]:
    variables = {**os.environ, "AGNOSTIC_LOADER_CACHE": str(folder / "cache")}
    command = [sys.executable, __file__, "--stage", stage, "--folder", str(folder)]
    started = time.time()
    ended, megabytes = json.loads(subprocess.check_output(command, env=variables))
    return ended - started, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10**5, 10**6, 10**7])
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        run_stage(arguments.stage, arguments.folder)
        return
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            write_manifest(Path(folder), count)
            runs = {stage: [] for stage in STAGES}
            for stage in itertools.chain(STAGES, STAGES[1:], STAGES[1:]):
                runs[stage].append(measure(stage, Path(folder)))
        for stage, results in runs.items():
            seconds, megabytes = np.median(results, axis=0)
            print(
                f"{count:>12,} records  {stage:<14}{seconds:>7.2f} s{megabytes:>8,.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
