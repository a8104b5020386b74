"""The schedule of records that are left to be done, which each rank finds out for itself."""

import copy
import dataclasses
import math

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.planning.epoch import Epoch, PlannedPass, Recent
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan
from agnostic_loader.planning.schedule import Schedule


class Remainder(Schedule):
    """A rank takes the records whose ids hash to it, whatever the others have found left.

    It plans global batches of those, and cuts each into one step for every rank. So its batches are
    as large as they would be otherwise.
    """

    _rank, _ranks = 0, 1

    def divided(self, rank: int, ranks: int) -> "Remainder":
        if not len(self.planner.schema):
            return self
        is_plain = not (self.mixture or self.lanes or self.steps_per_epoch)
        if (
            not is_plain
            or self.planner.rows_together > 1
            or self.shapes()[0].segments
            or not self.planner.measured_field
        ):
            raise UsageError(
                "Ranks divide the remaining records by their ids. That needs Buckets or Batches, "
                "without group=, weights=, steps_per_epoch= or lanes=."
            )
        own = copy.copy(self)
        own._rank, own._ranks = self._rank + self._ranks * rank, self._ranks * ranks
        own._epochs = Recent(1)
        return self._divided.get((own._rank, own._ranks), lambda: own)

    @forks.cached_property
    def _divided(self) -> Recent[tuple[int, int], "Remainder"]:
        return Recent(2)

    def shapes(self) -> list[BatchShape]:
        if not len(self.planner.schema):
            return []
        shapes = super().shapes() if self._ranks == 1 else self.planner.shapes_for_any_count()
        return [s._replace(rows=s.rows and math.ceil(s.rows / self._ranks)) for s in shapes]

    def _draw(self, phase: int, number: int) -> tuple[Array, EpochSeed]:
        records, seed = super()._draw(phase, number)
        return records[self.planner.schema.ids.hashes[records] % self._ranks == self._rank], seed

    def _plan_epoch(self, number: int, is_sorted: bool, drawn_in: int) -> Epoch:
        if not len(self._draw(0, 0)[0]):
            return Epoch([PlannedPass([])], None, None)
        return super()._plan_epoch(number, is_sorted, drawn_in)

    def _plan_pass(
        self, phase: int, number: int, drawn_in: int = 0, copies: Array | None = None
    ) -> PlannedPass:
        whole = super()._plan_pass(phase, number, drawn_in, copies)
        return whole._replace(plans=list(map(self._cut, whole.plans))) if self._ranks > 1 else whole

    def _cut(self, plan: Plan) -> Plan:
        steps, parts = np.divmod(np.arange(len(plan) * self._ranks), self._ranks)
        plan = plan.taking(steps)
        starts = plan.starts + parts * (rows := -(-plan.rows // self._ranks))
        stops = np.minimum(starts + rows, plan.stops)
        plan = dataclasses.replace(plan, starts=starts, stops=stops, rows=rows)
        return plan.taking(np.flatnonzero(stops > starts))
