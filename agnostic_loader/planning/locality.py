"""A shuffle that stays within a few shards at a time, so that each is fetched once an epoch."""

from collections.abc import Iterator

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import Option
from agnostic_loader.planning.epoch import PlannedPass
from agnostic_loader.planning.plan import EpochSeed, Planner
from agnostic_loader.schema.long_columns import histogram, slices
from agnostic_loader.schema.schema import Schema


class Locality:
    """Shards are shuffled and taken `size` at a time. Each such window is planned by itself."""

    def __init__(self, schema: Schema, size: int) -> None:
        self.size = require_int("shard_window", size)
        if schema.record_files is None:
            raise UsageError(
                Option("shard_window"), " needs records that lie in shards, not in memory."
            )
        self.codes = schema.record_files.codes
        self.shards, self.sizes = histogram(self.codes)
        """The files that hold records, and how many each holds."""
        if len(self.shards) > max(size, len(schema) // 2):
            raise UsageError(
                Option("shard_window"),
                f" needs files of many records, but {len(schema):,} records lie in "
                f"{len(self.shards):,} files. Leave it out, or export to larger shards.",
            )

    def plan(self, planner: Planner, records: Array, epoch: EpochSeed) -> PlannedPass:
        places = self._places(epoch.shuffled(self.shards, "shards"))[self._shards_of(records)]
        records = records[np.argsort(places, kind="stable")]
        ends = np.cumsum(np.bincount(places))[self.size - 1 : -1 : self.size]
        # Where only an epoch's last batch may be short, a window's spare records go to the next.
        ends -= ends % planner.window_multiple()
        ends = ends[ends <= len(records) - planner.window_multiple()]
        windows = np.split(records, np.unique([0, *ends, len(records)])[1:-1])
        plans = [planner.plan(own, epoch.of_window(n)) for n, own in enumerate(windows)]
        return PlannedPass(plans, [np.unique(self._shards_of(plan.records)) for plan in plans])

    def _shards_of(self, records: Array) -> Array:
        """`records` are numbered as `Planner.plan` takes them."""
        shards: Array = self.codes[records % len(self.codes)]
        return shards

    def in_shard_order(self, rows: Array, epoch: EpochSeed) -> Array:
        """`rows`, shard after shard, in one shuffled order of shards for all passes."""
        places = self._places(epoch.cycle(self.shards, "shards"))
        return rows[np.argsort(places[self.codes[rows]], kind="stable")]

    def fingerprint(self) -> Iterator[bytes]:
        places = self._places(self.shards).astype("<i4")
        return (places[self.codes[some]].tobytes() for some in slices(len(self.codes)))

    def _places(self, order: Array) -> Array:
        """For each file, its position in `order`."""
        places = np.zeros(self.shards[-1] + 1, np.min_scalar_type(len(order)))
        places[order] = np.arange(len(order))
        return places
