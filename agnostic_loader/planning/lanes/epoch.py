"""An epoch in lanes, whose rounds are planned only when a step of theirs is wanted."""

from collections.abc import Iterator

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.lanes.lanes import LanePass
from agnostic_loader.planning.plan import Plan, Step
from agnostic_loader.planning.recent import Recent

_ROUNDS_KEPT = 4


class LaneEpoch:
    """Its rounds are those of all its passes that have steps, up to `most_steps`."""

    def __init__(self, passes: list[LanePass], most_steps: int | None, sort_by: str | None) -> None:
        self.passes, self._sort_by = passes, sort_by
        ends = np.concatenate([each.steps for each in passes]).cumsum().clip(0, most_steps)
        (self._numbers,) = np.diff(ends, prepend=0).nonzero()
        self._starts = np.append(0, ends[self._numbers])
        self._plans = Recent[int, Plan](_ROUNDS_KEPT)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> tuple[Plan, Step]:
        plan = self._plan(at := self.round_of(number))
        return plan, plan[number - self._starts.item(at)]

    @property
    def rounds(self) -> int:
        return len(self._numbers)

    @property
    def plans(self) -> Iterator[Plan]:
        return map(self._plan, range(self.rounds))

    def round_of(self, step: int) -> int:
        return int(self._starts.searchsorted(step, "right")) - 1

    def steps_of(self, at: int) -> range:
        return range(*self._starts[at : at + 2].tolist())

    def files(self, at: int, lanes: Array) -> Array:
        """The shards from which those lanes read in that round; none if there is no such round."""
        if not 0 <= at < self.rounds:
            return np.empty(0, int)
        which, number = self._place_of(at)
        return self.passes[which].files(number, lanes)

    def _place_of(self, at: int) -> tuple[int, int]:
        return divmod(self._numbers.item(at), len(self.passes[0].steps))

    def _plan(self, at: int) -> Plan:
        return self._plans.get(at, lambda: self._planned(at))

    def _planned(self, at: int) -> Plan:
        which, number = self._place_of(at)
        plan = self.passes[which].plan(number).taking(np.arange(len(self.steps_of(at))))
        assert plan.occurrences is not None
        # Copies need only differ, so those of a later pass count on from the most before it.
        copies = plan.occurrences + sum(each.most_copies for each in self.passes[:which])
        plan.occurrences = copies if copies.any() else None
        if self._sort_by:
            return plan.taking(np.argsort(plan.widths[self._sort_by], kind="stable"))
        return plan
