"""What worker processes need: the pipeline by path, no GPU, and an end when their parent ends."""

import contextlib
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

import cloudpickle

from agnostic_loader.batching.buffers import aligned_empty
from agnostic_loader.batching.plan import round_up
from agnostic_loader.errors import LoaderError, UsageError
from agnostic_loader.loader.steps import Element, Outcome, Steps

MAIN_GUARD = "With processes=True, a script must start its work under `if __name__ == '__main__':`."

_SECONDS_BETWEEN_LOOKS = 0.2
_SMALLEST_MAPPED_BYTES = 2**12


class StepsInFile:
    """`Steps` as a temporary file that workers map.

    Grain copies its source to each worker. This one is a path, so all workers share the pages of
    the arrays in it. A cached index is not even in it, but is named by its own path.
    """

    def __init__(self, path: str, extents: list[tuple[int, int]], length: int) -> None:
        self.path, self._extents, self._length = path, extents, length
        self._steps: Steps | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Element:
        if self._steps is None:
            try:
                self._steps = self._load()
            except Exception as error:
                return {}, Outcome(
                    error=LoaderError(f"A worker cannot load the pipeline: {error!r}")
                )
        return self._steps[index]

    def _load(self) -> Steps:
        with open(self.path, "rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        *buffers, pickled = (mapped[start : start + size] for start, size in self._extents)
        # This is the parent's own pickle, in a file that only this user can write. It is no data.
        steps: Steps = pickle.loads(pickled, buffers=buffers)
        return steps

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)


@contextlib.contextmanager
def in_file(steps: Steps) -> Iterator[StepsInFile]:
    buffers: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _SMALLEST_MAPPED_BYTES:
            buffers.append(buffer.raw())
        return not is_large

    try:
        buffers.append(memoryview(cloudpickle.dumps(steps, 5, stays_inside)))
    except Exception as error:
        raise UsageError(
            f"processes=True needs a pipeline that can be pickled, but: {error}. "
            "Open files and create locks inside the transform's call, or use threads."
        ) from error
    descriptor, path = tempfile.mkstemp(prefix="agnostic-loader-")
    extents: list[tuple[int, int]] = []
    shared = StepsInFile(path, extents, len(steps))
    try:
        with open(descriptor, "wb") as file:
            for buffer in buffers:
                extents.append((file.seek(round_up(file.tell(), 64)), file.write(buffer)))
        yield shared
    finally:
        shared.remove()


def refuse_inside_a_worker() -> None:
    process = multiprocessing.current_process()
    if getattr(process, "_inheriting", False):  # A new process is importing the user's script.
        raise UsageError(MAIN_GUARD)
    if process.daemon:
        raise UsageError(
            "processes=True cannot start workers inside another worker, such as a torch "
            "DataLoader's. Use to_torch(loader) in place of the DataLoader."
        )


def start_worker(parent: int, source: StepsInFile, *worker_number: int) -> None:
    # Ctrl-C reaches every process of the terminal; the parent then ends its workers in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    if jax := sys.modules.get("jax"):  # Grain has imported it, and it has read the environment.
        jax.config.update("jax_platforms", "cpu")

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        source.remove()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def out_of_shared_memory(element: Element) -> Element:
    """Each shared array holds two descriptors, so a caller who kept batches would run out."""
    shared, outcome = element
    batch = {name: aligned_empty(values.shape, values.dtype) for name, values in shared.items()}
    for name, values in shared.items():
        batch[name][...] = values
    return batch, outcome
