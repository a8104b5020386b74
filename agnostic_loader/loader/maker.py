"""One batch from its epoch and step: the function that every worker evaluates."""

import dataclasses
from typing import NamedTuple

import numpy as np

from agnostic_loader.aliases import Batch, Shapes
from agnostic_loader.execution.view import Reading
from agnostic_loader.loader.contents import Contents
from agnostic_loader.loader.fetching import fetch_records, fetch_windows
from agnostic_loader.loader.reader import BatchReader, Workshop
from agnostic_loader.planning.plan import BatchShape
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.planning.share import Share, lines_of


class StepResult(NamedTuple):
    batch: Batch
    skipped: list[tuple[int, str]]
    """The rows of unreadable records, with their errors."""
    cut: list[str]


@dataclasses.dataclass(frozen=True)
class BatchMaker:
    schedule: Schedule
    contents: Contents
    shares: tuple[Share, ...] = ()

    def make(
        self, epoch: int, number: int, workshop: Workshop, *, in_run: bool = False
    ) -> StepResult:
        """`in_run` says that the following steps will be made too."""
        plan, step = self.schedule.epoch(epoch)[number]
        reading = Reading.of(self.schedule.seed, epoch)
        reader = BatchReader(self.contents, plan.records, plan.occurrences, reading, workshop)
        lines = lines_of(step.frame.rows, self.shares)
        if (record_files := self.contents.view.schema.record_files) and record_files.any_remote:
            if in_run and plan.windows:
                fetch_windows(record_files, plan, step.number)
            else:
                fetch_records(record_files, self.schedule.planner.records_read(plan, step, lines))
        batch = self.schedule.planner.assemble(plan, step, lines, reader)
        return StepResult(batch, reader.skipped, reading.cut)

    def frames(self) -> list[BatchShape]:
        schedule = self.schedule
        return schedule.planner.frames(mixed=bool(schedule.mixture or schedule.locality))

    def shapes(self) -> tuple[Shapes, ...]:
        reader = BatchReader(self.contents, np.empty(0, int), None, Reading.of())
        distinct = []
        for frame in self.frames():
            local = BatchShape(len(lines_of(frame.rows, self.shares)), frame.widths)
            shapes = self.schedule.planner.shapes(local, reader)
            if "index" in shapes:
                for name, field in self.contents.added_fields().items():
                    shapes[name] = ((*shapes["index"][0], *field.shape), np.dtype(field.dtype))
            if shapes not in distinct:
                distinct.append(shapes)
        return tuple(distinct)
