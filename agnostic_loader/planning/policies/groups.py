"""Batches of several records from each of several different groups, such as speakers."""

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner
from agnostic_loader.schema.groups import group_codes, occurrences


class GroupPlanner(Planner):
    """A *set* is `per_group` records of one group. A batch is sets of different groups."""

    def __init__(self, view: View, size: int, column: str, per_group: int) -> None:
        super().__init__(view)
        schema = view.schema
        self._size, self.rows_together = size, per_group
        values, self._codes = group_codes(schema.column(column))
        if None in values:
            schema.refuse(
                self._codes == values.index(None),
                lambda _: f"it has no {column!r}",
                "Give it one with with_column(), or leave it out with filter().",
            )
        if not self._most_batches(sets := np.bincount(self._codes) // per_group):
            raise UsageError(
                f"A batch needs {size // per_group:,} values of {column!r} with {per_group} "
                f"records each, but only {np.count_nonzero(sets):,} of the {len(values):,} have "
                "that many. Lower size or per_group."
            )

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        per_group = self.rows_together
        records = epoch.shuffled(records, "records")
        places = epoch.shuffled(np.arange(self._codes.max() + 1), "groups")[self._codes[records]]
        # Weights may repeat a record. A set has only first copies, or only second ones, and so on.
        copies = occurrences(records)
        _, layers, counts = np.unique(
            places * (copies.max() + 1) + copies, return_inverse=True, return_counts=True
        )
        (in_sets,) = (occurrences(layers) < (counts - counts % per_group)[layers]).nonzero()
        records = records[in_sets[np.argsort(layers[in_sets], kind="stable")]]
        sizes = np.bincount(places[in_sets])

        steps = self._most_batches(sizes // per_group)
        usable = np.minimum(sizes // per_group, steps)
        owners = np.repeat(np.arange(len(sizes)), usable)
        firsts = (sizes.cumsum() - sizes)[owners] + per_group * occurrences(owners)
        wanted = steps * (self._size // per_group)
        kept = np.sort(epoch.shuffled(np.arange(len(owners)), "sets")[:wanted])
        table = kept[_dealt(owners[kept].reshape(self._size // per_group, steps), epoch)]
        records = records[(firsts[table][..., None] + np.arange(per_group)).reshape(-1)]
        return self._padded_to_longest(records, self._size)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._size, self._shared_widths())]

    def fingerprint(self) -> bytes:
        return self._codes.astype("<i4").tobytes()

    def _most_batches(self, sets: Array) -> int:
        """A group can give each batch only one set."""
        least, most = 0, int(sets.sum()) // (per_batch := self._size // self.rows_together)
        while least < most:
            middle = (least + most + 1) // 2
            is_enough = np.minimum(sets, middle).sum() >= middle * per_batch
            least, most = (middle, most) if is_enough else (least, middle - 1)
        return least


def _dealt(owners: Array, epoch: EpochSeed) -> Array:
    """(batches, sets of a batch): positions in the flat `owners`, which is (sets, batches).

    Each row of `owners` is dealt to all batches at random. A group's sets follow each other and
    are no more than a row, so only a group that goes on from the row before could meet itself.
    """
    count, batches = owners.shape
    table, order = np.empty((batches, count), np.int64), np.arange(batches)
    for row in range(count if batches else 0):
        is_taken = np.zeros(batches, bool)
        is_taken[order] = row > 0 and owners[row - 1] == owners[row, 0]
        shuffled = epoch.shuffled(np.arange(batches), "deal", row)
        own = np.flatnonzero(~is_taken[shuffled])[: np.count_nonzero(owners[row] == owners[row, 0])]
        order = np.append(shuffled[own], epoch.shuffled(np.delete(shuffled, own), "rest", row))
        table[order, row] = row * batches + np.arange(batches)
    return table
