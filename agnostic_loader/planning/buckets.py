"""Batches of similar lengths in a closed set of shapes."""

import dataclasses

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.messages import Message
from agnostic_loader.planning.budget import (
    SHORTER_RECORDS,
    budget_in_rows,
    check_budget,
    format_length,
)
from agnostic_loader.planning.edges import optimal_edges
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner, Policy, round_up
from agnostic_loader.schema.schema import Schema, rescale
from agnostic_loader.settings import Settings

MAX_BUCKETS = 1000


@dataclasses.dataclass(frozen=True, repr=False)
class Buckets(Policy, Settings):
    """At most `count` batch shapes, with lengths chosen to minimise padding.

        al.Buckets(8, seconds=600)
        al.Buckets(8, frames=20_000, row_multiple=jax.device_count())

    Args:
        seconds: the most that rows x padded length of a global batch may be; or give `frames`.
        row_multiple: every batch's rows are a multiple of this.
        length_multiple: every padded length of the measured field is a multiple of this.
        by: the field that is measured; by default the primary one.
    """

    count: int
    _: dataclasses.KW_ONLY
    seconds: float | None = None
    frames: int | None = None
    row_multiple: int = 1
    length_multiple: int = 1
    by: str | None = None

    def __post_init__(self) -> None:
        if require_int("count", self.count) > MAX_BUCKETS:
            raise UsageError(f"count must be at most {MAX_BUCKETS:,}, but is {self.count:,}.")
        require_int("row_multiple", self.row_multiple)
        require_int("length_multiple", self.length_multiple)
        check_budget(self.seconds, self.frames)

    def planner(self, schema: Schema) -> Planner:
        return _BucketPlanner(schema, self)


class _BucketPlanner(Planner):
    """Bucket 0 is the longest."""

    def __init__(self, schema: Schema, policy: Buckets) -> None:
        super().__init__(schema)
        self._by = by = policy.by or schema.primary
        budget = budget_in_rows(schema, by, policy.seconds, policy.frames)
        padded = round_up(np.maximum(schema.varying(by).upper, 1), policy.length_multiple)
        times = f", times row_multiple={policy.row_multiple}," if policy.row_multiple > 1 else ""
        needed = format_length(schema, by, padded.max() * policy.row_multiple)
        schema.refuse(
            padded * policy.row_multiple > budget,
            lambda row: (
                f"its padded length of {format_length(schema, by, padded[row])}{times} exceeds the "
                f"budget of {format_length(schema, by, budget)} for a whole batch"
            ),
            Message(f"Raise the budget to {needed} or more, or use ", SHORTER_RECORDS, "."),
        )
        rising = optimal_edges(padded, policy.count)
        edges = rising[::-1]
        self._bucket = (len(edges) - 1 - np.searchsorted(rising, padded)).astype(np.uint16)
        rows = budget // edges // policy.row_multiple * policy.row_multiple
        self._rows = np.minimum(rows, round_up(len(schema), policy.row_multiple))

        self._widths = {}
        for name, lengths in self.lengths.items():
            widest = np.ones(len(edges), np.int64)
            np.maximum.at(widest, self._bucket, lengths)
            # A batch may be topped up from any shorter bucket, whose tokens can be longer.
            self._widths[name] = np.maximum.accumulate(widest[::-1])[::-1]
            rate, by_rate = schema.fields[name].rate, schema.fields[by].rate
            if rate and by_rate:
                self._widths[name] = np.maximum(self._widths[name], rescale(edges, rate / by_rate))
        self._widths[by] = edges

    @property
    def measured_field(self) -> str:
        return self._by

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        records = epoch.shuffled(records, "records")
        buckets = self._bucket[records]
        records = records[np.argsort(buckets, kind="stable")]
        bucket = self._bucket_of_each_step(buckets)
        rows = self._rows[bucket]
        stops = np.cumsum(rows)
        widths = {name: values[bucket] for name, values in self._widths.items()}
        plan = Plan(records, stops - rows, np.minimum(stops, len(records)), rows, widths)
        if epoch.seed is None:
            return plan.taking(np.argsort(records[plan.starts], kind="stable"))
        return plan.taking(epoch.shuffled(np.arange(len(plan)), "steps"))

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        used = (
            range(len(self._rows)) if mixed else np.unique(self._bucket_of_each_step(self._bucket))
        )
        return [
            BatchShape(
                int(self._rows[bucket]), {n: int(w[bucket]) for n, w in self._widths.items()}
            )
            for bucket in reversed(used)
        ]

    def usual_rows(self) -> Array:
        rows: Array = self._rows[self._bucket_of_each_step(self._bucket)]
        return rows

    def _bucket_of_each_step(self, buckets: Array) -> Array:
        """Each bucket's last batch is topped up from the shorter ones, so only one has filler."""
        steps, taken = [], 0
        ends = np.cumsum(np.bincount(buckets, minlength=len(self._rows)))
        for end, rows in zip(ends.tolist(), self._rows.tolist(), strict=True):
            steps.append(max(0, -(-(end - taken) // rows)))
            taken += steps[-1] * rows
        return np.repeat(np.arange(len(steps)), steps)
