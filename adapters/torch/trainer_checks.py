"""Checks for mistakes with a Transformers `Trainer` that would silently give wrong results."""

import importlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from agnostic_loader.adapters.torch.dataloader import TorchLoader
from agnostic_loader.adapters.torch.reduction import IGNORED_LABEL
from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError
from agnostic_loader.errors.messages import warn
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.storage.documents import load_document, save_document

_FILE, _KIND, _VERSION = "agnostic_loader.json", "Trainer checkpoint", 1


def checkpoint_callback(trainer: Any) -> Any:
    """A callback that saves the data's fingerprints in checkpoints, and sets the resumed epoch."""

    class LoaderCallback(importlib.import_module("transformers").TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, args: Any, state: Any, *rest: Any, **options: Any) -> None:
            # Some releases do not call set_epoch() on a loader whose first batches they skip.
            if isinstance(batches := options.get("train_dataloader"), TorchLoader):
                batches.set_epoch(int(state.epoch or 0))

        def on_save(self, args: Any, state: Any, *rest: Any, **options: Any) -> None:
            folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            loader = trainer.train_dataset
            if args.should_save and isinstance(loader, Loader) and os.path.isdir(folder):
                if run_of(loader).maker.schedule.is_endless:
                    saved = options["train_dataloader"].state_dict()
                else:  # The Trainer's own count of steps is the position.
                    saved = run_of(loader).state_at(max(0, math.ceil(state.epoch) - 1), 0)
                save_document(os.path.join(folder, _FILE), _KIND, _VERSION, {"state": saved})

    return LoaderCallback()


def resumed_schedule(loader: Loader, checkpoint: Any, arguments: Any) -> Schedule | None:
    """Refuses a checkpoint of other data. `checkpoint` is a folder, or True for the last one."""
    if checkpoint is True and os.path.isdir(arguments.output_dir):
        utilities = importlib.import_module("transformers.trainer_utils")
        checkpoint = utilities.get_last_checkpoint(arguments.output_dir)
    if not isinstance(checkpoint, str | os.PathLike) or arguments.ignore_data_skip:
        return None
    if not os.path.exists(path := os.path.join(checkpoint, _FILE)):
        return None
    state = load_document(path, _KIND, _VERSION, lambda state: state)
    way_out = "pass TrainingArguments(ignore_data_skip=True), which starts the epoch again."
    return run_of(loader).fingerprints.resumed(state, way_out)[0]


def corpus_order(loader: Loader, arguments: Any) -> Array | None:
    """The order that sorts predictions by record. None if already sorted, or if rows are packed."""
    maker = run_of(loader).maker
    if maker.schedule.is_endless:
        raise UsageError("predict() gives one prediction for each record, so it takes no endless=.")
    if maker.collator.stream or maker.schedule.shapes()[0].segments:
        return None
    epoch, every_record = maker.schedule.epoch(0), np.arange(len(loader.corpus))
    steps = map(epoch.__getitem__, range(len(epoch)))
    records = np.concatenate([plan.records[step.members] for plan, step in steps])
    if np.array_equal(records, every_record):
        return None
    if not np.array_equal(records[order := np.argsort(records)], every_record):
        cause = "this loader leaves out or repeats some"
    elif not arguments.eval_do_concat_batches:
        cause = "with eval_do_concat_batches=False they cannot be sorted"
    else:
        return order
    raise UsageError(
        f"predict() gives one prediction for each record, in the corpus's order, but {cause}. "
        "Use al.Loader(corpus, al.Batches(size), shuffle=False), or evaluate() for metrics alone."
    )


def check_labels(inputs: Any, trainer: Any, loader: Loader) -> None:
    """Refuses wrong labels if the loss is Transformers' own, and otherwise warns of them."""
    model = trainer.accelerator.unwrap_model(trainer.model)
    config = getattr(model, "config", None)
    labels = inputs.get("labels") if config is not None and isinstance(inputs, Mapping) else None
    if not isinstance(labels, torch.Tensor) or labels.ndim != 2 or labels.is_floating_point():
        return
    is_known = trainer.compute_loss_func is None and all(
        getattr(code, "__module__", "").startswith("transformers.")
        for code in (type(model), trainer.compute_loss)
    )
    is_known &= "tokens" in loader.corpus.schema.fields
    end = getattr(config, "eos_token_id", None)

    def report(message: str, token: float) -> None:
        if is_known and token != end:  # Labels may rightly begin or end with the end token.
            raise UsageError(message)
        warn(message)

    start = getattr(config, "decoder_start_token_id", None)
    adds_start = getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" not in inputs
    # Whisper's tokenizer begins a text with the token that the model itself puts first.
    if adds_start and start is not None and start in labels[:, :1]:
        report(
            f"The labels begin with the decoder's start token, {start}, which the model adds "
            "again. Leave it out, as in al.Tokenize(lambda text: tokenizer.encode(text)[1:]).",
            start,
        )
    pad = run_of(loader).maker.collator.pad
    is_ignored = IGNORED_LABEL in pad.values() or IGNORED_LABEL in labels
    if not is_ignored and (value := pad.get("tokens", 0)) in labels[:, -1:]:
        report(
            f"The labels seem to be padded with {value}, which the model's loss takes for a real "
            f"token. Pass Loader(pad={{'tokens': {IGNORED_LABEL}}}).",
            value,
        )
