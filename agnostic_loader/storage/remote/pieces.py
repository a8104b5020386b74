"""Fetching ranges of remote files, many at once, and reading a file from those pieces."""

import bisect
import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, NamedTuple

from agnostic_loader.basics import forks
from agnostic_loader.basics.cancellation import result_of
from agnostic_loader.errors import LoaderError, printable
from agnostic_loader.storage import stores
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote import direct
from agnostic_loader.storage.retries import MOST_TRIES, NoRangesError, keeps_changing, with_retries

MOST_REQUESTS = 64
_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "http", "https", "az", "abfs", "abfss")
_SMALL_GAP, _LARGEST_JOINED = 2**12, 2**23
_SECONDS_UNTIL_A_THREAD_ENDS, _SECONDS_WITHOUT_RANGES = 10, 60

Range = tuple[int, int]
"""The first byte, and the one after the last."""
_LEAST_FETCHED, _MOST_READ_AHEAD = 2**16, 2**23
_NEARBY = 2**20


class Piece(NamedTuple):
    start: int
    data: memoryview
    """Shorter than was asked for only at the end of the file."""
    version: stores.Version

    def holds(self, start: int, stop: int) -> bool:
        end = self.start + len(self.data)
        return self.start <= start and min(stop, self.version.size) <= end

    def part(self, start: int, stop: int) -> "Piece":
        return Piece(start, self.data[start - self.start : stop - self.start], self.version)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.start, bytes(self.data), self.version)


Pieces = dict[str, list[Piece]]
"""The pieces of each URL, sorted by start."""


def offers_ranges(url: str) -> bool:
    """Whether `url` suits ranged reads. Other stores read ahead, or connect once per thread."""
    protocol, is_url, _ = url.partition("://")
    return bool(is_url) and protocol in _PROTOCOLS


