"""The `DataLoader` that frameworks see. It leaves all the work to a `Passes`.

Each framework takes a `DataLoader` apart in its own way, and the parts here are made for that:

- Lightning and Fabric add a `DistributedSampler` unless there is one, and call its `set_epoch`.
- Fabric copies `__dict__`, and Lightning asks for `len()`. Their strategy is read at those times.
- To predict, Lightning builds a copy from the attributes that have the names of arguments.
- To resume, Accelerate and the Transformers `Trainer` build a plain `DataLoader` from `dataset`,
  `collate_fn` and `batch_sampler`, and skip that sampler's first batches.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Self

from torch.utils import data

from agnostic_loader.adapters.torch import lightning
from agnostic_loader.adapters.torch.accelerate import AcceleratedPasses
from agnostic_loader.adapters.torch.passes import Passes
from agnostic_loader.adapters.torch.transfer import Tensors
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import UsageError
from agnostic_loader.loader.loader import run_of
from agnostic_loader.loader.state import State


class TorchLoader(data.DataLoader[Any]):
    """The `DataLoader` that `to_torch` and `to_accelerate` return. Each pass is one epoch.

    A completed pass moves on to the next epoch, and an abandoned one starts again. `len()` is the
    number of steps in a whole epoch.

    Attributes:
        dataset: The loader's corpus.
        sampler: A stand-in for a `DistributedSampler`, for loops that call `sampler.set_epoch`.

    Examples:
        >>> from agnostic_loader.adapters.torch import to_torch
        >>> batches = to_torch(al.Loader(al.synthetic_corpus(), al.Batches(50)))
        >>> for epoch in range(batches.epoch, 2):
        ...     print(epoch, [len(batch["audio"]) for batch in batches])
        0 [50, 50, 20]
        1 [50, 50, 20]
    """

    use_stateful_dataloader = True  # Accelerate's `save_state` then saves `state_dict()`.

    def __init__(self, dataset: Corpus, *, passes: Passes, **rebuilt: Any) -> None:
        """Lightning passes `rebuilt` when it makes a copy. The copy shares `passes`."""
        given = getattr(rebuilt.get("batch_sampler"), "sampler", None)
        is_shuffled = run_of(passes.loader).maker.schedule.shuffle
        if isinstance(given, data.SequentialSampler) and is_shuffled:
            raise UsageError("For overfit_batches, make the loader with shuffle=False.")
        steps = _Steps(sampler := _EpochSampler(passes))
        super().__init__(dataset, batch_sampler=steps, collate_fn=steps.next_batch)  # type: ignore[arg-type]
        # A DataLoader refuses to have its sampler set.
        vars(self).update(passes=passes, sampler=sampler)

    passes: Passes

    if not TYPE_CHECKING:  # Hidden from mypy, which would otherwise accept any attribute.

        def __getattribute__(self, name):
            found = super().__getattribute__(name)
            if name == "__dict__" and "passes" in found:
                lightning.follow_fabric(found["passes"])
            return found

    def __repr__(self) -> str:
        return repr(self.passes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The number of steps in the whole epoch that `epoch` names."""
        lightning.follow_trainer(self.passes)
        return len(self.passes)

    def __iter__(self) -> Iterator[Tensors]:  # type: ignore[override]
        return iter(self.passes)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next pass will be."""
        return self.passes.epoch

    @property
    def seconds_waited(self) -> float:
        """The total time, in seconds, that the training loop has waited for batches."""
        return self.passes.seconds_waited

    @seconds_waited.setter
    def seconds_waited(self, seconds: float) -> None:
        self.passes.seconds_waited = seconds

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass.

        If it is the epoch of a restored state, the restored step is kept.

        Args:
            epoch: The epoch, from 0.

        Examples:
            >>> from agnostic_loader.adapters.torch import to_torch
            >>> batches = to_torch(al.Loader(al.synthetic_corpus(), al.Batches(50)))
            >>> batches.set_epoch(3)
            >>> batches.epoch
            3
        """
        self.passes.set_epoch(epoch)

    def warmup(self) -> Iterator[Tensors]:
        """Yields one batch of each shape as `Loader.warmup` does, as tensors on the device.

        Each has only this rank's rows. The position in the epoch does not change.

        Examples:
            >>> from agnostic_loader.adapters.torch import to_torch
            >>> batches = to_torch(al.Loader(al.synthetic_corpus(), al.Buckets(2, seconds=20)))
            >>> [batch["audio"].shape for batch in batches.warmup()]
            [torch.Size([18, 17288]), torch.Size([10, 29506])]
        """
        return self.passes.warmup()

    def state_dict(self) -> State:
        """Gives the position after the last batch that was handed out, to save with a checkpoint.

        Returns:
            A small dict of JSON types that is equal on all ranks. It is the same state as
            `get_state()` gives for `Loader.iterate` and `to_jax`.

        Examples:
            >>> from agnostic_loader.adapters.torch import to_torch
            >>> batches = to_torch(al.Loader(al.synthetic_corpus(), al.Batches(50)))
            >>> [batches.state_dict()["step"] for batch in batches]
            [1, 2, 3]
        """
        return self.passes.state_dict()

    def load_state_dict(self, state: State) -> None:
        """Restores a saved position, so that the next pass is the rest of its epoch.

        Args:
            state: The result of an earlier `state_dict()` or `get_state()`.

        Examples:
            >>> from agnostic_loader.adapters.torch import to_torch
            >>> batches = to_torch(al.Loader(al.synthetic_corpus(), al.Batches(50)))
            >>> states = [batches.state_dict() for batch in batches]
            >>> batches.load_state_dict(states[0])
            >>> [len(batch["audio"]) for batch in batches]
            [50, 20]
        """
        self.passes.load_state_dict(state)

    def close(self) -> None:
        """Stops the worker processes, which otherwise wait for the next epoch."""
        self.passes.close()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Stops Accelerate's `prepare` from dividing the batches again. It has no public way."""
        if not isinstance(self.passes, AcceleratedPasses):
            raise UsageError(
                "Accelerate cannot prepare to_torch(loader): gradients, schedulers and "
                "gather_for_metrics would go wrong. Use to_accelerate(loader, accelerator)."
            )
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """Ignores the flag, which Accelerate sets on every object that it prepares."""


