"""Times writing and joining columns, and saving and opening a corpus, at a million records."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from large import write_manifest

import agnostic_loader as al


def timed(title: str, work: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = work()
    print(f"{title:<44}{time.perf_counter() - started:>6.1f} s", flush=True)
    return result


def write_scores(corpus: al.Corpus, folder: Path) -> None:
    order = np.random.default_rng(0).permutation(len(corpus))
    with al.ColumnWriter(folder) as writer:
        for rows in np.array_split(order, len(corpus) // 64):
            texts = corpus.column("text")[rows].tolist()
            writer.write(corpus.ids[rows].tolist(), hypothesis=texts, score=rows / len(corpus))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=10**6)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["AGNOSTIC_LOADER_CACHE"] = f"{temporary}/cache"
        corpus = al.open(write_manifest(folder := Path(temporary), count))
        timed(
            "writing two columns, 64 records at a time", lambda: write_scores(corpus, folder / "s")
        )
        timed("remaining", lambda: al.ColumnWriter(folder / "s").remaining(corpus))
        scored = timed("with_columns", lambda: corpus.with_columns(folder / "s"))
        timed("save", lambda: scored.save(folder / "saved.parquet"))
        for title in "the first opening, to a batch", "a later one":
            timed(
                title, lambda: al.Loader(al.open(folder / "saved.parquet"), al.Batches(8)).batch(0)
            )
        print(f"The file has {(folder / 'saved.parquet').stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
