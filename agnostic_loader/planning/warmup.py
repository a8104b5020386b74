"""One step of each shape, so that a run compiles everything and meets its peak memory at once."""

from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.epoch import Planned
from agnostic_loader.planning.plan import BatchShape, Plan, Planner, Step
from agnostic_loader.planning.rank import Rank


class _Found(NamedTuple):
    size: tuple[float, int]
    """The step's cells and records."""
    plan: Plan
    step: Step


def warmup_steps(rank: Rank, *, drops_filler: bool) -> list[Planned]:
    """The largest first."""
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
                planner, _made_up_plan(planner, shape), shape, drops_filler
            )
    in_order = sorted(filter(None, largest), key=lambda each: each.size, reverse=True)
    return [Planned(0, plan, step) for _, plan, step in in_order]


def _largest_step(
    planner: Planner, plan: Plan, shape: BatchShape, drops_filler: bool
) -> _Found | None:
    """A size that `shape` leaves open may be any."""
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


def _made_up_plan(planner: Planner, shape: BatchShape) -> Plan:
    """One step of a shape that epoch 0 lacks, with the longest records that fit it."""
    fits: Array = np.all([lengths <= shape.widths[n] for n, lengths in planner.lengths.items()], 0)
    records = np.flatnonzero(np.broadcast_to(fits, len(planner.schema)))
    if name := planner.measured_field:
        records = records[np.argsort(-planner.lengths[name][records], kind="stable")]
    records, widths = records[: shape.rows], {n: np.array([w]) for n, w in shape.widths.items()}
    return Plan(records, np.zeros(1, int), np.array([len(records)]), np.array([shape.rows]), widths)
