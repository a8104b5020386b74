"""The schedule of an endless run, whose epochs only cut one stream into parts."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import hashes
from agnostic_loader.errors import UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.view import View
from agnostic_loader.planning.endless.saved import restored, saved
from agnostic_loader.planning.endless.sources import Source
from agnostic_loader.planning.endless.stream import Rules, Stream
from agnostic_loader.planning.epoch import Epoch, Recent
from agnostic_loader.planning.mixing import Mixture, microseconds
from agnostic_loader.planning.plan import BatchShape, Plan, Policy, Step
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.schema.groups import group_rows, occurrences
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.urls import name_of

NO_END = 2**60
"""The steps of epoch 0, if nothing cuts the stream."""

_PATIENCE = 32
"""In times the records that all queues hold when they are full."""
_WINDOW_RECORDS, _MOST_WINDOW_STEPS = 2**15, 512
_FEWEST_STEPS_SUMMARISED = 200
_MOST_STEPS_SUMMARISED = 2000
_LEAST_SHARDS_SPREAD = 1 / 64


class EndlessSchedule(Schedule):
    is_endless = True

    def __init__(self, view: View, policy: Policy, mixture: Mixture | None, **options: Any) -> None:
        _refuse_what_needs_epochs(policy, mixture, options)
        super().__init__(view, policy, mixture, **options)
        self._view, self._balance = view, getattr(policy, "balance", None)
        self._resumed: Stream | None = None
        self._shards = Recent[tuple[int, int], Array](4)

    def epoch(self, number: int) -> Epoch:
        if number and not self.steps_per_epoch:
            raise UsageError(
                f"There is no epoch {number}: this loader is endless, so epoch 0 never ends. ",
                Option("steps_per_epoch"),
                " cuts it into epochs.",
            )
        return _Part(self, self._step_of(number, 0), self.steps_per_epoch or NO_END)

    def shapes(self) -> list[BatchShape]:
        return self.planner.shapes(mixed=True)

    def notes(self, plans: list[Plan]) -> list[str]:
        size = self.locality and self.locality.size
        return [f"each source mixes about {size:,} shard(s) at a time"] if size else []

    def prepare(self, number: int) -> None:
        """Does nothing, since a window is quick to plan."""

    @property
    def windows_held(self) -> int:  # type: ignore[override]
        return 3 * len(self.sources)  # The number of a source's shards in use varies by chance.

    def weights(self, epoch: int) -> str:
        """The shares in that epoch, as a state spells them."""
        phase, mixture = self._phase_of(epoch), self.mixture
        if not mixture or not mixture.shares[phase]:
            return "equal" if self._balance else "by size"
        pairs = zip(self.sources, self._rules.shares[phase], strict=True)
        shares = ", ".join(f"{source.name}: {share:.12g}" for source, share in pairs)
        return f"{shares} of the {'seconds' if mixture.varies_in_records else 'records'}"

    def position(self, epoch: int, step: int) -> dict[str, Any]:
        number = self._step_of(epoch, step)
        return saved(self.stream_of(number), number)

    def resumed(
        self, epoch: int, step: int, position: Any, names: Sequence[str], *, has_changed: bool
    ) -> tuple["EndlessSchedule", list[str]]:
        """This schedule, going on at that step from a position, and what `restored` notes."""
        first = self._step_of(epoch, step)
        stream, notes = restored(
            self._rules, first, position, sorted(names), has_changed=has_changed
        )
        return self._with(stream), notes

    def resumed_at(self, epoch: int, step: int) -> "EndlessSchedule":
        """This resumed schedule, for a framework that counts the steps so far in another way."""
        stream = self.stream_of(self.first_step)
        return self._with(
            Stream(stream.rules, self._step_of(epoch, step), stream.start, stream.spreads)
        )

    def _with(self, stream: Stream) -> "EndlessSchedule":
        _ = self._stream  # The copy shares it.
        changed = copy.copy(self)
        changed._resumed, changed._shards = stream, copy.copy(self._shards)
        return changed

    @property
    def first_step(self) -> int:
        """The step at which the run was resumed. Earlier ones are those of an unchanged run."""
        return self._resumed.first if self._resumed else 0

    def stream_of(self, step: int) -> Stream:
        return self._resumed if self._resumed and step >= self._resumed.first else self._stream

    def shards_of(self, steps: range) -> Array:
        """The shards that those steps read, as `Pass.files` gives them."""

        def find() -> Array:
            assert self.locality
            found = (self.step(number) for number in steps)
            records = np.concatenate([plan.records[step.members] for plan, step in found])
            return np.unique(self.locality.codes[records])

        return self._shards.get((steps.start, steps.stop), find)

    def step(self, number: int) -> tuple[Plan, Step]:
        window = self.stream_of(number).window(number)
        return window.plan, window.plan[number - window.first]

    @forks.cached_property
    def sources(self) -> list[Source]:
        """In the order of their names, so that the order in `concat` does not matter."""
        schema = self.planner.schema
        if self.mixture:
            names, rows = self.mixture.names, self.mixture.rows
        elif self._balance or (self._view.structure.sources and "source" in schema.columns):
            names, rows = group_rows(schema.column(self._balance or "source"))
        else:
            names, rows = [""], [np.arange(len(schema))]
        keys = schema.ids.hashes
        keys = _told_apart(keys) if self._view.structure.ids_may_repeat else keys
        amounts = None
        if self.mixture and self.mixture.varies_in_records:
            amounts = microseconds(schema, is_typical=True)
        found = [
            Source(str(name), self.seed, own, keys, self.shard_hashes, amounts, self._spread(own))
            for name, own in zip(names, rows, strict=True)
        ]
        return sorted(found, key=lambda source: source.name)

    def shard_hashes(self, records: Array) -> Array | None:
        """A hash of the name of each record's file. Its folder is left out, and may change."""
        if (files := self.planner.schema.record_files) is None:
            return None
        used, codes = np.unique(files.codes[records], return_inverse=True)
        names = Strings.of(map(name_of, files.paths.take(used)))
        keys: Array = _told_apart(hashes("shards", names.arrow()))[codes]
        return keys

    @forks.cached_property
    def shard_window_records(self) -> int:
        """About how many records arrive while all sources go through a window of shards."""
        assert self.locality
        size = len(self.planner.schema) // len(self.locality.shards)
        return size * self.locality.size * len(self.sources)

    def _spread(self, records: Array) -> float:
        if not self.locality:
            return 1.0
        if (shards := len(np.unique(self.locality.codes[records]))) <= self.locality.size:
            return 1.0
        others = max(self.locality.size - 1, _LEAST_SHARDS_SPREAD)
        return others / (shards + others)

    @forks.cached_property
    def _rules(self) -> Rules:
        planner, mixture, sources = self.planner, self.mixture, self.sources
        own_sizes = [1.0 if self._balance else float(source.total) for source in sources]
        shares = []
        for given in mixture.shares if mixture else [None]:
            weights = own_sizes
            if mixture and given:
                by_name = dict(zip(map(str, mixture.names), given, strict=True))
                weights = [by_name[source.name] for source in sources]
            total = math.fsum(weights)
            shares.append([weight / total for weight in weights])
        room, usual = planner.queue_room(), planner.usual_records
        patience = min(_PATIENCE * room, len(planner.schema))
        if self.locality:  # A record that waits keeps its shard in use.
            patience = min(patience, max(self.shard_window_records, 2 * room))
        steps = min(max(_WINDOW_RECORDS, room) // usual + 1, _MOST_WINDOW_STEPS)
        firsts = [self._step_of(epoch, 0) for epoch in self._first_epochs]
        return Rules(
            sources, planner, self.seed, firsts, shares, patience, steps, bool(self._balance)
        )

    @forks.cached_property
    def _stream(self) -> Stream:
        return Stream.from_the_start(self._rules)

    def _step_of(self, epoch: int, step: int) -> int:
        return epoch * (self.steps_per_epoch or 0) + step


class _Part(Epoch):
    """Some steps of the stream. Its windows are those in which shards are fetched."""

    def __init__(self, schedule: EndlessSchedule, first: int, count: int) -> None:
        self._schedule, self._first, self._count = schedule, first, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> tuple[Plan, Step]:
        return self._schedule.step(self._first + number)

    @property
    def plans(self) -> Iterator[Plan]:
        """The plans of all steps; or if they have no end, of enough to show the usual figures."""
        schedule, step, count = self._schedule, self._first, self._count
        if count == NO_END:
            count = -(-len(schedule.planner.schema) // schedule.planner.usual_records)
            count = min(max(count, _FEWEST_STEPS_SUMMARISED), _MOST_STEPS_SUMMARISED)
        while (left := self._first + count - step) > 0:
            plan, first = schedule.step(step)
            yield (plan := plan.taking(np.arange(first.number, len(plan))[:left]))
            step += len(plan)

    def window_of(self, step: int) -> int:
        return step // self._window_steps

    def steps_of(self, window: int) -> range:
        return range(window * self._window_steps, (window + 1) * self._window_steps)

    def files(self, window: int, lanes: Array) -> Array:
        steps, schedule = self.steps_of(window), self._schedule
        stop = self._first + steps.stop
        start = max(self._first + steps.start, schedule.first_step)
        return schedule.shards_of(range(start, stop)) if start < stop else np.empty(0, int)

    @property
    def _window_steps(self) -> int:
        schedule = self._schedule
        steps = schedule.shard_window_records // 2 // schedule.planner.usual_records
        return min(steps + 1, _MOST_WINDOW_STEPS)


def _told_apart(keys: Array) -> Array:
    distinct: Array = keys + occurrences(keys).astype(np.uint64)
    return distinct


def _refuse_what_needs_epochs(
    policy: Policy, mixture: Mixture | None, options: Mapping[str, Any]
) -> None:
    is_given = {
        "TokenStream": isinstance(policy, TokenStream),
        "lanes=": options["lanes"] is not None,
        "shortest_first=": options["shortest_first"],
        "shuffle=False": not options["shuffle"],
        "reshuffle=False": not options["reshuffle"],
        "balance= and by_length= together": getattr(policy, "balance", None)
        and getattr(policy, "by_length", False),
    }
    if given := [name for name, value in is_given.items() if value]:
        raise UsageError(f"endless=True cannot be combined with {given[0]}.")
    if mixture and len(mixture.first_epochs) > 1 and options["steps_per_epoch"] is None:
        raise UsageError(
            "weight_schedule= counts epochs, so with endless=True it needs ",
            Option("steps_per_epoch"),
            ".",
        )
