"""Every epoch's steps, as a pure function of the epoch's number."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.errors.messages import warn
from agnostic_loader.planning.lanes.epoch import LaneEpoch
from agnostic_loader.planning.lanes.lanes import LanePass, Lanes
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.mixing import Mixture
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner, Step
from agnostic_loader.planning.recent import Recent
from agnostic_loader.schema.groups import occurrences

Pass = TypeVar("Pass", Plan, LanePass)

_EPOCHS_KEPT = 2
_RECORDS_FELT = 20_000
_SHARE_WORTH_A_WARNING = 0.1


@dataclasses.dataclass(frozen=True)
class Epoch:
    plans: list[Plan]
    """More than one only where `steps_per_epoch` asks for more steps than one pass has."""
    order: Array | None = None
    """The steps of all `plans`, in the order in which they are taken, if that is not their own."""

    def __len__(self) -> int:
        return sum(map(len, self.plans))

    def __getitem__(self, number: int) -> tuple[Plan, Step]:
        number = number if self.order is None else self.order.item(number)
        for plan in self.plans:
            if number < len(plan):
                return plan, plan[number]
            number -= len(plan)
        raise IndexError(number)


@dataclasses.dataclass
class Schedule:
    planner: Planner
    mixture: Mixture | None
    seed: int
    shuffle: bool
    reshuffle: bool
    steps_per_epoch: int | None
    locality: Locality | None
    shortest_first: int = 0
    lanes: Lanes | None = None

    def __post_init__(self) -> None:
        self._epochs = Recent[tuple[int, bool], Epoch | LaneEpoch](_EPOCHS_KEPT)
        self._passes: dict[int, int] = {}
        self._prepared = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def epoch(self, number: int) -> Epoch | LaneEpoch:
        is_sorted, phase = number < self.shortest_first, self._phase_of(number)
        # Unshuffled epochs are all alike, except that a mixture must still cover its sources.
        if not self.reshuffle or not (self.shuffle or self.mixture):
            number = self._first_epochs[phase]
        return self._epochs.get((number, is_sorted), lambda: self._plan_epoch(number, is_sorted))

    def shapes(self) -> list[BatchShape]:
        """Every shape that a global batch can have, in any epoch."""
        if self.lanes:  # No batch is short: a lane that has too few records gets filler.
            return [shape for shape in self.planner.shapes_for_any_count() if shape.rows]
        if self.mixture and self.mixture.varies_in_records:
            return self.planner.shapes_for_any_count()
        return self.planner.shapes(mixed=bool(self.mixture or self.locality))

    def check_weights(self) -> None:
        """For a planner that leaves records out, which may undo the weights or leave no batch."""
        for phase, first in enumerate(self._first_epochs if self.mixture else ()):
            assert self.mixture
            used, drawn = self._plan_pass(phase, 0).records, self._draw(phase, 0)[0]
            for name, rows in zip(self.mixture.names, self.mixture.rows, strict=True):
                found, wanted = (np.isin(each, rows).mean() for each in (used, drawn))
                if abs(found - wanted) > _SHARE_WORTH_A_WARNING and self.mixture.amounts[phase]:
                    warn(
                        f"From epoch {first} on, the source {name!r} gets {found:.0%} of the "
                        f"records where its weight asks for {wanted:.0%}, since some source has "
                        "too few groups, or too few records in them, for these batches."
                    )
                    break

    def check_lanes(self) -> None:
        epoch = self.epoch(0)
        assert self.lanes and isinstance(epoch, LaneEpoch)
        if (share := epoch.passes[0].uneven_share) > _SHARE_WORTH_A_WARNING:
            cost = "records are left out" if self.lanes.rules.only_full else "rows are filler"
            warn(
                f"{len(self.lanes.locality.shards):,} shards do not divide evenly among lanes="
                f"{self.lanes.count}, so about {share:.0%} of the {cost}. Use fewer lanes, or "
                "export to smaller shards."
            )

    def prepare(self, number: int) -> None:
        """Starts planning an epoch in the background, where that takes long enough to be felt."""
        if number != self._prepared and len(self.planner.schema) >= _RECORDS_FELT:
            self._prepared = number
            threading.Thread(target=self._try, args=(number,), daemon=True).start()

    def _try(self, number: int) -> None:
        with contextlib.suppress(Exception):  # Whoever needs the epoch meets the error again.
            self.epoch(number)

    def _plan_epoch(self, number: int, is_sorted: bool) -> Epoch | LaneEpoch:
        if self.lanes:
            sort_by = self.planner.measured_field if is_sorted else None
            passes = self._passes_of(number, self._pass_in_lanes)
            return LaneEpoch(passes, self.steps_per_epoch, sort_by)
        plans = self._passes_of(number, self._plan_pass)
        if self.steps_per_epoch is not None:
            last_steps = self.steps_per_epoch - sum(map(len, plans[:-1]))
            plans[-1] = plans[-1].taking(np.arange(last_steps))
        if self.mixture or len(plans) > 1:
            counts = occurrences(np.concatenate([plan.records for plan in plans]))
            ends = np.cumsum([len(plan.records) for plan in plans])
            for plan, part in zip(plans, np.split(counts, ends[:-1]), strict=True):
                plan.occurrences = part
        return Epoch(plans, self._short_to_long(plans) if is_sorted else None)

    def _passes_of(self, epoch: int, plan: Callable[[int, int], Pass]) -> list[Pass]:
        """One, or as many as `steps_per_epoch` needs."""
        phase = self._phase_of(epoch)
        within = epoch - self._first_epochs[phase]
        first = within and within * self._passes_an_epoch(phase)
        passes = [plan(phase, first)]
        missing = (self.steps_per_epoch or 0) - len(passes[0])
        while missing > 0:
            passes.append(plan(phase, first + len(passes)))
            missing -= len(passes[-1])
        return passes

    def _pass_in_lanes(self, phase: int, number: int) -> LanePass:
        assert self.lanes
        is_mixed = self.mixture and self.mixture.amounts[phase]
        drawn = self._draw(phase, number)[0] if is_mixed else None
        if not (plan := self.lanes.plan(drawn, self._seed_of(phase, number)[0])):
            raise UsageError(
                "drop_remainder=True leaves no batch, since some lane cannot fill its part of one. "
                "Use smaller batches, or fewer lanes."
            )
        return plan

    def _plan_pass(self, phase: int, number: int) -> Plan:
        """`number` counts from the start of that phase of the mixture."""
        records, seed = self._draw(phase, number)
        plan = None
        if len(records) and self.locality:
            plan = self.locality.plan(self.planner, records, seed)
        elif len(records):
            plan = self.planner.plan(records, seed)
        if not plan:
            raise UsageError(
                f"From epoch {self._first_epochs[phase]} on, too few records of different groups "
                "come together to fill a batch. Use smaller batches, other weights"
                + (", or a larger shard_window." if self.locality else " or a smaller per_group.")
            )
        return plan

    def _draw(self, phase: int, number: int) -> tuple[Array, EpochSeed]:
        seed, passes = self._seed_of(phase, number)
        if self.mixture:
            return self.mixture.draw(seed, passes, self.locality if self.lanes else None), seed
        return np.arange(len(self.planner.schema)), seed

    def _seed_of(self, phase: int, number: int) -> tuple[EpochSeed, list[int]]:
        """A pass's seed, and how many came before it in each phase."""
        # Without reshuffling, all epochs of a phase are its first.
        epochs = np.diff(self._first_epochs).clip(0, None if self.reshuffle else 1).tolist()
        passes = [epochs[n] * self._passes_an_epoch(n) for n in range(phase)]
        passes.append(number)
        return EpochSeed(self.seed if self.shuffle else None, sum(passes)), passes

    def _passes_an_epoch(self, phase: int) -> int:
        if self.steps_per_epoch is None:
            return 1
        if phase not in self._passes:
            first = self._pass_in_lanes(phase, 0) if self.lanes else self._plan_pass(phase, 0)
            self._passes[phase] = -(-self.steps_per_epoch // len(first))
        return self._passes[phase]

    def _short_to_long(self, plans: list[Plan]) -> Array:
        """Windows of shards keep their places, and so does a pass that has them."""
        widths = np.concatenate([plan.widths[str(self.planner.measured_field)] for plan in plans])
        is_start, done = np.zeros(len(widths), bool), 0
        for plan in plans:
            is_start[[done + w.first_step for w in plan.windows if w.first_step < len(plan)]] = True
            done += len(plan)
        return np.lexsort((widths, is_start.cumsum()))

    @property
    def _first_epochs(self) -> list[int]:
        return self.mixture.first_epochs if self.mixture else [0]

    def _phase_of(self, epoch: int) -> int:
        return self.mixture.phase_of(epoch) if self.mixture else 0
