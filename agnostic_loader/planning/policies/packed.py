"""Several records a row, in one shape."""

import bisect
import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.view import View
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
    round_up,
)
from agnostic_loader.planning.policies.budget import (
    SHORTER_RECORDS,
    budget_in_rows,
    check_budget,
    format_length,
)
from agnostic_loader.schema.long_columns import slices
from agnostic_loader.schema.schema import Schema

_POOL = 4096
_LOOKAHEAD = 256
_CANDIDATES_TRIED = 8
_ROOM_FOR_SEPARATE = 1.25
"""Unused room for an audio costs a pass of the encoder, so rows get little more than they need."""


@dataclasses.dataclass(frozen=True, repr=False)
class Packed(Policy, Settings):
    """A batching policy that packs several records into each row, and gives a single shape.

    Records are packed anew in each epoch. Each field that varies in length is (rows, length, ...),
    and comes with two arrays of (rows, length). `<field>_segments` numbers the records of a row
    from 1, and is 0 on padding. `<field>_positions` counts from 0 within each record.

    Per-record values, such as `index` and `<field>_lengths`, have shape (rows, max_segments).
    Segment `s` is in column `s - 1`.

    Args:
        rows: The number of rows in the global batch, over all ranks.
        seconds: The length of one row, in seconds. Give either this or `frames`.
        frames: The length of one row, in frames of `by`, or in samples if that is audio.
        by: The field that is measured. By default it is the primary field: `features`, or else the
            one with the lowest rate.
        length_multiple: Each record starts at a multiple of this many frames of `by`, such as the
            model's stride, and the length of a row is rounded down to one. Aligned fields start at
            the same instants, if those fall on their frames.
        separate: Fields that are not packed, such as the features beside a language model's tokens.
            Each is (audios, T, ...), where every row has room for the same number of audios.
            `<field>_lengths`, `<field>_row` and `<field>_segment` are (audios,), and give each
            one's length, row and segment number; or 0, -1 and 0 for room that is unused. A record
            in which the field is empty takes no room.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> batch = al.Loader(corpus, al.Packed(4, seconds=5)).batch(0)
        >>> batch["features"].shape, batch["features_segments"].shape, batch["index"].shape
        ((4, 500, 80), (4, 500), (4, 13))
    """

    stored_order = "rows seconds frames by"

    rows: int
    _: dataclasses.KW_ONLY
    seconds: float | None = None
    frames: int | None = None
    by: str | None = None
    length_multiple: int = 1
    separate: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_int("rows", self.rows)
        check_budget(self.seconds, self.frames)
        require_int("length_multiple", self.length_multiple)
        if isinstance(self.separate, str):
            raise UsageError(f"separate must be a list of field names, but is {self.separate!r}.")
        object.__setattr__(self, "separate", tuple(self.separate))

    def planner(self, view: View, lanes: int | None = None, *, endless: bool = False) -> Planner:
        require_equal_parts("rows", self.rows, lanes)
        return _PackPlanner(view, self, lanes, endless)


