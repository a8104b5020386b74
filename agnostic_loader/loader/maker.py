"""One batch from its epoch and step: the function that every worker evaluates."""

import dataclasses
from typing import NamedTuple

import numpy as np

from agnostic_loader.batching.contents import Contents
from agnostic_loader.batching.plan import Frame
from agnostic_loader.batching.reader import Batch, BatchReader, Shapes, Workshop
from agnostic_loader.batching.schedule import Schedule
from agnostic_loader.batching.share import Share, lines_of
from agnostic_loader.corpus.view import Reading
from agnostic_loader.loader.fetching import fetch_records, fetch_windows


class Made(NamedTuple):
    batch: Batch
    skipped: list[tuple[int, str]]
    """The rows of unreadable records, with their errors."""
    cut: list[str]


@dataclasses.dataclass(frozen=True)
class BatchMaker:
    schedule: Schedule
    contents: Contents
    shares: tuple[Share, ...] = ()

    def make(self, epoch: int, number: int, workshop: Workshop, *, in_run: bool = False) -> Made:
        """`in_run` says that the following steps will be made too."""
        plan, step = self.schedule.epoch(epoch)[number]
        reading = Reading.of(self.schedule.seed, epoch)
        reader = BatchReader(self.contents, plan.records, plan.occurrences, reading, workshop)
        lines = lines_of(step.frame.rows, self.shares)
        if (homes := self.contents.view.schema.homes) and homes.any_remote:
            if in_run and plan.windows:
                fetch_windows(homes, plan, step.number)
            else:
                fetch_records(homes, self.schedule.planner.records_read(plan, step, lines))
        batch = self.schedule.planner.assemble(plan, step, lines, reader)
        return Made(batch, reader.skipped, reading.cut)

    def frames(self) -> list[Frame]:
        schedule = self.schedule
        return schedule.planner.frames(mixed=bool(schedule.mixture or schedule.locality))

    def shapes(self) -> tuple[Shapes, ...]:
        reader = BatchReader(self.contents, np.empty(0, int), None, Reading.of())
        distinct = []
        for frame in self.frames():
            local = Frame(len(lines_of(frame.rows, self.shares)), frame.widths)
            shapes = self.schedule.planner.shapes(local, reader)
            if "index" in shapes:
                for name, field in self.contents.added_fields().items():
                    shapes[name] = ((*shapes["index"][0], *field.shape), np.dtype(field.dtype))
            if shapes not in distinct:
                distinct.append(shapes)
        return tuple(distinct)
