"""A task, which is one rank's part of a step, and running it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch
from agnostic_loader.basics.buffers import BufferPool
from agnostic_loader.corpus.mapped import name_of
from agnostic_loader.execution.pipeline import drawn_lengths, dry_run
from agnostic_loader.execution.request import Execution, Wanted
from agnostic_loader.loader.collation.batch_functions import applied, require_rows_first
from agnostic_loader.loader.collation.collator import Collator
from agnostic_loader.planning.plan import BatchShape, Placement
from agnostic_loader.storage.remote.pieces import Pieces

Filler = Literal["keep", "drop", "stand in"]


class StepResult(NamedTuple):
    batch: Batch
    """The arrays. There are none if filler is dropped and no row is left."""
    valid: Array
    """The batch's own `valid`, which a user's function may have left out."""
    skipped: list[tuple[int, str]]
    """The rows of unreadable records, with their errors."""
    cut_files: list[str]
    """Audio files that were longer than planned."""
    seconds: dict[str, float]
    """The time taken by reading, by each transform and by padding."""


class Task(NamedTuple):
    """One rank's part of a step. It holds all that a worker needs of the plan."""

    seed: int
    epoch: int
    rows: Array
    """The records, as rows of the corpus."""
    copies: Array | None
    """How often the epoch has had each record before; None if it repeats none."""
    placement: Placement
    shape: BatchShape
    skip: bool
    filler: Filler
    """A stand-in is a copy of one record, marked as filler, for a rank that would have no row."""
    is_for_devices: bool
    """Whether the first axis of each array is going to be divided."""
    pieces: Pieces | None
    """The byte ranges that were fetched for this task; None if remote files are read whole."""
    whole_step: tuple[Array, Array | None] | None = None
    """For `mean_over`: `rows` and `copies` for all ranks together."""
    row_numbers: Array | None = None
    """The number that each row is going to have in an array that spans several hosts."""

    def run(self, collator: Collator, pool: BufferPool, batch: Batch | None = None) -> StepResult:
        """Makes the batch: in the arrays of `batch`, or else in new ones from `pool`."""
        if batch is None:
            shapes = collator.declared_shapes(self.shape)
            batch = {name: pool.empty(*each) for name, each in shapes.items()}
        schema, rows = collator.view.schema, self.rows
        execution = Execution(schema, rows, skip=self.skip, pool=pool, pieces=self.pieces)
        request = execution.request(self.seed, self.epoch, self.copies)
        time = execution.stopwatch.time
        placement = self.placement
        if collator.mean_over:
            placement = placement._replace(global_count=self._total_length(collator))
        time("padding", collator.collate, request, placement, self.shape, batch)
        if self.row_numbers is not None:
            _renumber(batch, collator.separate, self.row_numbers)
        if self.filler != "keep":
            batch = _without_filler(batch, collator.separate, is_stand_in=self.filler == "stand in")
        valid = np.array(batch.get("valid", ()), bool)
        for function in collator.functions if batch else ():
            batch = time(name_of(function), applied, function, batch)
        if collator.functions and self.is_for_devices:
            require_rows_first(batch, len(valid), collator.separate.values())
        skipped = [(rows.item(n), str(error)) for n, error in sorted(execution.faults.items())]
        return StepResult(batch, valid, skipped, execution.cut_files, execution.stopwatch.seconds)

    def _total_length(self, collator: Collator) -> int:
        """The true length of all ranks' records. They are read only if nothing else tells it."""
        assert self.whole_step
        (rows, copies), view, name = self.whole_step, collator.view, collator.mean_over or ""
        execution = Execution(view.schema, rows, skip=True, only_lengths=True)
        request = execution.request(self.seed, self.epoch, copies)
        lengths = drawn_lengths(view, request, [name], real=True)
        if execution.has_taken_bounds:
            execution.only_lengths, execution.pieces = False, None if self.pieces is None else {}
            lengths = drawn_lengths(view, request, [name], real=True)
        return int(lengths[name].sum())

    def wanted(self, collator: Collator) -> list[Wanted]:
        """The ranges of remote files that this task is going to read."""
        if not len(self.rows):
            return []
        execution = Execution(collator.view.schema, self.rows, skip=True)
        return dry_run(collator.view, execution.request(self.seed, self.epoch, self.copies))


def _renumber(batch: Batch, separate: Iterable[str], row_numbers: Array) -> None:
    for name in separate:
        batch[f"{name}_row"][...] = np.append(row_numbers, -1)[batch[f"{name}_row"]]


def _without_filler(batch: Batch, separate: Iterable[str], *, is_stand_in: bool) -> Batch:
    """Removes the rows whose records were skipped. Planned filler never got a row."""
    is_kept = batch["valid"].reshape(len(batch["valid"]), -1).any(axis=1)
    kept = dict.fromkeys(() if is_kept.all() else batch, is_kept)
    for name in separate:
        keys = name, *(f"{name}_{suffix}" for suffix in ("lengths", "mask", "row", "segment"))
        kept |= dict.fromkeys(keys, batch[f"{name}_row"] >= 0)
    _renumber(batch, separate, is_kept.cumsum() - 1)
    batch = {n: each[kept[n]] if n in kept else each for n, each in batch.items() if is_kept.any()}
    for name, value in {"valid": False, "index": -1, "weight": 0}.items():
        if is_stand_in and name in batch:
            batch[name][...] = value
    return batch
