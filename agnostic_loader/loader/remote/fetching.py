"""Whether remote files are read whole or by ranges, and starting the downloads of whole ones."""

import bisect

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors.messages import warn
from agnostic_loader.parallel.cores import ranks_on_this_host
from agnostic_loader.planning.lanes.epoch import LaneEpoch
from agnostic_loader.planning.lanes.lanes import WINDOWS_IN_USE
from agnostic_loader.planning.plan import Plan
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.schema.counting import histogram
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.urls import is_url

_STEPS_OTHERS_MAY_LAG = 8


class Fetching:
    """For one rank. `own_lanes` is None without lanes."""

    def __init__(
        self, files: RecordFiles, schedule: Schedule, own_lanes: Array | None, *, must_range: bool
    ) -> None:
        self._files, self._own_lanes, locality = files, own_lanes, schedule.locality
        used = locality.shards if locality else histogram(files.codes)[0]
        is_local = [not is_url(path) for path in files.paths.take(used[files.sizes[used] > 0])]
        used = np.delete(used, np.flatnonzero(files.sizes[used])[is_local])
        self._window = locality.size if locality else None
        self._windows_held = 2
        if schedule.lanes and own_lanes is not None:
            lanes_here = min(len(own_lanes) * ranks_on_this_host(), schedule.lanes.count)
            self._windows_held = (WINDOWS_IN_USE + 1) * max(1, lanes_here)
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

    def start_for_records(self, rows: Array) -> None:
        self._start(np.unique(self._files.codes[rows]))

    def start_for_windows(self, plan: Plan, step: int) -> None:
        at = bisect.bisect_right(plan.windows, step, key=lambda window: window.first_step) - 1
        current, following = plan.windows[at], plan.windows[at + 1 : at + 2]
        steps = range(current.first_step, following[0].first_step if following else len(plan))
        before = plan.windows[max(0, at - 1) : at] if _is_early(step, steps) else []
        wanted = np.concatenate([window.files for window in (current, *following)])
        self._start(wanted, *(window.files for window in before))

    def start_for_lanes(self, epoch: LaneEpoch, step: int) -> None:
        assert self._own_lanes is not None
        at, lanes = epoch.round_of(step), self._own_lanes
        before = [epoch.files(at - 1, lanes)] if _is_early(step, epoch.steps_of(at)) else []
        self._start(np.append(epoch.files(at, lanes), epoch.files(at + 1, lanes)), *before)

    def _start(self, wanted: Array, *kept: Array) -> None:
        if len(self._whole):
            urls = self._urls(wanted)
            downloads.prefetch(urls, urls + [url for each in kept for url in self._urls(each)])

    def _urls(self, codes: Array) -> list[str]:
        codes = codes[~self._files.have_ranges[codes]] if self.by_ranges else codes
        return list(filter(is_url, self._files.paths.take(codes)))

    def _bytes_in_use(self, codes: Array) -> int:
        """Of those files, the most that are in use at one time."""
        sizes = np.sort(self._files.sizes[codes])[::-1]
        at_once = self._window and self._window * self._windows_held
        return int(sizes[:at_once].sum())


def _is_early(step: int, steps: range) -> bool:
    """Whether other workers and ranks may still be in the window before."""
    return step - steps.start < min(_STEPS_OTHERS_MAY_LAG, len(steps) / 2)
