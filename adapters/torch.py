"""A loader's batches as torch tensors, behind what a `DataLoader` user expects."""

import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from agnostic_loader.aliases import Batch
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import UsageError, import_extra, require_int
from agnostic_loader.loader.iterator import BatchIterator, calling_line
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.loader.state import State

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["to_torch"]

Tensors = dict[str, "torch.Tensor"]

_BATCHES_AHEAD_ON_CUDA = 2


class TorchLoader:
    """Each pass is one epoch. It is no `DataLoader`, so that Lightning adds no sampler to it."""

    seconds_waited: float

    def __init__(
        self, loader: Loader, device: Any, state: State | None, caller: tuple[str, int]
    ) -> None:
        self._caller = caller
        self._loader, self._run = loader, run_of(loader)
        self._device = None if device is None else torch.device(device)
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device={device!r}, but torch finds no CUDA device.")
        self._epoch = self._step = 0
        # Whether the position is a restored one, and whether set_epoch() has since named its epoch.
        self._restored = self._confirmed = False
        self._told_length: int | None = None
        self._pass = 0
        self.seconds_waited = 0.0
        # Worker processes take seconds to start, so they stay from one epoch to the next.
        self._waiting: tuple[object, BatchIterator] | None = None
        if state is not None:
            self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"to_torch({self._loader!r}) at epoch {self._epoch}, step {self._step}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The steps of the whole of the current epoch, or after its last batch, of the next."""
        self._told_length = self._loader.steps(self.epoch)
        return self._told_length

    def __iter__(self) -> Iterator[Tensors]:
        # Nothing happens before the first `next`: Lightning calls set_epoch() after iter().
        self._pass += 1
        this_pass = self._pass
        if this_pass == 1:  # Neither a state nor set_epoch() has named an epoch.
            self._run.warn_of_a_replay(self._caller, "Call to_torch once, outside the loop.")
        if self._finished() and not self._confirmed:
            self._epoch, self._step = self._epoch + 1, 0
        elif not self._restored:
            self._step = 0
        self._restored = self._confirmed = False
        epoch, steps = self._epoch, self._loader.steps(self._epoch)
        if self._step == steps:
            return
        ranks = self._ranks()
        transfer = _Transfer(self._device)
        batches = self._batches(ranks, transfer)
        try:
            while batches.epoch < epoch or batches.step < steps:
                started = time.perf_counter()
                batch = transfer.arrive(next(batches))
                self.seconds_waited += time.perf_counter() - started
                if this_pass == self._pass:
                    self._step = batches.step
                yield batch
        finally:
            if self._run.processes and (batches.epoch, batches.step) == (epoch, steps):
                self._waiting = ((epoch + 1, 0, ranks), batches)
            else:
                batches.close()
            if self._told_length == batches.step < steps:
                warnings.warn(
                    f"This pass ended after len() = {batches.step:,} steps, but epoch {epoch} has "
                    f"{steps:,}. This loader's epochs differ in length, unless steps_per_epoch= "
                    "is set.",
                    stacklevel=2,
                )

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next pass will be."""
        return self._epoch + (self._finished() and not self._confirmed)

    @property
    def dataset(self) -> Corpus:
        return self._loader.corpus

    @property
    def sampler(self) -> Self:
        """So that `.sampler.set_epoch(epoch)` works, as it does for a `DistributedSampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. For the epoch of a restored state, the step is kept."""
        epoch = require_int("epoch", epoch, 0)
        self._confirmed = self._restored and epoch == self._epoch
        if not self._confirmed:
            self._epoch, self._step, self._restored = epoch, 0, False
            self._pass += 1

    def state_dict(self) -> State:
        """As the core iterator's `get_state()`."""
        return self._run.fingerprints.state_at(self._epoch, self._step)

    def load_state_dict(self, state: State) -> None:
        """Makes the next pass the rest of the state's epoch."""
        self._epoch, self._step = self._run.fingerprints.position_in(state)
        self._restored, self._confirmed = True, False
        self._pass += 1

    def close(self) -> None:
        """Ends worker processes that wait for the next epoch."""
        if self._waiting:
            self._waiting[1].close()
        self._waiting = None

    def _finished(self) -> bool:
        return self._step > 0 and self._step == self._loader.steps(self._epoch)

    def _ranks(self) -> tuple[int, int] | None:
        distributed = torch.distributed
        if self._run.maker.shares or not (
            distributed.is_available() and distributed.is_initialized()
        ):
            return None
        return distributed.get_rank(), distributed.get_world_size()

    def _batches(self, ranks: tuple[int, int] | None, transfer: "_Transfer") -> BatchIterator:
        if self._waiting and self._waiting[0] == (self._epoch, self._step, ranks):
            batches, self._waiting = self._waiting[1], None
            return batches
        self.close()
        run = run_of(self._loader.shard(*ranks)) if ranks else self._run
        epochs = range(self._epoch, 2**62 if run.processes else self._epoch + 1)
        state = self.state_dict() if self._step else None
        return BatchIterator(run, epochs, state, transfer.send, transfer.depth)


def to_torch(
    loader: Loader, *, device: "torch.device | str | int | None" = None, state: State | None = None
) -> TorchLoader:
    """Dicts of tensors, one epoch for each pass, for a plain loop, DDP or Lightning.

        batches = to_torch(loader, device="cuda")
        for epoch in range(10):
            for batch in batches: ...

    It has `len`, `set_epoch`, `state_dict` and `load_state_dict`. Under `torch.distributed` each
    rank gets its own rows, unless the loader is a shard already. Integers become int64, and
    `<field>_lengths` stay on the CPU, where `ctc_loss` and `pack_padded_sequence` want them.
    """
    return TorchLoader(loader, device, state, calling_line())


class _Transfer:
    """On CUDA, batches are pinned and copied on a side stream while the last one is in use."""

    def __init__(self, device: "torch.device | None") -> None:
        self._device, self._stream, self.depth = device, None, 0
        if device is not None and device.type == "cuda":
            # The current device is a setting of this thread, and batches are sent from another.
            index = torch.cuda.current_device() if device.index is None else device.index
            self._device = torch.device("cuda", index)
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call,unused-ignore]
            self.depth = _BATCHES_AHEAD_ON_CUDA

    def send(self, batch: Batch) -> dict[str, Any]:
        tensors = {
            name: torch.from_numpy(values.astype("int64") if values.dtype.kind in "iu" else values)
            for name, values in batch.items()
        }
        moving = [name for name in tensors if not name.endswith("_lengths")]
        if self._stream is None:
            if self._device is not None:
                tensors.update({name: tensors[name].to(self._device) for name in moving})
            return {"tensors": tensors, "copied": None}
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            for name in moving:
                tensors[name] = tensors[name].pin_memory().to(self._device, non_blocking=True)
            return {"tensors": tensors, "copied": self._stream.record_event()}

    def arrive(self, sent: dict[str, Any]) -> Tensors:
        tensors: Tensors = sent["tensors"]
        if sent["copied"] is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(sent["copied"])
            for tensor in tensors.values():
                if tensor.is_cuda:  # Or the side stream could reuse memory that is still in use.
                    tensor.record_stream(stream)
        return tensors
