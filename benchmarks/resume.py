"""Times resuming at 90% of an epoch beside Lhotse's DynamicBucketingSampler, on the same lengths.

Each side opens its metadata, restores a state and reaches the next batch. Ours also reads that
batch and the sampler does not. Lhotse's manifest is indexed, so it replays nothing, and it is given
its buckets' bounds. Imports are not timed, and both indexes are already there.
"""

import argparse
import copy
import itertools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import lhotse
from large import write_manifest
from lhotse.dataset import DynamicBucketingSampler
from lhotse.indexing import create_jsonl_index
from scale import main_job


def write_cuts(manifest: Path) -> Path:
    with manifest.open() as rows, manifest.with_name("cuts.jsonl").open("w") as cuts:
        for row in itertools.islice(rows, 1, None):
            id_, _, frames, text = row.rstrip().split(",")
            span = {"id": id_, "start": 0, "duration": int(frames) / 100, "channel": 0}
            supervision = span | {"recording_id": id_, "text": text}
            print(json.dumps(span | {"supervisions": [supervision], "type": "MonoCut"}), file=cuts)
    return Path(cuts.name)


def sampler(cuts: Path, **buckets: Any) -> DynamicBucketingSampler:
    indexed = lhotse.CutSet.from_file(cuts, indexed=True, shuffle=True)
    return DynamicBucketingSampler(indexed, max_duration=600, shuffle=True, **buckets)


def lhotses_seconds(cuts: Path, count: int) -> float:
    create_jsonl_index(cuts)
    first, seen = sampler(cuts, num_buckets=8), 0
    for batch in first:
        if (seen := seen + len(batch)) >= 0.9 * count:
            break
    state = copy.deepcopy(first.state_dict())
    started = time.perf_counter()
    second = sampler(cuts, duration_bins=first.duration_bins)
    second.load_state_dict(state)
    batch = next(iter(second))
    seconds = time.perf_counter() - started
    assert list(batch.ids) == list(next(first).ids)
    return seconds


def our_seconds(manifest: Path) -> float:
    first = main_job(manifest)
    with first.iterate(1) as batches:
        next(batches)
        state = batches.get_state() | {"step": first.steps() * 9 // 10}
    started = time.perf_counter()
    next(main_job(manifest).iterate(1, state))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=10**6)
    count = parser.parse_args().count
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGNOSTIC_LOADER_CACHE"] = folder
        manifest = write_manifest(Path(folder), count)
        ours, theirs = our_seconds(manifest), lhotses_seconds(write_cuts(manifest), count)
    print(f"{count:,} records: {ours:.2f} s, and Lhotse {theirs:.2f} s; {theirs / ours:.1f} times")


if __name__ == "__main__":
    main()
