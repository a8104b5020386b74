"""Transcripts as one stream of tokens, for a language model."""

import dataclasses
from typing import ClassVar

import numpy as np

from agnostic_loader.aliases import Array, Batch, Record, Shapes
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.loader.reader import BatchReader, check_length
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner, Policy, Step
from agnostic_loader.schema.schema import Schema
from agnostic_loader.settings import Settings


@dataclasses.dataclass(frozen=True, repr=False)
class TokenStream(Policy, Settings):
    """All transcripts, each after a blank, shuffled, joined and cut into `lanes` equal parts.

        al.Loader(corpus.map(al.Tokenize(vocabulary)), al.TokenStream(32, 100))

    A batch has `inputs` and `targets`, (lanes, length) and one token apart, `targets_lengths`
    and `valid`. Each continues the last, and a rank keeps its lanes. No audio is read.
    """

    lanes: int
    length: int
    _: dataclasses.KW_ONLY
    blank: int = 0
    field: str = "tokens"

    streams: ClassVar[tuple[str, ...]] = ("inputs", "targets")

    def __post_init__(self) -> None:
        require_int("lanes", self.lanes)
        require_int("length", self.length)
        require_int("blank", self.blank, 0)

    def planner(self, schema: Schema) -> Planner:
        return _StreamPlanner(schema, self)


class _StreamPlanner(Planner):
    """A plan's marks are where each transcript's blank stands in the stream, and then its end."""

    def __init__(self, schema: Schema, policy: TokenStream) -> None:
        super().__init__(schema)
        self._policy, self._field = policy, schema.varying(policy.field)
        if (
            self._field.shape
            or self._field.dtype != np.int32
            or self._field.min_lengths is not None
        ):
            raise UsageError(f"TokenStream needs integers of known length, not {self._field}.")
        self._lane_length(int(self._field.upper.sum()) + len(schema))

    @property
    def measured_field(self) -> None:
        return None

    def plan(self, records: Array, turn: EpochSeed) -> Plan:
        records = turn.shuffled(records, "records")
        marks = np.append(0, np.cumsum(self._field.upper[records] + 1))
        steps = -(-(self._lane_length(marks[-1]) - 1) // self._policy.length)
        starts, stops, rows = (np.full(steps, n) for n in (0, len(records), self._policy.lanes))
        return Plan(records, starts, stops, rows, {}, marks)

    def frames(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._policy.lanes, {self._policy.field: self._policy.length})]

    def shapes(self, frame: BatchShape, reader: BatchReader) -> Shapes:
        tokens = ((frame.rows, self._policy.length), np.dtype("int32"))
        return {
            "inputs": tokens,
            "targets": tokens,
            "targets_lengths": ((frame.rows,), np.dtype("int32")),
            "valid": ((frame.rows,), np.dtype("bool")),
        }

    def records_read(self, plan: Plan, step: Step, lines: Array) -> Array:
        return plan.records[:0]

    def assemble(self, plan: Plan, step: Step, lines: Array, reader: BatchReader) -> Batch:
        assert plan.marks is not None
        batch = reader.allocate(self.shapes(BatchShape(len(lines), {}), reader))
        reader.clear(batch, ..., batch)
        lane_length, offset = self._lane_length(plan.marks[-1]), step.number * self._policy.length
        count = min(self._policy.length, lane_length - 1 - offset)
        for position, lane in enumerate(lines.tolist()):
            if lane < self._policy.lanes:
                tokens = self._read(plan.marks, lane * lane_length + offset, count + 1, reader)
                batch["inputs"][position, :count] = tokens[:-1]
                batch["targets"][position, :count] = tokens[1:]
                batch["targets_lengths"][position], batch["valid"][position] = count, True
        return batch

    def notes(self, plan: Plan) -> list[str]:
        assert plan.marks is not None
        total = int(plan.marks[-1])
        return [f"of {total:,} tokens, the last {total % self._policy.lanes:,} fill no lane"]

    def _lane_length(self, total: int) -> int:
        if total < 2 * self._policy.lanes:
            raise UsageError(f"{total:,} tokens are too few for lanes={self._policy.lanes}.")
        return int(total) // self._policy.lanes

    def _read(self, marks: Array, start: int, count: int, reader: BatchReader) -> Array:
        """A transcript that is skipped leaves blanks."""
        tokens = np.full(count, self._policy.blank, np.int32)

        def copy(record: Record, row: int, at: int) -> None:
            whole = record[self._policy.field]
            check_length(self._policy.field, whole, self._field, row)
            part = whole.cut(max(0, -at), count - at)
            tokens[max(0, at) :][: part.length] = part.read()

        first, last = np.searchsorted(marks, [start, start + count - 1], side="right") - 1
        for member in range(first, last + 1):
            reader.attempt(member, copy, int(marks[member]) + 1 - start)
        return tokens
