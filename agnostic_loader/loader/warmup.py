"""One step of each shape, so that a run compiles everything and meets its peak memory at once."""

from collections.abc import Iterator

import numpy as np

from agnostic_loader.aliases import Array, Batch
from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.planning.plan import BatchShape, Plan, Planner, Step


def warmup_batches(maker: BatchMaker) -> Iterator[Batch]:
    schedule, seen, steps = maker.schedule, [], []
    for shape in schedule.shapes():
        if (own := maker.own_part(shape)) in seen:  # Ranks may get as many rows of two shapes.
            continue
        seen.append(own)
        found = [_largest_step(maker, plan, shape) for plan in schedule.epoch(0).plans]
        if not any(found) and shape.rows and None not in shape.widths.values():
            found = [_largest_step(maker, _made_up_plan(schedule.planner, shape), shape)]
        steps += sorted(filter(None, found), key=lambda each: each[0])[-1:]
    for _, plan, step in sorted(steps, key=lambda each: each[0], reverse=True):
        yield maker.make_step(0, plan, step).batch


def _largest_step(
    maker: BatchMaker, plan: Plan, shape: BatchShape
) -> tuple[tuple[float, int], Plan, Step] | None:
    """Its cells and records, and the step. A size that `shape` leaves open may be any."""
    fits = np.ones(len(plan), bool) if shape.rows is None else plan.rows == shape.rows
    for name, widths in plan.widths.items():
        fits &= shape.widths[name] is None or widths == shape.widths[name]
    if not fits.any():
        return None
    cells, records = maker.schedule.planner.cells(plan), plan.stops - plan.starts
    if maker.drops_filler:
        cells = cells / plan.rows * plan.filled_rows()
    number = np.lexsort((records, cells, fits)).item(-1)
    return (cells.item(number), records.item(number)), plan, plan[number]


def _made_up_plan(planner: Planner, shape: BatchShape) -> Plan:
    """One step of a shape that epoch 0 lacks, with the longest records that fit it."""
    fits: Array = np.all([lengths <= shape.widths[n] for n, lengths in planner.lengths.items()], 0)
    records = np.flatnonzero(np.broadcast_to(fits, len(planner.schema)))
    if name := planner.measured_field:
        records = records[np.argsort(-planner.lengths[name][records], kind="stable")]
    records, widths = records[: shape.rows], {n: np.array([w]) for n, w in shape.widths.items()}
    return Plan(records, np.zeros(1, int), np.array([len(records)]), np.array([shape.rows]), widths)
