"""An epoch's steps, as a lazy sequence of windows that each have a `Plan`.

A *pass* goes over the records once, and an epoch is one pass unless `steps_per_epoch` asks for
more. A shuffled pass is one window. With `shard_window` it has one for each few shards, and with
lanes one for each round, which is planned only when one of its steps is wanted.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.plan import Plan, Step

K = TypeVar("K")
V = TypeVar("V")

_WINDOWS_KEPT = 4


class Pass(Protocol):
    @property
    def steps(self) -> Array:
        """The number of steps in each window. Some may have none."""

    def plan(self, window: int, /) -> Plan: ...

    def files(self, window: int, lanes: Array, /) -> Array:
        """The shards that those lanes read, as positions in the schema's `record_files.paths`."""


class PlannedPass(NamedTuple):
    """A pass whose windows are all planned at once, since only that tells their steps."""

    plans: list[Plan]
    shards: Sequence[Array] = ()

    @property
    def steps(self) -> Array:
        return np.array(list(map(len, self.plans)), np.int64)

    def plan(self, window: int) -> Plan:
        return self.plans[window]

    def files(self, window: int, lanes: Array) -> Array:
        return self.shards[window]


class Epoch:
    """The steps of `passes`, up to `most_steps`. `sort_by` sorts each window by a field's width."""

    def __init__(self, passes: Sequence[Pass], most_steps: int | None, sort_by: str | None) -> None:
        self.passes, self._sort_by = passes, sort_by
        windows = [(each, number) for each in passes for number in range(len(each.steps))]
        ends = np.concatenate([each.steps for each in passes]).cumsum().clip(0, most_steps)
        (used,) = np.diff(ends, prepend=0).nonzero()
        self._windows = [windows[number] for number in used.tolist()]
        self._starts: list[int] = [0, *ends[used].tolist()]
        self._plans = Recent[int, Plan](_WINDOWS_KEPT)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> tuple[Plan, Step]:
        plan = self._plan(window := self.window_of(number))
        return plan, plan[number - self._starts[window]]

    @property
    def plans(self) -> Iterator[Plan]:
        return map(self._plan, range(len(self._windows)))

    def window_of(self, step: int) -> int:
        return bisect.bisect_right(self._starts, step) - 1

    def steps_of(self, window: int) -> range:
        return range(*self._starts[window : window + 2])

    def files(self, window: int, lanes: Array) -> Array:
        """The shards that those lanes read in a window; none if there is no such window."""
        if not 0 <= window < len(self._windows):
            return np.empty(0, int)
        owner, number = self._windows[window]
        return owner.files(number, lanes)

    def _plan(self, window: int) -> Plan:
        return self._plans.get(window, lambda: self._make_plan(window))

    def _make_plan(self, window: int) -> Plan:
        owner, number = self._windows[window]
        plan, steps = owner.plan(number), len(self.steps_of(window))
        if self._sort_by:
            return plan.taking(np.argsort(plan.widths[self._sort_by][:steps], kind="stable"))
        return plan if steps == len(plan) else plan.taking(np.arange(steps))


class Planned(NamedTuple):
    epoch: int
    plan: Plan
    step: Step
    steps: Epoch | None = None
    """The epoch's steps, among which this is `number`. A step for warming up is not among them."""
    number: int = 0


class Recent(Generic[K, V]):
    """The last few plans, each made once however many threads ask for it."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, forks.Lock()
        self._values: dict[K, V] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._size,)

    def get(self, key: K, make: Callable[[], V]) -> V:
        if (value := self._values.get(key)) is None:  # Reading a finished plan needs no lock.
            with self._lock:
                if (value := self._values.get(key)) is None:
                    while len(self._values) >= self._size:
                        del self._values[next(iter(self._values))]
                    value = self._values[key] = make()
        return value
