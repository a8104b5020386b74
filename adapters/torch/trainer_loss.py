"""A Transformers `Trainer`'s batches without filler, and each rank's loss weighed by its rows."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import torch

from agnostic_loader.adapters.torch import reduction
from agnostic_loader.adapters.torch.accelerate import AcceleratedPasses, Progress
from agnostic_loader.adapters.torch.reduction import Sample, Trial
from agnostic_loader.adapters.torch.transfer import Tensors, Transfer
from agnostic_loader.errors import UsageError
from agnostic_loader.loader.loader import Loader
from agnostic_loader.planning.endless.schedule import EndlessSchedule
from agnostic_loader.planning.schedule import Schedule

_TRIALS, _STEPS_TRIED = 6, 3


class TrainerPasses(AcceleratedPasses):
    """Passes that give the model's inputs, and count the valid rows of each batch."""

    def __init__(
        self,
        loader: Loader,
        accelerator: Any,
        to_inputs: Callable[..., Any],
        *,
        keeps_filler: bool,
        may_skip: bool,
    ) -> None:
        super().__init__(loader, accelerator, None, None)
        maker = self._run.maker
        drops_filler, skip = maker.drops_filler or not keeps_filler, maker.skip and may_skip
        maker = dataclasses.replace(maker, drops_filler=drops_filler, skip=skip)
        self._run, self._to_inputs = self._run._replace(maker=maker), to_inputs
        self.waiting_rows = collections.deque[int]()
        """The number of valid rows in each batch that the Trainer has fetched but not yet run."""
        self.resumed: Schedule | None = None
        """The schedule of the checkpoint, until the Trainer has said where it goes on."""

    def __iter__(self) -> Generator[Tensors, None, None]:
        resumed, self.resumed = self.resumed, None
        if isinstance(resumed, EndlessSchedule):
            self._run = self._run.following(resumed.resumed_at(self._epoch, self.step))
        self.waiting_rows.clear()
        with contextlib.closing(super().__iter__()) as batches:
            for batch in batches:
                self.waiting_rows.append(int(self._valid.sum()))
                yield self._to_inputs(batch)

    def warmup(self) -> Iterator[Tensors]:
        return map(self._to_inputs, super().warmup())

    def set_epoch(self, epoch: int) -> None:
        self.check_length(epoch)
        super().set_epoch(epoch)

    def trials(self) -> Iterator[Trial]:
        """Yields pairs of rows, or of groups, from the nearest steps. All ranks get the same."""
        maker, transfer = self._run.maker, Transfer(self._device)
        planner, steps = maker.schedule.planner, self._run.steps(self._epoch)
        together, choices = planner.rows_together, np.random.default_rng(0)
        for trial in range(_TRIALS):
            planned = maker.planned(self._epoch, (self.step - 1 + trial % _STEPS_TRIED) % steps)
            every_row = np.arange(planned.step.shape.rows)
            filled = np.unique(planner.place(planned.plan, planned.step, every_row).batch_rows)
            groups = choices.permutation(filled.reshape(-1, together))
            pair = groups[0], groups[-1]
            results = [maker.make_rows(planned, rows) for rows in (*pair, np.concatenate(pair))]
            if not any(result.skipped for result in results):
                first, second, both = (
                    Sample(self._to_inputs(transfer.arrive(transfer.send(r.batch))), len(r.valid))
                    for r in results
                )
                yield first, second, both

    def _weight_scale(self) -> int:
        return 1  # The loss is weighed instead, since the model need not take `weight`.


