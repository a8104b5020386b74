"""Times training on a GPU, beside the same steps on batches that are there already.

The model is a Transformer without compilation, so its step is mostly Python. It therefore shows
what the workers cost by taking the GIL, as well as any wait for a batch.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import corpora
import torch
from jobs import loader_of

from agnostic_loader.adapters.torch import to_torch

STEPS, WIDTH, LAYERS, HEADS, SUBSAMPLING = 40, 512, 12, 8, 4


def compare(name: str, folder: Path, repeats: int) -> None:
    def stream(**workers: bool) -> Iterator[dict[str, torch.Tensor]]:
        batches = to_torch(loader_of(name, folder, **workers), device="cuda")
        return itertools.chain.from_iterable(itertools.repeat(batches))

    ready = list(itertools.islice(stream(), STEPS * (1 + repeats)))
    layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
    first = torch.nn.Linear(ready[0]["features"].shape[2], WIDTH)
    model = torch.nn.Sequential(first, torch.nn.TransformerEncoder(layer, LAYERS)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def seconds(batches: Iterator[dict[str, torch.Tensor]]) -> float:
        started = time.perf_counter()
        for batch in itertools.islice(batches, STEPS):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(batch["features"][:, ::SUBSAMPLING]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    runs = {"ready": iter(ready), "threads": stream(), "processes": stream(processes=True)}
    rounds = [{title: seconds(each) for title, each in runs.items()} for _ in range(1 + repeats)]
    del rounds[0]  # It warms up.
    step = 1000 * statistics.median(each["ready"] for each in rounds) / STEPS
    added = (
        f"{title} {statistics.median(each[title] / each['ready'] for each in rounds) - 1:+.1%}"
        for title in ("threads", "processes")
    )
    print(f"{name:<16}{step:.1f} ms a step; {', '.join(added)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["masked-float", "flac", "recipe"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    arguments = parser.parse_args()
    with corpora.working_folder(arguments.data) as folder:
        for name in arguments.jobs:
            compare(name, folder, arguments.repeats)


if __name__ == "__main__":
    main()
