"""Checking that archives do not change, since the index's offsets would then be wrong."""

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.cache.folder import is_spooled
from agnostic_loader.storage.files import File, signature_of
from agnostic_loader.storage.remote.pieces import changed
from agnostic_loader.storage.stores import Version
from agnostic_loader.storage.urls import absolute, is_url

_SAMPLE_BYTES = 2**12
_LEAD_BYTES = 2**10


def sample_of(path: str) -> int:
    """A checksum of a file's start, middle and end. Saved corpora hold it, so it must stay."""
    file = File(path)
    places = 0, file.size // 2, max(0, file.size - _SAMPLE_BYTES)
    return zlib.crc32(b"".join(file.peek(place, _SAMPLE_BYTES) for place in places))


def leads_of(path: str, offsets: Array) -> Array:
    """A checksum of the bytes before each offset, which name the record in a tar or an archive."""
    file, (distinct, places) = File(path), np.unique(offsets, return_inverse=True)
    leads = (file.peek(max(0, at - _LEAD_BYTES), min(at, _LEAD_BYTES)) for at in distinct.tolist())
    return np.fromiter(map(zlib.crc32, leads), np.int64, len(distinct))[places]


class Versions:
    """An archive must stay as it was when it was indexed, or else when it was first read."""

    def __init__(self, indexed: Mapping[str, Sequence[int]]) -> None:
        """`indexed` has the `signature` of some files."""
        self._indexed = indexed
        self._remote: dict[str, Version] = {}
        self._local: dict[str, tuple[tuple[int, int, int], int]] = {}

    def require_unchanged(self, url: str, version: Version) -> None:
        if self._remote.get(url) == version:
            return
        if url in self._indexed and list(signature_of(version)) != self._indexed[url]:
            raise changed(url)
        if self._remote.setdefault(url, version) != version:
            raise changed(url)

    def check(self, paths: Iterable[str]) -> None:
        """Raises if a file has changed. A missing file is left for the read to report."""
        for path in paths:
            try:
                if is_url(path):
                    self.require_unchanged(path, downloads.version_in_use(path))
                    continue
                status = os.stat(path)
                found = status.st_size, status.st_mtime_ns, status.st_ctime_ns
                if found != self._local.get(path, (None,))[0]:
                    self._require_same_content(path, found)
            except (DataError, OSError, ValueError):
                continue

    def _require_same_content(self, path: str, found: tuple[int, int, int]) -> None:
        """Compares size, mtime and a sample of the content. `chmod` changes only the ctime."""
        sample = sample_of(path)
        before = self._local.get(path) or (self._indexed.get(absolute(path), found), sample)
        # A copy in the cache is named by its content, and is written again by each new index.
        if (tuple(before[0][:2]), before[1]) != (found[:2], sample) and not is_spooled(path):
            raise changed(path)
        self._local[path] = found, sample
