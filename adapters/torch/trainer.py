"""Loaders in place of the datasets of a Transformers `Trainer`."""

import functools
import inspect
from typing import Any

import numpy as np
import torch

from agnostic_loader.adapters.torch import trainer_checks as checks
from agnostic_loader.adapters.torch.dataloader import TorchLoader
from agnostic_loader.adapters.torch.trainer_loss import TrainerPasses, WeighedLoss
from agnostic_loader.adapters.torch.transfer import Tensors
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.loader.loader import Loader, run_of


class TrainerMixin:
    """Lets a Transformers `Trainer` or `Seq2SeqTrainer` take loaders wherever it takes datasets.

    Put it before the trainer's class among the bases of your own. The loader then sets the batch
    size, the order and the workers, and `train(resume_from_checkpoint=True)` resumes at any step.
    It raises a `StateError` if the checkpoint was trained on other data or settings, unless the
    loader is endless and has `on_change="continue"`.

    If there is a `data_collator`, it gets each batch as a dict of tensors, and makes the model's
    inputs from it. Otherwise the model gets those tensors that its `forward` names.

    Filler rows are left out, and each rank's loss is weighed by its part of the batch. So the
    gradient and the evaluation loss are those of one process, on any number of ranks.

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
        self._weighed_loss = WeighedLoss(self)
        self._has_seen_labels, self._resumed = False, None
        self.add_callback(checks.checkpoint_callback(self))

    def train(self: Any, resume_from_checkpoint: Any = None, *rest: Any, **options: Any) -> Any:
        if isinstance(loader := self.train_dataset, Loader):
            self._resumed = checks.resumed_schedule(loader, resume_from_checkpoint, self.args)
        return super().train(resume_from_checkpoint, *rest, **options)  # type: ignore[misc]

    def log(self: Any, logs: dict[str, float], *rest: Any, **options: Any) -> Any:
        """Counts the samples, since the Trainer assumes that every batch has its own batch size."""
        if "train_samples_per_second" in logs and isinstance(self.train_dataset, Loader):
            rows = self._weighed_loss.take_rows_trained()
            logs["train_samples_per_second"] = round(rows / logs["train_runtime"], 3)
        return super().log(logs, *rest, **options)  # type: ignore[misc]

    def get_train_dataloader(self: Any) -> Any:
        if not isinstance(loader := self.train_dataset, Loader):
            return super().get_train_dataloader()  # type: ignore[misc]
        batches = self._adapted(loader)
        batches.passes.fixed_length = loader.steps(0)  # The Trainer resumes by counting steps.
        batches.passes.check_first_lengths()
        batches.passes.resumed = self._resumed
        return batches

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        loader = self.eval_dataset[given] if isinstance(given, str) else given
        if isinstance(loader, Loader):
            return self._adapted(loader)
        return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]

    def get_test_dataloader(self: Any, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            return self._adapted(test_dataset, may_skip=False)
        return super().get_test_dataloader(test_dataset)  # type: ignore[misc]

    def predict(self: Any, test_dataset: Any, *arguments: Any, **options: Any) -> Any:
        """Returns predictions and labels in the corpus's order, whatever the loader's order is."""
        if not isinstance(test_dataset, Loader):
            return super().predict(test_dataset, *arguments, **options)  # type: ignore[misc]
        order = checks.corpus_order(test_dataset, self.args)
        try:
            output = super().predict(test_dataset, *arguments, **options)  # type: ignore[misc]
        except DataError as error:
            error.add_note("predict() skips no record, as later predictions would then be shifted.")
            raise
        if order is None:
            return output
        predictions, labels = _sorted((output.predictions, output.label_ids), order)
        return output._replace(predictions=predictions, label_ids=labels)

    def evaluation_loop(self: Any, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """Recomputes the mean loss, since the Trainer assumes that all batches have one size."""
        (evaluated := self._weighed_loss.evaluated).clear()
        if isinstance(dataloader, TorchLoader):
            self.gather_function = self.accelerator.gather_for_metrics
        output = super().evaluation_loop(dataloader, *arguments, **options)  # type: ignore[misc]
        name = f"{options.get('metric_key_prefix', 'eval')}_loss"
        if evaluated and name in output.metrics:
            total, rows = torch.stack(evaluated).sum(dim=0)
            output.metrics[name] = (total / rows).item()
        return output

    def _adapted(self: Any, loader: Loader, *, may_skip: bool = True) -> TorchLoader:
        # A loss over groups reshapes the batch by group, so it needs filler for skipped records.
        has_groups = run_of(loader).maker.schedule.planner.rows_together > 1
        forward = self.accelerator.unwrap_model(self.model).forward if has_groups else None
        names = inspect.signature(forward).parameters if forward else ()
        passes = TrainerPasses(
            loader,
            self.accelerator,
            functools.partial(self._inputs, loader),
            keeps_filler="weight" in names or "valid" in names,
            may_skip=may_skip,
        )
        return TorchLoader(loader.corpus, passes=passes)

    def _inputs(self: Any, loader: Loader, batch: Tensors) -> Any:
        inputs = (self._to_inputs or self._named_inputs)(batch)
        if not self._has_seen_labels:
            self._has_seen_labels = True
            checks.check_labels(inputs, self, loader)
        return inputs

    def _named_inputs(self: Any, batch: Tensors) -> Tensors:
        if not self.args.remove_unused_columns:
            return batch
        # Only this private method finds the `forward` inside each kind of PEFT model.
        self._set_signature_columns_if_needed()
        return {name: values for name, values in batch.items() if name in self._signature_columns}


def _sorted(values: Any, order: Array) -> Any:
    """Puts the rows of nested arrays in order, if an array has a row for each record."""
    if isinstance(values, dict):
        return {name: _sorted(each, order) for name, each in values.items()}
    if isinstance(values, tuple | list):
        return type(values)(_sorted(each, order) for each in values)
    is_by_record = isinstance(values, np.ndarray) and values.shape[:1] == order.shape
    return values[order] if is_by_record else values
