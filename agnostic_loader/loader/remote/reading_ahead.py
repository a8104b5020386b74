"""Fetching the byte ranges of later steps, in bounded memory."""

import bisect
import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

from agnostic_loader.basics.cancellation import Cancelled, result_of
from agnostic_loader.errors import LoaderError
from agnostic_loader.execution.request import Wanted
from agnostic_loader.storage.remote.pieces import Piece, Pieces, Range, joined, requested

T = TypeVar("T")
Planning = Callable[[int, int], tuple[T, list[Wanted]] | None]
"""From a step's index and the current one: the step and what it reads, or None if it is too far."""

MOST_BYTES = 2**27
_MOST_STEPS = 128
_GROUPS_AHEAD = 4
"""Steps are requested in groups, within which neighbouring ranges are joined."""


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
    """What has failed is left out. The step then asks again, and names the record."""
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