def joined(ranges: Iterable[Range]) -> list[Range]:
    """Sorts the ranges, and merges neighbours that have only a small gap between them."""
    found: list[Range] = []
    for start, stop in sorted(ranges):
        if found and stop <= found[-1][1]:
            continue
        is_near = found and start - found[-1][1] <= max(_SMALL_GAP, (stop - start) // 16)
        if is_near and stop - found[-1][0] <= _LARGEST_JOINED:
            start = found.pop()[0]
        found.append((start, stop))
    return found


def fetch(url: str, start: int, stop: int) -> Piece:
    """Fetches one range on the calling thread."""
    host = url.split("/")[2]
    if time.monotonic() >= _without_ranges_until.get(host, 0) or not _fits_the_cache(url):
        # HTTP lets a server ignore the range of any one request, as caches do when they miss.
        for _ in range(MOST_TRIES):
            with contextlib.suppress(NoRangesError):
                found = with_retries(lambda _: direct.get(url, start, stop), url, "read")
                data, version = found or _through_library(url, start, stop)
                return Piece(start, memoryview(data), version)
        _without_ranges_until[host] = time.monotonic() + _SECONDS_WITHOUT_RANGES
    descriptor, _ = downloads.open_copy(url)
    with open(descriptor, "rb") as copy:
        copy.seek(start)
        return Piece(start, memoryview(copy.read(stop - start)), downloads.version_in_use(url))


def requested(url: str, start: int, stop: int, *, is_ahead: bool) -> Future[Piece]:
    """Queues a fetch. Those that are made ahead of need run after all others."""
    return _threads.submit(is_ahead, (url, start, stop))


def fetched(wanted: dict[str, list[Range]]) -> dict[str, list[Piece] | LoaderError]:
    """Fetches all ranges concurrently. A file that cannot be read gets its error instead."""
    futures = {
        url: [requested(url, *each, is_ahead=False) for each in joined(ranges)]
        for url, ranges in wanted.items()
    }
    found: dict[str, list[Piece] | LoaderError] = {}
    try:
        for url, own in futures.items():
            try:
                found[url] = list(map(result_of, own))
            except LoaderError as error:
                found[url] = error
    finally:
        for future in itertools.chain(*futures.values()):
            future.cancel()
    return found


def _through_library(url: str, start: int, stop: int) -> tuple[bytes, stores.Version]:
    """Fetches a range with fsspec, which gives no version. That is checked before and after."""
    version = downloads.version_in_use(url)

    async def check(response: Any) -> None:
        """Checks the response before its body is read, since fsspec would accept any range."""
        with contextlib.ExitStack() as stack:
            stack.callback(response.close)
            if response.status == HTTPStatus.OK:
                raise NoRangesError
            if response.status == HTTPStatus.PARTIAL_CONTENT:
                direct.checked_size(response.headers.get("Content-Range", ""), start)
            stack.pop_all()

    def get(filesystem: Any, name: str) -> bytes:
        options = {"raise_for_status": check} if url.startswith(stores.WEB) else {}
        data: bytes = filesystem.cat_file(name, start=start, end=min(stop, version.size), **options)
        if len(data) > (size := min(stop, version.size) - start):
            raise NoRangesError
        if len(data) < size and stores.version(url) == version:
            raise ConnectionError("it arrived cut short")
        return data

    for _ in range(MOST_TRIES):
        data = stores.ask(url, get) if start < version.size else b""
        if (after := downloads.current_version(url)) == version:
            return data, version
        version = after
    raise keeps_changing(url)


def _fits_the_cache(url: str) -> bool:
    return downloads.version_in_use(url).size <= downloads.cache_limit()


def _unpickled(start: int, data: bytes, version: stores.Version) -> Piece:
    return Piece(start, memoryview(data), version)


class _Threads:
    """Daemon threads with a priority queue. An executor has no priorities, and delays exit."""

    def __init__(self) -> None:
        self._lock, self._numbers = forks.Lock(), itertools.count()
        self.reset()

    def reset(self) -> None:
        self._waiting = queue.PriorityQueue[tuple[Any, ...]]()
        self._threads = self._unfinished = 0

    def submit(self, is_ahead: bool, arguments: tuple[str, int, int]) -> Future[Piece]:
        future = Future[Piece]()
        with self._lock:
            self._waiting.put((is_ahead, next(self._numbers), future, arguments))
            self._unfinished += 1
            if self._threads < min(self._unfinished, MOST_REQUESTS):
                threading.Thread(target=self._serve, name="ranges", daemon=True).start()
                self._threads += 1
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._run(*self._waiting.get(timeout=_SECONDS_UNTIL_A_THREAD_ENDS)[2:])
            except queue.Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._threads -= 1
                        return

    def _run(self, future: Future[Piece], arguments: tuple[str, int, int]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(fetch(*arguments))
        except BaseException as error:  # It is raised where the piece is waited for.
            future.set_exception(error)
        with self._lock:
            self._unfinished -= 1


_without_ranges_until: dict[str, float] = {}
_threads = _Threads()
os.register_at_fork(after_in_child=_threads.reset)


class Ranged:
    """A remote file that is read from pieces in memory. Missing bytes are fetched at once."""

    def __init__(self, url: str, pieces: list[Piece]) -> None:
        self._url, self._pieces = url, pieces
        self._starts = [piece.start for piece in pieces]
        self.version = pieces[0].version if pieces else downloads.version_in_use(url)
        self._last = Piece(-2 * _NEARBY, memoryview(b""), self.version)

    def held(self, start: int, stop: int) -> Piece | None:
        at = bisect.bisect_right(self._starts, start) - 1
        candidates = *self._pieces[max(0, at) : at + 1], self._last
        return next((piece for piece in candidates if piece.holds(start, stop)), None)

    def view(self, start: int, count: int) -> memoryview:
        """Up to `count` bytes from `start` on, fetched now if no piece holds them."""
        if (stop := min(start + count, self.version.size)) <= start:
            return memoryview(b"")
        if (piece := self.held(start, stop)) is None:
            # The read-ahead doubles for as long as reads are sequential, as in a scan.
            last, size = self._last, _LEAST_FETCHED
            if 0 <= start - last.start <= len(last.data) + _NEARBY:
                size = max(size, min(2 * len(last.data), _MOST_READ_AHEAD))
            future = requested(self._url, start, max(stop, start + size), is_ahead=False)
            self._last = piece = result_of(future)
        if piece.version != self.version:
            raise changed(self._url)
        return piece.part(start, stop).data


def changed(path: str) -> LoaderError:
    """The error for a changed archive. It is no `DataError`, so it is never skipped."""
    return LoaderError(
        f"{printable(path)} has changed since this corpus was opened, so its records may lie "
        "elsewhere now. Put the old file back, or open the corpus again."
    )
