"""An epoch from an S3 server that is 20 ms away, beside a local disk and beside WebDataset.

The server is moto's, on this machine's cores. Our cache holds a quarter of the corpus, and starts
each epoch empty. WebDataset streams tars of the same arrays, and pads each batch to its longest.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import corpora
import fsspec
import torch
import webdataset
from peers import Epoch, collate
from throughput import seconds_for

import agnostic_loader as al

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
import s3_server

SHARD_MEGABYTES, WINDOW, DELAY = 15, 3, 0.02


def webdataset_loader(urls: list[str], workers: int) -> Epoch:
    records = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(WINDOW * 40).decode()
    batches = records.map(lambda record: torch.from_numpy(record["npy"])).batched(24, collate)
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=workers, persistent_workers=workers > 0
    )
    return lambda: loader


def run(folder: Path, server: s3_server.Server, repeats: int) -> None:
    source = al.open(corpora.archives(folder, compressed=False))
    local = al.export(source, folder / "shards", shard_megabytes=SHARD_MEGABYTES)
    with webdataset.ShardWriter(
        f"{folder}/%d.tar", maxsize=SHARD_MEGABYTES * 1e6, verbose=0
    ) as tars:
        for record in source:
            tars.write({"__key__": record["id"], "npy": record["features"]})
    store = fsspec.filesystem("s3")
    store.mkdir("bench", acl="public-read")
    store.put(f"{folder}/shards", "bench/shards", recursive=True)
    for tar in folder.glob("*.tar"):
        store.put_file(str(tar), f"bench/{tar.name}", ACL="public-read")
    urls = [f"{server.endpoint}/bench/{tar.name}" for tar in folder.glob("*.tar")]
    size = sum(path.stat().st_size for path in folder.glob("shards/*.array_record"))
    os.environ["AGNOSTIC_LOADER_CACHE_GB"] = str(size / 4e9)

    def ours(corpus: al.Corpus) -> Epoch:
        return partial(
            al.Loader(corpus, al.Buckets(8, seconds=300), shard_window=WINDOW).iterate, 1
        )

    epochs = {"local shards": ours(local), "S3 shards": ours(al.open("s3://bench/shards"))}
    epochs |= {f"WebDataset, {n} workers": webdataset_loader(urls, n) for n in (0, 2, 4)}
    results = {name: [] for name in epochs}
    for _ in range(repeats + 1):
        for name, epoch in epochs.items():
            shutil.rmtree(folder / "cache/downloads", ignore_errors=True)
            server.reset(delay=DELAY)
            results[name].append((seconds_for(epoch), server.reset()["bytes"]))
    for name, (_, *runs) in results.items():
        rate = source.lengths().sum() / 100 / statistics.median(seconds for seconds, _ in runs)
        fetched = max(count for _, count in runs) / size
        print(
            f"{name:<24}{rate:>9,.0f} s of audio a second; fetched {fetched:.2f} times the corpus"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    warnings.filterwarnings("ignore", module="torch")  # Of many workers.
    with tempfile.TemporaryDirectory() as folder, s3_server.running() as server:
        os.environ.update(server.variables, AGNOSTIC_LOADER_CACHE=f"{folder}/cache")
        run(Path(folder), server, repeats)


if __name__ == "__main__":
    main()
