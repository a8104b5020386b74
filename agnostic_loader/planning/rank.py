"""One process's part of a schedule: its rows, the shards they lie in, and its steps to warm up."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors.messages import warn
from agnostic_loader.planning.epoch import Epoch, Planned
from agnostic_loader.planning.lanes.lanes import WINDOWS_IN_USE
from agnostic_loader.planning.plan import BatchShape, Plan, Planner, Step, round_up
from agnostic_loader.planning.schedule import Schedule

FILLER = 2**62
"""A row number past the end of any batch."""
_FILLER_WORTH_A_WARNING = 0.1
_STEPS_OTHERS_MAY_LAG = 8


class Share(NamedTuple):
    parts: int
    owned: tuple[int, ...]
    interleaved: bool
    """Whether a part is every `parts`-th row, as for a rank, or a block, as for a device."""


@dataclasses.dataclass(frozen=True)
class Rank:
    schedule: Schedule
    shares: tuple[Share, ...]

    @property
    def world_size(self) -> int:
        return math.prod(share.parts for share in self.shares)

    @property
    def rows_in_turn(self) -> int | None:
        """How many rows each rank gets in its turn; None if each gets one block of the batch."""
        return None if self.schedule.lanes else self.schedule.planner.rows_together

    def rows(self, count: int) -> Array:
        """This rank's row numbers, in a global batch of `count` rows."""
        together = self.schedule.planner.rows_together
        return _rows_left(count, self.shares, together, self.rows_in_turn is None)

    def own_part(self, shape: BatchShape) -> BatchShape:
        return shape._replace(rows=shape.rows and len(self.rows(shape.rows)))

    def windows_held(self, ranks_on_host: int) -> int:
        """How many windows of shards the cache must hold, for all ranks that share it."""
        if not (lanes := self.schedule.lanes):
            return self.schedule.windows_held
        return (WINDOWS_IN_USE + 1) * max(1, min(len(self._lanes) * ranks_on_host, lanes.count))

    def shards_around(self, epoch: Epoch, step: int) -> tuple[Array, Array]:
        """This rank's shards of now and next, and earlier ones that should stay in the cache."""
        steps = epoch.steps_of(window := epoch.window_of(step))
        before, now, after = (epoch.files(window + n, self._lanes) for n in (-1, 0, 1))
        # Other workers and ranks may still be in the window before.
        is_early = step - steps.start < min(_STEPS_OTHERS_MAY_LAG, len(steps) / 2)
        return np.append(now, after), before if is_early else before[:0]

    def stand_ins(self, own: Planned) -> Iterator[tuple[Plan, Step, Array]]:
        """Rows to copy for a rank that has none: each row or group of this step, then of others."""
        epoch, together = self.schedule.epoch(own.epoch), self.schedule.planner.rows_together
        if self.schedule.lanes:  # This rank has fetched the shards of its own rows already.
            for step in map(own.plan.__getitem__, range(len(own.plan))):
                yield own.plan, step, self.rows(step.shape.rows)[:together]
        later = (epoch[(own.number + n) % len(epoch)] for n in range(1, len(epoch)))
        for plan, step in itertools.chain([(own.plan, own.step)], later):
            for first in range(0, step.shape.rows, together):
                yield plan, step, first + np.arange(together)

    def warn_of_waste(self, *, drops_filler: bool) -> None:
        """Warns if many rows will be filler, or if several hosts will fetch the same shards."""
        planner, lanes = self.schedule.planner, self.schedule.lanes
        parts, rows = self.world_size * planner.rows_together, planner.usual_rows()
        waste = 1 - rows.sum() / round_up(rows, parts).sum()
        multiple = f"a multiple of {parts} rows: Buckets(row_multiple={parts})."
        if waste > _FILLER_WORTH_A_WARNING and not drops_filler:
            warn(
                f"Batches of {rows.min()} to {rows.max()} rows do not divide by {parts}, so about "
                f"{waste:.0%} of the rows will be filler. Use larger batches, or {multiple}"
            )
        readers = parts / math.prod(len(share.owned) for share in self.shares)
        effect = "so some shards are fetched by several hosts. The batches are the same. Use"
        if lanes and lanes.count % readers:
            warn(
                f"lanes={lanes.count} does not divide among {readers:g} ranks, {effect} a world "
                f"size that divides {lanes.count}."
            )
        elif lanes and len(self._lanes) * readers > lanes.count:
            warn(f"The lanes' rows do not divide among {parts} devices, {effect} {multiple}")

    @forks.cached_property
    def _lanes(self) -> Array:
        if not (lanes := self.schedule.lanes):
            return np.zeros(1, int)
        rows = [shape.rows for shape in self.schedule.shapes()]
        return lanes.holding(list(map(self.rows, rows)), rows)


