"""Loaders and corpora as Grain's datasets, and iterators that Grain and Orbax can save."""

import asyncio
import functools
import json
import operator
import sys
from collections.abc import Awaitable
from typing import Any, Literal

import grain

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import StateError, UsageError, require_int
from agnostic_loader.execution.pipeline import read_or_raise
from agnostic_loader.execution.view import view_of
from agnostic_loader.loader.iterator import BatchIterator, Epochs, epoch_bounds
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.loader.state import State

__all__ = ["to_grain"]


class GrainIterator(BatchIterator, grain.experimental.ElasticIterator):  # type: ignore[misc]
    """The iterator of a loader's `to_grain`, which is a `grain.DatasetIterator`.

    It has everything that the iterator of `Loader.iterate` has.

    Attributes:
        epoch: The epoch of the last batch.
        step: The number of that epoch's batches that have been handed out.
        seconds_waited: The total time, in seconds, that the caller has waited for batches.
        skipped: The number of times that this iterator has skipped an unreadable record.

    Examples:
        >>> from agnostic_loader.adapters.grain import to_grain
        >>> with iter(to_grain(al.Loader(al.synthetic_corpus(), al.Batches(50)))) as batches:
        ...     print([batches.get_state()["step"] for batch in batches])
        [1, 2, 3]
    """

    # Grain saves a file for each host. Ours are all the same, so any host can load the first. Its
    # handler does that only for an `ElasticIterator` around one of its own inner iterators, so this
    # class has the parts that the handler asks those for.
    shard_options = grain.sharding.ShardOptions(0, sys.maxsize)

    def __init__(self, *arguments: Any) -> None:
        grain.DatasetIterator.__init__(self)
        super().__init__(*arguments)

    def __del__(self) -> None:
        """Does not close. The workers end by themselves, outside the garbage collector."""

    @functools.cached_property
    def base_iterator(self) -> Any:
        module = sys.modules[grain.experimental.ElasticIterator.__module__]
        inner = object.__new__(module.ElasticIterDatasetIterator)
        grain.DatasetIterator.__init__(inner)
        inner.close = lambda: None
        return inner

    def get_shard_states(self) -> dict[int, State]:
        return {} if grain.sharding.ShardByJaxProcess().shard_index else {0: self.get_state()}

    def set_shard_states(self, shard_states: dict[int, State]) -> None:
        if 0 not in shard_states:
            raise StateError("This checkpoint holds no state that a loader's own iterator saved.")
        self.set_state(shard_states[0])

    async def load(self, directory: Any) -> Awaitable[None]:
        def read() -> None:
            texts = (file.read_text() for file in directory.glob("process_0-of-*.json"))
            self.set_shard_states(dict(enumerate(map(json.loads, texts))))

        return asyncio.to_thread(read)


class _Batches(grain.IterDataset):  # type: ignore[misc]
    def __init__(self, loader: Loader, epochs: Epochs) -> None:
        super().__init__()
        self._loader, self._epochs, self._bounds = loader, epochs, epoch_bounds(epochs)

    def __str__(self) -> str:
        return f"to_grain({self._loader!r})"

    def __iter__(self) -> GrainIterator:
        return GrainIterator(run_of(self._loader), self._epochs)

    def repeat(self, num_epochs: int | None = None) -> "_Batches":
        """Goes on with later epochs, where Grain's own method would give the same ones again."""
        first, stop = self._bounds
        if stop is None:
            return self
        count = 2**62 if num_epochs is None else require_int("num_epochs", num_epochs)
        return _Batches(self._loader, range(first, first + count * (stop - first)))


class _Records(grain.MapDataset):  # type: ignore[misc]
    def __init__(self, corpus: Corpus, seed: int) -> None:
        super().__init__()
        self._view, self._draws = view_of(corpus), seed

    def __len__(self) -> int:
        return self._view.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        if not len(self):
            raise IndexError("The corpus has no records.")
        # Grain's repeats ask for indices past the end.
        epoch, row = divmod(operator.index(index), len(self))
        return next(read_or_raise(self._view, [row], seed=self._draws, epoch=max(epoch, 0)))


def to_grain(
    data: Loader | Corpus, *, epochs: Epochs | Literal["auto"] = "auto", seed: int | None = None
) -> Any:
    """Gives a loader as a `grain.IterDataset` of batches, or a corpus as a `MapDataset` of records.

    Under `.repeat()`, a loader goes on with its next epochs, and a corpus's random transforms draw
    anew. A loader's iterator is like that of `Loader.iterate`. Grain's checkpoint handler and Orbax
    can save it, and restore it on any number of hosts.

    Args:
        data: A `Loader` or a `Corpus`. On several hosts, pass `loader.shard(rank, world_size)`.
        epochs: For a loader, as in `Loader.iterate`. By default an endless loader has no end, and
            any other gives one epoch.
        seed: For a corpus, the seed of its random transforms, by default 0. In its nth repeat, a
            record draws what it does in epoch n of a loader with that seed.

    Examples:
        >>> from agnostic_loader.adapters.grain import to_grain
        >>> corpus = al.synthetic_corpus()
        >>> [len(batch["audio"]) for batch in to_grain(al.Loader(corpus, al.Batches(50)))]
        [50, 50, 20]
        >>> len(to_grain(corpus, seed=1).repeat(3))
        360
    """
    if isinstance(data, Corpus):
        if epochs != "auto":
            raise UsageError("epochs= is for a loader. For a corpus, call .repeat() on the result.")
        return _Records(data, 0 if seed is None else require_int("seed", seed, 0))
    is_endless = run_of(data).maker.schedule.is_endless
    if seed is not None:
        raise UsageError("seed= is for a corpus. A loader has its own: Loader(seed=).")
    if isinstance(epochs, str) and epochs == "auto":
        epochs = None if is_endless else 1
    return _Batches(data, epochs)
