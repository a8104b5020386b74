"""Work over many records, in blocks on threads, with a progress bar."""

import collections
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_blocks(
    work: Callable[[range], T], count: int, *, block: int, workers: int, title: str
) -> Iterator[T]:
    """The results for successive blocks of `range(count)`, in order, with few held at a time.

    The bar appears only on a terminal, and only once the work has taken a second.
    """
    blocks = (range(start, min(start + block, count)) for start in range(0, count, block))
    pending: collections.deque[tuple[Future[T], int]] = collections.deque()
    with tqdm(total=count, desc=title, delay=1, disable=None, leave=False) as bar:
        if not workers or count <= block:
            for rows in blocks:
                yield work(rows)
                bar.update(len(rows))
            return
        pool = ThreadPoolExecutor(workers)
        try:
            while True:
                while len(pending) < 2 * workers and (rows := next(blocks, range(0))):
                    pending.append((pool.submit(work, rows), len(rows)))
                if not pending:
                    return
                future, size = pending.popleft()
                yield future.result()
                bar.update(size)
        finally:
            pool.shutdown(cancel_futures=True)
