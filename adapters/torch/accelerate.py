"""Passes that report their progress to an `Accelerator`, as its own prepared loaders do."""

import contextlib
import dataclasses
from collections.abc import Generator
from typing import Any

import torch

from agnostic_loader.adapters.torch.passes import Passes, Ranks
from agnostic_loader.adapters.torch.transfer import Tensors
from agnostic_loader.loader.iterator import BatchIterator, last_valid
from agnostic_loader.loader.loader import Loader
from agnostic_loader.loader.state import State

_NO_ROW = -1


@dataclasses.dataclass(eq=False)
class Progress:
    """A pass, as Accelerate's `GradientState` sees the loader that is being iterated."""

    passes: "AcceleratedPasses"
    replicas: int
    """How many neighbouring processes get the same rows."""
    is_uneven: bool
    """Whether processes may have different numbers of rows."""
    rows_in_turn: int | None
    """The size of the blocks of rows that are dealt to ranks in turn; None for one block each."""
    valid: torch.Tensor | None = None
    """Which rows of the current batch are not filler."""
    end_of_dataloader: bool = False
    remainder: int = 0
    """Accelerate cuts the last gathered batch to this many rows, unless it is 0."""


class AcceleratedPasses(Passes):
    def __init__(
        self, loader: Loader, accelerator: Any, state: State | None, caller: tuple[str, int] | None
    ) -> None:
        device = accelerator.device if accelerator.device_placement else None
        super().__init__(loader, device, state, caller)
        self._accelerator = accelerator
        if not isinstance(accelerator.gather_for_metrics, _GatherValidRows):
            accelerator.gather_for_metrics = _GatherValidRows(accelerator)

    def __iter__(self) -> Generator[Tensors, None, None]:
        maker = self._run.maker
        rows_in_turn = maker.rank.rows_in_turn
        progress = Progress(self, self._replicas(), maker.drops_filler, rows_in_turn)
        shared = self._accelerator.gradient_state
        shared.dataloader_references += [progress]
        try:
            with contextlib.closing(super().__iter__()) as batches:
                for batch in batches:
                    progress.valid = self._valid
                    progress.end_of_dataloader = self.is_finished
                    yield batch
        finally:
            others = [each for each in shared.dataloader_references if each is not progress]
            shared.dataloader_references = others

    def mesh_size(self, axis: str) -> int:
        # The public `torch_device_mesh` lacks the mesh of DeepSpeed's tensor parallelism.
        mesh = self._accelerator._prepare_device_mesh()
        return int(mesh[axis].size()) if mesh is not None and axis in mesh.mesh_dim_names else 1

    def _ranks(self) -> Ranks:
        accelerator, replicas = self._accelerator, self._replicas()
        return accelerator.process_index // replicas, accelerator.num_processes // replicas

    def _weight_scale(self) -> int:
        return self._ranks()[1]

    def _on_batch(self, batches: BatchIterator) -> None:
        self._valid = torch.from_numpy(last_valid(batches))

    def _replicas(self) -> int:
        """The number of neighbouring ranks that get the same rows: tensor and context parallel."""
        return self.mesh_size("tp") * self.mesh_size("cp")


class _GatherValidRows:
    """Replaces `gather_for_metrics`, so that it drops the filler rows of every batch and rank.

    Accelerate's own method can drop rows only at the end of an epoch.
    """

    def __init__(self, accelerator: Any) -> None:
        self._accelerator, self._gather = accelerator, accelerator.gather_for_metrics

    def __call__(self, input_data: Any, use_gather_object: bool = False) -> Any:
        from accelerate.utils import recursively_apply  # Accelerate is optional.

        accelerator = self._accelerator
        try:  # Lengths are on the CPU, from where NCCL cannot gather.
            input_data = recursively_apply(
                lambda values: values.to(accelerator.device), input_data, error_on_other_type=True
            )
        except TypeError:  # The input holds objects that are not tensors.
            use_gather_object = True
        progress = accelerator.gradient_state.active_dataloader
        if not isinstance(progress, Progress) or progress.valid is None:
            return self._gather(input_data, use_gather_object)

        marks = progress.valid.to(accelerator.device, torch.int32)
        if progress.is_uneven:  # Tensors can be gathered only if all have one shape.
            marks = accelerator.pad_across_processes(marks, pad_index=_NO_ROW)
            if not use_gather_object:
                input_data = accelerator.pad_across_processes(input_data)
        gathered = self._gather(input_data, use_gather_object)
        marks = accelerator.gather(marks).cpu()
        by_process = torch.arange(len(marks)).reshape(accelerator.num_processes, -1)
        by_rank = by_process[:: progress.replicas]
        turns = torch.split(by_rank, progress.rows_in_turn or by_rank.shape[1], dim=1)
        rows = torch.cat([turn.reshape(-1) for turn in turns])
        rows = rows[marks[rows] == 1]

        # A value without an entry for each row, such as a batch's mean loss, is not filtered.
        def of_tensor(values: torch.Tensor) -> torch.Tensor:
            return values[rows.to(values.device)] if values.shape[:1] == marks.shape else values

        if not use_gather_object:
            return recursively_apply(of_tensor, gathered)
        counts = (marks != _NO_ROW).cumsum(0)
        is_by_row = isinstance(gathered, list) and len(gathered) == counts[-1]
        return [gathered[row] for row in (counts[rows] - 1).tolist()] if is_by_row else gathered
