"""Every epoch's steps, as a pure function of the epoch's number."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import Option, warn
from agnostic_loader.execution.view import View
from agnostic_loader.planning.epoch import Epoch, PlannedPass, Recent
from agnostic_loader.planning.lanes.lanes import LanePass, Lanes
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.mixing import Mixture
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Policy
from agnostic_loader.planning.policies.packed import Packed
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.schema.groups import occurrences

P = TypeVar("P", PlannedPass, LanePass)

_EPOCHS_KEPT = 2
_RECORDS_FELT = 20_000
_SHARE_WORTH_A_WARNING = 0.1


class Schedule:
    """Plans each epoch when it is first wanted. The options are those of `Loader`."""

    is_endless = False
    windows_held = 2
    """How many times `shard_window` shards are in use at once, without lanes."""

    def __init__(
        self,
        view: View,
        policy: Policy,
        mixture: Mixture | None,
        *,
        seed: int,
        shuffle: bool,
        reshuffle: bool,
        steps_per_epoch: int | None,
        shortest_first: int,
        shard_window: int | None,
        lanes: int | None,
    ) -> None:
        self.policy, self.mixture, self.seed = policy, mixture, require_int("seed", seed, 0)
        self.shuffle, self.reshuffle = bool(shuffle), bool(reshuffle)
        self.steps_per_epoch = _optional_int("steps_per_epoch", steps_per_epoch)
        self._shortest_first = require_int("shortest_first", shortest_first, 0)
        lanes, is_balanced = _optional_int("lanes", lanes), getattr(policy, "balance", None)
        if mixture and is_balanced:
            raise UsageError("balance= and weights= both set the sources' shares; give one.")
        if shard_window is not None and (is_balanced or isinstance(policy, TokenStream)):
            raise UsageError("shard_window= cannot be combined with balance= or TokenStream.")
        if lanes and shard_window is None:
            advice = ": how many shards a lane mixes, as 2."
            raise UsageError(Option("lanes"), " needs ", Option("shard_window"), advice)

        self.locality = None if shard_window is None else Locality(view.schema, shard_window)
        self.planner = policy.planner(view, lanes, endless=self.is_endless)
        if shortest_first and (isinstance(policy, Packed) or not self.planner.measured_field):
            raise UsageError(
                f"shortest_first= needs batches that differ in length, unlike those of {policy!r}."
            )
        self.lanes = Lanes(self.planner, self.locality, lanes) if lanes and self.locality else None
        self._epochs = Recent[tuple[int, bool, int], Epoch](_EPOCHS_KEPT)
        self._passes: dict[int, int] = {}
        self._prepared = -1
        if self.lanes:
            self._check_lanes(self.lanes)
        if mixture and getattr(policy, "group", None) and not self.is_endless:
            self._check_weights(mixture)

    def epoch(self, number: int) -> Epoch:
        is_sorted, phase = number < self._shortest_first, self._phase_of(number)
        drawn_in = number if self.planner.drawn else 0
        # Unshuffled epochs are all alike, except that a mixture must still cover its sources.
        if not self.reshuffle or not (self.shuffle or self.mixture):
            number = self._first_epochs[phase]
        key = number, is_sorted, drawn_in
        return self._epochs.get(key, lambda: self._plan_epoch(*key))

    def shapes(self) -> list[BatchShape]:
        """Every shape that a global batch can have, in any epoch."""
        if self.lanes:  # No batch is short: a lane that has too few records gets filler.
            return [shape for shape in self.planner.shapes_for_any_count() if shape.rows]
        if self.mixture and self.mixture.varies_in_records:
            return self.planner.shapes_for_any_count()
        return self.planner.shapes(mixed=bool(self.mixture or self.locality))

    @property
    def may_vary_in_steps(self) -> bool:
        is_packed = self.shapes()[0].segments
        return bool(self.mixture or self.locality or self.planner.drawn or is_packed)

    @property
    def divides_shards(self) -> bool:
        """Whether ranks read different shards, so that only a rank's own loader knows how many."""
        return self.lanes is not None

    def identity(self) -> str:
        """The batching, as a state spells it."""
        options = {
            "shard_window": self.locality and self.locality.size,
            "lanes": self.lanes and self.lanes.count,
            "shortest_first": self._shortest_first,
        }
        return ", ".join([repr(self.policy), *(f"{n}={v}" for n, v in options.items() if v)])

    def notes(self, plans: list[Plan]) -> list[str]:
        """Lines for the description of an epoch that has those plans."""
        notes = self.planner.notes(plans[0])
        if self.locality and self.lanes:
            notes.append(
                f"{len(self.locality.shards):,} shard(s) are dealt to {self.lanes.count:,} "
                f"lane(s), which take {self.locality.size:,} at a time"
            )
        elif self.locality:
            size = self.locality.size
            notes.append(f"batched within {len(plans):,} window(s) of {size:,} shard(s)")
        return notes

    def _check_weights(self, mixture: Mixture) -> None:
        """Warns if the records that `group=` leaves out undo the mixture's weights."""
        for phase, first in enumerate(mixture.first_epochs):
            used = np.concatenate([plan.records for plan in self._plan_pass(phase, 0).plans])
            drawn = self._draw(phase, 0)[0]
            for name, rows in zip(mixture.names, mixture.rows, strict=True):
                found, wanted = (np.isin(each, rows).mean() for each in (used, drawn))
                if abs(found - wanted) > _SHARE_WORTH_A_WARNING and mixture.amounts[phase]:
                    warn(
                        f"From epoch {first} on, the source {name!r} gets {found:.0%} of the "
                        f"records where its weight asks for {wanted:.0%}, since some source has "
                        "too few groups, or too few records in them, for these batches."
                    )
                    break

    def _check_lanes(self, lanes: Lanes) -> None:
        first = self.epoch(0).passes[0]
        assert isinstance(first, LanePass)
        if (share := first.uneven_share) > _SHARE_WORTH_A_WARNING:
            cost = "records are left out" if lanes.rules.only_full else "rows are filler"
            warn(
                f"{len(lanes.locality.shards):,} shards do not divide evenly among lanes="
                f"{lanes.count}, so about {share:.0%} of the {cost}. Use fewer lanes, or export to "
                "smaller shards."
            )

    def prepare(self, number: int) -> None:
        """Starts planning an epoch in the background, where that takes long enough to be felt."""
        if number != self._prepared and len(self.planner.schema) >= _RECORDS_FELT:
            self._prepared = number
            threading.Thread(target=self._try, args=(number,), daemon=True).start()

    def _try(self, number: int) -> None:
        with contextlib.suppress(Exception):  # Whoever needs the epoch meets the error again.
            self.epoch(number)

    def _plan_epoch(self, number: int, is_sorted: bool, drawn_in: int) -> Epoch:
        sort_by = self.planner.measured_field if is_sorted else None
        if self.lanes:
            in_lanes = self._passes_of(number, self._pass_in_lanes)
            for earlier, later in itertools.pairwise(in_lanes):
                later.copies_before = earlier.copies_before + earlier.most_copies
            return Epoch(in_lanes, self.steps_per_epoch, sort_by)
        copies = np.zeros(len(self.planner.schema), np.int64)
        plan_pass = functools.partial(self._plan_pass, drawn_in=drawn_in, copies=copies)
        passes = self._passes_of(number, plan_pass)
        plans = [plan for each in passes for plan in each.plans]
        may_repeat = (self.mixture or len(passes) > 1) and not self.planner.drawn
        if is_sorted and not self.locality:  # Steps are sorted within a window, so all need one.
            passes = [PlannedPass(plans := [Plan.joined(plans)])]
        if may_repeat:
            counts = occurrences(np.concatenate([plan.records for plan in plans]))
            ends = np.cumsum([len(plan.records) for plan in plans])
            for plan, part in zip(plans, np.split(counts, ends[:-1]), strict=True):
                plan.occurrences = part
        return Epoch(passes, self.steps_per_epoch, sort_by)

    def _passes_of(self, epoch: int, plan: Callable[[int, int], P]) -> list[P]:
        """The epoch's passes: one, or as many as `steps_per_epoch` needs."""
        phase = self._phase_of(epoch)
        within = epoch - self._first_epochs[phase]
        first = within and within * self._passes_an_epoch(phase)
        passes = [plan(phase, first)]
        missing = (self.steps_per_epoch or 0) - passes[0].steps.sum()
        while missing > 0:
            passes.append(plan(phase, first + len(passes)))
            missing -= passes[-1].steps.sum()
        return passes

    def _pass_in_lanes(self, phase: int, number: int) -> LanePass:
        assert self.lanes
        is_mixed = self.mixture and self.mixture.amounts[phase]
        drawn = self._draw(phase, number)[0] if is_mixed else None
        if not (plan := self.lanes.plan(drawn, self._seed_of(phase, number)[0])).steps.any():
            raise UsageError(
                "drop_remainder=True leaves no batch, since some lane cannot fill its part of one. "
                "Use smaller batches, or fewer lanes."
            )
        return plan

    def _plan_pass(
        self, phase: int, number: int, drawn_in: int = 0, copies: Array | None = None
    ) -> PlannedPass:
        """Plans a pass, whose `number` counts from the start of that phase of the mixture.

        Random lengths are those of the epoch `drawn_in`, which has had each record `copies` times
        before. This pass is added to that count.
        """
        (records, seed), count = self._draw(phase, number), len(self.planner.schema)
        if self.planner.drawn:
            copies = np.zeros(count, np.int64) if copies is None else copies
            numbers = copies[records] + (occurrences(records) if self.mixture else 0)
            copies += np.bincount(records, minlength=count)
            records, seed = records + count * numbers, seed._replace(draws=(self.seed, drawn_in))
        plan = PlannedPass([])
        if len(records) and self.locality:
            plan = self.locality.plan(self.planner, records, seed)
        elif len(records):
            plan = PlannedPass([self.planner.plan(records, seed)])
        if not plan.steps.any():
            raise UsageError(
                f"From epoch {self._first_epochs[phase]} on, too few records of different groups "
                "come together to fill a batch. Use smaller batches, other weights"
                + (", or a larger shard_window." if self.locality else " or a smaller per_group.")
            )
        for each in plan.plans if self.planner.drawn else ():
            each.occurrences, each.records = np.divmod(each.records, count)
        return plan

    def _draw(self, phase: int, number: int) -> tuple[Array, EpochSeed]:
        seed, passes = self._seed_of(phase, number)
        if self.mixture:
            return self.mixture.draw(seed, passes, self.locality if self.lanes else None), seed
        return np.arange(len(self.planner.schema)), seed

    def _seed_of(self, phase: int, number: int) -> tuple[EpochSeed, list[int]]:
        """A pass's seed, and how many passes came before it in each phase."""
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
            self._passes[phase] = -(-self.steps_per_epoch // int(first.steps.sum()))
        return self._passes[phase]

    @property
    def _first_epochs(self) -> list[int]:
        return self.mixture.first_epochs if self.mixture else [0]

    def _phase_of(self, epoch: int) -> int:
        return self.mixture.phase_of(epoch) if self.mixture else 0


def _optional_int(name: str, value: int | None) -> int | None:
    return None if value is None else require_int(name, value)
