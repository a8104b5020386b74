"""One rank's share of a run, and warnings of shares that waste rows or traffic."""

import copy
import dataclasses
import math

import numpy as np

from agnostic_loader.errors.messages import warn
from agnostic_loader.loader.iterator import Run
from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.planning.plan import round_up
from agnostic_loader.planning.share import Share

_FILLER_WORTH_A_WARNING = 0.1


def shared_run(run: Run, share: Share) -> Run:
    """`run`, reading only `share` of its rows."""
    maker = dataclasses.replace(run.maker, shares=(*run.maker.shares, share))
    parts = int(np.prod([each.parts for each in maker.shares]))
    parts *= maker.schedule.planner.rows_together
    rows = maker.schedule.planner.usual_rows()
    waste = 1 - rows.sum() / round_up(rows, parts).sum()
    if waste > _FILLER_WORTH_A_WARNING and not maker.drops_filler:
        warn(
            f"Batches of {rows.min()} to {rows.max()} rows do not divide by {parts}, so about "
            f"{waste:.0%} of the rows will be filler. Use larger batches, or a multiple of "
            f"{parts} rows: Buckets(row_multiple={parts})."
        )
    if lanes := maker.schedule.lanes:
        _warn_of_shared_lanes(lanes.count, maker, parts)
    return run._replace(maker=maker)


def with_scaled_weights(run: Run, scale: int) -> Run:
    """`run`, for ranks whose losses are going to be averaged and not summed."""
    collator = copy.copy(run.maker.collator)
    collator.weight_scale = scale
    return run._replace(maker=dataclasses.replace(run.maker, collator=collator))


def _warn_of_shared_lanes(lanes: int, maker: BatchMaker, parts: int) -> None:
    readers = parts / math.prod(len(each.owned) for each in maker.shares)
    if lanes % readers:
        cause = f"lanes={lanes} does not divide among {readers:g} ranks"
        way_out = f"Use a world size that divides {lanes}."
    elif len(maker.own_lanes) * readers > lanes:
        cause = f"The lanes' rows do not divide among {parts} devices"
        way_out = f"Use a multiple of {parts} rows, as Buckets(row_multiple={parts}) gives."
    else:
        return
    warn(
        f"{cause}, so some shards are fetched by several hosts. The batches are the same. "
        + way_out
    )
