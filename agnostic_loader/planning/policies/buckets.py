"""Batches of similar lengths in a closed set of shapes."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.settings import Settings
from agnostic_loader.errors import UsageError, require_int, require_positive
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.view import View
from agnostic_loader.planning.endless.queues import by_bucket
from agnostic_loader.planning.plan import (
    Arrivals,
    BatchShape,
    EpochSeed,
    LaneRules,
    Plan,
    Planner,
    Policy,
    Turns,
    require_equal_parts,
    round_up,
)
from agnostic_loader.planning.policies.budget import SHORTER_RECORDS, budget_in_rows, format_length
from agnostic_loader.planning.policies.edges import (
    buckets_of,
    choose_corners,
    optimal_edges,
    padded,
)
from agnostic_loader.schema.long_columns import histogram, looked_up, slices
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.schema import rescale
from agnostic_loader.schema.timelines import whole_frames

MAX_BUCKETS = 1000
MAX_FIELDS = 4


class _Pairs(tuple[tuple[tuple[int, ...], int], ...]):
    """The padded lengths and the rows of each given shape."""

    def identity(self) -> str:
        return str({key if len(key) > 1 else key[0]: rows for key, rows in reversed(self)})


@dataclasses.dataclass(frozen=True, repr=False)
class Buckets(Policy, Settings):
    """A batching policy that groups records of similar length into a few fixed shapes.

    Each bucket has one shape, such as (B, T, D), so a compiled model sees at most `count` shapes.
    The lengths T are chosen to minimise padding, and each B is as large as the budgets allow. A
    batch that is short of records is completed with filler rows, which have length 0.

    Give at least one of the budgets `seconds`, `frames`, `cells` and `max_rows`. Each is for the
    global batch, over all ranks, and all that are given apply. Or give `shapes` in place of `count`
    and the budgets.

    Args:
        count: The greatest number of buckets, and so of shapes.
        seconds: The budget for rows times padded length, in seconds of the first field in `by`.
        frames: The same budget in frames of that field, or in samples if it is audio.
        row_multiple: Every batch has a multiple of this many rows. Use the number of devices.
        length_multiple: Every padded length of the first field in `by` is a multiple of this.
        by: The field whose length decides the bucket, or up to four, as in
            `("features", "tokens")`. By default it is the primary field: `features`, or else the
            one with the lowest rate.
        cells: The budget for rows times the product of the padded lengths in `by`, such as the rows
            x frames x tokens on which a transducer's memory depends.
        max_rows: The greatest number of rows in a batch.
        shapes: Each padded length with its rows, as in `{400: 150, 800: 70}`, to be used as they
            are. With several fields in `by`, each key is a tuple of their lengths. A record that
            fits no shape is an error.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> loader = al.Loader(corpus, al.Buckets(3, seconds=20))
        >>> [shapes["features"][0] for shapes in loader.shapes]
        [(20, 96, 80), (14, 138, 80), (10, 182, 80)]
    """

    stored_order = "count seconds frames row_multiple length_multiple by cells max_rows"

    count: int | None = None
    _: dataclasses.KW_ONLY
    seconds: float | None = None
    frames: int | None = None
    row_multiple: int = 1
    length_multiple: int = 1
    by: str | Sequence[str] | None = None
    cells: float | None = None
    max_rows: int | None = None
    shapes: Mapping[Any, int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.by, str | None):
            are_names = isinstance(self.by, Sequence) and all(isinstance(n, str) for n in self.by)
            if not are_names or not 0 < len(self.by) <= MAX_FIELDS:
                raise UsageError(
                    f"by must be a field's name, or a tuple of 1 to {MAX_FIELDS}, not {self.by!r}."
                )
            object.__setattr__(self, "by", tuple(self.by))
        if self.shapes is None:
            self._check_budgets()
        else:
            self._check_shapes(self.shapes)

    def _check_shapes(self, shapes: Any) -> None:
        for option in dataclasses.fields(self):
            if option.name not in ("shapes", "by") and getattr(self, option.name) != option.default:
                raise UsageError(
                    f"shapes= gives the lengths and rows, so it takes no {option.name}."
                )
        pairs = shapes.items() if isinstance(shapes, Mapping) else shapes
        if not isinstance(shapes, Mapping | _Pairs) or not 0 < len(pairs) <= MAX_BUCKETS:
            raise UsageError(
                f"shapes must be a dict of 1 to {MAX_BUCKETS:,} padded lengths with their rows, as "
                f"in {{400: 150, 800: 70}}, not {shapes!r:.80}."
            )
        count, found = len(set(self.by)) if isinstance(self.by, tuple) else 1, []
        for key, rows in pairs:
            if len(lengths := key if isinstance(key, tuple) else (key,)) != count:
                raise UsageError(
                    f"A key of shapes has one length for each field in by={self.by!r}, unlike "
                    f"{key!r}. For two fields, pass as in by=('features', 'tokens')."
                )
            lengths = tuple(require_int("A length in shapes", each) for each in lengths)
            found.append((lengths, require_int(f"The rows of the shape {key!r}", rows)))
        # Largest first. Unlike a dict, this can be hashed and named in a state.
        found.sort(key=lambda pair: (math.prod(pair[0]), pair[0]), reverse=True)
        object.__setattr__(self, "shapes", _Pairs(found))

    def _check_budgets(self) -> None:
        if self.count is None:
            raise UsageError("Buckets needs a count, as in Buckets(8, seconds=600), or shapes=.")
        if require_int("count", self.count) > MAX_BUCKETS:
            raise UsageError(f"count must be at most {MAX_BUCKETS:,}, but is {self.count:,}.")
        require_int("row_multiple", self.row_multiple)
        require_int("length_multiple", self.length_multiple)
        budgets = {name: getattr(self, name) for name in ("seconds", "frames", "cells", "max_rows")}
        if not (given := [name for name, value in budgets.items() if value is not None]):
            raise UsageError("Buckets needs a budget: seconds=, frames=, cells= or max_rows=.")
        for name in given:  # 2e6 is the usual way to write a number of cells.
            require = require_int if name in ("frames", "max_rows") else require_positive
            require(name, budgets[name])
        if self.max_rows is not None and self.max_rows < self.row_multiple:
            raise UsageError(f"max_rows={self.max_rows} is below row_multiple={self.row_multiple}.")

    def planner(self, view: View, lanes: int | None = None, *, endless: bool = False) -> Planner:
        return _BucketPlanner(view, self, lanes, endless)


class _BucketPlanner(Planner):
    """Bucket 0 is the largest, and none is covered by a later one."""

    _bucket: Array
    _rows: Array

    def __init__(self, view: View, policy: Buckets, lanes: int | None, endless: bool) -> None:
        super().__init__(view, lanes, endless=endless)
        by = policy.by or self.schema.primary
        self._policy, self._names = policy, [by] if isinstance(by, str) else list(by)
        lengths = {name: self.schema.varying(name).upper for name in self._names}
        # The last of these has every field's bound, which the largest shape must cover.
        self._sampled = self.lengths
        if self.drawn:
            drawn = self.sample()[1].items()
            self._sampled = {n: np.append(own, self.lengths[n].max()) for n, own in drawn}
        if isinstance(policy.shapes, _Pairs):
            edges, self._bucket, self._rows = self._given(policy.shapes, lengths, lanes or 1)
        else:
            edges, self._bucket, self._rows = self._chosen(lengths, lanes or 1)
        corners = np.array(list(edges.values())).T
        self._covers = np.triu((corners[:, None] >= corners).all(axis=2))
        """Whether the records of one bucket (the column) fit the shape of another (the row)."""
        self._widths = {name: self._widths_of(name, edges) for name in self.lengths}
        self.edges = edges | {name: self._widths[name] for name in self.drawn}

    def _given(
        self, shapes: _Pairs, lengths: dict[str, Array], lanes: int
    ) -> tuple[dict[str, Array], Array, Array]:
        """The edges, the bucket of each sampled record, and each bucket's rows."""
        corners, rows = map(np.array, zip(*shapes, strict=True))
        for each in rows.tolist():
            require_equal_parts("rows", each, lanes)
        edges = dict(zip(lengths, corners.T, strict=True))
        buckets = buckets_of(lengths, edges)
        self.schema.refuse(
            np.any([own > edges[name][buckets] for name, own in lengths.items()], axis=0),
            lambda row: (
                "no shape of shapes= has room for its "
                + " and ".join(
                    format_length(self.schema, n, own[row]) for n, own in lengths.items()
                )
            ),
            Message("Add a larger shape, or use ", SHORTER_RECORDS, "."),
        )
        return edges, buckets_of(self._sampled, edges) if self.drawn else buckets, rows

    def _chosen(
        self, bounds: dict[str, Array], lanes: int
    ) -> tuple[dict[str, Array], Array, Array]:
        """As `_given`, for the shapes that pad least within the budgets."""
        policy, lengths = self._policy, self._sampled
        assert policy.count
        powers, first = collections.Counter(self._names), self._names[0]
        multiples = dict.fromkeys(powers, 1) | {first: policy.length_multiple}
        longest = {n: int(padded(bounds[n].max(), multiples[n])) for n in powers}
        self._row_multiple = multiple = math.lcm(policy.row_multiple, lanes)
        causes = {"row_multiple": policy.row_multiple, "lanes": lanes}
        self._cause = " and ".join(f"{name}={n}" for name, n in causes.items() if n > 1)
        if policy.max_rows is not None and policy.max_rows < multiple:
            raise UsageError(f"max_rows={policy.max_rows} is too few for {self._cause}.")
        most_frames = self._most_frames(longest[first])
        self._require_room_for_cells(longest)

        if len(powers) > 1:
            exponents = list(powers.values()) if policy.cells else None
            widths = [padded(lengths[name], multiples[name]) for name in powers]
            corners, buckets = choose_corners(widths, policy.count, exponents)
        else:
            rising = optimal_edges(
                lengths[first], policy.count, powers[first], policy.length_multiple
            )
            corners = rising[::-1, None]
            buckets = looked_up(
                lambda n: len(rising) - 1 - rising.searchsorted(n), lengths[first], np.uint16
            )
        edges = dict(zip(powers, corners.T, strict=True))

        limits = [np.full(len(corners), round_up(len(self.schema), multiple))]
        if most_frames is not None:
            limits.append(most_frames // edges[first])
        if policy.cells:
            cells = math.prod(edges[name].astype(object) for name in self._names)
            limits.append(np.minimum(int(policy.cells) // cells, limits[0]).astype(np.int64))
        if policy.max_rows:
            limits.append(limits[0].clip(0, min(policy.max_rows, 2**62)))
        return edges, buckets, np.min(limits, axis=0) // multiple * multiple

    @property
    def measured_field(self) -> str:
        return self._names[0]

    @property
    def cell_fields(self) -> list[str]:
        is_chosen = len(self._names) > 1 or self._policy.cells
        return self._names if is_chosen else super().cell_fields

    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        records = epoch.shuffled(records, "records")
        if self.drawn:
            buckets = buckets_of(self.lengths_in(epoch, records), self.edges).astype(np.uint16)
        else:
            buckets = self._bucket[records]
        records = records[np.argsort(buckets, kind="stable")]
        bucket, counts, (firsts, ends) = self._steps(buckets)
        if not np.array_equal(firsts[1:], ends[:-1]):
            records = records[ranges_joined(firsts, ends)[0]]
        plan = self._plan_of(records, bucket, counts)
        if epoch.seed is None:
            return plan.taking(np.argsort(records[plan.starts] % len(self.schema), kind="stable"))
        return plan.taking(epoch.shuffled(np.arange(len(plan)), "steps"))

    def in_turn(self, arrivals: Arrivals, steps: int) -> Turns:
        buckets = buckets_of(arrivals.lengths, self.edges)
        taken, bucket = by_bucket(arrivals, buckets, self._rows, self._covers, steps)
        return Turns(self._plan_of(taken, bucket, self._rows[bucket]))

    def queue_room(self) -> int:
        return int(self._rows.sum())

    def _plan_of(self, records: Array, buckets: Array, counts: Array) -> Plan:
        stops = np.cumsum(counts)
        widths = {name: values[buckets] for name, values in self._widths.items()}
        return Plan(records, stops - counts, stops, self._rows[buckets], widths)

    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        used = range(len(self._rows)) if mixed or self.drawn else np.unique(self._usual_steps)
        return [
            BatchShape(
                int(self._rows[bucket]), {n: int(w[bucket]) for n, w in self._widths.items()}
            )
            for bucket in reversed(used)
        ]

    def usual_rows(self) -> Array:
        rows: Array = self._rows[self._usual_steps]
        return rows

    def lane_rules(self) -> LaneRules:
        return LaneRules(self._rows, self._widths, self._bucket, self._covers)

    @forks.cached_property
    def _usual_steps(self) -> Array:
        """The bucket of each step in a pass over all records."""
        return self._steps(self._bucket)[0]

    def _steps(self, buckets: Array) -> tuple[Array, Array, Array]:
        """Each step's bucket and its number of records; and (2, n) ranges that hold those in turn.

        The ranges count among the records as sorted by bucket. A bucket's last batch is topped up
        from the next buckets that fit it, so over one length only one batch has filler.
        """
        left = np.zeros(len(self._rows), np.int64)
        np.put(left, *histogram(buckets))
        ends, ranges, totals = left.cumsum(), [], np.zeros_like(left)
        for bucket, rows in enumerate(self._rows.tolist()):
            room = round_up(left.item(bucket), rows)
            for other in np.flatnonzero(self._covers[bucket] & (left > 0)).tolist():
                if not (taken := min(room - totals.item(bucket), left.item(other))):
                    break
                ranges.append((ends[other] - left[other], ends[other] - left[other] + taken))
                left[other] -= taken
                totals[bucket] += taken
        numbers, of_steps = ranges_joined(np.zeros_like(totals), -(-totals // self._rows))
        rows = self._rows[of_steps]
        return of_steps, np.minimum(rows, totals[of_steps] - numbers * rows), np.array(ranges).T

    def _widths_of(self, name: str, edges: dict[str, Array]) -> Array:
        if name in edges:
            return edges[name]
        widest, lengths = np.ones(len(self._rows), np.int64), self.lengths[name]
        # A record moves to a larger shape if a random length is too long, provided there is one.
        may_move = name in self.drawn and (self._policy.shapes is None or len(edges) == 1)
        if self.drawn and not may_move:
            for bucket in range(len(widest)):
                fits = [self.schema.fields[n].lower <= own[bucket] for n, own in edges.items()]
                widest[bucket] = lengths.max(initial=1, where=np.all(fits, axis=0))
        else:
            for some in slices(len(self._bucket)):
                np.maximum.at(widest, self._bucket[some].astype(np.intp), self._sampled[name][some])
        # A batch may be topped up from other buckets, whose tokens can be longer.
        widths: Array = (self._covers * widest).max(axis=1)
        fields, own = self.schema.fields, self._sampled[name]
        for by in (by for by in edges if name in self.schema.aligned_with(by)):
            # The field lasts as long as the one that is measured, less what framing takes off.
            ratio, other = (fields[name].rate or 1) / (fields[by].rate or 1), self._sampled[by]
            offset = max((own[some] - ratio * other[some]).max() for some in slices(len(own)))
            framed = whole_frames(edges[by] * ratio + offset, 1)
            widths = np.maximum(widths, np.minimum(rescale(edges[by], ratio), framed))
        return widths

    def _most_frames(self, longest: int) -> int | None:
        """The budget in rows of the first field. It refuses a record that does not fit."""
        policy, schema, by = self._policy, self.schema, self._names[0]
        budgets = [policy.frames] if policy.frames else []
        budgets += [budget_in_rows(schema, by, policy.seconds, None)] if policy.seconds else []
        if not budgets:
            return None
        budget, multiple = min(budgets), self._row_multiple
        if longest * multiple <= budget:
            return budget
        times = f", times {self._cause}," if multiple > 1 else ""
        needed = format_length(schema, by, longest * multiple)
        widths = padded(self.lengths[by], policy.length_multiple)
        schema.refuse(
            widths * multiple > budget,
            lambda row: (
                f"its padded length of {format_length(schema, by, widths[row])}{times} exceeds the "
                f"budget of {format_length(schema, by, budget)} for a whole batch"
            ),
            Message(f"Raise the budget to {needed} or more, or use ", SHORTER_RECORDS, "."),
        )
        return budget

    def _require_room_for_cells(self, longest: dict[str, int]) -> None:
        needed = math.prod(longest[name] for name in self._names) * self._row_multiple
        if self._policy.cells and needed > self._policy.cells:
            lengths = " and ".join(
                f"{self.schema.where(int(self.lengths[n].argmax()))} has {rows:,} rows of {n!r}"
                for n, rows in longest.items()
            )
            raise UsageError(
                Message(
                    f"cells={int(self._policy.cells):,} leaves no room for "
                    f"{self._row_multiple} row(s) of the largest shape: {lengths}. Raise it "
                    f"to {needed:,} or more, or use ",
                    SHORTER_RECORDS,
                    ".",
                )
            )
