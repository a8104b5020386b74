"""Batches of a fixed number of rows: any records, or several from each of several groups."""

import dataclasses

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import Draws, words
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.view import View
from agnostic_loader.planning.endless.queues import by_bucket, by_group
from agnostic_loader.planning.plan import (
    Arrivals,
    BatchShape,
    EpochSeed,
    LaneRules,
    Plan,
    Planner,
    Policy,
    Turns,
    require_equal_parts,
)
from agnostic_loader.planning.policies.edges import buckets_of, optimal_edges
from agnostic_loader.schema.groups import group_codes, group_rows, occurrences

_MOST_QUEUES = 128


@dataclasses.dataclass(frozen=True, repr=False)
class Batches(Policy, Settings):
    """A batching policy that gives every batch the same number of records.

    Each batch is padded to the longest record of the global batch, so features are (size, T, D)
    with another T in each step. The last batch of an epoch may have fewer rows.

    Args:
        size: The number of records in the global batch, over all ranks.
        by_length: Whether to batch records of similar length together, which saves padding. The
            longest row comes first, and records are regrouped in each epoch.
        balance: A column, such as "source", each of whose values gets an equal share of every
            batch. The epoch ends when the rarest value runs out, and the others continue in the
            next epoch where they stopped.
        drop_remainder: Whether to leave out the last batch if it has fewer than `size` records.
        group: A column, such as "speaker", for contrastive and prototypical losses. Each batch then
            has `size / per_group` different values of it. Records that fill no batch are left out,
            and are different ones in each epoch.
        per_group: The number of records for each value of `group`. They are in neighbouring rows,
            and are never split between ranks.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> [len(batch["audio"]) for batch in al.Loader(corpus, al.Batches(50))]
        [50, 50, 20]
        >>> pairs = al.Loader(corpus, al.Batches(4, group="speaker", per_group=2))
        >>> pairs.ids(pairs.batch(0))
        ['f4-02', 'f4-06', 'm7-01', 'm7-17']
    """

    stored_order = "size by_length balance drop_remainder group per_group"

    size: int
    _: dataclasses.KW_ONLY
    by_length: bool = False
    balance: str | None = None
    drop_remainder: bool = False
    group: str | None = None
    per_group: int | None = None

    def __post_init__(self) -> None:
        require_int("size", self.size)
        if (self.group is None) != (self.per_group is None):
            raise UsageError(
                "Give both ", Option("group"), " and ", Option("per_group"), ", or neither."
            )
        if not isinstance(self.group, str | None):
            raise UsageError(f"group must be a column's name, but is {self.group!r}.")
        if self.per_group is not None and self.size % require_int("per_group", self.per_group):
            raise UsageError(
                Option("size", self.size),
                " must be a multiple of ",
                Option("per_group", self.per_group),
                ".",
            )
        if self.group is not None and (self.by_length or self.balance):
            raise UsageError("group= decides a batch's rows, so it takes no by_length or balance.")

    def planner(self, view: View, lanes: int | None = None, *, endless: bool = False) -> Planner:
        require_equal_parts("size", self.size, lanes)
        if lanes and self.group is not None:
            raise UsageError(
                Option("lanes"),
                " cannot be combined with ",
                Option("group"),
                ", since each lane fills its rows by itself and two could choose the same group.",
            )
        if self.group is not None and self.per_group:
            return _GroupPlanner(view, self.size, self.group, self.per_group, endless)
        return _EndlessBatches(view, self) if endless else _BatchPlanner(view, self, lanes)


