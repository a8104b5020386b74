"""What every batching policy provides. Plans use lengths alone, and integers alone."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agnostic_loader.aliases import Array, Batch, Shapes
from agnostic_loader.loader.reader import BatchReader
from agnostic_loader.randomness import derive, permutation
from agnostic_loader.schema.schema import Schema

PLAN_VERSION = 1


class EpochSeed(NamedTuple):
    """One pass over the records: usually an epoch."""

    seed: int | None
    """None where nothing is shuffled."""
    number: int

    def key(self, *purpose: int | str) -> int | None:
        return None if self.seed is None else derive("plan", self.seed, self.number, *purpose)

    def shuffled(self, values: Array, *purpose: int | str) -> Array:
        return values[permutation(self.key(*purpose), len(values))]

    def window(self, values: Array, size: int, *purpose: int | str) -> Array:
        """`size` of `values`, going on where the last turn stopped and cycling at the end."""
        cycle = EpochSeed(self.seed, -1).shuffled(values, *purpose)
        return cycle[(self.number * size % len(cycle) + np.arange(size)) % len(cycle)]


class BatchShape(NamedTuple):
    """The sizes of a global batch."""

    rows: int
    widths: dict[str, Any]
    """The padded length of each field that varies; None where it is not known in advance."""


class Step(NamedTuple):
    frame: BatchShape
    members: slice
    """Which of the plan's `records` the step holds."""
    number: int


class Window(NamedTuple):
    """Successive steps that read from only a few files."""

    first_step: int
    record_files: Array


@dataclasses.dataclass
class Plan:
    """The steps of one turn. Step i holds `records[starts[i] : stops[i]]`."""

    records: Array
    starts: Array
    stops: Array
    rows: Array
    widths: dict[str, Array]
    marks: Array | None = None
    """Where rows hold more than one record: whatever the planner needs to find them."""
    occurrences: Array | None = None
    """For each of `records`, how often it came before; None where none repeats."""
    windows: list[Window] = dataclasses.field(default_factory=list)

    @classmethod
    def joined(cls, plans: list["Plan"]) -> "Plan":
        """End to end. Marks must be where rows start among the records, and then their end."""
        offsets = np.cumsum([0, *(len(plan.records) for plan in plans)])
        placed = list(zip(plans, offsets.tolist(), strict=False))
        # The rows that a plan's last step leaves empty need marks too, since other steps follow.
        marks = [
            np.pad(plan.marks, (0, plan.rows.sum() + 1 - len(plan.marks)), "edge")[:-1] + offset
            for plan, offset in placed
            if plan.marks is not None
        ]
        return cls(
            np.concatenate([plan.records for plan in plans]),
            np.concatenate([plan.starts + offset for plan, offset in placed]),
            np.concatenate([plan.stops + offset for plan, offset in placed]),
            np.concatenate([plan.rows for plan in plans]),
            {name: np.concatenate([p.widths[name] for p in plans]) for name in plans[0].widths},
            np.concatenate([*marks, offsets[-1:]]) if marks else None,
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> Step:
        widths = {name: values.item(number) for name, values in self.widths.items()}
        members = slice(self.starts.item(number), self.stops.item(number))
        return Step(BatchShape(self.rows.item(number), widths), members, number)

    def taking(self, steps: Array) -> "Plan":
        return dataclasses.replace(
            self,
            starts=self.starts[steps],
            stops=self.stops[steps],
            rows=self.rows[steps],
            widths={name: values[steps] for name, values in self.widths.items()},
        )

    def used(self) -> Array:
        """The records that some step holds, with repeats."""
        edges = np.zeros(len(self.records) + 1, np.int32)
        np.add.at(edges, self.starts, 1)
        np.add.at(edges, self.stops, -1)
        return self.records[np.cumsum(edges[:-1]) > 0]


class Planner(abc.ABC):
    """A policy, fitted to one corpus."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.lengths = {n: f.lengths for n, f in schema.fields.items() if f.lengths is not None}

    @abc.abstractmethod
    def plan(self, records: Array, turn: EpochSeed) -> Plan:
        """Steps for `records`, which are rows of the corpus and may repeat."""

    @abc.abstractmethod
    def frames(self, *, mixed: bool) -> list[BatchShape]:
        """Every frame that a step can have; if `mixed`, for any choice of records."""

    def usual_rows(self) -> Array:
        """The rows of a typical run of steps."""
        return np.array([self.frames(mixed=False)[0].rows])

    def shapes(self, frame: BatchShape, reader: BatchReader) -> Shapes:
        return reader.shapes(frame.rows, frame.widths)

    def window_multiple(self) -> int:
        """What the records of a window of shards must be a multiple of, except for the last."""
        return 1

    def records_read(self, plan: Plan, step: Step, lines: Array) -> Array:
        """The records that `assemble` reads from their files."""
        records = plan.records[step.members]
        return records[lines[lines < len(records)]]

    def assemble(self, plan: Plan, step: Step, lines: Array, reader: BatchReader) -> Batch:
        """The batch of the step's rows `lines`. Those past its records are filler."""
        batch = reader.allocate(self.shapes(BatchShape(len(lines), step.frame.widths), reader))
        first, count = step.members.start, step.members.stop - step.members.start

        def room(name: str, position: int, length: int) -> Array:
            target: Array = batch[name][position]
            return target

        if reader.read_located(batch, first + lines[lines < count]):
            return reader.finish(batch, count)
        for position, line in enumerate(lines.tolist()):
            if not (line < count and reader.stage(batch, position, first + line, room)):
                reader.clear(batch, position, batch)
        return reader.finish(batch, count)

    @property
    def measured_field(self) -> str | None:
        """The field whose padding is reported."""
        return self.schema.primary if self.lengths else None

    def fingerprint(self) -> bytes:
        """What shapes the plan besides the policy's settings and the records' lengths."""
        return b""

    def notes(self, plan: Plan) -> list[str]:
        return []


class Policy(abc.ABC):
    streams: ClassVar[tuple[str, ...]] = ()
    """The arrays that a batch holds in place of the records' fields, if any."""

    @abc.abstractmethod
    def planner(self, schema: Schema) -> Planner: ...


def round_up(value: Any, multiple: int) -> Any:
    return value + -value % multiple
