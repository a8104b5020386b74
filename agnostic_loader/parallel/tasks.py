"""Work over many records, in blocks on threads or on the user's executor, with a progress bar."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from agnostic_loader.basics.cancellation import CancellingThreads
from agnostic_loader.errors import LoaderError, UsageError, require_int
from agnostic_loader.parallel.cores import usable_cores
from agnostic_loader.parallel.shipping import run_shipped, shipped

T = TypeVar("T")
# An executor does not tell its size, so it gets enough to keep a large cluster busy.
_MOST_TASKS_SUBMITTED = 2048


def check_executor(executor: object) -> None:
    if not isinstance(executor, Executor | None):
        raise UsageError(
            f"executor must be a concurrent.futures.Executor, not {executor!r:.60}. "
            "A Dask client gives one with get_executor()."
        )


def in_blocks(
    work: Callable[[Any], T],
    count: int,
    *,
    block: int,
    title: str,
    workers: int | None = None,
    executor: Executor | None = None,
    argument: Callable[[range], Any] = lambda rows: rows,
) -> Iterator[T]:
    """The results for successive blocks of `range(count)`, in order, with few held at a time.

    `work` goes to each process once, and is called with each block's `argument`. Without an
    executor it runs on `workers` threads. The bar appears only on a terminal, after a second.
    """
    check_executor(executor)
    workers = usable_cores() if workers is None else require_int("workers", workers, 0)
    blocks = (range(start, min(start + block, count)) for start in range(0, count, block))
    pending: collections.deque[tuple[Future[T], int]] = collections.deque()
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=count, desc=title, delay=1, disable=None, leave=False))
        if executor is None and (not workers or count <= block):
            for rows in blocks:
                yield work(argument(rows))
                bar.update(len(rows))
            return
        most_pending = _MOST_TASKS_SUBMITTED if executor else 2 * workers
        executor = executor or stack.enter_context(CancellingThreads(workers))
        call: tuple[Any, ...] = (work,)
        if not isinstance(executor, ThreadPoolExecutor):
            call = (run_shipped, *stack.enter_context(shipped(work, executor)))
        stack.callback(lambda: [future.cancel() for future, _ in reversed(pending)])
        while True:
            while len(pending) < most_pending and (rows := next(blocks, range(0))):
                pending.append((executor.submit(call[0], *call[1:], argument(rows)), len(rows)))
            if not pending:
                return
            future, size = pending.popleft()
            yield _result(future, title)
            bar.update(size)


def map_tasks(
    work: Callable[[Any], T], items: Sequence[Any], title: str, **how: Any
) -> Iterator[T]:
    """As `in_blocks`, with a task for each of `items`."""
    return in_blocks(work, len(items), block=1, title=title, argument=lambda n: items[n[0]], **how)


def _result(future: Future[T], title: str) -> T:
    try:
        return future.result()
    except LoaderError:
        raise
    except Exception as error:
        raise LoaderError(f"{title}: a worker failed with {error!r}.") from error
