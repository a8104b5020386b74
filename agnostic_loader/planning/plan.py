"""What every batching policy provides. Plans use lengths alone, and integers alone."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import derive, permutation
from agnostic_loader.errors import UsageError
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.pipeline import drawn_lengths
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.schema.long_columns import spread
from agnostic_loader.schema.ragged import ranges_joined

PLAN_VERSION = 1
_SAMPLED_RECORDS = 2**15


class EpochSeed(NamedTuple):
    """The source of every shuffle in one pass over the records, which is usually an epoch."""

    seed: int | None
    """The loader's seed, or None if nothing is shuffled."""
    number: int
    """Counts the passes from the start of the run."""
    draws: tuple[int, int] | None = None
    """The seed and the epoch of the records' random draws, where lengths are planned as drawn."""

    def key(self, *purpose: int | str) -> int | None:
        return None if self.seed is None else derive("plan", self.seed, self.number, *purpose)

    def shuffled(self, values: Array, *purpose: int | str) -> Array:
        return values[permutation(self.key(*purpose), len(values))]

    def of_window(self, number: int) -> "EpochSeed":
        """The seed of the shuffles within one window of shards."""
        if self.seed is None:
            return self
        return self._replace(seed=derive("window", self.seed, number))

    def cycle(self, values: Array, *purpose: int | str) -> Array:
        """`values` in one shuffled order, which is the same for all passes."""
        return EpochSeed(self.seed, -1).shuffled(values, *purpose)

    def window(self, values: Array, size: int, *purpose: int | str) -> Array:
        """`size` of `values`, going on where the last pass stopped and cycling at the end."""
        cycle = self.cycle(values, *purpose)
        return cycle[(self.number * size % len(cycle) + np.arange(size)) % len(cycle)]


class BatchShape(NamedTuple):
    """The sizes of a global batch."""

    rows: Any
    widths: dict[str, Any]
    """The padded length of each field that varies. A size is None if it is not known in advance."""
    segments: int | None = None
    """For packed batches: the most records in a row."""


class Step(NamedTuple):
    shape: BatchShape
    members: slice
    """Which of the plan's `records` the step holds."""
    number: int


class Placement(NamedTuple):
    """Which records go where in one rank's part of a batch, row after row."""

    members: Array
    """Each record's position in the plan's `records`."""
    batch_rows: Array
    """Each record's row in the rank's batch. The records of a row follow each other."""
    slots: Array
    """Each record's place in an array of per-record values, such as `index`, once it is flat."""
    global_count: int
    """The records of the step on all ranks together, or with `mean_over` their total length."""
    offsets: Array | None = None
    """For a token stream: where each record starts in its row; below 0 if it began earlier."""
    row_lengths: Array | None = None
    """For a token stream: the tokens of each row, which are 0 for filler."""


