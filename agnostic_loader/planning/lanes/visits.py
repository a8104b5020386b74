"""The records of one pass, by shard. A *visit* is the records that one reading of a shard gives.

Counting steps needs the number of packed rows before they are packed. So each visit is packed once,
in a fixed order, which gives its number of rows. A window is then packed afresh into that many. If
that fails a few times, it takes the fixed packing.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.plan import EpochSeed
from agnostic_loader.schema.groups import occurrences
from agnostic_loader.schema.long_columns import slices
from agnostic_loader.schema.ragged import ranges_joined

Pack = Callable[[Array], tuple[Array, Array]]

_TRIES = 4
_ROWS_FOR_A_SPARE_ONE = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Visits:
    files: Array
    """Each visit's shard, as its position in the schema's `record_files.paths`."""
    bounds: Array
    """The position at which each visit's records start, and then the end."""
    records: Array | None = None
    """The row at each position, unless that is the position itself."""
    copies: Array | None = None
    """For each position, how often the pass has had its record before; None if none repeats."""

    @classmethod
    def of_all(cls, locality: Locality) -> "Visits":
        codes = locality.codes
        are_in_order = all(
            (np.diff(codes[some.start : some.stop + 1]) >= 0).all() for some in slices(len(codes))
        )
        records = None if are_in_order else np.argsort(codes, kind="stable")
        return cls(locality.shards, np.append(0, locality.sizes.cumsum()), records)

    @classmethod
    def of_drawn(cls, locality: Locality, records: Array) -> "Visits":
        """The visits of a mixture. A repeated shard gets several, so that lanes can share it."""
        shards = locality.shards.searchsorted(locality.codes[records])
        drawn, sizes = np.bincount(shards, minlength=len(locality.shards)), locality.sizes
        times = np.maximum(1, (2 * drawn + sizes) // (2 * sizes))
        copies = occurrences(records)
        numbers = (times.cumsum() - times)[shards] + copies % times[shards]
        order, counts = np.argsort(numbers, kind="stable"), np.bincount(numbers)
        (used,) = counts.nonzero()
        files = np.repeat(locality.shards, times)[used]
        return cls(files, np.append(0, counts[used].cumsum()), records[order], copies[order])

    def __len__(self) -> int:
        return len(self.files)

    def positions(self, visits: Array) -> Array:
        return ranges_joined(self.bounds[visits], self.bounds[visits + 1])[0]

    def rows(self, positions: Array) -> Array:
        return positions if self.records is None else self.records[positions]

    def counts(self, buckets: Array, count: int) -> Array:
        """(visits, count): each visit's records in each bucket. `buckets` has each record's."""
        table = np.zeros((len(self), count), np.int64)
        for some in slices(int(self.bounds[-1])):
            first, last = self.bounds.searchsorted([some.start, some.stop - 1], "right") - 1
            sizes = np.diff(self.bounds[first : last + 2].clip(some.start, some.stop))
            cells = np.repeat(np.arange(len(sizes)) * count, sizes)
            cells += buckets[some if self.records is None else self.records[some]]
            found = np.bincount(cells, minlength=len(sizes) * count)
            table[first : last + 1] += found.reshape(-1, count)
        return table


def count_rows(pack: Pack, visits: Visits) -> Array:
    """Each visit's packed rows, as (visits, 1). A few spare rows let most fresh packings fit."""
    rows = np.array([len(_fixed(pack, visits, n)[1]) - 1 for n in range(len(visits))])
    counts: Array = np.minimum(rows + rows // _ROWS_FOR_A_SPARE_ONE, np.diff(visits.bounds))
    return counts[:, None]


def packed(
    pack: Pack, visits: Visits, numbers: Array, count: int, seed: EpochSeed
) -> tuple[Array, Array]:
    """The positions of those visits' records, and where each of `count` rows starts among them."""
    for attempt in range(1 if seed.seed is None else _TRIES):
        positions = seed.shuffled(visits.positions(numbers), "records", attempt)
        order, starts = pack(visits.rows(positions))
        if len(starts) - 1 <= count:
            positions = positions[order]
            break
    else:
        parts = [_fixed(pack, visits, number) for number in numbers.tolist()]
        positions = np.concatenate([own for own, _ in parts])
        starts = np.append(0, np.concatenate([np.diff(own) for _, own in parts]).cumsum())
    # Rows are divided until they are enough, since an empty one could leave a step with no record.
    inner = np.setdiff1d(np.arange(len(positions)), starts)
    return positions, np.union1d(starts, inner[len(inner) - (count + 1 - len(starts)) :])


def _fixed(pack: Pack, visits: Visits, number: int) -> tuple[Array, Array]:
    positions = EpochSeed(0, 0).shuffled(visits.positions(np.array([number])), "fixed")
    order, starts = pack(visits.rows(positions))
    return positions[order], starts
