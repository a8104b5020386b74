"""A shuffle that stays within a few shards at a time, so that each is fetched once an epoch."""

import dataclasses
import itertools

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.planning.plan import EpochSeed, Plan, Planner, Window
from agnostic_loader.randomness import derive
from agnostic_loader.schema.schema import Schema


class Locality:
    """Shards are shuffled and taken `size` at a time. Each such window is planned by itself."""

    def __init__(self, schema: Schema, size: int) -> None:
        self.size = require_int("shard_window", size)
        if schema.record_files is None:
            raise UsageError("shard_window= needs records that lie in shards, not in memory.")
        self._codes = schema.record_files.codes
        self._shards = np.flatnonzero(np.bincount(self._codes))
        if len(self._shards) > max(size, len(schema) // 2):
            raise UsageError(
                f"shard_window= needs files of many records, but {len(schema):,} records lie in "
                f"{len(self._shards):,} files. Leave it out, or export to larger shards."
            )

    def plan(self, planner: Planner, records: Array, epoch: EpochSeed) -> Plan:
        order = epoch.shuffled(self._shards, "shards")
        ranks = np.zeros(self._shards[-1] + 1, np.min_scalar_type(len(order)))
        ranks[order] = np.arange(len(order))
        places = ranks[self._codes[records]]
        records = records[np.argsort(places, kind="stable")]
        ends = np.cumsum(np.bincount(places))[self.size - 1 : -1 : self.size]
        # Where only an epoch's last batch may be short, a window's spare records go to the next.
        ends -= ends % planner.window_multiple()
        ends = ends[ends <= len(records) - planner.window_multiple()]
        plans = []
        for number, (start, stop) in enumerate(
            itertools.pairwise(np.unique([0, *ends, len(records)]))
        ):
            seed = None if epoch.seed is None else derive("window", epoch.seed, number)
            plans.append(planner.plan(records[start:stop], EpochSeed(seed, epoch.number)))
        firsts = itertools.accumulate(map(len, plans), initial=0)
        windows = [
            Window(first, np.unique(self._codes[plan.records]))
            for first, plan in zip(firsts, plans, strict=False)
        ]
        return dataclasses.replace(Plan.joined(plans), windows=windows)

    def fingerprint(self) -> bytes:
        return np.searchsorted(self._shards, self._codes).astype("<i4").tobytes()
