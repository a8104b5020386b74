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
from agnostic_loader.storage.stores import Version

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
    """It is shorter than was asked for only where the file ends."""
    version: stores.Version

    def holds(self, start: int, stop: int) -> bool:
        end = self.start + len(self.data)
        return self.start <= start and min(stop, self.version.size) <= end

    def part(self, start: int, stop: int) -> "Piece":
        return Piece(start, self.data[start - self.start : stop - self.start], self.version)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.start, bytes(self.data), self.version)


Pieces = dict[str, list[Piece]]
"""By URL, in the order of their starts."""


def offers_ranges(url: str) -> bool:
    """Other storage libraries read megabytes ahead, or need a connection for each thread."""
    protocol, is_url, _ = url.partition("://")
    return bool(is_url) and protocol in _PROTOCOLS


def joined(ranges: Iterable[Range]) -> list[Range]:
    """In order. Neighbours become one request, if little that is not wanted lies between them."""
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
    """In this thread."""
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
    """Requests that are made ahead of need wait for all others."""
    return _threads.submit(is_ahead, (url, start, stop))


def fetched(wanted: dict[str, list[Range]]) -> dict[str, list[Piece] | LoaderError]:
    """All at once. A file that cannot be read has its error instead."""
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
    """It does not tell which version it has read, so that is asked for before and after."""
    version = downloads.version_in_use(url)

    async def check(response: Any) -> None:
        """Before the body is read. fsspec itself would take any answer for the range."""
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
    """An executor's threads would hold up the program's exit, and know no priority."""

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
        self.version: Version = pieces[0].version if pieces else downloads.version_in_use(url)
        self._last = Piece(-2 * _NEARBY, memoryview(b""), self.version)

    def held(self, start: int, stop: int) -> Piece | None:
        at = bisect.bisect_right(self._starts, start) - 1
        found = (each for each in (*self._pieces[max(0, at) : at + 1], self._last))
        return next((piece for piece in found if piece.holds(start, stop)), None)

    def view(self, start: int, count: int) -> memoryview:
        """Up to `count` bytes."""
        if (stop := min(start + count, self.version.size)) <= start:
            return memoryview(b"")
        if (piece := self.held(start, stop)) is None:
            # A reader that goes on from where it was, as a scan does, gets more each time.
            last = self._last
            goes_on = 0 <= start - last.start <= len(last.data) + _NEARBY
            size = max(_LEAST_FETCHED, min(2 * len(last.data), _MOST_READ_AHEAD) * goes_on)
            future = requested(self._url, start, max(stop, start + size), is_ahead=False)
            self._last = piece = result_of(future)
        if piece.version != self.version:
            raise changed(self._url)
        return piece.part(start, stop).data


def changed(path: str) -> LoaderError:
    """Not a `DataError`, since none of its records may be skipped or read."""
    return LoaderError(
        f"{printable(path)} has changed since this corpus was opened, so its records may lie "
        "elsewhere now. Put the old file back, or open the corpus again."
    )
