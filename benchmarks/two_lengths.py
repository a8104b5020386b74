"""Padding in frames and tokens beside Lhotse's, and mixing by hours.

UTTERANCES is a table with the columns `samples` (at 16 kHz) and `text`, of which each character
counts as a token. OTHERS has one duration in seconds on each line, and is mixed with it.
"""

import argparse
import csv
import time
from pathlib import Path

import lhotse
import numpy as np
from lhotse.dataset import DynamicBucketingSampler

import agnostic_loader as al
from agnostic_loader.execution.view import Annotated, view_of

SECONDS, SHAPES, BOTH = 300, 30, ("features", "tokens")


def corpus_of(frames: np.ndarray, tokens: np.ndarray) -> al.Corpus:
    pairs = zip(frames, tokens, strict=True)
    return al.from_records(
        [{"features": np.empty((t, 0)), "tokens": np.empty((u, 0), int)} for t, u in pairs]
    )


def ours(corpus: al.Corpus, policy: al.Buckets) -> np.ndarray:
    """Each batch's rows, frames and tokens."""
    batches = al.Loader(corpus, policy, workers=0).iterate(1)
    return np.array([(*b["features"].shape[:2], b["tokens"].shape[1]) for b in batches])


def lhotses(frames: np.ndarray, tokens: np.ndarray, **options: float) -> np.ndarray:
    """Each batch is padded to its longest."""
    cuts = lhotse.CutSet([lhotse.MonoCut(str(n), 0, t / 100, 0) for n, t in enumerate(frames)])
    sampler = DynamicBucketingSampler(
        cuts, max_duration=SECONDS, num_buckets=SHAPES, shuffle=True, **options
    )
    batches = ([int(cut.id) for cut in batch] for batch in sampler)
    return np.array([(len(rows), frames[rows].max(), tokens[rows].max()) for rows in batches])


def compare_padding(frames: np.ndarray, tokens: np.ndarray) -> None:
    corpus = corpus_of(frames, tokens)
    results = {
        "Lhotse": lhotses(frames, tokens),
        "Lhotse, quadratic_duration=15": lhotses(frames, tokens, quadratic_duration=15),
        "by features": ours(corpus, al.Buckets(SHAPES, seconds=SECONDS)),
        "by features and tokens": ours(corpus, al.Buckets(SHAPES, by=BOTH, seconds=SECONDS)),
    }
    cells = int(results["by features and tokens"].prod(axis=1).mean())
    results[f"the same, cells={cells:,}"] = ours(corpus, al.Buckets(SHAPES, by=BOTH, cells=cells))
    print(f"{'':<32}steps shapes  frames  tokens   cells  largest / mean cells")
    for name, shapes in results.items():
        (rows, widths, lengths), sizes = shapes.T, shapes.prod(axis=1)
        shares = frames.sum() / (rows @ widths), tokens.sum() / (rows @ lengths)
        paddings = "".join(
            f"{1 - share:8.1%}" for share in (*shares, frames @ tokens / sizes.sum())
        )
        distinct = len(np.unique(shapes, axis=0))
        print(f"{name:<32}{len(shapes):5}{distinct:7}{paddings}{sizes.max() / sizes.mean():7.2f}")


def time_a_million(frames: np.ndarray, tokens: np.ndarray) -> None:
    """Those lengths again and again, each stretched by up to a fifth."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(frames), size=10**6)
    view = Annotated(view_of(corpus_of(frames, tokens)))
    schema = view.schema.take(rows)
    for name in BOTH:
        stretched = schema.fields[name].resized(lambda n: n * rng.uniform(1, 1.2, len(n)))
        schema = schema.with_field(name, stretched)
    view.schema = schema
    for count in (SHAPES, 1000):
        started = time.perf_counter()
        al.Buckets(count, by=BOTH, seconds=SECONDS).planner(view)
        print(f"{count} shapes for a million records: {time.perf_counter() - started:.2f} s")


def compare_mixing(frames: np.ndarray, others: np.ndarray) -> None:
    corpus = al.concat([corpus_of(n, n) for n in (frames, others)], prefixes=["a", "b"])
    for weigh in ("records", "seconds"):
        loader = al.Loader(corpus, al.Buckets(8, seconds=SECONDS), weights=[0.3, 0.7], weigh=weigh)
        shares = [loader.describe(n).figures["sources"][0]["share_of_hours"] for n in range(10)]
        print(f"30% by {weigh}: {min(shares):.2%} to {max(shares):.2%} of the hours, in 10 epochs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("utterances", type=Path)
    parser.add_argument("others", type=Path)
    arguments = parser.parse_args()
    with arguments.utterances.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    frames = np.array([int(row["samples"]) // 160 for row in rows])
    tokens = np.array([len(row["text"]) for row in rows])
    compare_padding(frames, tokens)
    time_a_million(frames, tokens)
    compare_mixing(frames, np.round(100 * np.loadtxt(arguments.others)).astype(int).clip(1))


if __name__ == "__main__":
    main()
