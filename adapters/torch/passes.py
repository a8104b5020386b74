"""Passes over a loader, one for each epoch, and the position from one to the next."""

import time
from collections.abc import Generator, Iterator
from typing import Any

import torch

from agnostic_loader.adapters.torch.transfer import Tensors, Transfer
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.loader.iterator import BatchIterator
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.loader.run import Run
from agnostic_loader.loader.state import State
from agnostic_loader.planning.rank import Share

Ranks = tuple[int, int]
"""This process's data-parallel rank, and the number of ranks."""

_TRAINER_EPOCH = "trainer_epoch"
_EPOCHS_COMPARED = 3


class Passes:
    def __init__(
        self,
        loader: Loader,
        device: Any,
        state: State | None,
        caller: tuple[str, int] | None,
        group: Any = None,
    ) -> None:
        """`caller` is the user's line, which gets a warning if it runs epoch 0 a second time."""
        self.loader, self._run, self._caller, self._group = loader, run_of(loader), caller, group
        if group is not None and self._run.maker.shares:
            raise UsageError("group= divides the rows, so pass the whole loader, not a shard.")
        self._device = None if device is None else torch.device(device)
        if self._device and self._device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device={device!r}, but torch finds no CUDA device.")
        self._epoch = self.step = 0
        # Whether the position was restored, and whether set_epoch() has since been given its epoch.
        self._restored = self._confirmed = False
        self._trainer_epoch: int | None = None
        """The last epoch that a framework set. If it cycles the loader, `_epoch` runs ahead."""
        self.framework_ranks: Ranks | None = None
        """The ranks that Lightning's or Fabric's strategy gives, if one has taken the loader."""
        self.fixed_length: int | None = None
        """The number of steps that a framework expects in every epoch."""
        self._pass = 0
        self.seconds_waited = 0.0
        # Worker processes take seconds to start, so they stay from one epoch to the next.
        self._waiting: tuple[object, BatchIterator] | None = None
        if state is not None:
            self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"to_torch({self.loader!r}) at epoch {self._epoch}, step {self.step}"

    def __len__(self) -> int:
        return self._steps(self.epoch) if self._differs_by_rank else self.loader.steps(self.epoch)

    def __iter__(self) -> Generator[Tensors, None, None]:
        # Nothing happens before the first `next`: Lightning calls set_epoch() after iter().
        self._pass += 1
        this_pass = self._pass
        if this_pass == 1 and self._caller:  # Neither a state nor set_epoch() has chosen an epoch.
            self._run.warn_of_a_replay(self._caller, "Call to_torch once, outside the loop.")
        if self.is_finished and not self._confirmed:
            self._epoch, self.step = self._epoch + 1, 0
        elif not self._restored and not self._run.maker.schedule.is_endless:
            self.step = 0
        self._restored = self._confirmed = False
        epoch, steps = self._epoch, self._steps(self._epoch)
        if self.step == steps:
            return
        self.check_length(epoch)
        share, transfer = (self._ranks(), self._weight_scale()), Transfer(self._device)
        batches = self._batches(share, transfer)
        try:
            while batches.epoch < epoch or batches.step < steps:
                started = time.perf_counter()
                batch = transfer.arrive(next(batches))
                self.seconds_waited += time.perf_counter() - started
                if this_pass == self._pass:
                    self.step = batches.step
                self._on_batch(batches)
                yield batch
        finally:
            if self._run.processes and (batches.epoch, batches.step) == (epoch, steps):
                self._waiting = ((epoch + 1, 0, share), batches)
            else:
                batches.close()

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next pass will be."""
        return self._epoch + 1 if self.is_finished and not self._confirmed else self._epoch

    @property
    def is_finished(self) -> bool:
        """Whether the batch that was last handed out ended its epoch."""
        return self.step > 0 and self.step == self._steps(self._epoch)

    def warmup(self) -> Iterator[Tensors]:
        transfer, batches = Transfer(self._device), self._own_run().maker.warmup()
        return (transfer.arrive(transfer.send(batch)) for batch in batches)

    def set_epoch(self, epoch: int) -> None:
        self._trainer_epoch = None
        self._start_at(epoch, restored_epoch=self._epoch)

    def set_trainer_epoch(self, epoch: int) -> None:
        """As `set_epoch`, from a framework that may make several passes in one of its epochs."""
        restored = self._epoch if self._trainer_epoch is None else self._trainer_epoch
        self._start_at(epoch, restored_epoch=restored)
        self._trainer_epoch = int(epoch)

    def leave_abandoned_epoch(self) -> None:
        """Moves on to the next epoch, if the last pass stopped before the end of this one."""
        is_endless = self._run.maker.schedule.is_endless  # Such a run goes on where it stopped.
        if self.step and not self.is_finished and not self._restored and not is_endless:
            self.set_epoch(self._epoch + 1)

    def skip_to(self, step: int) -> None:
        """Makes the next pass start at that step of its epoch."""
        self._epoch, self.step, self._restored = self.epoch, step, True
        self._pass += 1

    def state_dict(self) -> State:
        state = self._run.state_at(self._epoch, self.step)
        is_cycled = self._trainer_epoch not in (None, self._epoch)
        return state | {_TRAINER_EPOCH: self._trainer_epoch} if is_cycled else state

    def load_state_dict(self, state: State) -> None:
        self.close()
        self._run, self._epoch, self.step = self._run.resumed(state)
        self._trainer_epoch = state.get(_TRAINER_EPOCH)
        self._restored, self._confirmed = True, False
        self._pass += 1

    def close(self) -> None:
        if self._waiting:
            self._waiting[1].close()
        self._waiting = None

    def check_length(self, epoch: int) -> None:
        fixed = self.fixed_length
        if fixed is not None and (steps := self.loader.steps(epoch)) != fixed:
            raise UsageError(
                f"The Trainer takes every epoch to have {fixed:,} steps, but epoch {epoch} of this "
                f"loader has {steps:,}. Pass Loader(steps_per_epoch={fixed})."
            )

    def check_first_lengths(self, epochs: int = _EPOCHS_COMPARED) -> None:
        """Checks the next few epochs' lengths, but only if they can differ: planning takes time."""
        if self._run.maker.schedule.may_vary_in_steps:
            for epoch in range(self.epoch, min(epochs, self.epoch + _EPOCHS_COMPARED)):
                self.check_length(epoch)

    def _ranks(self) -> Ranks:
        distributed = torch.distributed
        if self.framework_ranks and self._group is None:
            return self.framework_ranks
        if not (distributed.is_available() and distributed.is_initialized()):
            return 0, 1
        return distributed.get_rank(self._group), distributed.get_world_size(self._group)

    def _weight_scale(self) -> int:
        """The factor on `weight` that undoes a framework's averaging over its ranks."""
        return self._ranks()[1] if self.framework_ranks else 1

    @property
    def _differs_by_rank(self) -> bool:
        return self._run.maker.collator.view.applied.differs_by_rank

    def _steps(self, epoch: int) -> int:
        return (self._own_run() if self._differs_by_rank else self._run).steps(epoch)

    def _own_run(self) -> Run:
        run, (rank, count) = self._run, self._ranks()
        if count == 1:
            return run
        run = run.collating(weight_scale=self._weight_scale())
        return run if run.maker.shares else run.shared(Share(count, (rank,), interleaved=True))

    def _on_batch(self, batches: BatchIterator) -> None:
        """A hook for subclasses, called before each batch is handed out."""

    def _start_at(self, epoch: int, restored_epoch: int) -> None:
        """Moves to the start of `epoch`, unless a restored position lies in that epoch."""
        epoch = require_int("epoch", epoch, 0)
        self._confirmed = self._restored and epoch == restored_epoch
        if not self._confirmed:
            self._epoch, self.step, self._restored = epoch, 0, False
            self._pass += 1

    def _batches(self, share: object, transfer: Transfer) -> BatchIterator:
        if self._waiting and self._waiting[0] == (self._epoch, self.step, share):
            batches, self._waiting = self._waiting[1], None
            return batches
        self.close()
        run = self._own_run()
        epochs = range(self._epoch, 2**62 if run.processes else self._epoch + 1)
        return BatchIterator(run, epochs, None, transfer.send, transfer.depth, self.step)