class _EpochSampler(data.DistributedSampler[int]):
    """A sampler that gives no indices, and only passes the epoch and the state on."""

    def __init__(self, passes: Passes) -> None:
        self.passes = passes

    def __len__(self) -> int:
        return len(self.passes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("epoch", "state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self.passes, name)

    def set_epoch(self, epoch: int) -> None:
        # Fabric counts its own passes, so after a restart it would set epoch 0 again.
        if lightning.is_fabric_starting_a_pass():
            self.passes.leave_abandoned_epoch()
        else:
            self.passes.set_trainer_epoch(epoch)


class _Steps:
    """A batch sampler of empty batches, whose `next_batch` collates each into a real one.

    A step that is skipped is never collated, so the pass starts after it and reads none of it.
    """

    def __init__(self, sampler: Any, batch_size: None = None, drop_last: bool = False) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._step = 0
        self._batches: Generator[Tensors, None, None] | None = None

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[int]]:
        try:
            for self._step in range(len(self)):  # noqa: B020
                yield []
        finally:
            if self._batches:
                self._batches.close()
            self._batches = None

    def set_epoch(self, epoch: int) -> None:
        self.sampler.passes.set_epoch(epoch)

    def next_batch(self, records: list[Any]) -> Tensors:
        if records or data.get_worker_info():
            raise UsageError(
                "to_torch(loader) has its own workers and sampler; it takes no others."
            )
        if self._batches is None:
            self.sampler.passes.skip_to(self._step)
            self._batches = iter(self.sampler.passes)
        return next(self._batches)
