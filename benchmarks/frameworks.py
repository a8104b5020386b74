"""Times the adapters and endless runs beside plain epochs. Batches go to a GPU if there is one."""

import argparse
import math
import statistics
from pathlib import Path

import corpora
import jax
import torch
from jobs import JOBS, Job
from timing import SECONDS_A_RUN, loaders_rate, seconds_for

import agnostic_loader as al
from agnostic_loader.adapters.grain import to_grain
from agnostic_loader.adapters.jax import to_jax
from agnostic_loader.adapters.torch import to_torch


def overheads(job: Job, repeats: int) -> dict[str, float]:
    """Medians of each round's ratio, since the machine's speed drifts between rounds."""
    loader = job.loader
    tensors = to_torch(loader, device="cuda" if torch.cuda.is_available() else None)
    one = min(seconds_for(lambda: loader.iterate(1)) for _ in range(2))
    epochs = range(math.ceil(SECONDS_A_RUN / one))
    runs = {
        "core": lambda: loader.iterate(epochs),
        "to_grain": lambda: to_grain(loader, epochs=epochs),
        "to_jax": lambda: map(jax.block_until_ready, to_jax(loader, epochs=epochs)),
        "to_torch": lambda: (batch for _ in epochs for batch in tensors),
    }
    rounds = [{name: seconds_for(run) for name, run in runs.items()} for _ in range(repeats)]
    return {
        name: statistics.median(times[name] / times["core"] for times in rounds) - 1
        for name in ("to_grain", "to_jax", "to_torch")
    }


def endless_rate(job: Job, repeats: int) -> float:
    """The rate of an endless run over that of epochs. Each is a new loader, which has to plan."""
    corpus, policy, ratios = job.loader.corpus, job.loader._batching, []
    for seed in range(repeats):
        pair = (al.Loader(corpus, policy, seed=seed, endless=each) for each in (True, False))
        endless, by_epochs = (loaders_rate(loader)() for loader in pair)
        ratios.append(endless / by_epochs)
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    arguments = parser.parse_args()
    with corpora.working_folder(arguments.data) as folder:
        for name in ("float", "compressed", "wav"):
            job = JOBS[name](folder)
            added = overheads(job, arguments.repeats)
            print(f"{job.title}: {', '.join(f'{n} {v:+.1%}' for n, v in added.items())}")
        for name in ("float", "wav", "augmented", "clips"):
            job = JOBS[name](folder)
            print(f"{job.title}: endless, {endless_rate(job, arguments.repeats):.2f} of the rate")


if __name__ == "__main__":
    main()
