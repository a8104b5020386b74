"""Starting the downloads that a step needs, and those of the next window of shards."""

import bisect
import warnings

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.planning.plan import Plan
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.storage import downloads
from agnostic_loader.storage.urls import is_url

_STEPS_OTHERS_MAY_LAG = 8


def fetch_records(files: RecordFiles, rows: Array) -> None:
    wanted = _urls(files, np.unique(files.codes[rows]))
    downloads.prefetch(wanted, wanted)


def fetch_windows(files: RecordFiles, plan: Plan, step: int) -> None:
    at = bisect.bisect_right(plan.windows, step, key=lambda window: window.first_step) - 1
    current, following = plan.windows[at], plan.windows[at + 1 : at + 2]
    steps = (following[0].first_step if following else len(plan)) - current.first_step
    # Other workers and ranks may still be in the window before.
    is_early = step - current.first_step < min(_STEPS_OTHERS_MAY_LAG, steps / 2)
    before = plan.windows[max(0, at - 1) : at] if is_early else []
    wanted = [url for window in (current, *following) for url in _urls(files, window.files)]
    downloads.prefetch(wanted, [*wanted, *(url for w in before for url in _urls(files, w.files))])


def warn_of_a_small_cache(files: RecordFiles | None, shard_window: int | None) -> None:
    if files is None or not files.any_remote:
        return
    sizes = files.sizes[np.flatnonzero(np.bincount(files.codes))]
    limit = downloads.cache_limit()
    fitting = int(limit // max(sizes.max(), 1) // 2)
    if sizes.sum() > limit and (shard_window is None or shard_window > fitting):
        advice = f"Pass shard_window={fitting}, or raise" if fitting else "Raise"
        warnings.warn(
            f"The shards have {sizes.sum() / 1e9:.3g} GB and the cache holds {limit / 1e9:.3g} GB, "
            f"so each may be fetched many times an epoch. {advice} {downloads.LIMIT_VARIABLE}: "
            "it should hold two windows of shards.",
            stacklevel=3,
        )


def _urls(files: RecordFiles, codes: Array) -> list[str]:
    return list(filter(is_url, files.paths.take(codes)))
