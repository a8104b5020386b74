"""A loader's batches as torch tensors: in a plain loop, Lightning, Accelerate or Transformers."""

from typing import Any

from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import UsageError

import_extra("torch", "torch")

import torch

from agnostic_loader.adapters.torch.accelerate import AcceleratedPasses
from agnostic_loader.adapters.torch.dataloader import TorchLoader
from agnostic_loader.adapters.torch.passes import Passes
from agnostic_loader.adapters.torch.trainer import TrainerMixin
from agnostic_loader.loader.iterator import calling_line
from agnostic_loader.loader.loader import Loader
from agnostic_loader.loader.state import State

__all__ = ["TrainerMixin", "to_accelerate", "to_torch"]


def to_torch(
    loader: Loader,
    *,
    device: torch.device | str | int | None = None,
    state: State | None = None,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> TorchLoader:
    """Gives a loader's batches as dicts of torch tensors, in place of a `DataLoader`.

    It suits a plain loop, DDP, Lightning and Fabric. Each pass over the result is one epoch. Under
    `torch.distributed` each rank gets its own rows, unless the loader is a shard already.
    Lightning and Fabric average over their ranks, so under them `weight` is multiplied by the
    number of ranks.

    Tensors have the shapes of the loader's arrays, such as (B, T, D). Integers become int64, and
    each `<field>_lengths` stays on the CPU, where `ctc_loss` and `pack_padded_sequence` want it.

    Args:
        loader: The `Loader` whose batches to convert.
        device: The device to put the tensors on, such as "cuda". That is the process's current
            GPU, which `torch.cuda.set_device` chooses. By default they stay on the CPU.
        state: The result of an earlier `state_dict()`, to resume from.
        group: The data-parallel process group, among whose ranks the rows are divided. By default
            they are divided among all ranks, or as the strategy of Lightning or Fabric says.

    Returns:
        A `DataLoader` that has `len`, `set_epoch`, `state_dict` and `load_state_dict`.

    Examples:
        >>> from agnostic_loader.adapters.torch import to_torch
        >>> loader = al.Loader(al.synthetic_corpus().map(al.Fbank(80)), al.Batches(60))
        >>> [batch["features"].shape for batch in to_torch(loader)]
        [torch.Size([60, 182, 80]), torch.Size([60, 180, 80])]
    """
    passes = Passes(loader, device, state, calling_line(), group)
    return TorchLoader(loader.corpus, passes=passes)


def to_accelerate(loader: Loader, accelerator: Any, *, state: State | None = None) -> TorchLoader:
    """Gives a loader's batches as `to_torch` does, but prepared for Hugging Face's Accelerate.

    The tensors are on the accelerator's device. Gradient accumulation ends with each epoch, and
    `accelerator.save_state` saves the position. During a pass, `accelerator.gather_for_metrics`
    gives the batch's valid rows, in their order. Accelerate averages over its ranks, so `weight` is
    multiplied by their number.

    Args:
        loader: The `Loader` whose batches to convert. Each is divided among the processes.
        accelerator: The `Accelerator`. With several processes, make it with
            `dataloader_config=DataLoaderConfiguration(split_batches=True)`.
        state: The result of an earlier `state_dict()`, to resume from.

    Returns:
        The same kind of `DataLoader` as `to_torch` returns.

    Examples:
        >>> from accelerate import Accelerator
        >>> from agnostic_loader.adapters.torch import to_accelerate
        >>> loader = al.Loader(al.synthetic_corpus(), al.Batches(50))
        >>> [len(batch["audio"]) for batch in to_accelerate(loader, Accelerator(cpu=True))]
        [50, 50, 20]
    """
    steps_for_each = accelerator.step_scheduler_with_optimizer and not accelerator.split_batches
    if accelerator.num_processes > 1 and steps_for_each:
        raise UsageError(
            "A loader's batches are divided among the processes. Tell Accelerate so, or it steps "
            "a scheduler once for each process: "
            "Accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True))."
        )
    passes = AcceleratedPasses(loader, accelerator, state, calling_line())
    accelerator.prepare_data_loader(batches := TorchLoader(loader.corpus, passes=passes))
    return batches
