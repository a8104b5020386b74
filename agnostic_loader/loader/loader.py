"""`Loader`: a corpus and a batching policy, as batches that are a function of the step."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array, Batch, Shapes
from agnostic_loader.basics.settings import KnowsOtherNames
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.description import Description
from agnostic_loader.corpus.mapped import name_of
from agnostic_loader.errors import (
    UsageError,
    printable,
    require_choice,
    require_int,
    require_mapping,
)
from agnostic_loader.errors.messages import Option, warn
from agnostic_loader.execution.explanation import explain
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.loader.checks import (
    check_corpus,
    check_mean_over,
    check_pad,
    refuse_held_out_data,
)
from agnostic_loader.loader.collation.batch_functions import BatchFunction
from agnostic_loader.loader.collation.collator import Collator
from agnostic_loader.loader.description import describe
from agnostic_loader.loader.global_arrays import held_rows, spans_hosts, take_rows
from agnostic_loader.loader.iterator import BatchIterator, Epochs
from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.loader.run import Run, Tally
from agnostic_loader.loader.state import Fingerprints, State
from agnostic_loader.parallel.cores import usable_cores
from agnostic_loader.planning.endless.schedule import NO_END, EndlessSchedule
from agnostic_loader.planning.mixing import Mixture, Weights
from agnostic_loader.planning.plan import Policy
from agnostic_loader.planning.policies.batches import Batches
from agnostic_loader.planning.policies.token_stream import TokenStream
from agnostic_loader.planning.rank import Share
from agnostic_loader.planning.remainder import Remainder
from agnostic_loader.planning.schedule import Schedule
from agnostic_loader.transforms.base import Transform

_MOST_DEFAULT_WORKERS = 8


class Loader(KnowsOtherNames):
    """Turns a corpus into padded batches of NumPy arrays.

    Each batch depends only on the seed, the epoch and the step, so a run can be resumed exactly. A
    loader is immutable, and `iterate` gives an iterator over it. A plain `for batch in loader`
    always gives epoch 0.

    A batch is a dict of arrays with B rows. Some rows may be filler, which has length 0 and only
    completes a fixed shape. The keys are:

    - each field, padded, such as `features` (B, T, D);
    - `<field>_lengths` (B,), the true lengths of each field that varies in length;
    - `index` (B,), each row's position in the corpus, or -1 for filler;
    - `valid` (B,), which is False for filler;
    - `weight` (B,), with which `sum(weight * loss)` over all ranks is the step's mean loss. Under
      Lightning, Fabric and Accelerate, it is multiplied by the number of ranks.

    Args:
        corpus: The records, with their transforms.
        batching: How records are grouped: `Buckets`, `Batches`, `Packed` or `TokenStream`.
        seed: The seed of the order and of all random transforms.
        shuffle: Whether to shuffle. If False, records follow the corpus's order as far as the
            policy allows. A loader that shuffles refuses a corpus whose column `split` has both
            training data and validation or test data.
        reshuffle: Whether each epoch has a new order. If False, all have that of epoch 0, though
            random transforms still draw anew.
        steps_per_epoch: A fixed number of batches for each epoch. An epoch that has more ends
            early, and one that has fewer continues with a new shuffle. With `endless`, it only
            cuts the stream into epochs.
        weights: For a corpus made by `concat`, each source's share of an epoch, as a list or as a
            dict by name.
        temperature: An alternative to `weights`. Each source's share is then proportional to
            `size ** (1 / temperature)`.
        weigh: Whether those shares are of an epoch's "records" or of its "seconds".
        weight_schedule: Other `weights` for later epochs. `{10: [1, 3]}` applies from epoch 10 on.
            A saved state stays valid if only the epochs after its own are changed.
        shortest_first: The number of epochs at the start of the run in which batches go from short
            to long.
        shard_window: For remote data, shuffles the shards and then batches within this many at a
            time, so that only a few are needed at once.
        lanes: Deals the shards to this many lanes, so that a rank fetches only the shards of its
            own lanes. Each lane fills an equal part of every batch, from `shard_window` shards at a
            time. Choose a multiple of every world size that the run may have.
        endless: Whether to train by steps. Each source then goes through pass after pass at its
            weight, and no batch has filler. Without `steps_per_epoch`, epoch 0 never ends.
        on_change: What an endless loader does with a state from other records, sources, weights,
            transforms or batching. "raise" refuses it. "continue" logs what changed, and goes on
            with the records that each source has not yet given in its pass.
        mean_over: A field, such as "tokens". `weight` is then one over that field's total length
            in the global batch, so with each row's summed loss it gives the mean for each token.
        pad: The padding value for each field that is not padded with 0, as in `{"tokens": -100}`.
        masks: Whether to add `<field>_mask` (B, T), which is True on real values, beside each
            `<field>_lengths`.
        filler: "keep" keeps filler rows. "drop" leaves them out, so that the number of rows varies.
            A rank that would then have no row gets a copy of one record, with `valid` False.
        on_error: "raise" stops at a record that cannot be read. "skip" turns it into a filler row,
            and logs and counts it.
        max_skipped: The most records that one epoch may skip before that is an error. By default it
            is 1% of the corpus, but at least 25 and at most half of the corpus.
        workers: The number of threads or processes that make batches. By default there is one for
            each of this rank's cores, up to 8. With 0, batches are made in the caller's thread.
        processes: Whether the workers are processes instead of threads, which helps with transforms
            that hold the GIL.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
        >>> batch = al.Loader(corpus, al.Buckets(4, seconds=30), seed=0).batch(0)
        >>> batch["features"].shape, batch["features_lengths"].shape
        ((28, 106, 80), (28,))
        >>> sorted(batch)
        ['features', 'features_lengths', 'index', 'valid', 'weight']
    """

    def __init__(
        self,
        corpus: Corpus,
        batching: Policy,
        *,
        seed: int = 0,
        shuffle: bool = True,
        reshuffle: bool = True,
        steps_per_epoch: int | None = None,
        weights: Weights | None = None,
        temperature: float | None = None,
        shard_window: int | None = None,
        pad: Mapping[str, float] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: int | None = None,
        workers: int | None = None,
        processes: bool = False,
        masks: bool = False,
        filler: Literal["keep", "drop"] = "keep",
        weigh: Literal["records", "seconds"] = "records",
        weight_schedule: Mapping[int, Weights] | None = None,
        shortest_first: int = 0,
        lanes: int | None = None,
        endless: bool = False,
        on_change: Literal["raise", "continue"] = "raise",
        mean_over: str | None = None,
    ) -> None:
        view, count = view_of(corpus), len(corpus)
        if not isinstance(batching, Policy):
            raise UsageError(
                "batching must be a policy such as al.Buckets(8, seconds=600) or al.Batches(32), "
                f"not {batching!r}."
            )
        require_choice("on_error", on_error, ("raise", "skip"))
        require_choice("on_change", on_change, ("raise", "continue"))
        if on_change == "continue" and not endless:
            raise UsageError(
                Option("on_change", "continue"), " needs ", Option("endless", True), "."
            )
        require_choice("filler", filler, ("keep", "drop"))
        if max_skipped is None:
            max_skipped = min(max(25, count // 100), max(1, count // 2))
        if workers is None:
            workers = min(usable_cores(), _MOST_DEFAULT_WORKERS)
        if (
            view.applied.differs_by_rank and not count
        ):  # Nothing is left, and no shape can be fitted.
            batching = Batches(1)
        stream = batching if isinstance(batching, TokenStream) else None
        check_corpus(view, stream, skip=on_error == "skip", masks=bool(masks))
        if mean_over is not None:
            check_mean_over(view, stream, mean_over)
        if shuffle:
            pools = [
                other for own, other in view.all_inputs() if own.parent and own.applied.is_composed
            ]
            for each in view, *pools:
                refuse_held_out_data(each.schema)
        mixture = None
        require_choice("weigh", weigh, ("records", "seconds"))
        later_weights = require_mapping("weight_schedule", weight_schedule, "{10: [1, 3]}")
        if weights is not None or temperature is not None or later_weights:
            mixture = Mixture(view, weights, temperature, weigh, later_weights, endless=endless)
        elif weigh != "records":
            raise UsageError(
                Option("weigh"),
                " says what a mixture shares out, so it needs ",
                Option("weights"),
                " or ",
                Option("temperature"),
                ".",
            )

        kind = Remainder if view.applied.differs_by_rank else Schedule
        schedule = (EndlessSchedule if endless else kind)(
            view,
            batching,
            mixture,
            seed=seed,
            shuffle=shuffle,
            reshuffle=reshuffle,
            steps_per_epoch=steps_per_epoch,
            shortest_first=shortest_first,
            shard_window=shard_window,
            lanes=lanes,
        )
        pad = check_pad(view, stream, require_mapping("pad", pad, "{'tokens': -1}"))
        self._corpus, self._batching = corpus, batching
        collator = Collator(
            view,
            pad,
            stream,
            masks=bool(masks),
            mean_over=mean_over,
            multiples=schedule.planner.multiples,
            separate=schedule.planner.separate,
        )
        self._run = Run(
            BatchMaker(schedule, collator, skip=on_error == "skip", drops_filler=filler == "drop"),
            Fingerprints(view, schedule, may_change=on_change == "continue"),
            Tally(),
            require_int("workers", workers, 0),
            processes,
            require_int("max_skipped", max_skipped, 0),
        )
        self._was_looped_over = False
        if not schedule.divides_shards and (fetching := self._run.maker.fetching):
            fetching.warn_of_a_small_cache()

    def __repr__(self) -> str:
        seed, shares = self._run.maker.schedule.seed, self._run.maker.shares
        shards = "".join(f".shard({share.owned[0]}, {share.parts})" for share in shares)
        maps = "".join(f".map({name_of(each)})" for each in self._run.maker.collator.functions)
        settings = f"{len(self._corpus):,} records, {self._batching!r}, seed={seed}"
        return f"Loader({settings}){shards}{maps}"

    def __len__(self) -> int:
        raise TypeError(
            "A Loader has no len(), as epochs may differ: use loader.steps(epoch). In torch, "
            "to_torch(loader) has one, and stands in place of a DataLoader. For a Transformers "
            "Trainer, put TrainerMixin first among the bases of your class."
        )

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> BatchIterator:
        """Iterates over epoch 0."""
        schedule = self._run.maker.schedule
        if self._was_looped_over and schedule.shuffle and schedule.reshuffle:
            warn(
                "`for batch in loader` is always epoch 0, so the order repeats. "
                "For several epochs, use loader.iterate(epochs)."
            )
        self._was_looped_over = True
        return self.iterate(1)

    @property
    def corpus(self) -> Corpus:
        """The loader's corpus. A batch's `index` holds positions in it."""
        return self._corpus

    @property
    def shapes(self) -> tuple[Shapes, ...]:
        """Every shape that a batch can have, each as a dict of `{key: (shape, dtype)}`.

        A size that varies is None. That is so for the padded length with `Batches`, and for the
        number of rows with `filler="drop"`.
        """
        return self._run.maker.shapes()

    def iterate(self, epochs: Epochs, state: State | None = None) -> BatchIterator:
        """Gives an iterator over the batches of several epochs, whose position can be saved.

        Args:
            epochs: The total number of epochs in the run, counted from epoch 0 even when resuming.
                It can also be a `range` of epochs, or None for no end.
            state: The result of an earlier iterator's `get_state()`, to resume from.

        Returns:
            An iterator of batches. Use it in a `with` statement, which stops its workers.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus(), al.Batches(50))
            >>> with loader.iterate(epochs=2) as batches:
            ...     print([len(batch["audio"]) for batch in batches])
            [50, 50, 20, 50, 50, 20]
        """
        return BatchIterator(self._run, epochs, state)

    def steps(self, epoch: int = 0) -> int:
        """Gives the number of batches in an epoch, which is the same on every rank.

        Args:
            epoch: The epoch, from 0. With some policies, epochs differ by a few steps.

        Examples:
            >>> al.Loader(al.synthetic_corpus(), al.Batches(32)).steps()
            4
        """
        if (steps := self._run.steps(require_int("epoch", epoch, 0))) == NO_END:
            raise _NoLengthError(
                "This loader is endless, so its epoch has no length. ",
                Option("steps_per_epoch"),
                " cuts it into epochs.",
            )
        return steps

    def batch(self, step: int, epoch: int = 0) -> Batch:
        """Makes any one batch in the caller's thread, without reading those before it.

        An endless loader has to plan the earlier steps, which a saved state spares it.

        Args:
            step: The batch's position in the epoch, from 0.
            epoch: The epoch, from 0.

        Returns:
            The dict of arrays that an iterator gives at that step.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus().map(al.Fbank(80)), al.Batches(8))
            >>> loader.batch(step=3, epoch=1)["features"].shape
            (8, 147, 80)
        """
        if require_int("step", step, 0) >= (
            steps := self._run.steps(require_int("epoch", epoch, 0))
        ):
            raise _NoSuchStepError(
                f"Epoch {epoch} has {steps:,} steps, so there is no step {step}."
            )
        result = self._run.maker.make(self._run.maker.planned(int(epoch), int(step)))
        self._run.tally.add(result.skipped, result.cut_files)
        return result.batch

    def warmup(self) -> Iterator[Batch]:
        """Yields one real batch of each of the `shapes`, the largest first.

        Run the training step on these before training, without keeping its update. Every shape is
        then compiled at the start, and if memory is going to run out, it does so at once. No
        iterator's position changes.

        All ranks get the same shapes in the same order. Where the padded length varies, as with
        `Batches`, it is that of the largest batch in epoch 0.

        Examples:
            >>> corpus = al.synthetic_corpus().map(al.Fbank(80))
            >>> loader = al.Loader(corpus, al.Buckets(3, seconds=20))
            >>> [batch["features"].shape for batch in loader.warmup()]
            [(14, 138, 80), (20, 96, 80), (10, 182, 80)]
        """
        return self._run.maker.warmup()

    def ids(self, batch: Mapping[str, Any]) -> list[str]:
        """Gives the ids of the records in a batch, in the order of its rows and without filler.

        Args:
            batch: A batch of NumPy, JAX or torch arrays, which must still have its `index`. If JAX
                arrays span several hosts, the ids are those of the rows that this host holds.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus(), al.Batches(3), shuffle=False)
            >>> loader.ids(loader.batch(0))
            ['m1-00', 'm1-01', 'm1-02']
        """
        if "index" not in batch:
            raise UsageError(
                "This batch has no 'index'. A function given to map() must keep it; and a "
                "TokenStream has none, since its rows are not records."
            )
        if spans_hosts(index := batch["index"]):
            index = take_rows(index, held_rows(index))
        index = np.array(index.tolist(), np.int64)
        ids = BatchIds(self._corpus.ids[index[index >= 0]])
        ids.view, ids.rows = view_of(self._corpus), index
        return ids

    def describe(self, epoch: int = 0) -> Description:
        """Summarises an epoch: its records, hours, steps, shapes and padding.

        It also says which records were dropped or repeated, and why. Where lengths are random or
        estimated, it gives the least and the most padding that there can be.

        Args:
            epoch: The epoch to describe, from 0.

        Returns:
            A string to print, whose attribute `figures` has the same facts as a dict.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus(), al.Buckets(4, seconds=30))
            >>> loader.describe().figures["steps"]
            6
        """
        epoch = require_int("epoch", epoch, 0)
        return describe(self._run.maker, self._run.tally, epoch)

    def explain(self) -> str:
        """Lists the operations that a batch goes through, and how much of each record they read.

        It says why a field is read whole or in part, and reads no data itself. The text is meant
        for people, and its wording may change.

        Examples:
            >>> corpus = al.synthetic_corpus().map(al.Fbank(80), al.Crop(50))
            >>> print(al.Loader(corpus, al.Batches(4)).explain())
            read audio from audio files: in part, since Crop(frames=50) keeps only some rows
            Fbank(bins=80)
            Crop(frames=50)
            write into the batch and pad, for Batches(size=4)
        """
        view, stream = self._run.maker.collator.view, self._run.maker.collator.stream
        if stream:
            needs = {stream.field: "in part, since a row takes only some of a record's tokens"}
        else:
            needs = dict.fromkeys(view.schema.fields, "whole, since nothing cuts it")
        lines = [*explain(view, needs), f"write into the batch and pad, for {self._batching!r}"]
        for function in self._run.maker.collator.functions:
            lines.append(f"{name_of(function)}: your own code, called for each batch")
        return "\n".join(map(printable, lines))

    def map(self, function: BatchFunction) -> "Loader":
        """Gives a loader whose batches pass through a function, which runs on the workers.

        Use it to rename, transpose or drop arrays for a model. The order of records does not
        change, so a saved state is valid for both loaders.

        Args:
            function: Takes one rank's batch, a dict of NumPy arrays that it may change, and returns
                such a dict. To find `shapes`, it is also called on batches of zeros.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus().map(al.LogMel.whisper()), al.Batches(2))
            >>> loader = loader.map(lambda b: {"input_features": b["features"].swapaxes(1, 2)})
            >>> loader.batch(0)["input_features"].shape
            (2, 80, 3000)
        """
        if isinstance(function, type | Transform) or not callable(function):
            raise UsageError(
                f"A loader's map() takes a function of a batch, not {function!r}. "
                "Transforms go to the corpus's map()."
            )
        functions = (*self._run.maker.collator.functions, function)
        return self._with(self._run.collating(functions=functions))

    def shard(self, rank: int, world_size: int) -> "Loader":
        """Gives the loader for one rank of a data-parallel run, which reads only that rank's rows.

        The rank gets the rows `rank::world_size` of every batch, with filler where they run out.
        With `lanes`, it gets a block of neighbouring rows instead, which come from its own lanes.
        `to_torch`, and `to_jax` with a sharding, divide the rows by themselves.

        Args:
            rank: This process's number, from 0.
            world_size: The number of ranks.

        Examples:
            >>> loader = al.Loader(al.synthetic_corpus(), al.Batches(8), shuffle=False)
            >>> loader.shard(rank=1, world_size=2).batch(0)["index"].tolist()
            [1, 3, 5, 7]
        """
        if require_int("rank", rank, 0) >= require_int("world_size", world_size):
            raise UsageError(f"rank must be below world_size={world_size}, but is {rank}.")
        return self._with(self._run.shared(Share(int(world_size), (int(rank),), interleaved=True)))

    def _with(self, run: Run) -> "Loader":
        changed = copy.copy(self)
        changed._run, changed._was_looped_over = run, False
        return changed


class BatchIds(list[str]):
    """Ids from which a `ColumnWriter` learns where the batch has filler, and where pieces lie."""

    view: View
    rows: Array
    """The batch's `index`."""

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return list, (list(self),)


class _NoSuchStepError(UsageError, IndexError):
    pass


class _NoLengthError(UsageError, TypeError):
    """`list` and tqdm take a TypeError from `len()` to mean that there is no length."""


def run_of(loader: Loader) -> Run:
    if not isinstance(loader, Loader):
        raise UsageError(f"A Loader is needed, not a {type(loader).__name__}.")
    return loader._run
