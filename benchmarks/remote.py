"""Epochs from SeaweedFS's S3 server, with 20 ms added to each request, beside WebDataset.

The server runs on this machine's cores. Both libraries read the same tars, which hold float
features or FLAC. Our cache starts each epoch empty, and holds a quarter of the corpus. WebDataset
streams whole tars, shuffles within a buffer, and pads each batch to its longest.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import corpora
import fsspec
import numpy as np
import soundfile
from timing import seconds_for

import agnostic_loader as al

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
import s3_server
import seaweed_server

UTTERANCES, SHARD_MEGABYTES, DELAY = 3600, 15, 0.02
MODES = {
    "ranged reads": {},
    "lanes": {"shard_window": 1, "lanes": 4},
    "shard_window alone": {"shard_window": 4},
}


@contextlib.contextmanager
def bucket() -> Iterator[s3_server.Server]:
    """Starts the server, and makes it the one that s3:// leads to."""
    with s3_server.running(seaweed_server.__file__) as server:
        os.environ.update(server.variables)
        fsspec.filesystem("s3").mkdir("public")
        yield server


def upload(local: Path) -> str:
    """Gives the URL of a folder of tars, and makes the cache a quarter of their size."""
    url = f"s3://public/{local.name}"
    fsspec.filesystem("s3").put(str(local), url, recursive=True, batch_size=4)
    size = sum(tar.stat().st_size for tar in local.glob("*.tar"))
    os.environ["AGNOSTIC_LOADER_CACHE_GB"] = str(size / 4e9)
    return url


def loader(path: str, mode: str) -> al.Loader:
    return al.Loader(al.open(path), al.Buckets(8, seconds=300, row_multiple=4), **MODES[mode])


def decoded(record: dict):
    import torch

    if "flac" in record:
        return torch.from_numpy(soundfile.read(io.BytesIO(record["flac"]), dtype="float32")[0])
    return torch.from_numpy(np.load(io.BytesIO(record["features.npy"])))


def webdataset_epoch(urls: list[str], workers: int):
    import torch  # The ranks import this file too, and need none of these.
    import webdataset
    from peers import collate

    records = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(160).map(decoded)
    batches = torch.utils.data.DataLoader(
        records.batched(24, collate), None, num_workers=workers, persistent_workers=workers > 0
    )
    return lambda: batches


def throughput(local: Path, url: str, server: s3_server.Server, repeats: int) -> None:
    epochs = {"local": partial(loader(str(local), "ranged reads").iterate, 1)}
    epochs |= {mode: partial(loader(url, mode).iterate, 1) for mode in ("ranged reads", "lanes")}
    links = [f"{server.endpoint}/public/{local.name}/{tar.name}" for tar in local.glob("*.tar")]
    epochs |= {f"WebDataset, {n} workers": webdataset_epoch(links, n) for n in (0, 2, 4, 8)}
    runs = {name: [] for name in epochs}
    for _ in range(repeats + 1):
        for name, epoch in epochs.items():
            shutil.rmtree(
                Path(os.environ["AGNOSTIC_LOADER_CACHE"], "downloads"), ignore_errors=True
            )
            server.reset(delay=DELAY)
            runs[name].append((seconds_for(epoch), server.reset()["requests"]))
    seconds = {name: statistics.median(s for s, _ in own[1:]) for name, own in runs.items()}
    peer = min(value for name, value in seconds.items() if name.startswith("WebDataset"))
    audio = 3600 * al.open(local).describe().figures["hours"]
    for name, value in seconds.items():
        print(
            f"{local.name:<10}{name:<24}{audio / value:>8,.0f} s of audio a second, "
            f"{peer / value:.2f} times WebDataset's best; {runs[name][-1][1]:,} requests",
            flush=True,
        )


def checksums(batch: dict) -> dict[int, int]:
    rows = zip(batch["index"].tolist(), batch["features"], strict=True)
    return {index: zlib.crc32(values) for index, values in rows if index >= 0}


