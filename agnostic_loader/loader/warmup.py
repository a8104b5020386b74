"""One step of each shape, so that a run compiles everything and meets its peak memory at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch
from agnostic_loader.loader.maker import BatchMaker, Planned
from agnostic_loader.planning.plan import BatchShape, Plan, Planner, Step


class _Found(NamedTuple):
    size: tuple[float, int]
    """Its cells and records."""
    plan: Plan
    step: Step


def warmup_batches(maker: BatchMaker) -> Iterator[Batch]:
    schedule, parts, shapes = maker.schedule, [], []
    for shape in schedule.shapes():
        if (own := maker.own_part(shape)) not in parts:  # Ranks may get as many rows of two shapes.
            parts.append(own)
            shapes.append(shape)
    are_closed = [bool(shape.rows) and None not in shape.widths.values() for shape in shapes]
    largest: list[_Found | None] = [None] * len(shapes)
    for plan in schedule.epoch(0).plans:
        for number, (shape, best) in enumerate(zip(shapes, largest, strict=True)):
            if (found := _largest_step(maker, plan, shape)) and (not best or found[0] >= best[0]):
                largest[number] = found
        if schedule.lanes and all(are_closed) and all(largest):
            break  # Later rounds would need other shards.
    for number, shape in enumerate(shapes):
        if are_closed[number] and not largest[number]:
            largest[number] = _largest_step(maker, _made_up_plan(schedule.planner, shape), shape)
    for _, plan, step in sorted(filter(None, largest), key=lambda each: each.size, reverse=True):
        yield maker.make(Planned(0, plan, step)).batch


def _largest_step(maker: BatchMaker, plan: Plan, shape: BatchShape) -> _Found | None:
    """A size that `shape` leaves open may be any."""
    fits = np.ones(len(plan), bool) if shape.rows is None else plan.rows == shape.rows
    for name, widths in plan.widths.items():
        fits &= shape.widths[name] is None or widths == shape.widths[name]
    if not fits.any():
        return None
    cells, records = maker.schedule.planner.cells(plan), plan.stops - plan.starts
    if maker.drops_filler:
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
