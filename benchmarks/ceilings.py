"""The part of each job that no loader can avoid, done alone on plain threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import miniaudio
import numpy as np
from peers import Batches, Epoch

_BATCH_BYTES = 2**24


def _on_threads(work: Callable[[list], object], batches: Batches, workers: int) -> Epoch:
    if not workers:
        return lambda: map(work, batches)
    pool = ThreadPoolExecutor(workers)
    return lambda: pool.map(work, batches)


def bytes_alone(sizes: dict[str, int], batches: Batches, workers: int) -> Epoch:
    """Each record's bytes, one after the other, into a batch-sized buffer that is used again."""
    archives = {item.partition(":")[0] for item in sizes if ":" in item}
    kept_open = {path: os.open(path, os.O_RDONLY) for path in archives}
    own = threading.local()

    def read(places: Iterable[tuple[str, int, int]]) -> None:
        if not hasattr(own, "buffer"):
            own.buffer = memoryview(np.empty(_BATCH_BYTES, np.uint8))
        at = 0
        for path, offset, size in places:
            descriptor = kept_open.get(path) or os.open(path, os.O_RDONLY)
            at += os.preadv(descriptor, [own.buffer[at : at + size]], offset)
            if path not in kept_open:
                os.close(descriptor)

    def place(item: str) -> tuple[str, int, int]:
        path, _, offset = item.partition(":")
        return path, int(offset or 0), sizes[item]

    return _on_threads(read, [list(map(place, batch)) for batch in batches], workers)


def decoding_alone(batches: Batches, workers: int) -> Epoch:
    def decode(paths: Iterable[str]) -> None:
        for path in paths:
            miniaudio.flac_read_file_s16(path)

    return _on_threads(decode, batches, workers)