def run_rank(path: str, mode: str, state: dict | None, steps: int | None, share: tuple[int, int]):
    warnings.filterwarnings("ignore", "Batches of|lanes=")
    with tempfile.TemporaryDirectory() as os.environ["AGNOSTIC_LOADER_CACHE"]:
        with loader(path, mode).shard(*share).iterate(1, state) as batches:
            found = list(map(checksums, itertools.islice(batches, steps)))
        for thread in threading.enumerate():
            if thread.name.endswith("(download)"):
                thread.join()
    return found, batches.get_state()


def on_ranks(count: int, path: str, mode: str, state: dict | None = None, steps: int | None = None):
    """Each global batch's checksums, and the last state. Each rank has a process and a cache."""
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        shares = [(rank, count) for rank in range(count)]
        results = list(pool.map(partial(run_rank, path, mode, state, steps), shares))
    steps = zip(*(found for found, _ in results), strict=True)
    return [dict(itertools.chain(*map(dict.items, parts))) for parts in steps], results[0][1]


def ranks_and_faults(local: Path, url: str, server: s3_server.Server) -> None:
    size = sum(tar.stat().st_size for tar in local.glob("*.tar"))
    for mode in MODES:
        expected = list(map(checksums, loader(str(local), mode)))
        server.reset(delay=DELAY)
        is_same = on_ranks(4, url, mode)[0] == expected
        fetched = server.reset(delay=DELAY)["bytes"] / size
        print(f"{mode}: 4 ranks fetch {fetched:.3f} times the corpus; same batches: {is_same}")
        if mode == "shard_window alone":
            continue
        before, state = on_ranks(4, url, mode, steps=len(expected) * 2 // 3)
        for count in (2, 3):
            is_same = before + on_ranks(count, url, mode, state)[0] == expected
            print(f"{mode}: saved on 4 ranks and resumed on {count}; same batches: {is_same}")

        with loader(url, mode).iterate(1) as batches:
            found, started = [checksums(next(batches)) for _ in range(20)], time.perf_counter()
            server.ask(kill=True)
            server.ask(start=True, delay=DELAY)
            down, found = time.perf_counter() - started, found + list(map(checksums, batches))
        print(f"{mode}: a restart of {down:.0f} s in mid-epoch; same batches: {found == expected}")

    first, second = sorted(local.glob("*.tar"))[:2]
    for mode in ("ranged reads", "lanes"):
        run = loader(url, mode)
        list(map(checksums, run.iterate(1)))
        fsspec.filesystem("s3").put_file(str(second), f"{url}/{first.name}")
        shutil.rmtree(Path(os.environ["AGNOSTIC_LOADER_CACHE"], "downloads"), ignore_errors=True)
        try:
            print(f"{mode}: a changed tar gave {sum(1 for _ in run.iterate(range(1, 2)))} batches")
        except al.LoaderError as error:
            print(f"{mode}: {error}")
        fsspec.filesystem("s3").put_file(str(first), f"{url}/{first.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["throughput", "ranks"])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch")  # Of many workers.
    with tempfile.TemporaryDirectory() as name, bucket() as server:
        os.environ["AGNOSTIC_LOADER_CACHE"] = f"{name}/cache"
        folder, seconds = Path(name), corpora.utterance_seconds(UTTERANCES)
        sources = {
            "features": partial(corpora.archives, folder, compressed=False, seconds=seconds),
            "flac": partial(corpora.audio_files, folder, "wav", count=UTTERANCES),
        }
        for kind, source in sources.items():
            if arguments.only == "ranks" and kind != "features":
                continue
            local = folder / kind
            how = {"format": "tar", "shard_megabytes": SHARD_MEGABYTES, "shuffle": True}
            al.export(al.open(source()), local, **how)
            url = upload(local)
            if arguments.only != "ranks":
                throughput(local, url, server, arguments.repeats)
            if arguments.only != "throughput" and kind == "features":
                ranks_and_faults(local, url, server)


if __name__ == "__main__":
    main()
