"""Moving batches to a device ahead of their use, on one thread of its own."""

import collections
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agnostic_loader.basics.aliases import Batch
from agnostic_loader.loader.workers.steps import Element

ToDevice = Callable[[Batch], Any]


def placed(
    elements: Generator[Element, None, None],
    place: ToDevice,
    depth: int,
    cancel: Callable[[], None],
) -> Generator[Element, None, None]:
    """`elements` with each batch placed, up to `depth` of them before they are asked for."""

    def fetch() -> Element:
        batch, outcome = next(elements)
        return (place(batch) if batch else batch), outcome

    pool = ThreadPoolExecutor(1, thread_name_prefix="agnostic-loader-transfer")
    try:
        pending = collections.deque(pool.submit(fetch) for _ in range(depth))
        while True:
            if depth:
                element = pending.popleft().result()
                pending.append(pool.submit(fetch))
            else:
                element = fetch()
            yield element
    finally:
        cancel()
        pool.shutdown(cancel_futures=True)
        elements.close()
