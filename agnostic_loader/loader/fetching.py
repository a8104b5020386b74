"""Fetching the remote data of later steps: whole files, or byte ranges in bounded memory."""

import bisect
import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import Cancelled, result_of
from agnostic_loader.errors import LoaderError
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.request import Wanted
from agnostic_loader.parallel.cores import ranks_on_this_host
from agnostic_loader.planning.epoch import Planned
from agnostic_loader.planning.rank import Rank
from agnostic_loader.schema.long_columns import histogram
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote.pieces import Piece, Pieces, Range, joined, requested
from agnostic_loader.storage.urls import is_url

T = TypeVar("T")
Planning = Callable[[int, int], tuple[T, list[Wanted]] | None]
"""Takes a step's index and the current one. Gives the step and its ranges, or None if too far."""

MOST_BYTES = 2**27
_MOST_STEPS = 128
_GROUPS_AHEAD = 4
"""Steps are requested in groups, within which neighbouring ranges are joined."""


class Fetching:
    """Chooses between whole files and ranges for one rank, and downloads whole files ahead."""

    def __init__(self, files: RecordFiles, rank: Rank, input_bytes: int) -> None:
        self._files, self._rank, locality = files, rank, rank.schedule.locality
        used = locality.shards if locality else histogram(files.codes)[0]
        is_local = [not is_url(path) for path in files.paths.take(used[files.sizes[used] > 0])]
        used = np.delete(used, np.flatnonzero(files.sizes[used])[is_local])
        self._window = locality.size if locality else None
        self._windows_held = rank.windows_held(ranks_on_this_host())
        self._room_needed = self._bytes_in_use(used) + input_bytes
        can_range = bool(input_bytes or files.have_ranges[used].any())
        self.by_ranges = can_range and self._room_needed > downloads.cache_limit()
        self._whole = used[~files.have_ranges[used]] if self.by_ranges else used

    def note(self) -> str:
        limit = f"the cache holds {downloads.cache_limit() / 1e9:.3g} GB"
        if self._room_needed:  # The sizes of files of one record each are not known.
            limit = f"whole shards need {self._room_needed / 1e9:.3g} GB, and {limit}"
        return f"remote data is {'read by ranges' if self.by_ranges else 'fetched whole'}; {limit}"

    def warn_of_a_small_cache(self) -> None:
        if self._bytes_in_use(self._whole) <= downloads.cache_limit():
            return
        sizes, limit = self._files.sizes[self._whole], downloads.cache_limit()
        fitting = int(limit // sizes.max() // self._windows_held)
        advice = f"Pass shard_window={fitting}, or raise" if fitting else "Raise"
        warn(
            f"The shards have {sizes.sum() / 1e9:.3g} GB and the cache holds {limit / 1e9:.3g} GB, "
            f"so each may be fetched many times an epoch. {advice} {downloads.LIMIT_VARIABLE}: "
            f"it should hold {self._windows_held} windows of shards. An export with format='tar' "
            "needs no cache."
        )

    def start(self, planned: Planned, rows: Array, *, is_ahead: bool) -> None:
        """Starts the downloads for a step's `rows`; if `is_ahead`, for later steps too."""
        if not len(self._whole):
            return
        wanted, kept = np.unique(self._files.codes[rows]), rows[:0]
        if is_ahead and self._window and planned.steps:
            wanted, kept = self._rank.shards_around(planned.steps, planned.number)
        urls = self._urls(wanted)
        downloads.prefetch(urls, urls + self._urls(kept))

    def _urls(self, codes: Array) -> list[str]:
        codes = codes[~self._files.have_ranges[codes]] if self.by_ranges else codes
        return list(filter(is_url, self._files.paths.take(codes)))

    def _bytes_in_use(self, codes: Array) -> int:
        """The most bytes of those files that are in use at one time."""
        sizes = np.sort(self._files.sizes[codes])[::-1]
        at_once = self._window and self._window * self._windows_held
        return int(sizes[:at_once].sum())


@dataclasses.dataclass(eq=False)
class _Group:
    steps_left: int
    size: int = 0
    starts: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    futures: dict[tuple[str, int], Future[Piece]] = dataclasses.field(default_factory=dict)

    def request(self, in_order: list[tuple[str, Range]]) -> None:
        by_file = collections.defaultdict[str, list[Range]](list)
        for url, own in in_order:
            by_file[url].append(own)
        stops = {url: dict(joined(ranges)) for url, ranges in by_file.items()}
        self.starts = {url: list(own) for url, own in stops.items()}
        for url, start in dict.fromkeys(self.request_of(url, own[0]) for url, own in in_order):
            self.futures[url, start] = requested(url, start, stops[url][start], is_ahead=True)
            self.size += stops[url][start] - start

    def request_of(self, url: str, start: int) -> tuple[str, int]:
        return url, self.starts[url][bisect.bisect_right(self.starts[url], start) - 1]


class ReadingAhead(Generic[T]):
    """Requests the byte ranges of later steps, which a dry run of each step finds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: dict[int, tuple[T, list[Wanted], _Group]] = {}
        self._groups: set[_Group] = set()
        self._next, self._is_closed = 0, False

    def take(self, index: int, plan: Planning[T]) -> tuple[T, Pieces] | None:
        """Waits for that step's bytes. A step that has been taken before gives None."""
        with self._lock:
            while self._next <= index or self._has_room(index):
                if not self._request_more(index, plan):
                    break
            if (found := self._steps.pop(index, None)) is None:
                return None
        step, wanted, group = found
        try:
            return step, _waited_for(wanted, group)
        except CancelledError:
            raise Cancelled from None
        finally:
            with self._lock:
                group.steps_left -= 1
                if not group.steps_left:
                    self._groups.discard(group)

    def close(self) -> None:
        self._is_closed = True
        for group in self._groups.copy():
            for future in group.futures.copy().values():
                future.cancel()

    def _has_room(self, index: int) -> bool:
        share = 1 - 1 / _GROUPS_AHEAD
        held = sum(group.size for group in self._groups)
        return held <= share * MOST_BYTES and self._next - index <= share * _MOST_STEPS

    def _request_more(self, current: int, plan: Planning[T]) -> bool:
        # The first groups are small, so that the first batch waits for nothing else.
        most_steps = min(self._next + 1, _MOST_STEPS // _GROUPS_AHEAD)
        group, in_order, size = _Group(0), list[tuple[str, Range]](), 0
        while group.steps_left < most_steps and size < MOST_BYTES // _GROUPS_AHEAD:
            if self._is_closed or (planned := plan(self._next, current)) is None:
                break
            self._steps[self._next] = *planned, group
            self._next, group.steps_left = self._next + 1, group.steps_left + 1
            ranges = [(each.url, own) for each in planned[1] for own in each.ranges]
            in_order, size = in_order + ranges, size + sum(b - a for _, (a, b) in ranges)
        if group.steps_left:
            self._groups.add(group)
            group.request(in_order)
        return bool(group.steps_left)


def _waited_for(wanted: list[Wanted], group: _Group) -> Pieces:
    """Waits for a step's ranges. The step itself asks again for a range that has failed."""
    pieces = collections.defaultdict[str, list[Piece]](list)
    for url, ranges, require_unchanged in wanted:
        for start, stop in ranges:
            piece = None
            with contextlib.suppress(LoaderError):
                piece = result_of(group.futures[group.request_of(url, start)])
            if piece:
                require_unchanged(url, piece.version)  # Worker processes each see only some steps.
                pieces[url].append(piece.part(start, stop))
    return {url: sorted(own, key=lambda piece: piece.start) for url, own in pieces.items()}
