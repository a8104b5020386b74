"""One batch from its epoch and step: the function that every worker evaluates."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.basics.buffers import BufferPool
from agnostic_loader.errors import DataError
from agnostic_loader.execution.request import Wanted
from agnostic_loader.loader.collation.batch_functions import mapped_shapes
from agnostic_loader.loader.collation.collator import Collator
from agnostic_loader.loader.fetching import Fetching
from agnostic_loader.loader.task import Filler, StepResult, Task
from agnostic_loader.planning.epoch import Planned
from agnostic_loader.planning.plan import BatchShape, Placement, Plan, Step
from agnostic_loader.planning.rank import Rank, Share, warmup_steps
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.storage.cache.downloads import cache_limit
from agnostic_loader.storage.remote.pieces import Pieces

_MOST_STAND_INS_TRIED = 100


@dataclasses.dataclass(frozen=True)
class BatchMaker:
    schedule: Schedule
    collator: Collator
    skip: bool
    drops_filler: bool = False
    shares: tuple[Share, ...] = ()

    @forks.cached_property
    def rank(self) -> Rank:
        return Rank(self.schedule, self.shares)

    def planned(self, epoch: int, number: int) -> Planned:
        steps = self.schedule.epoch(epoch)
        return Planned(epoch, *steps[number], steps, number)

    def wanted(self, planned: Planned) -> list[Wanted]:
        """The bytes of remote archives that this rank reads for a step."""
        epoch, plan, step = planned[:3]
        placement = self.schedule.planner.place(plan, step, self.rank.rows(step.shape.rows))
        return self._task(epoch, plan, step, placement, 0, "keep").wanted(self.collator)

    def make(
        self,
        planned: Planned,
        run_task: Callable[[Task], StepResult] | None = None,
        pieces: Pieces | None = None,
    ) -> StepResult:
        """Makes one batch. An iterator gives its `run_task`; later shards are then fetched too."""

        def run(task: Task) -> StepResult:
            task = task if pieces is None else task._replace(pieces=pieces)
            return run_task(task) if run_task else task.run(self.collator, BufferPool())

        epoch, plan, step = planned[:3]
        own_rows = self.rank.rows(step.shape.rows)
        placement = self.schedule.planner.place(plan, step, own_rows)
        if self.fetching:
            self.fetching.start(planned, plan.records[placement.members], is_ahead=bool(run_task))
        if not self.drops_filler:
            return run(self._task(epoch, plan, step, placement, len(own_rows), "keep"))

        result = StepResult({}, np.zeros(0, bool), [], [], {})
        if len(own_rows := own_rows[np.unique(placement.batch_rows)]):
            placement = self.schedule.planner.place(plan, step, own_rows)
            result = run(self._task(epoch, plan, step, placement, len(own_rows), "drop"))
        if result.batch:
            return result
        for task in itertools.islice(self._stand_ins(planned), _MOST_STAND_INS_TRIED):
            if (stand_in := run(task)).batch:  # The record's own rank counts its faults.
                return stand_in._replace(skipped=result.skipped, cut_files=result.cut_files)
        raise DataError(
            f"A step of epoch {epoch} has no readable record, and nor have the next. "
            f"The last fault was {stand_in.skipped[-1][1]}"
        )

    def make_rows(self, planned: Planned, rows: Array) -> StepResult:
        """A batch of just those rows of the global batch, whichever ranks they belong to."""
        epoch, plan, step = planned[:3]
        placement = self.schedule.planner.place(plan, step, rows)
        task = self._task(epoch, plan, step, placement, len(rows), "drop")
        return task.run(self.collator, BufferPool())

    def warmup(self) -> Iterator[Batch]:
        for planned in warmup_steps(self.rank, drops_filler=self.drops_filler):
            yield self.make(planned).batch

    def batch_shapes(self) -> list[BatchShape]:
        """Every shape that this rank's part of a batch can have, with its filler."""
        return list(map(self.rank.own_part, self.schedule.shapes()))

    @forks.cached_property
    def fetching(self) -> Fetching | None:
        """The downloads of the corpus's own files, or None if those are local."""
        files = self.collator.view.schema.record_files
        if not files or not files.any_remote or self.collator.stream:
            return None
        return Fetching(files, self.rank, self._input_bytes)

    @property
    def by_ranges(self) -> bool:
        """Whether remote archives are read by ranges, since they do not fit the cache."""
        if self.fetching:
            return self.fetching.by_ranges
        return self._input_bytes > 0 and self._input_bytes > cache_limit()

    @forks.cached_property
    def _input_bytes(self) -> int:
        """The size of the remote archives of joined tables, noises and other inputs."""
        inputs = self.collator.view.remote_inputs().values()
        return sum(int(files.sizes[files.have_ranges].sum()) for files in inputs)

    def shapes(self) -> tuple[Shapes, ...]:
        distinct = []
        for shapes in map(self._shapes, self.batch_shapes()):
            if shapes not in distinct:
                distinct.append(shapes)
        return tuple(distinct)

    def _shapes(self, shape: BatchShape) -> Shapes:
        collator, lengths = self.collator, self.schedule.planner.lengths
        if not collator.functions:
            rows: Any = None if self.drops_filler else shape.rows
            return collator.shapes(shape._replace(rows=rows))
        extremes, is_open = [], self.drops_filler or shape.rows is None
        for pick, rows in ((np.min, 1), (np.max, max(2, shape.rows or 0))):
            widths = {n: w or max(1, int(pick(lengths[n]))) for n, w in shape.widths.items()}
            sized = shape._replace(rows=rows if is_open else shape.rows, widths=widths)
            if (shapes := collator.shapes(sized)) not in extremes:
                extremes.append(shapes)
        return mapped_shapes(collator.functions, extremes)

    def _task(
        self, epoch: int, plan: Plan, step: Step, placement: Placement, rows: int, filler: Filler
    ) -> Task:
        copies = None if plan.occurrences is None else plan.occurrences[placement.members]
        records, shape = plan.records[placement.members], step.shape._replace(rows=rows)
        is_for_devices = any(not share.interleaved for share in self.shares)
        pieces: Pieces | None = {} if self.by_ranges else None
        seed, skip = self.schedule.seed, self.skip
        epoch = 0 if self.schedule.is_endless else epoch  # There, a record's copy is its pass.
        task = Task(
            seed, epoch, records, copies, placement, shape, skip, filler, is_for_devices, pieces
        )
        if self.collator.separate and is_for_devices and filler == "keep":
            parts, owned, _ = self.shares[-1]
            task = task._replace(
                row_numbers=np.arange(rows * parts // len(owned))
                .reshape(parts, -1)[list(owned)]
                .ravel()
            )
        if not self.collator.mean_over:
            return task
        all_copies = None if plan.occurrences is None else plan.occurrences[step.members]
        return task._replace(whole_step=(plan.records[step.members], all_copies))

    def _stand_ins(self, planned: Planned) -> Iterator[Task]:
        for plan, step, rows in self.rank.stand_ins(planned):
            if not len((placement := self.schedule.planner.place(plan, step, rows)).members):
                continue
            if step.shape.segments:  # One record of a packed row is enough.
                first_place = np.zeros(1, int)
                placement = Placement(placement.members[:1], first_place, first_place, 1)
            yield self._task(planned.epoch, plan, step, placement, len(rows), "stand in")