class WeighedLoss:
    """Makes the mean of the ranks' losses equal the loss that one process has on all their rows.

    The Trainer does that itself only for losses that divide by `num_items_in_batch`, and wrongly
    for models that take this argument and ignore it. So its own correction is turned off.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._reductions: dict[tuple[Any, ...], reduction.Reduction] = {}
        self._rows_trained = 0.0
        self._has_counted = False
        """Whether this evaluation step's loss got `num_items_in_batch`."""
        self.evaluated: list[torch.Tensor] = []
        """For each evaluation step, the loss times the number of rows, and that number."""
        # `prediction_step` counts labels through this private method, and offers no other hook.
        if trainer.args.world_size > 1 and not hasattr(trainer, "_get_num_items_in_batch"):
            raise UsageError(
                "With this release of Transformers, TrainerMixin cannot weigh the loss on several "
                "ranks. Use 5.20 to 5.27, which were tested."
            )
        # The wrappers are set on the instance, so they also enclose the methods of a subclass.
        wrappers: dict[str, Callable[..., Any]] = {
            "training_step": self._training_step,
            "prediction_step": self._prediction_step,
            "_get_num_items_in_batch": self._count_items,
        }
        for name, method in wrappers.items():
            setattr(trainer, name, functools.partial(method, getattr(trainer, name, None)))

    def take_rows_trained(self) -> float:
        """The rows that all ranks have trained on since the last call."""
        accelerator, own, self._rows_trained = self._trainer.accelerator, self._rows_trained, 0
        return float(accelerator.reduce(torch.tensor(float(own), device=accelerator.device), "sum"))

    def _training_step(
        self, step: Callable[..., Any], model: Any, inputs: Any, *rest: Any, **options: Any
    ) -> Any:
        if (passes := self._passes()) is None:
            return step(model, inputs, *rest, **options)
        accelerator, rows = self._trainer.accelerator, passes.waiting_rows.popleft()
        self._rows_trained += rows / passes.mesh_size("tp")
        items = rest[0] if rest else options.get("num_items_in_batch")
        with self._averaging_tokens(False):
            factor = self._factor(passes, inputs, rows, has_global_count=items is not None)
            backward = accelerator.backward
            accelerator.backward = lambda loss, **more: backward(loss * factor, **more)
            try:
                return step(model, inputs, *rest, **options) * factor
            finally:
                accelerator.backward = backward

    def _prediction_step(
        self, step: Callable[..., Any], model: Any, inputs: Any, *rest: Any, **options: Any
    ) -> Any:
        if (passes := self._passes()) is None:
            return step(model, inputs, *rest, **options)
        self._has_counted = False
        with self._averaging_tokens(False):
            loss, *outputs = step(model, inputs, *rest, **options)
            rows = passes.waiting_rows.pop()
            if loss is not None:
                factor = self._factor(passes, inputs, rows, has_global_count=self._has_counted)
                own = loss.new_tensor([0, rows], dtype=torch.float32)
                own[0] = loss * factor if rows else 0
                loss, all_rows = self._trainer.accelerator.reduce(own, "mean")
                self.evaluated.append(torch.stack([loss * all_rows, all_rows]))
        return loss, *outputs

    def _count_items(self, count: Callable[..., Any], batches: list[Any], device: Any) -> Any:
        """Counts the labels on all ranks, except in stand-in batches that have no valid row."""
        if (passes := self._passes()) is None:
            return count(batches, device)
        batches = list(batches)
        for number in range(-min(len(batches), len(passes.waiting_rows)), 0):
            if not passes.waiting_rows[number]:
                batches[number] = {
                    name: torch.full_like(values, reduction.IGNORED_LABEL)
                    for name, values in batches[number].items()
                    if name in ("labels", "shift_labels")
                }
        with self._averaging_tokens(True):
            items = count(batches, device)
        self._has_counted = items is not None
        return items.clamp(min=1) if isinstance(items, torch.Tensor) else items

    def _factor(
        self, passes: TrainerPasses, inputs: Any, rows: int, *, has_global_count: bool
    ) -> torch.Tensor | float:
        """The factor on this rank's loss. It is 0 for a rank that has no record."""
        trainer, accelerator = self._trainer, self._trainer.accelerator
        # Tensor-parallel ranks compute the same loss, and `DataParallel` averages too.
        parts = accelerator.num_processes // passes.mesh_size("tp") * max(trainer.args.n_gpu, 1)
        if parts == 1:
            return float(rows > 0)
        if (key := (has_global_count, *inputs)) not in self._reductions:
            was_training = trainer.model.training
            trainer.model.eval()
            self._reductions[key] = reduction.measure(
                passes.trials(),
                functools.partial(self._losses_of, has_global_count=has_global_count),
                inputs,
                accelerator.device,
                has_global_count=has_global_count,
            )
            trainer.model.train(was_training)
        if (found := self._reductions[key]) == reduction.SUM:
            return float(parts if rows else 0)
        divisor = found.divisor(inputs, rows) if rows else torch.zeros(())
        own = divisor.to(accelerator.device, torch.float32)
        return torch.where(own > 0, own / accelerator.reduce(own, "mean"), 0)

    def _losses_of(self, trial: Trial, *, has_global_count: bool) -> list[float]:
        trainer, losses = self._trainer, []
        items = torch.ones((), device=trainer.accelerator.device) if has_global_count else None
        for sample in trial:
            # The Trainer has no public method that also casts inputs as DeepSpeed needs.
            inputs = trainer._prepare_inputs(sample.inputs)
            with trainer.compute_loss_context_manager():
                loss = trainer.compute_loss(trainer.model, inputs, num_items_in_batch=items)
            losses.append(loss.mean().item())
        return losses

    def _passes(self) -> TrainerPasses | None:
        """The passes that gave the current batch, or None if it comes from a dataset."""
        progress = self._trainer.accelerator.gradient_state.active_dataloader
        passes = progress.passes if isinstance(progress, Progress) else None
        return passes if isinstance(passes, TrainerPasses) and passes.waiting_rows else None

    @contextlib.contextmanager
    def _averaging_tokens(self, is_on: bool) -> Iterator[None]:
        arguments = self._trainer.args
        before = arguments.average_tokens_across_devices
        arguments.average_tokens_across_devices = is_on
        try:
            yield
        finally:
            arguments.average_tokens_across_devices = before