class _PackPlanner(Planner):
    def __init__(self, view: View, policy: Packed, lanes: int | None, endless: bool) -> None:
        super().__init__(view, lanes, endless=endless)
        schema = view.schema
        self._rows, self._by = policy.rows, policy.by or schema.primary
        by, room = self._by, budget_in_rows(schema, self._by, policy.seconds, policy.frames)
        room -= room % policy.length_multiple
        if by in policy.separate:
            raise UsageError(f"{by!r} cannot be separate, since rows are filled with it. Pass by=.")
        longest = {n: max(1, int(schema.varying(n).upper.max())) for n in policy.separate}
        self.multiples = _multiples(schema.without(*longest), by, policy.length_multiple)
        self.separate = dict.fromkeys(longest, 1)  # Their limits follow below.
        bounds = self._sizes(self.lengths)
        lengths = bounds[by]
        schema.refuse(
            lengths > room if room else np.ones(len(lengths), bool),
            lambda row: (
                f"its {format_length(schema, by, max(lengths[row], 1))} do not fit in a row of "
                f"{format_length(schema, by, room)}"
            ),
            Message("Make rows longer, or use ", SHORTER_RECORDS, "."),
        )

        lengths = (sizes := self._sizes(self.sample()[1]))[by]
        total = int(lengths.sum()) + len(lengths) - int(np.count_nonzero(lengths))

        # The shape must be known in advance. So every other field, and the number of records in a
        # row, gets a limit that packing keeps to: `times` what an average row needs, or less if no
        # row could need that much.
        def limit(needs: Array, times: float) -> int:
            densest = max(
                int((-(-room * needs[some] // np.maximum(lengths[some], 1))).max())
                for some in slices(len(lengths))
            )
            ample = math.ceil(Fraction(times) * room * int(needs.sum()) / total)
            return max(1, min(densest, ample, int(needs.sum())))

        self._limits = {by: room}
        for name in (name for name in sizes if name != by):
            most = limit(sizes[name], _ROOM_FOR_SEPARATE if name in longest else 2)
            if view.applied.is_composed and _are_alike(schema, by, name):
                most = room
            most = max(most, int(bounds[name].max()))
            self._limits[name] = round_up(most, self.multiples.get(name, 1))
        self.separate = {name: self._limits[name] for name in longest}
        self._widths = self._limits | longest
        ones = np.broadcast_to(1, len(lengths))
        self._slots = min(limit(ones, 4), room // max(1, int(lengths.min())))
        self.usual_records = max(1, self._rows * min(self._slots, room * len(lengths) // total))
        self.lookahead = self._rows * self._slots + min(_LOOKAHEAD, len(lengths) // 4)

    @property
    def measured_field(self) -> str:
        return self._by

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        records = epoch.shuffled(records, "records")
        order, row_starts = self._pack(records, epoch)
        return self._plan_of(records[order], row_starts)

    def in_turn(self, arrivals: Arrivals, steps: int) -> Turns:
        sizes, limits = self._sizes(arrivals.lengths), list(self._limits.values())
        pool = np.arange(end := self.lookahead)
        order, row_sizes = [pool[:0]], [np.zeros(1, np.int64)]
        while len(order) <= steps and end <= len(arrivals.records):
            own = [sizes[name][pool] for name in self._widths]
            taken, counts = _fill_rows(own, limits, self._slots, most_rows=self._rows)
            order.append(pool[taken])
            row_sizes.append(counts)
            pool = np.append(np.delete(pool, taken), np.arange(end, end := end + len(taken)))
        return Turns(self._plan_of(np.concatenate(order), np.concatenate(row_sizes).cumsum()))

    def _plan_of(self, records: Array, row_starts: Array) -> Plan:
        row_starts = np.pad(row_starts, (0, (1 - len(row_starts)) % self._rows), "edge")
        starts = row_starts[first_rows := np.arange(0, len(row_starts) - 1, self._rows)]
        stops, rows = row_starts[first_rows + self._rows], np.full(len(starts), self._rows)
        widths = {name: np.full(len(starts), width) for name, width in self._widths.items()}
        return Plan(records, starts, stops, rows, widths, self._slots, row_starts, first_rows)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._rows, self._widths, self._slots)]

    def lane_rules(self) -> LaneRules:
        widths = {name: np.array([width]) for name, width in self._widths.items()}
        return LaneRules(np.array([self._rows]), widths, segments=self._slots, pack=self._pack)

    def _pack(self, records: Array, epoch: EpochSeed | None = None) -> tuple[Array, Array]:
        sizes = self._sizes(self.lengths_in(epoch, records))
        return pack([sizes[n] for n in self._limits], list(self._limits.values()), self._slots)

    def _sizes(self, lengths: dict[str, Array]) -> dict[str, Array]:
        """The room that records of those lengths take. A separate field takes one place or none."""
        sizes = lengths | {n: round_up(lengths[n], each) for n, each in self.multiples.items()}
        return sizes | {name: lengths[name].clip(0, 1) for name in self.separate}


def _are_alike(schema: Schema, one: str, other: str) -> bool:
    """Whether two fields have a row for each of the other's."""
    return (
        other in schema.aligned_with(one) and schema.fields[one].rate == schema.fields[other].rate
    )


def _multiples(schema: Schema, by: str, multiple: int) -> dict[str, int]:
    """The rows of each aligned field that last as long as `multiple` rows of `by`, if whole."""
    fields = schema.aligned_with(by)
    exact = {n: multiple * (f.rate or 1) / (fields[by].rate or 1) for n, f in fields.items()}
    return {n: round(v) for n, v in exact.items() if multiple > 1 and abs(v - round(v)) < 1e-6}


def pack(sizes: list[Array], limits: list[int], most_items: int) -> tuple[Array, Array]:
    """An order of the items, and where each row starts in it, followed by the end.

    A row takes items as they come until one does not fit, and then the largest of the next few
    thousand that fit its gap. So rows are as random as the items' order, and little is wasted.
    `sizes[0]` is what is filled; the other sizes only have to stay within their limits.
    """
    count, waiting = len(sizes[0]), np.empty(0, np.int64)
    order, row_sizes = [waiting], [np.zeros(1, np.int64)]
    for first in range(0, count, _POOL):
        waiting = np.append(waiting, np.arange(first, min(first + _POOL, count)))
        reserve = _POOL // 2 if first + _POOL < count else 0
        taken, counts = _fill_rows([each[waiting] for each in sizes], limits, most_items, reserve)
        order.append(waiting[taken])
        row_sizes.append(counts)
        waiting = np.delete(waiting, taken)
    return np.concatenate(order), np.concatenate(row_sizes).cumsum()


def _fill_rows(
    sizes: list[Array], limits: list[int], most_items: int, reserve: int = 0, most_rows: int = 2**62
) -> tuple[Array, Array]:
    """The items that rows take until `reserve` are left, and how many each row takes.

    Each choice depends on the one before, so this is a loop over all items, and is written for
    speed. An item is known by its rank in size; among equal sizes, the earliest is the largest.
    """
    count = len(sizes[0])
    by_size = np.argsort(sizes[0] * count - np.arange(count))
    in_order, ascending = np.argsort(by_size).tolist(), sizes[0][by_size].tolist()
    # One integer holds all sizes, each in bits of its own. The room in a row has a further bit set
    # above each, which stays set in a subtraction only if that size fits.
    bits = max(limits).bit_length()
    guards = sum(1 << number * (bits + 1) + bits for number in range(len(limits)))
    empty_row = guards + sum(limit << n * (bits + 1) for n, limit in enumerate(limits))
    joined = sum(each[by_size].astype(object) << n * (bits + 1) for n, each in enumerate(sizes))
    needs, first_size = np.asarray(joined).tolist(), 2**bits - 1

    is_free, taken, row_ends = bytearray([1]) * count, [], [0]
    position, left = 0, count
    while left > reserve and len(row_ends) <= most_rows:
        room, left_when_full = empty_row, left - most_items
        # The last place is kept for an item that closes the gap.
        left_after_order = left_when_full + (most_items > 1)
        while left > left_after_order and left:
            if is_free[rank := in_order[position]]:
                if (rest := room - needs[rank]) & guards != guards:
                    break
                room, is_free[rank], left = rest, 0, left - 1
                taken.append(rank)
            position += 1
        tries, rank = 0, bisect.bisect_right(ascending, room & first_size)
        while left > left_when_full and tries < _CANDIDATES_TRIED:
            if (rank := is_free.rfind(1, 0, rank)) < 0:
                break
            tries += 1
            if (rest := room - needs[rank]) & guards == guards:
                room, is_free[rank], left = rest, 0, left - 1
                taken.append(rank)
                tries, rank = 0, bisect.bisect_right(ascending, room & first_size)
        row_ends.append(count - left)
    return by_size[taken], np.diff(row_ends)
