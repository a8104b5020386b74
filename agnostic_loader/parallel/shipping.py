"""Sending a pipeline to other processes once, rather than with each task.

These pickles are this program's own, and never a user's data.
"""

import contextlib
import io
import mmap
import os
import pickle
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from agnostic_loader.errors import LoaderError, UsageError, printable
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import cache_directory

_SMALLEST_MAPPED_BYTES = 2**12
_unpacked: dict[str, Any] = {}


class InFile(NamedTuple):
    """A pickle in a file, whose arrays are memory-mapped and so shared by all its readers."""

    path: str
    extents: list[tuple[int, int]]

    def load(self) -> Any:
        with open(self.path, "rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        *buffers, pickled = (mapped[start : start + size] for start, size in self.extents)
        return pickle.loads(pickled, buffers=buffers)

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)


@contextlib.contextmanager
def in_file(content: object, folder: Path | None = None) -> Iterator[InFile]:
    buffers: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _SMALLEST_MAPPED_BYTES:
            buffers.append(buffer.raw())
        return not is_large

    with _refusing_what_cannot_be_pickled():
        buffers.append(memoryview(cloudpickle.dumps(content, 5, stays_inside)))
    # Only this user can read such a file.
    descriptor, path = tempfile.mkstemp(prefix=f"agnostic-loader-{uuid.uuid4().hex}-", dir=folder)
    stored = InFile(path, [])
    try:
        with open(descriptor, "wb") as file:
            for buffer in buffers:
                start = file.seek(-file.tell() % 64, os.SEEK_CUR)
                stored.extents.append((start, file.write(buffer)))
        yield stored
    finally:
        stored.remove()


@contextlib.contextmanager
def shipped(work: object, executor: Executor) -> Iterator[tuple[str, Any]]:
    """The first arguments with which `run_shipped` calls `work` on the executor's workers."""
    if (client := getattr(executor, "_client", None)) is None or not hasattr(client, "scatter"):
        cache_directory().mkdir(parents=True, exist_ok=True)
        with in_file(work, cache_directory()) as stored, leases.holding([stored.path]):
            yield uuid.uuid4().hex, stored
        return
    # Dask sends a task's result to each worker that needs it, so no shared folder is needed.
    with _refusing_what_cannot_be_pickled():
        _WithIndexes(pickled := io.BytesIO()).dump(work)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        parcel = client.submit(bytes, pickled.getvalue(), pure=False)
    yield uuid.uuid4().hex, parcel


def run_shipped(name: str, parcel: InFile | bytes, argument: object) -> Any:
    if (work := _unpacked.get(name)) is None:
        try:
            work = parcel.load() if isinstance(parcel, InFile) else pickle.loads(parcel)
        except (OSError, ImportError, AttributeError, LoaderError) as error:
            raise LoaderError(
                f"A worker cannot load the pipeline: {printable(error)}. It needs the same "
                "packages as the caller, and AGNOSTIC_LOADER_CACHE in a folder that both can see."
            ) from None
        _unpacked.clear()
        _unpacked[name] = work
    return work(argument)


class _WithIndexes(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # An index is usually pickled as the path of its cached file, which other hosts may lack.
        if reduce := getattr(type(value), "reduce_with_content", None):
            return reduce(value)
        return super().reducer_override(value)


@contextlib.contextmanager
def _refusing_what_cannot_be_pickled() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UsageError(
            f"Other processes need a pipeline that can be pickled, but: {error}. "
            "Open files and create locks inside the transform's call, or use threads."
        ) from error
