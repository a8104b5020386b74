"""Mistakes with a Transformers `Trainer` that would otherwise give wrong results in silence."""

import importlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from agnostic_loader.errors import UsageError
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.messages import warn
from agnostic_loader.storage.documents import load_document, save_document

_FILE, _KIND, _VERSION = "agnostic_loader.json", "Trainer checkpoint", 1
_IGNORED_LABEL = -100


def fingerprint_saver(trainer: Any) -> Any:
    """A callback that notes in each checkpoint which data it was trained on."""

    class SaveFingerprint(importlib.import_module("transformers").TrainerCallback):  # type: ignore[misc]
        def on_save(self, args: Any, state: Any, *rest: Any, **options: Any) -> None:
            folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            loader = trainer.train_dataset
            if args.should_save and isinstance(loader, Loader) and os.path.isdir(folder):
                epoch = max(0, math.ceil(state.epoch) - 1)
                content = {"state": run_of(loader).fingerprints.state_at(epoch, 0)}
                save_document(os.path.join(folder, _FILE), _KIND, _VERSION, content)

    return SaveFingerprint()


def require_the_same_data(loader: Loader, checkpoint: Any, arguments: Any) -> None:
    """`checkpoint` is a folder, or True for the last one."""
    if checkpoint is True and os.path.isdir(arguments.output_dir):
        utilities = importlib.import_module("transformers.trainer_utils")
        checkpoint = utilities.get_last_checkpoint(arguments.output_dir)
    if not isinstance(checkpoint, str | os.PathLike) or arguments.ignore_data_skip:
        return
    if os.path.exists(path := os.path.join(checkpoint, _FILE)):
        state = load_document(path, _KIND, _VERSION, lambda state: state)
        way_out = "pass TrainingArguments(ignore_data_skip=True), which starts the epoch again."
        run_of(loader).fingerprints.position_in(state, way_out)


def require_usual_length(loader: Loader, epoch: int) -> None:
    if (steps := loader.steps(epoch)) != (usual := loader.steps(0)):
        raise UsageError(
            f"The Trainer finds its place by counting steps, so all epochs must be equally long, "
            f"but epoch 0 has {usual:,} steps and epoch {epoch} has {steps:,}. "
            f"Pass Loader(steps_per_epoch={usual})."
        )


def warn_of_another_order(loader: Loader) -> None:
    epoch = run_of(loader).maker.schedule.epoch(0)
    steps = map(epoch.__getitem__, range(len(epoch)))
    rows = np.concatenate([plan.records[step.members] for plan, step in steps])
    if not np.array_equal(rows, np.arange(len(loader.corpus))):
        warn(
            "The predictions will be in this loader's order, which is not that of its corpus. For "
            "the corpus's order, use al.Loader(corpus, al.Batches(size), shuffle=False)."
        )


def warn_of_wrong_labels(inputs: Any, config: Any, pad: Mapping[str, float]) -> None:
    """`config` is that of a Transformers model, whose loss is then known."""
    labels = inputs.get("labels") if config is not None and isinstance(inputs, Mapping) else None
    if not isinstance(labels, torch.Tensor) or labels.ndim != 2 or labels.is_floating_point():
        return
    start = getattr(config, "decoder_start_token_id", None)
    adds_start = getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" not in inputs
    # Whisper's tokenizer begins a text with the token that the model itself puts first.
    if adds_start and start is not None and start in labels[:, :1]:
        warn(
            f"The labels begin with the decoder's start token, {start}, which the model adds "
            "again. Leave it out, as in al.Tokenize(lambda text: tokenizer.encode(text)[1:])."
        )
    is_ignored = _IGNORED_LABEL in pad.values() or _IGNORED_LABEL in labels
    if not is_ignored and (value := pad.get("tokens", 0)) in labels[:, -1:]:
        warn(
            f"The labels seem to be padded with {value}, which the model's loss takes for a real "
            f"token. Pass Loader(pad={{'tokens': {_IGNORED_LABEL}}})."
        )