@functools.lru_cache(1024)
def _rows_left(rows: int, shares: tuple[Share, ...], together: int, in_lanes: bool) -> Array:
    """The row numbers left after taking each share in turn. Rows that do not divide get filler.

    Runs of `together` rows are shared out whole. Lanes are blocks of rows, so with them ranks take
    blocks too.
    """
    kept = np.arange(0, rows, together)
    for parts, owned, interleaved in shares:
        kept = np.append(kept, np.full(round_up(len(kept), parts) - len(kept), FILLER))
        in_turn = interleaved and not in_lanes
        by_part = kept.reshape(-1, parts).T if in_turn else kept.reshape(parts, -1)
        kept = by_part[list(owned)].reshape(-1)
    kept = (kept[:, None] + np.arange(together)).reshape(-1)
    kept.flags.writeable = False
    return kept


class _Found(NamedTuple):
    size: tuple[float, int]
    """The step's cells and records."""
    plan: Plan
    step: Step


def warmup_steps(rank: Rank, *, drops_filler: bool) -> list[Planned]:
    """One step of each shape, the largest first, so that a run meets its peak memory at once."""
    schedule, planner, parts, shapes = rank.schedule, rank.schedule.planner, [], []
    for shape in schedule.shapes():
        if (own := rank.own_part(shape)) not in parts:  # Ranks may get as many rows of two shapes.
            parts.append(own)
            shapes.append(shape)
    are_closed = [bool(shape.rows) and None not in shape.widths.values() for shape in shapes]
    largest: list[_Found | None] = [None] * len(shapes)
    for plan in schedule.epoch(0).plans:
        for number, (shape, best) in enumerate(zip(shapes, largest, strict=True)):
            found = _largest_step(planner, plan, shape, drops_filler)
            if found and (not best or found.size >= best.size):
                largest[number] = found
        if schedule.lanes and all(are_closed) and all(largest):
            break  # Later rounds would need other shards.
    for number, shape in enumerate(shapes):
        if are_closed[number] and not largest[number]:
            largest[number] = _largest_step(
                planner, _made_up_plan(schedule, shape), shape, drops_filler
            )
    in_order = sorted(filter(None, largest), key=lambda each: each.size, reverse=True)
    return [Planned(0, plan, step) for _, plan, step in in_order]


def _largest_step(
    planner: Planner, plan: Plan, shape: BatchShape, drops_filler: bool
) -> _Found | None:
    """The plan's largest step of that shape. A size that `shape` leaves open matches any."""
    fits = np.ones(len(plan), bool) if shape.rows is None else plan.rows == shape.rows
    for name, widths in plan.widths.items():
        fits &= shape.widths[name] is None or widths == shape.widths[name]
    if not fits.any():
        return None
    cells, records = planner.cells(plan), plan.stops - plan.starts
    if drops_filler:
        cells = cells / plan.rows * plan.filled_rows()
    number = np.lexsort((records, cells, fits)).item(-1)
    return _Found((cells.item(number), records.item(number)), plan, plan[number])


def _made_up_plan(schedule: Schedule, shape: BatchShape) -> Plan:
    """One step of a shape that epoch 0 lacks, with the longest records that fit it."""
    records, lengths = schedule.planner.sample(schedule.seed)
    fits: Array = np.all([own <= shape.widths[name] for name, own in lengths.items()], 0)
    chosen = np.flatnonzero(np.broadcast_to(fits, len(records)))
    if name := schedule.planner.measured_field:
        chosen = chosen[np.argsort(-lengths[name][chosen], kind="stable")]
    taken = np.array([records[number] for number in chosen[: shape.rows].tolist()], np.int64)
    widths = {name: np.array([width]) for name, width in shape.widths.items()}
    return Plan(taken, np.zeros(1, int), np.array([len(taken)]), np.array([shape.rows]), widths)
