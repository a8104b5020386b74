"""Padding and shapes beside Lhotse's, for a file with one duration in seconds on each line."""

import argparse
import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import lhotse
import numpy as np
from lhotse.dataset import DynamicBucketingSampler

import agnostic_loader as al

BATCH_SECONDS = 600
SHARD_FRAMES = 800_000
"""As many as 256 MB of 80 columns have, which is 2.2 hours."""


def padding_of(
    corpus: al.Corpus, policy: al.Buckets | al.Packed, **options: int
) -> tuple[float, int]:
    figures = al.Loader(corpus, policy, **options).describe().figures
    return figures["padding"], len(figures["shapes"])


def ours(frames: np.ndarray, policy: al.Buckets | al.Packed) -> tuple[float, int]:
    corpus = al.from_records([{"features": np.empty((count, 0))} for count in frames])
    return padding_of(corpus, policy)


def mixtures(frames: np.ndarray) -> tuple[float, int]:
    """Each record is mixed with a random other one."""
    silence = np.zeros(160 * frames.max(), "f4")
    records = [{"audio": silence[: 160 * count], "sample_rate": 16000} for count in frames]
    corpus = al.from_records(records)
    corpus = corpus.attach("other", corpus).map(al.Mix("audio", "other_audio"))
    return padding_of(corpus, al.Buckets(8, seconds=BATCH_SECONDS))


@contextlib.contextmanager
def exported(frames: np.ndarray, *, shuffle: bool = False) -> Iterator[al.Corpus]:
    source = al.from_records([{"features": np.zeros((count, 1), "f4")} for count in frames])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGNOSTIC_LOADER_CACHE"] = f"{folder}/cache"
        megabytes = 4 * SHARD_FRAMES / 1e6
        yield al.export(source, f"{folder}/shards", shard_megabytes=megabytes, shuffle=shuffle)


def by_window(frames: np.ndarray) -> dict[str, tuple[float, int]]:
    results = {}
    with exported(frames) as corpus:
        for size in (1, 4, 16):
            policy = al.Buckets(8, seconds=BATCH_SECONDS)
            results[f"Buckets(8), window {size}"] = padding_of(corpus, policy, shard_window=size)
    return results


def in_lanes(frames: np.ndarray) -> dict[str, tuple[float, int]]:
    """Those lengths, repeated up to so many shards. Each lane has 300 s of a batch."""
    results = {}
    for shards, shuffle in ((46, True), (96, True), (96, False), (436, True)):
        repeated = np.resize(frames, round(1.1 * shards * SHARD_FRAMES / frames.mean()))
        repeated = repeated[repeated.cumsum() <= 0.998 * shards * SHARD_FRAMES]
        with exported(repeated, shuffle=shuffle) as corpus:
            for lanes in (1, 8, 32):
                policy = al.Buckets(8, seconds=300 * lanes)
                title = f"{lanes} lane(s), {shards} shards" + ", in the file's order" * (
                    not shuffle
                )
                results[title] = padding_of(corpus, policy, shard_window=1, lanes=lanes)
    return results


def lhotses(frames: np.ndarray, buckets: int) -> tuple[float, int]:
    """Each batch is padded to its longest."""
    cuts = lhotse.CutSet(
        [lhotse.MonoCut(str(n), 0, count / 100, 0) for n, count in enumerate(frames)]
    )
    sampler = DynamicBucketingSampler(
        cuts, max_duration=BATCH_SECONDS, num_buckets=buckets, shuffle=True
    )
    shapes = [(len(batch), max(round(100 * cut.duration) for cut in batch)) for batch in sampler]
    return 1 - frames.sum() / sum(rows * length for rows, length in shapes), len(set(shapes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", type=Path)
    frames = np.round(100 * np.loadtxt(parser.parse_args().lengths).clip(0.3, 30)).astype(int)
    warnings.filterwarnings("ignore", ".*do not divide evenly")
    results = {"Packed, rows of 36 s": ours(frames, al.Packed(16, seconds=36))}
    results["Buckets(8), mixtures of two"] = mixtures(frames)
    for count in (8, 30):
        results[f"Buckets({count})"] = ours(frames, al.Buckets(count, seconds=BATCH_SECONDS))
        results[f"Lhotse, {count} buckets"] = lhotses(frames, count)
    for name, (padding, shapes) in (results | by_window(frames) | in_lanes(frames)).items():
        print(f"{name:<44}{padding:>7.2%} padding in {shapes} shape(s)")


if __name__ == "__main__":
    main()
