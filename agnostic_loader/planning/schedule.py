"""Every epoch's steps, as a pure function of the epoch's number."""

import contextlib
import dataclasses
import threading
import warnings
from typing import Any

import numpy as np

from agnostic_loader import forks
from agnostic_loader.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.mixing import Mixture
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner, Step
from agnostic_loader.schema.groups import occurrences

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

    def __post_init__(self) -> None:
        self._lock = forks.Lock()
        self._epochs: dict[tuple[int, bool], Epoch] = {}
        self._passes: dict[int, int] = {}
        self._prepared = -1

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def epoch(self, number: int) -> Epoch:
        is_sorted, phase = number < self.shortest_first, self._phase_of(number)
        # Unshuffled epochs are all alike, except that a mixture must still cover its sources.
        if not self.reshuffle or not (self.shuffle or self.mixture):
            number = self._first_epochs[phase]
        if (epoch := self._epochs.get(key := (number, is_sorted))) is None:
            with self._lock:
                if (epoch := self._epochs.get(key)) is None:
                    while len(self._epochs) >= _EPOCHS_KEPT:
                        del self._epochs[next(iter(self._epochs))]
                    plans = self._plan_epoch(number)
                    order = self._short_to_long(plans) if is_sorted else None
                    epoch = self._epochs[key] = Epoch(plans, order)
        return epoch

    def shapes(self) -> list[BatchShape]:
        """Every shape that a global batch can have, in any epoch."""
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
                    warnings.warn(
                        f"From epoch {first} on, the source {name!r} gets {found:.0%} of the "
                        f"records where its weight asks for {wanted:.0%}, since some source has "
                        "too few groups, or too few records in them, for these batches.",
                        stacklevel=3,
                    )
                    break

    def prepare(self, number: int) -> None:
        """Starts planning an epoch in the background, where that takes long enough to be felt."""
        if number != self._prepared and len(self.planner.schema) >= _RECORDS_FELT:
            self._prepared = number
            threading.Thread(target=self._try, args=(number,), daemon=True).start()

    def _try(self, number: int) -> None:
        with contextlib.suppress(Exception):  # Whoever needs the epoch meets the error again.
            self.epoch(number)

    def _plan_epoch(self, number: int) -> list[Plan]:
        phase = self._phase_of(number)
        within = number - self._first_epochs[phase]
        first = within and within * self._passes_an_epoch(phase)
        plans = [self._plan_pass(phase, first)]
        if self.steps_per_epoch is not None:
            missing = self.steps_per_epoch - len(plans[0])
            while missing > 0:
                plans.append(self._plan_pass(phase, first + len(plans)))
                missing -= len(plans[-1])
            plans[-1] = plans[-1].taking(np.arange(len(plans[-1]) + missing))
        if self.mixture or len(plans) > 1:
            counts = occurrences(np.concatenate([plan.records for plan in plans]))
            ends = np.cumsum([len(plan.records) for plan in plans])
            for plan, part in zip(plans, np.split(counts, ends[:-1]), strict=True):
                plan.occurrences = part
        return plans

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
        # Without reshuffling, all epochs of a phase are its first.
        epochs = np.diff(self._first_epochs).clip(0, None if self.reshuffle else 1).tolist()
        passes = [epochs[n] * self._passes_an_epoch(n) for n in range(phase)]
        seed = EpochSeed(self.seed if self.shuffle else None, sum(passes) + number)
        if self.mixture:
            return self.mixture.draw(seed, [*passes, number]), seed
        return np.arange(len(self.planner.schema)), seed

    def _passes_an_epoch(self, phase: int) -> int:
        if self.steps_per_epoch is None:
            return 1
        if phase not in self._passes:
            self._passes[phase] = -(-self.steps_per_epoch // len(self._plan_pass(phase, 0)))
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
