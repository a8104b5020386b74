"""Reading records out of remote archives: by ranges or from whole copies, and of one version."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence

from agnostic_loader.errors import DataError, LoaderError
from agnostic_loader.execution.request import Execution
from agnostic_loader.formats.base import Format, Place, Places
from agnostic_loader.schema.ragged import Spans
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.files import File, signature_of
from agnostic_loader.storage.remote.pieces import Piece, Range, fetched, offers_ranges
from agnostic_loader.storage.remote.ranged import Ranged, changed
from agnostic_loader.storage.stores import Version
from agnostic_loader.storage.urls import is_url


class RemoteReads:
    """For one field. An archive is held to the version that was indexed, or else first read."""

    def __init__(self, format: Format, indexed: Mapping[str, Sequence[int]]) -> None:
        self._format, self._indexed = format, indexed
        self._first_read: dict[str, Version] = {}

    def require_unchanged(self, url: str, version: Version) -> None:
        if self._first_read.get(url) == version:
            return
        is_as_indexed = list(signature_of(version)) == self._indexed.get(url)
        if url in self._indexed and not is_as_indexed:
            raise changed(url)
        if self._first_read.setdefault(url, version) != version:
            raise changed(url)

    def ranges(self, places: Places, spans: Spans) -> dict[str, list[Range]]:
        """The bytes that reading `spans` is going to need, of those places that have ranges."""
        wanted = collections.defaultdict[str, list[Range]](list)
        reads = zip(places, spans.starts.tolist(), spans.stops.tolist(), strict=True)
        for place, start, stop in reads:
            if self._has_ranges(place):
                wanted[place.path] += self._format.byte_ranges(place, start, stop)
        return wanted

    @contextlib.contextmanager
    def reading(self, places: Places, spans: Spans, execution: Execution) -> Iterator[None]:
        """Gives `places` their files, if they are read by ranges. Raises if one has changed."""
        if execution.pieces is not None:
            places.files = self._files(self.ranges(places, spans), execution.pieces)
        archives = {place.path for place in places if place.offset and is_url(place.path)}
        self._check(copied := archives - places.files.keys())
        yield
        self._check(copied)  # A download may have found a newer version.

    def _has_ranges(self, place: Place) -> bool:
        return bool(place.offset and self._format.has_ranges and offers_ranges(place.path))

    def _files(
        self, wanted: dict[str, list[Range]], at_hand: dict[str, list[Piece]]
    ) -> dict[str, File]:
        """A file that does not exist is left out. Reading its records names the cause."""
        missing = {}
        for url, ranges in wanted.items():
            ranged = Ranged(url, at_hand[url]) if at_hand.get(url) else None
            if lacking := [each for each in ranges if not ranged or not ranged.held(*each)]:
                missing[url] = lacking
        new, files = fetched(missing), {}
        for url in wanted:
            if isinstance(pieces := new.get(url, []), DataError):
                continue
            if isinstance(pieces, LoaderError):
                raise pieces
            pieces = sorted([*at_hand.get(url, ()), *pieces], key=_place_in_file)
            for version in {piece.version for piece in pieces}:
                self.require_unchanged(url, version)
            files[url] = File(url, pieces)
        return files

    def _check(self, urls: set[str]) -> None:
        for url in urls:
            with contextlib.suppress(DataError):
                self.require_unchanged(url, downloads.version_in_use(url))


def _place_in_file(piece: Piece) -> tuple[int, int]:
    return piece.start, len(piece.data)
