"""Which records an epoch takes from each source of a concatenation."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import UsageError, require_one, require_positive
from agnostic_loader.execution.view import View
from agnostic_loader.planning.plan import EpochSeed
from agnostic_loader.schema.groups import group_rows

Weights = Mapping[Any, float] | Sequence[float]


class Mixture:
    """An epoch has as many records as the corpus, shared among the sources by weight."""

    def __init__(self, view: View, weights: Weights | None, temperature: float | None) -> None:
        schema, self._given_order = view.schema, view.structure.sources
        require_one(weights=weights, temperature=temperature)
        if "source" not in schema.columns:
            raise UsageError("weights= and temperature= mix the sources of al.concat([...]).")
        self.names, self.rows = group_rows(schema.columns["source"])
        if weights is None:
            exponent = 1 / require_positive("temperature", temperature)
            largest = max(map(len, self.rows))
            # Rounding keeps the last bits of `**`, which differ by machine, out of the plan.
            shares = [float(f"{(len(rows) / largest) ** exponent:.12g}") for rows in self.rows]
        else:
            shares = self._in_order(weights)
        self.counts = _apportion(len(schema), shares)
        for name, share, count in zip(self.names, shares, self.counts, strict=True):
            if share and not count:
                raise UsageError(
                    f"The source {name!r} would get none of an epoch's {len(schema):,} records. "
                    "Raise its weight, or set it to 0."
                )

    def draw(self, epoch: EpochSeed) -> Array:
        parts = [
            epoch.window(rows, count, "source", number)
            for number, (rows, count) in enumerate(zip(self.rows, self.counts, strict=True))
        ]
        # Evenly interleaved, so that the sources are mixed even when nothing is shuffled.
        progress = np.concatenate(
            [(np.arange(count) + 0.5) / max(count, 1) for count in self.counts]
        )
        records = np.concatenate(parts)
        return records if epoch.seed is not None else records[np.argsort(progress, kind="stable")]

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
