"""Which records an epoch takes from each source of a concatenation."""

import bisect
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError, require_int, require_one, require_positive
from agnostic_loader.execution.view import View
from agnostic_loader.planning.locality import Locality
from agnostic_loader.planning.plan import EpochSeed
from agnostic_loader.schema.groups import group_rows
from agnostic_loader.schema.schema import Schema

Weights = Mapping[Any, float] | Sequence[float]

_MICROSECONDS = 10**6


class Mixture:
    """A pass has as many records, or seconds, as the corpus, shared among the sources by weight.

    A *phase* is a run of epochs with the same weights. An *amount* is of records, or by
    `weigh="seconds"` of microseconds.
    """

    def __init__(
        self,
        view: View,
        weights: Weights | None,
        temperature: float | None,
        weigh: str,
        schedule: Mapping[int, Weights],
        *,
        endless: bool,
    ) -> None:
        schema, self._given_order = view.schema, view.structure.sources
        if "source" not in schema.columns:
            raise UsageError(
                "weights=, temperature= and weight_schedule= mix the sources of al.concat([...])."
            )
        self.names, self.rows = group_rows(schema.columns["source"])
        self._durations = microseconds(schema) if weigh == "seconds" else None
        self._sizes = [
            len(rows) if self._durations is None else int(self._durations[rows].sum())
            for rows in self.rows
        ]
        phases: dict[int, list[float] | None] = {0: None}
        if weights is not None or temperature is not None:
            require_one(weights=weights, temperature=temperature)
            if 0 in schedule:
                raise UsageError("weight_schedule has epoch 0, so give no weights or temperature.")
            shares = self._tempered(temperature) if weights is None else self._in_order(weights)
            phases[0] = self._checked(shares, endless)
        for epoch, each in schedule.items():
            first = require_int("An epoch of weight_schedule", epoch, 0)
            try:
                phases[first] = self._checked(self._in_order(each), endless)
            except UsageError as error:
                raise UsageError(f"In weight_schedule, at epoch {first}: {error}") from None
        self.first_epochs = sorted(phases)
        self.shares = [phases[epoch] for epoch in self.first_epochs]
        """The weights of each phase, in the order of `names`; None where none are given."""
        self.amounts = [_apportion(sum(self._sizes), s) if s else None for s in self.shares]
        """What a pass of each phase takes from each source; None for every record once."""

    @property
    def varies_in_records(self) -> bool:
        return self._durations is not None

    def phase_of(self, epoch: int) -> int:
        return bisect.bisect_right(self.first_epochs, epoch) - 1

    def identity(self, epoch: int) -> str | None:
        """How a state spells the weights up to that epoch. Later ones may still change."""
        texts = [
            (f"from epoch {first}: " if first else "") + " ".join(map(str, amounts))
            for first, amounts in zip(self.first_epochs, self.amounts, strict=True)
            if amounts and first <= epoch
        ]
        unit = " microseconds" if self.varies_in_records else ""
        return "; ".join(texts) + unit if texts else None

    def draw(self, epoch: EpochSeed, passes: Sequence[int], by_shard: Locality | None) -> Array:
        """The records of one pass. `passes` is how many came before, in each phase up to its own.

        With `by_shard`, a source gives shard after shard, so that one pass needs few of its shards.
        """
        if (amounts := self.amounts[len(passes) - 1]) is None:
            return np.arange(sum(map(len, self.rows)))
        before = [(own, n) for own, n in zip(self.amounts, passes, strict=False) if own]
        parts = []
        for number, (rows, amount) in enumerate(zip(self.rows, amounts, strict=True)):
            cycle = epoch.cycle(rows, "source", number)
            cycle = by_shard.in_shard_order(cycle, epoch) if by_shard else cycle
            start = sum(own[number] * count for own, count in before) % self._sizes[number]
            first, stop = (self._records_before(cycle, each) for each in (start, start + amount))
            parts.append(cycle[np.arange(first, stop) % len(cycle)])
        # Evenly interleaved, so that the sources are mixed even when nothing is shuffled.
        progress = np.concatenate([(np.arange(len(p)) + 0.5) / max(len(p), 1) for p in parts])
        records = np.concatenate(parts)
        return records if epoch.seed is not None else records[np.argsort(progress, kind="stable")]

    def _records_before(self, cycle: Array, amount: int) -> int:
        """How many records of the endless `cycle` start before `amount` is used up."""
        if self._durations is None:
            return amount
        ends = self._durations[cycle].cumsum()
        rounds, rest = divmod(amount, int(ends[-1]))
        return rounds * len(cycle) + int((ends - self._durations[cycle]).searchsorted(rest))

    def _tempered(self, temperature: float | None) -> list[float]:
        exponent, largest = 1 / require_positive("temperature", temperature), max(self._sizes)
        # Rounding keeps the last bits of `**`, which differ by machine, out of the plan.
        return [float(f"{(size / largest) ** exponent:.12g}") for size in self._sizes]

    def _checked(self, shares: list[float], endless: bool) -> list[float]:
        amounts = _apportion(sum(self._sizes), shares)
        for name, share, amount in zip(self.names, shares, amounts, strict=True):
            if share and not amount and not endless:
                raise UsageError(
                    f"The source {name!r} would get none of an epoch's "
                    f"{sum(map(len, self.rows)):,} records. Raise its weight, or set it to 0."
                )
        return shares

    def _in_order(self, weights: Weights) -> list[float]:
        if not isinstance(weights, Mapping):
            if np.shape(weights) != (len(self.names),):
                raise UsageError(
                    f"weights needs one number for each of the sources {self.names}, "
                    f"but is {weights!r}. For a temperature, pass temperature=."
                )
            in_order = [name for name in self._given_order if name in self.names]
            names = in_order if len(in_order) == len(self.names) else self.names
            weights = dict(zip(names, weights, strict=True))
        if set(weights) != set(self.names):
            raise UsageError(f"weights names {list(weights)}, but the sources are {self.names}.")
        shares = [
            0.0
            if weights[name] == 0
            else require_positive(f"The weight of {name!r}", weights[name])
            for name in self.names
        ]
        if not any(shares):
            raise UsageError("At least one weight must be above 0.")
        return shares


def _apportion(total: int, shares: list[float]) -> list[int]:
    """Whole numbers in proportion to `shares` that add up to `total`, by largest remainder."""
    exact = [Fraction(share) for share in shares]
    whole = sum(exact)
    quotas = [share * total / whole for share in exact]
    counts = [int(quota) for quota in quotas]
    by_remainder = sorted(range(len(counts)), key=lambda n: counts[n] - quotas[n])
    for number in by_remainder[: total - sum(counts)]:
        counts[number] += 1
    return counts


def microseconds(schema: Schema, *, is_typical: bool = False) -> Array:
    """Each record's greatest duration, or the mean of its least and its greatest."""
    if (field := schema.varying().duration).rate is None:
        raise UsageError(
            f"weigh='seconds' needs a field with a rate, but {schema.primary!r} has none."
        )
    schema.refuse(
        schema.varying().absent,
        lambda _: f"it may have no {schema.primary!r}, and so no seconds to weigh",
        "Weigh the sources by records.",
    )
    rows = (field.lower + field.upper) / 2 if is_typical else field.upper
    durations: Array = np.rint(rows * _MICROSECONDS / field.rate).astype(np.int64).clip(1)
    return durations