@dataclasses.dataclass
class Plan:
    """The steps of one window of an epoch. Step i holds `records[starts[i] : stops[i]]`."""

    records: Array
    starts: Array
    stops: Array
    rows: Array
    widths: dict[str, Array]
    segments: int | None = None
    row_starts: Array | None = None
    """For packed batches and lanes: where each row starts in `records`, and then the end."""
    first_rows: Array | None = None
    """With `row_starts`: the position in it of each step's first row."""
    token_starts: Array | None = None
    """For a token stream: where the blank before each of `records` stands, and then the end."""
    occurrences: Array | None = None
    """For each of `records`, how often it came before; None where none repeats."""

    @classmethod
    def joined(cls, plans: list["Plan"]) -> "Plan":
        """The plans one after another. Each of their rows holds one record."""
        offsets = np.cumsum([0, *(len(plan.records) for plan in plans)])
        placed = list(zip(plans, offsets.tolist(), strict=False))
        copies = [plan.occurrences for plan in plans if plan.occurrences is not None]
        return cls(
            np.concatenate([plan.records for plan in plans]),
            np.concatenate([plan.starts + offset for plan, offset in placed]),
            np.concatenate([plan.stops + offset for plan, offset in placed]),
            np.concatenate([plan.rows for plan in plans]),
            {name: np.concatenate([p.widths[name] for p in plans]) for name in plans[0].widths},
            occurrences=np.concatenate(copies) if copies else None,
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> Step:
        widths = {name: values.item(number) for name, values in self.widths.items()}
        members = slice(self.starts.item(number), self.stops.item(number))
        return Step(BatchShape(self.rows.item(number), widths, self.segments), members, number)

    def taking(self, steps: Array) -> "Plan":
        return dataclasses.replace(
            self,
            starts=self.starts[steps],
            stops=self.stops[steps],
            rows=self.rows[steps],
            widths={name: values[steps] for name, values in self.widths.items()},
            first_rows=None if self.first_rows is None else self.first_rows[steps],
        )

    def filled_rows(self) -> Array:
        """Each step's rows that are not filler."""
        if self.token_starts is not None:
            return self.rows
        if self.row_starts is None or self.first_rows is None:
            return np.asarray(self.stops - self.starts)
        filled = np.append(0, np.cumsum(np.diff(self.row_starts) > 0))
        return np.asarray(filled[self.first_rows + self.rows] - filled[self.first_rows])

    def used(self) -> Array:
        """Which of `records` some step holds."""
        edges = np.zeros(len(self.records) + 1, np.int32)
        np.add.at(edges, self.starts, 1)
        np.add.at(edges, self.stops, -1)
        return np.cumsum(edges[:-1]) > 0


class LaneRules(NamedTuple):
    """How a policy fills its batches, for lanes. `Batches` and `Packed` have one bucket."""

    rows: Array
    """The number of rows in each bucket's global batch."""
    widths: dict[str, Array] | None = None
    """Each bucket's padded lengths, unless a batch is padded to its longest."""
    buckets: Array | None = None
    """Each record's bucket."""
    covers: Array = np.ones((1, 1), bool)
    """Whether the records of one bucket (the column) fit the shape of another (the row)."""
    sort_by: Array | None = None
    """Each record's length, if batches are to hold neighbouring ones."""
    only_full: bool = False
    segments: int | None = None
    pack: Callable[[Array], tuple[Array, Array]] | None = None
    """Packs records. It gives their order, and where each row starts in that, and then the end."""


class Arrivals(NamedTuple):
    """The records that an endless run has not yet given, in the order in which they are queued."""

    records: Array
    lengths: dict[str, Array]
    times: Array
    """When each arrives. On average, one does in each unit of time."""
    patience: float
    """How long a record waits for its own bucket to fill."""
    row_keys: Array
    """A batch's rows are in the order of these, unless the policy has its own."""


class Turns(NamedTuple):
    plan: Plan
    """Its `records` are positions among the arrivals."""
    left_out: Sequence[tuple[int, int]] = ()
    """The arrivals that are dropped, each with the step that is being filled then."""


class Planner(abc.ABC):
    """A policy, fitted to one corpus."""

    rows_together = 1
    """How many neighbouring rows always go to the same rank."""
    multiples: Mapping[str, int] = {}
    """For packed rows: the multiple at which each record starts, in fields where that is not 1."""
    separate: Mapping[str, int] = {}
    """For packed rows: the fields that are not packed, each with the most that a row has of it."""
    lookahead = 0
    """How many arrivals a step of an endless run may look at."""
    edges: Mapping[str, Array] = {}
    """The greatest lengths of each bucket, or of each queue of an endless run, if there are any."""

    def __init__(self, view: View, lanes: int | None = None, *, endless: bool = False) -> None:
        self._view, self.schema = view, view.schema
        self.lengths = {
            n: f.lengths for n, f in self.schema.fields.items() if f.lengths is not None
        }
        """Each varying field's lengths. A random or estimated length counts as its upper bound."""
        # Lanes count the records of each shard and bucket once, for all epochs.
        is_exact = view.applied.is_random and (endless or (view.applied.is_composed and not lanes))
        uncertain = [n for n in self.lengths if self.schema.fields[n].min_lengths is not None]
        self.drawn = uncertain if is_exact else []
        """The fields whose lengths may be random, if they are planned as they are drawn."""

    def drawn_lengths(
        self, records: Array, seed: int, copies: Array | None = None, epoch: int = 0
    ) -> dict[str, Array]:
        """The lengths that those copies of `records` draw. Estimates stay bounds."""
        if not self.drawn:
            return {name: lengths[records] for name, lengths in self.lengths.items()}
        execution = Execution(self.schema, records, skip=True, only_lengths=True)
        return drawn_lengths(self._view, execution.request(seed, epoch, copies), self.lengths)

    def lengths_in(self, epoch: EpochSeed | None, records: Array) -> dict[str, Array]:
        """The planned lengths of `records`, which are numbered as `plan` takes them."""
        if not (epoch and epoch.draws):
            return {name: lengths[records] for name, lengths in self.lengths.items()}
        (seed, number), (copies, rows) = epoch.draws, np.divmod(records, len(self.schema))
        return self.drawn_lengths(rows, seed, copies, number)

    def sample(self, seed: int = 0) -> tuple[Array | range, dict[str, Array]]:
        """Some records with a draw of their lengths; or if no length is random, all records."""
        if not self.drawn:
            return range(len(self.schema)), self.lengths
        records = spread(len(self.schema), _SAMPLED_RECORDS)
        return records, self.drawn_lengths(records, seed)

    def in_turn(self, arrivals: Arrivals, steps: int) -> Turns:
        """The next steps of an endless run, or fewer if the arrivals do not last.

        Each step may depend only on the arrivals that no earlier step took, and not on how many
        more there are. A run can then be planned anew from any step.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def plan(self, records: Array, epoch: EpochSeed) -> Plan:
        """Steps for `records`, which are rows of the corpus and may repeat.

        With `epoch.draws`, copies differ in length. Copy c of row r is then `c * len(corpus) + r`.
        """

    @abc.abstractmethod
    def shapes(self, *, mixed: bool) -> list[BatchShape]:
        """Every shape that a step can have; if `mixed`, for any choice of records."""

    def shapes_for_any_count(self) -> list[BatchShape]:
        """As `shapes(mixed=True)`, where passes also differ in their number of records."""
        return self.shapes(mixed=True)

    def usual_rows(self) -> Array:
        """The rows of a typical run of steps."""
        return np.array([self.shapes(mixed=False)[0].rows])

    @forks.cached_property
    def usual_records(self) -> int:
        """About how many records a step has."""
        return int(self.usual_rows().mean())

    def queue_room(self) -> int:
        """How many records the queues of an endless run hold when all are full."""
        return self.usual_records

    def window_multiple(self) -> int:
        """What the records of a window of shards must be a multiple of, except for the last."""
        return 1

    def lane_rules(self) -> LaneRules:
        raise NotImplementedError

    def place(self, plan: Plan, step: Step, rank_rows: Array) -> Placement:
        """Places the records of a rank's rows of the step. Rows without a record are filler."""
        first, count = step.members.start, step.members.stop - step.members.start
        if plan.row_starts is None or plan.first_rows is None:
            (rows,) = (rank_rows < count).nonzero()
            return Placement(first + rank_rows[rows], rows, rows, count)
        starts = plan.row_starts[plan.first_rows[step.number] :]
        (rows,) = (rank_rows < step.shape.rows).nonzero()
        firsts = starts[rank_rows[rows]]
        members, owners = ranges_joined(firsts, starts[rank_rows[rows] + 1])
        slots = rows[owners] * (plan.segments or 1) + members - firsts[owners]
        return Placement(members, rows[owners], slots, count)

    @property
    def measured_field(self) -> str | None:
        """The field whose padding is reported."""
        return self.schema.primary if self.lengths else None

    @property
    def cell_fields(self) -> list[str]:
        """The fields whose padded lengths are multiplied, for a batch's size in cells."""
        return [self.measured_field] if self.measured_field else []

    def cells(self, plan: Plan) -> Array:
        """Each step's rows times its padded lengths of the `cell_fields`, as floats."""
        cells: Array = np.prod(
            [plan.rows, *map(plan.widths.__getitem__, self.cell_fields)], 0, float
        )
        return cells

    def fingerprint(self) -> bytes:
        """What shapes the plan besides the policy's settings and the records' lengths."""
        return b""

    def notes(self, plan: Plan) -> list[str]:
        return []

    def longest(
        self, records: Array, starts: Array, lengths: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """Each field's greatest length in each step, where steps begin at `starts` in `records`."""
        return {
            name: np.maximum(np.maximum.reduceat(own[records], starts), 1)
            for name, own in (lengths or self.lengths).items()
        }

    def _padded_to_longest(
        self, records: Array, size: int, lengths: dict[str, Array] | None = None
    ) -> Plan:
        """Steps of `size` records in that order, of which the last may be short."""
        starts = np.arange(0, len(records), size)
        stops = np.minimum(starts + size, len(records))
        return Plan(records, starts, stops, stops - starts, self.longest(records, starts, lengths))

    def _steps_of_size(self, records: Array, size: int, epoch: EpochSeed) -> Plan:
        """As `_padded_to_longest`, with the lengths of that epoch."""
        if not epoch.draws:
            return self._padded_to_longest(records, size)
        lengths = self.lengths_in(epoch, records)
        plan = self._padded_to_longest(np.arange(len(records)), size, lengths)
        return dataclasses.replace(plan, records=records)

    def _shared_widths(self) -> dict[str, int | None]:
        """Each field's length if all records have the same."""
        return {
            name: max(int(lengths[0]), 1) if lengths.min() == lengths.max() else None
            for name, lengths in self.lengths.items()
        } | dict.fromkeys(self.drawn)


class Policy(abc.ABC):
    @abc.abstractmethod
    def planner(self, view: View, lanes: int | None = None, *, endless: bool = False) -> Planner:
        """Fits the policy to a corpus. With `lanes`, each batch's rows are a multiple of that."""


def require_equal_parts(name: str, rows: int, lanes: int | None) -> None:
    if lanes and rows % lanes:
        raise UsageError(
            "Each lane gives an equal part of a batch, so ",
            Option(name, rows),
            " must be a multiple of ",
            Option("lanes", lanes),
            ".",
        )


def round_up(value: Any, multiple: int) -> Any:
    return value + -value % multiple
