"""A remote file that is read from pieces in memory, and fetches any others that turn out wanted."""

import bisect

from agnostic_loader.basics.cancellation import result_of
from agnostic_loader.errors import LoaderError, printable
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.remote.pieces import Piece, requested
from agnostic_loader.storage.stores import Version

_LEAST_FETCHED, _MOST_READ_AHEAD = 2**16, 2**23
_NEARBY = 2**20


class Ranged:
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
