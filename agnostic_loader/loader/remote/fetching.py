"""Whether remote files are read whole or by ranges, and starting the downloads of whole ones."""

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors.messages import warn
from agnostic_loader.parallel.cores import ranks_on_this_host
from agnostic_loader.planning.epoch import Planned
from agnostic_loader.planning.rank import Rank
from agnostic_loader.schema.counting import histogram
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.urls import is_url


class Fetching:
    def __init__(self, files: RecordFiles, rank: Rank, *, must_range: bool) -> None:
        self._files, self._rank, locality = files, rank, rank.schedule.locality
        used = locality.shards if locality else histogram(files.codes)[0]
        is_local = [not is_url(path) for path in files.paths.take(used[files.sizes[used] > 0])]
        used = np.delete(used, np.flatnonzero(files.sizes[used])[is_local])
        self._window = locality.size if locality else None
        self._windows_held = rank.windows_held(ranks_on_this_host())
        self._room_needed = self._bytes_in_use(used)
        self.by_ranges = must_range or (
            bool(files.have_ranges[used].any()) and self._room_needed > downloads.cache_limit()
        )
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
        """Of those files, the most that are in use at one time."""
        sizes = np.sort(self._files.sizes[codes])[::-1]
        at_once = self._window and self._window * self._windows_held
        return int(sizes[:at_once].sum())