class _BatchPlanner(Planner):
    def __init__(
        self, view: View, policy: Batches, lanes: int | None = None, *, endless: bool = False
    ) -> None:
        super().__init__(view, lanes, endless=endless)
        schema = view.schema
        self._policy, self._count = policy, len(schema)
        self._primary = schema.varying().upper if policy.by_length else None
        self._groups: list[Array] = []
        if policy.balance is not None:
            values, self._groups = group_rows(schema.column(policy.balance))
            if policy.size % len(values):
                raise UsageError(
                    f"size={policy.size} cannot be shared equally among the {len(values):,} values "
                    f"of {policy.balance!r}. Make it a multiple of {len(values):,}."
                )
            self._count = min(map(len, self._groups)) * len(values)
        if policy.drop_remainder and self._count < policy.size:
            raise UsageError(
                f"drop_remainder=True leaves no batch: an epoch has {self._count:,} records, "
                f"and size is {policy.size:,}."
            )

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        size, groups = self._policy.size, [records]
        if self._groups:
            share = self._count // len(self._groups)
            if self._policy.drop_remainder:
                share -= share % (size // len(self._groups))
            groups = [
                records[epoch.window(rows, share, "balance", n)]
                for n, rows in enumerate(self._groups)
            ]
        # One row for each group; a batch takes the same columns of all.
        table = np.stack(
            [self._ordered(rows, epoch, n, size // len(groups)) for n, rows in enumerate(groups)]
        )
        whole = table.shape[1] - table.shape[1] % (size // len(groups))
        by_batch = table[:, :whole].reshape(len(groups), -1, size // len(groups)).transpose(1, 0, 2)
        full, rest = by_batch.reshape(-1, size), table[:, whole:].reshape(1, -1)
        if self._primary is not None:
            full = epoch.shuffled(self._longest_first(full, epoch), "steps")
            rest = self._longest_first(rest, epoch)
        records = np.append(full, rest[:, :0] if self._policy.drop_remainder else rest)
        return self._steps_of_size(records, size, epoch)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        size, widths = self._policy.size, self._shared_widths()
        short = 0 if self._policy.drop_remainder else self._count % size
        full = size if self._count >= size else 0
        return [BatchShape(rows, widths) for rows in (full, short) if rows]

    def shapes_for_any_count(self) -> list[BatchShape]:
        rows = [self._policy.size] if self._policy.drop_remainder else [self._policy.size, None]
        return [BatchShape(each, self._shared_widths()) for each in rows]

    def lane_rules(self) -> LaneRules:
        rows, only_full = np.array([self._policy.size]), self._policy.drop_remainder
        return LaneRules(rows, sort_by=self._primary, only_full=only_full)

    def window_multiple(self) -> int:
        return self._policy.size

    def fingerprint(self) -> bytes:
        return b"/".join(rows.astype("<i8").tobytes() for rows in self._groups)

    def _ordered(self, records: Array, epoch: EpochSeed, group: int, share: int) -> Array:
        """Orders `records` so that each run of `share` goes into one batch, and the rest last."""
        records = epoch.shuffled(records, "records", group)
        if self._primary is None:
            return records
        records = records[np.argsort(-self._primary_of(records, epoch), kind="stable")]
        if (key := epoch.key("neighbours", group)) is None:
            return records
        # Records move by up to a batch, or half a percent of all, so that batches differ by epoch.
        reach = max(share + 1, 3, len(records) // 200)
        moves = (words(key, len(records)) % np.uint64(reach)).astype(np.int64)
        records = records[np.argsort(np.arange(len(records)) + moves, kind="stable")]
        # The short batch comes from anywhere, so drop_remainder does not always cost the same ones.
        start = Draws(epoch.key("remainder") or 0).below(len(records) // share + 1) * share
        short = slice(start, start + len(records) % share)
        return np.append(np.delete(records, short), records[short])

    def _longest_first(self, batches: Array, epoch: EpochSeed) -> Array:
        order = np.argsort(-self._primary_of(batches, epoch), axis=1, kind="stable")
        return np.take_along_axis(batches, order, axis=1)

    def _primary_of(self, records: Array, epoch: EpochSeed) -> Array:
        lengths = self.lengths_in(epoch, records.reshape(-1))
        return lengths[self.schema.primary].reshape(records.shape)


class _EndlessBatches(_BatchPlanner):
    """One queue, or with `by_length` many narrow ones. With `balance`, each value is a source."""

    def __init__(self, view: View, policy: Batches) -> None:
        super().__init__(view, dataclasses.replace(policy, drop_remainder=False), endless=True)
        self._rows = np.array([policy.size])
        if policy.by_length:
            count = min(max(1, len(self.schema) // policy.size), _MOST_QUEUES)
            edges = optimal_edges(self.sample()[1][self.schema.primary], count)[::-1]
            self.edges, self._rows = {self.schema.primary: edges}, self._rows.repeat(len(edges))

    def in_turn(self, arrivals: Arrivals, steps: int) -> Turns:
        queues = np.zeros(len(arrivals.records), np.int64)
        if self.edges:
            queues = buckets_of(arrivals.lengths, self.edges)
            arrivals = arrivals._replace(row_keys=-arrivals.lengths[self.schema.primary])
        covers = np.tri(len(self._rows), dtype=bool).T
        taken, _ = by_bucket(arrivals, queues, self._rows, covers, steps)
        return Turns(self._padded_to_longest(taken, self._policy.size, arrivals.lengths))

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._policy.size, self._shared_widths())]

    def queue_room(self) -> int:
        return int(self._rows.sum())


class _GroupPlanner(Planner):
    """A *set* is `per_group` records of one group. A batch is sets of different groups."""

    def __init__(self, view: View, size: int, column: str, per_group: int, endless: bool) -> None:
        super().__init__(view, endless=endless)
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
        self._has_a_set = sets > 0

    def in_turn(self, arrivals: Arrivals, steps: int) -> Turns:
        codes, per_group = self._codes[arrivals.records], self.rows_together
        groups = np.where(self._has_a_set[codes], codes, -1)
        taken, left_out = by_group(arrivals, groups, per_group, self._size // per_group, steps)
        return Turns(self._padded_to_longest(taken, self._size, arrivals.lengths), left_out)

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        per_group = self.rows_together
        records = epoch.shuffled(records, "records")
        rows = records % len(self.schema)
        places = epoch.shuffled(np.arange(self._codes.max() + 1), "groups")[self._codes[rows]]
        # Weights may repeat a record. A set has only first copies, or only second ones, and so on.
        copies = occurrences(rows)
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
        return self._steps_of_size(records, self._size, epoch)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._size, self._shared_widths())]

    def fingerprint(self) -> bytes:
        return self._codes.astype("<i4").tobytes()

    def _most_batches(self, sets: Array) -> int:
        """How many batches the groups' `sets` fill, if a group gives each batch at most one."""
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
