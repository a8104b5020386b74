"""Loaders in place of the datasets of a Transformers `Trainer`."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from agnostic_loader.adapters.torch import trainer_checks as checks
from agnostic_loader.adapters.torch.accelerate import AcceleratedPasses, Progress
from agnostic_loader.adapters.torch.dataloader import TorchLoader
from agnostic_loader.adapters.torch.transfer import Tensors
from agnostic_loader.loader.loader import Loader, run_of

_EPOCHS_COMPARED = 3


class TrainerMixin:
    """Lets a Transformers `Trainer` or `Seq2SeqTrainer` take loaders wherever it takes datasets.

    Put it before the trainer's class among the bases of your own. The loader then sets the batch
    size, the order and the workers, and `train(resume_from_checkpoint=True)` resumes at any step.
    It raises a `StateError` if the checkpoint was trained on other data or settings.

    If there is a `data_collator`, it gets each batch as a dict of tensors, and makes the model's
    inputs from it. Otherwise the model gets those tensors that its `forward` names.

    Args:
        *arguments: The trainer's positional arguments, such as the model and its
            `TrainingArguments`.
        **options: The trainer's keyword arguments. `train_dataset` and `eval_dataset` may be
            loaders. Always give those and `data_collator` by keyword.

    Examples:
        >>> import torch, transformers
        >>> from agnostic_loader.adapters.torch import TrainerMixin
        >>> class SpeechTrainer(TrainerMixin, transformers.Trainer): ...
        >>> loader = al.Loader(al.synthetic_corpus().map(al.Fbank(80)), al.Batches(8))
        >>> arguments = transformers.TrainingArguments("run", use_cpu=True, report_to=[])
        >>> trainer = SpeechTrainer(torch.nn.Linear(80, 10), arguments, train_dataset=loader)
        >>> len(trainer.get_train_dataloader())
        15
    """

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        # The Trainer wants a `len()` of its dataset, which a loader does not have.
        is_loader = isinstance(options.get("train_dataset"), Loader)
        loader = options.pop("train_dataset") if is_loader else None
        super().__init__(*arguments, **options)
        self.train_dataset = loader or self.train_dataset
        self._to_inputs = options.get("data_collator")
        self._losses = list[torch.Tensor]()
        self._has_seen_labels = False
        self.add_callback(checks.fingerprint_saver(self))

    def train(self: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        if isinstance(self.train_dataset, Loader):
            checks.require_the_same_data(self.train_dataset, resume_from_checkpoint, self.args)
        return super().train(resume_from_checkpoint, *rest, **options)  # type: ignore[misc]

    def get_train_dataloader(self: Any) -> Any:
        if not isinstance(loader := self.train_dataset, Loader):
            return super().get_train_dataloader()  # type: ignore[misc]
        for epoch in range(_EPOCHS_COMPARED):
            checks.require_usual_length(loader, epoch)
        return self._adapted(loader)

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(
            loader := self.eval_dataset[given] if isinstance(given, str) else given, Loader
        ):
            return self._adapted(loader)
        return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]

    def get_test_dataloader(self: Any, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            checks.warn_of_another_order(test_dataset)
            return self._adapted(test_dataset)
        return super().get_test_dataloader(test_dataset)  # type: ignore[misc]

    def evaluation_loop(self: Any, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """The Trainer takes all batches to be of one size, so its mean loss is taken again."""
        self._losses.clear()
        if isinstance(dataloader, TorchLoader):
            self.gather_function = self.accelerator.gather_for_metrics
        output = super().evaluation_loop(dataloader, *arguments, **options)  # type: ignore[misc]
        name = f"{options.get('metric_key_prefix', 'eval')}_loss"
        if self._losses and name in output.metrics:
            total, rows = self.accelerator.reduce(torch.stack(self._losses).sum(dim=0), "sum")
            output.metrics[name] = (total / rows).item()
        return output

    def prediction_step(self: Any, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        loss, *rest = super().prediction_step(model, inputs, *arguments, **options)  # type: ignore[misc]
        progress = self.accelerator.gradient_state.active_dataloader
        if loss is not None and isinstance(progress, Progress) and progress.valid is not None:
            rows = progress.valid.sum().to(loss.device, torch.float32)
            # On a rank that has only filler, the loss may be NaN.
            self._losses.append(torch.stack([torch.where(rows > 0, loss * rows, 0), rows]))
        return loss, *rest

    def _adapted(self: Any, loader: Loader) -> TorchLoader:
        passes = _TrainerPasses(loader, self.accelerator, functools.partial(self._inputs, loader))
        return TorchLoader(loader.corpus, passes=passes)

    def _inputs(self: Any, loader: Loader, batch: Tensors) -> Any:
        inputs = (self._to_inputs or self._named_inputs)(batch)
        if not self._has_seen_labels:
            self._has_seen_labels = True
            pad = run_of(loader).maker.collator.pad
            checks.warn_of_wrong_labels(inputs, getattr(self.model, "config", None), pad)
        return inputs

    def _named_inputs(self: Any, batch: Tensors) -> Tensors:
        if not self.args.remove_unused_columns:
            return batch
        self._set_signature_columns_if_needed()
        return {name: values for name, values in batch.items() if name in self._signature_columns}


class _TrainerPasses(AcceleratedPasses):
    def __init__(self, loader: Loader, accelerator: Any, to_inputs: Callable[..., Any]) -> None:
        super().__init__(loader, accelerator, None, None)
        self._to_inputs = to_inputs

    def __iter__(self) -> Generator[Tensors, None, None]:
        with contextlib.closing(super().__iter__()) as batches:
            yield from map(self._to_inputs, batches)

    def warmup(self) -> Iterator[Tensors]:
        return map(self._to_inputs, super().warmup())

    def set_epoch(self, epoch: int) -> None:
        checks.require_usual_length(self.loader, epoch)
        super().set_epoch(epoch)
