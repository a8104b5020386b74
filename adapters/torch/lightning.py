"""Reads the ranks and the number of epochs from the Lightning or Fabric that uses a loader.

Their only public way to give a loader its rank is to inject a `DistributedSampler`, which
`use_distributed_sampler=False` turns off. `weight` would then be silently wrong. Nor do they
say how many epochs they will run. So the strategy and the trainer are found on the call stack.
"""

import inspect
import sys
import traceback
from typing import Any

from agnostic_loader.adapters.torch.passes import Passes
from agnostic_loader.errors import UsageError
from agnostic_loader.loader.loader import run_of

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")


def follow_fabric(passes: Passes) -> None:
    """Gives `passes` Fabric's ranks, if `Fabric.setup_dataloaders` is among the callers."""
    if fabric := _caller("setup_dataloaders"):
        _follow(passes, fabric.strategy)


def follow_trainer(passes: Passes) -> None:
    """Gives `passes` a Lightning `Trainer`'s ranks and epoch length, if one is setting up data."""
    if not (loop := _caller("setup_data")):
        return
    trainer = loop.trainer
    _follow(passes, trainer.strategy)
    schedule = run_of(passes.loader).maker.schedule
    if schedule.is_endless and not schedule.steps_per_epoch:
        raise UsageError(
            "Lightning reads one batch ahead of a loader that has no length, and a resumed run "
            "would miss that batch. Give the endless loader steps_per_epoch=."
        )
    is_training = loop is trainer.fit_loop
    limit = trainer.limit_train_batches if is_training else trainer.limit_val_batches
    wants_whole_epochs = trainer.state.fn == "fit" and isinstance(limit, float) and limit == 1
    passes.fixed_length = len(passes) if wants_whole_epochs else None
    if is_training and not trainer.reload_dataloaders_every_n_epochs:
        # Check the first epochs' lengths now, so that the run does not fail hours later.
        epochs = trainer.max_epochs if (trainer.max_epochs or -1) > 0 else sys.maxsize
        if trainer.max_steps > 0:
            epochs = min(epochs, -(-trainer.max_steps // len(passes)))
        passes.check_first_lengths(epochs)


def is_fabric_starting_a_pass() -> bool:
    """Whether the caller is Fabric's wrapper of a loader, and not the user or a `Trainer`."""
    return _caller("__iter__") is not None


def _follow(passes: Passes, strategy: Any) -> None:
    sampler = getattr(strategy, "distributed_sampler_kwargs", None)  # None on one device.
    passes.framework_ranks = (sampler["rank"], sampler["num_replicas"]) if sampler else (0, 1)


def _caller(method: str) -> Any:
    """The Lightning object whose method of that name is among the callers, or None."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if frame.f_code.co_name == method and package in _PACKAGES:
            return frame.f_locals.get("self")
    return None
