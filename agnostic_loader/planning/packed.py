"""Several records a row, in one shape."""

import dataclasses
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, Batch, Shapes
from agnostic_loader.errors import require_int
from agnostic_loader.loader.reader import BatchReader
from agnostic_loader.planning.budget import budget_in_rows, check_budget, format_length
from agnostic_loader.planning.packing import pack
from agnostic_loader.planning.plan import BatchShape, EpochSeed, Plan, Planner, Policy, Step
from agnostic_loader.schema.schema import Schema
from agnostic_loader.settings import Settings


@dataclasses.dataclass(frozen=True, repr=False)
class Packed(Policy, Settings):
    """`rows` rows of one length, each filled with several records, in other company each epoch.

        al.Packed(16, seconds=36)

    Each varying field is (rows, length, ...) and has `<field>_segments`, which numbers a row's
    records from 1 and is 0 on padding, and `<field>_positions`, which counts from 0 within each.
    What is one value a record, such as `index` or `<field>_lengths`, is (rows, most records in a
    row): segment s is column s - 1.

    Args:
        seconds: the length of one row; or give `frames`.
        by: the field that is measured; by default the primary one.
    """

    rows: int
    _: dataclasses.KW_ONLY
    seconds: float | None = None
    frames: int | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        require_int("rows", self.rows)
        check_budget(self.seconds, self.frames)

    def planner(self, schema: Schema) -> Planner:
        return _PackPlanner(schema, self)


class _PackPlanner(Planner):
    """A plan's marks are where each row's records start, and then their end."""

    def __init__(self, schema: Schema, policy: Packed) -> None:
        super().__init__(schema)
        self._rows, self._by = policy.rows, policy.by or schema.primary
        by, room = self._by, budget_in_rows(schema, self._by, policy.seconds, policy.frames)
        lengths = np.maximum(schema.varying(by).upper, 1)
        schema.refuse(
            lengths > room,
            lambda row: (
                f"its {format_length(schema, by, lengths[row])} do not fit in a row of "
                f"{format_length(schema, by, room)}"
            ),
            "Make rows longer, or use filter(max_seconds=) or chunk().",
        )

        # The shape must be known in advance, so each other size gets a limit that packing keeps
        # to: a multiple of what an average row needs, unless no row could need that much.
        def limit(needs: Array, times: int) -> int:
            densest = int((-(-room * needs // lengths)).max())
            ample = -(-times * room * int(needs.sum()) // int(lengths.sum()))
            return max(1, int(needs.max()), min(densest, ample, int(needs.sum())))

        others = {name: limit(needs, 2) for name, needs in self.lengths.items() if name != by}
        self._widths = {by: room, **others}
        self._slots = min(limit(np.ones_like(lengths), 4), room // int(lengths.min()))

    @property
    def measured_field(self) -> str:
        return self._by

    def plan(self, records: Array, turn: EpochSeed) -> Plan:
        records = turn.shuffled(records, "records")
        sizes = [self.lengths[name][records] for name in self._widths]
        order, marks = pack(sizes, list(self._widths.values()), self._slots)
        starts = marks[: -1 : self._rows]
        stops, rows = np.append(starts[1:], len(records)), np.full(len(starts), self._rows)
        widths = {name: np.full(len(starts), width) for name, width in self._widths.items()}
        return Plan(records[order], starts, stops, rows, widths, marks)

    def frames(self, *, mixed: bool) -> list[BatchShape]:
        return [BatchShape(self._rows, self._widths)]

    def shapes(self, frame: BatchShape, reader: BatchReader) -> Shapes:
        shapes = reader.shapes(frame.rows, self._widths, (self._slots,))
        for name, width in self._widths.items():
            for suffix in ("segments", "positions"):
                shapes[f"{name}_{suffix}"] = ((frame.rows, width), np.dtype("int32"))
        return shapes

    def records_read(self, plan: Plan, step: Step, lines: Array) -> Array:
        assert plan.marks is not None
        marks = plan.marks[step.number * self._rows :][: self._rows + 1]
        line_of_each = np.repeat(np.arange(len(marks) - 1), np.diff(marks))
        return plan.records[marks[0] : marks[-1]][np.isin(line_of_each, lines)]

    def assemble(self, plan: Plan, step: Step, lines: Array, reader: BatchReader) -> Batch:
        assert plan.marks is not None
        batch = reader.allocate(self.shapes(BatchShape(len(lines), self._widths), reader))
        reader.clear(batch, ..., [name for name in batch if name not in self._widths])
        marks = plan.marks[step.number * self._rows :][: self._rows + 1].tolist()
        filled = {name: [0] * len(lines) for name in self._widths}
        segments: list[tuple[str, Any, slice]] = []

        def room(name: str, slot: Any, length: int) -> Array:
            start = filled[name][slot[0]]
            filled[name][slot[0]] += length
            segments.append((name, slot, slice(start, start + length)))
            target: Array = batch[name][slot[0], start : start + length]
            return target

        for position, line in enumerate(lines.tolist()):
            if line < len(marks) - 1:
                for column, member in enumerate(range(marks[line], marks[line + 1])):
                    if not reader.stage(batch, (position, column), member, room):
                        fixed = [n for n in self.schema.fields if n not in self._widths]
                        reader.clear(batch, (position, column), fixed)
            for name in self._widths:
                reader.clear(batch, (position, slice(filled[name][position], None)), [name])
        batch = reader.finish(batch, marks[-1] - marks[0])
        for name, (position, column), span in segments:
            if batch["valid"][position, column]:
                batch[f"{name}_segments"][position, span] = column + 1
                batch[f"{name}_positions"][position, span] = np.arange(span.stop - span.start)
        return batch
