"""`Corpus`, the public face of a view."""

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, overload

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.corpus.concatenation import Concatenation
from agnostic_loader.corpus.description import Description, describe
from agnostic_loader.corpus.intervals.later_steps import kept_in_step
from agnostic_loader.corpus.intervals.segments import segmented
from agnostic_loader.corpus.intervals.targets import TargetKind
from agnostic_loader.corpus.join import Joining, join
from agnostic_loader.corpus.mapped import Step, mapped
from agnostic_loader.corpus.pieces import Chunking, Chunks
from agnostic_loader.corpus.selection import Selected, WithColumn, split_mask, without
from agnostic_loader.corpus.tables import Table
from agnostic_loader.errors import UsageError, require_fraction, require_int
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.pipeline import prepare, read_or_raise
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.formats.intervals.reading import IntervalSource
from agnostic_loader.formats.kaldi.objects import Kind
from agnostic_loader.schema.schema import Column, Schema
from agnostic_loader.schema.strings import Strings, row_numbers
from agnostic_loader.transforms.vocabulary import Vocabulary


class Corpus:
    """An immutable view of indexed records. Sources such as `al.from_kaldi` make one.

        corpus = al.from_kaldi("data/train").filter(max_seconds=20).map(al.Fbank(80))
        corpus[0]["features"]       # (T, 80), read and computed now
        corpus.lengths("features")  # (records,), with nothing read

    Every method returns a new corpus and reads no audio. A corpus is a valid Grain source and a
    valid torch map-style dataset.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._has_warned_of_draws = False

    def __len__(self) -> int:
        return self._view.size

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> "Corpus": ...
    def __getitem__(self, index: int | slice) -> "Record | Corpus":
        """One record, read and transformed with the random draws of seed 0, epoch 0."""
        if isinstance(index, str):
            raise UsageError(
                f"A corpus is indexed by position, not by {index!r}. For a column of all records, "
                "as in a filter, use corpus.column(name); for a position, corpus.ids.index(id)."
            )
        if isinstance(index, slice):
            return self.select(index)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no record {index} among {len(self):,}.")
        return next(read_or_raise(self._view, [operator.index(index) % len(self)]))

    def __getitems__(self, indices: Sequence[int]) -> list[Record]:
        """Several records, read together. A torch `DataLoader` calls this for each batch."""
        if not len(rows := row_numbers(indices, len(self))):
            return []
        execution = Execution(self.schema, rows, with_columns=True)
        records = prepare(self._view, execution.request()).read()
        if execution.has_drawn and self._view.applied.is_random and not self._has_warned_of_draws:
            self._has_warned_of_draws = True
            warnings.warn(
                "This corpus has a random transform, but a record that is read by its position "
                "gets the same augmentation in every epoch. For new draws in each, use "
                "to_torch(al.Loader(corpus, ...)) in place of the DataLoader.",
                stacklevel=2,
            )
        return records

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        dropped = sum(entry.count for entry in self.dropped)
        text = repr(self.schema).replace("Schema", "Corpus", 1)
        return f"{text[:-1]}; {dropped:,} dropped)" if dropped else text

    @property
    def ids(self) -> Strings:
        """A lazy sequence of `str` that takes NumPy's indices."""
        return self._view.schema.ids

    @property
    def schema(self) -> Schema:
        """The fields, with their shapes, rates and lengths, and the columns."""
        return self._view.schema

    @property
    def dropped(self) -> tuple[Dropped, ...]:
        """What each step left out: its `reason`, `count`, `total` and `examples`."""
        return self._view.report.dropped

    def describe(self) -> Description:
        """The records, hours and fields, and how the source's files were understood.

            print(corpus.describe())
            corpus.describe().figures["roles"]  # {'audio': "the column 'path'", 'text': ...}

        That is the layout, the column or file behind each role, and what was there but not read.
        """
        return describe(self._view)

    def column(self, name: str) -> Column:
        """One value for each record: an array of numbers, or a sequence of strings."""
        column = self.schema.column(name)
        return column if isinstance(column, Strings) else np.broadcast_to(column, column.shape)

    def lengths(self, field: str | None = None) -> Array:
        """(records,) rows of `field`, by default the primary one. A random length's upper bound."""
        return self.schema.varying(field).upper

    def map(self, *transforms: Step) -> "Corpus":
        """Applies transforms, or plain `record -> record` functions, whenever a record is read."""
        view = self._view
        for transform in transforms:
            view = kept_in_step(view, mapped(view, transform))
        return Corpus(view)

    def filter(
        self,
        where: Array | Sequence[bool] | Callable[["Corpus"], Any] | None = None,
        *,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        min_frames: int | None = None,
        max_frames: int | None = None,
        by: str | None = None,
    ) -> "Corpus":
        """Keeps the records that meet every condition, and counts the others.

            corpus.filter(corpus.column("speaker") != "spk7", min_seconds=1, max_seconds=20)

        `where` has one boolean for each record, or is a function of the corpus that gives them.
        Bounds are inclusive, and measure the field `by`, by default the primary one.
        """
        keep, conditions = np.ones(len(self), bool), []
        if where is not None:
            mask = np.asarray(where(self) if callable(where) else where)
            if mask.shape != (len(self),) or (mask.size and mask.dtype != bool):
                raise UsageError(
                    f"where must give one boolean for each of the {len(self):,} records, not "
                    f"{mask.dtype} of shape {mask.shape}. select() takes row numbers."
                )
            keep &= mask.astype(bool)
            conditions.append(getattr(where, "__name__", "where"))
        bounds = {
            "min_seconds": min_seconds,
            "max_seconds": max_seconds,
            "min_frames": min_frames,
            "max_frames": max_frames,
        }
        for name, bound in bounds.items():
            if bound is not None:
                keep &= _within(self.schema, by, name, bound)
                is_samples = name.endswith("frames") and (by or self.schema.primary) == "audio"
                conditions.append(f"{name}={bound:g}" + " samples" * is_samples)
        reason = f"filter({', '.join(conditions)})"
        return Corpus(without(self._view, ~keep, reason, always_count=True))

    def select(self, indices: Array | Sequence[int] | slice) -> "Corpus":
        """The records at `indices`, in that order."""
        return Corpus(Selected(self._view, row_numbers(indices, len(self))))

    def with_column(self, name: str, values: Any) -> "Corpus":
        """Adds or replaces a column: strings, or numbers, which also go into the batch.

        corpus.with_column("label", speakers.encode(corpus.column("speaker")))
        """
        return Corpus(WithColumn(self._view, name, values))

    def split(
        self, fraction: float, *, seed: int = 0, by: str | None = None
    ) -> tuple["Corpus", "Corpus"]:
        """`(rest, part)`, where `part` is about `fraction` of the records, drawn at random.

            train, validation = corpus.split(0.05, by="speaker")

        One utterance's chunks stay together, and so do the records of one value of `by`.
        """
        fraction, seed = require_fraction("fraction", fraction), require_int("seed", seed, 0)
        part = split_mask(self._view, fraction, seed, by)
        return self.select(~part), self.select(part)

    def chunk(
        self,
        frames: int | None = None,
        *,
        seconds: float | None = None,
        hop: float | None = None,
        count: int | None = None,
        keep_tail: bool = False,
        min_length: float | None = None,
        by: str | None = None,
    ) -> "Corpus":
        """Cuts records into pieces, each of which reads only its own rows.

            corpus.chunk(200)  # 'utt' of 450 frames becomes 'utt-0' and 'utt-1'

        All fields that vary in time are cut at the same instants. Pieces have the columns
        `source_id`, `start` (in frames) and `start_seconds`, and lose `text` and `tokens`.

        Args:
            frames: rows of the field `by`, by default the primary one; or give `seconds`.
            hop: from one start to the next, in the same unit; by default a whole chunk.
            count: exactly this many pieces for each record, repeating its chunks if need be.
            keep_tail: whether the rest of a record becomes a shorter piece.
            min_length: the shortest tail to keep, in the same unit.
        """
        chunking = Chunking(frames, seconds, hop, count, keep_tail, min_length)
        return Corpus(Chunks(self._view, chunking, by))

    def segment(
        self,
        intervals: IntervalSource,
        *,
        max_seconds: float | None = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> "Corpus":
        """A record for each interval, with its `text` and `speaker`, which reads only its own rows.

            corpus.segment("talks.stm")                  # 'talk' becomes 'talk-0', 'talk-1', ...
            corpus.segment("talks.stm", max_seconds=30)  # windows, with the column `parts`

        These are pieces, as those of `chunk` are: all fields that vary in time are cut, and they
        have the columns `source_id`, `start` and `start_seconds`.

        Args:
            intervals: what `read_intervals` gives or takes, or a dict from each recording's id to
                its `(start, end[, text[, speaker]])` tuples, in seconds.
            max_seconds: join neighbours into windows of at most this length. `parts` lists each
                one's "start" and "end" within the window, its "text" and its "speaker". Intervals
                that overlap stay in one window.
            missing: "drop" leaves out, and counts, recordings without intervals, and intervals
                that lie outside their recording, are empty, or fit no window.
        """
        return Corpus(segmented(self._view, intervals, max_seconds, missing))

    def join(
        self,
        field: str,
        table: Table | IntervalSource,
        *,
        kind: Kind | Literal["text"] | TargetKind | None = None,
        via: Table | None = None,
        missing: Literal["raise", "drop"] = "raise",
        aligned: bool | None = None,
        rate: float | None = None,
        repeat: bool | None = None,
        vocabulary: Vocabulary | None = None,
    ) -> "Corpus":
        """Adds a table's value for each record, as `field`.

            corpus.join("pdf", "ark:ali.ark", kind="ints").join("ivector", "iv.scp", via="speaker")
            corpus.join("activity", "meetings.rttm", kind="activity")

        Matrices and integers have one row a frame. If they differ from the primary field by under
        5 frames, all aligned fields are cut to the shorter. A vector belongs to the whole record.

        Args:
            table: a Kaldi table's path or rspecifier, what `read_kaldi` gives, or a dict. Or
                intervals, as for `segment`.
            kind: as for `read_kaldi`, where a "posterior" becomes each frame's best id; or "text"
                for a file such as utt2spk, which becomes a column. Binary integers must be named.
                Intervals become "activity", (T, speakers) float32 of 0 and 1, whose speakers are
                in the column `<field>_speakers`; "labels", (T,) int32 positions in
                `intervals.labels`; or "durations", the frames of each interval and gap, whose
                labels are the field `<field>_tokens`.
            via: where to find the key, if it is not the id: a column, a map file or a dict.
            missing: "drop" leaves out, and counts, records with no value or one of a wrong length.
            aligned: False for values that have no rows in time, such as a sequence of tokens.
            rate: the table's rows a second, if that is not the primary field's.
            repeat: repeat the last row up to the primary field's length, as by default for a
                matrix that is found by `via`.
            vocabulary: fixes the ids of intervals' labels, where "" is a gap; or for "activity",
                gives each speaker the same column in all recordings.
        """
        how = Joining(kind, via, missing, aligned, rate, repeat, vocabulary)
        return Corpus(kept_in_step(self._view, join(self._view, field, table, how)))

    def _prepare(self, row: int) -> Records:
        """One record, unread, for `AddNoise` and `Reverb`, which cannot import this module."""
        return prepare(self._view, Execution(self.schema, np.array([row])).request())


def concat(
    corpora: Sequence[Corpus] | Mapping[str, Corpus],
    *,
    prefixes: Sequence[str] | Mapping[str, str] | None = None,
) -> Corpus:
    """Corpora end to end, with a column `source`: each one's name, or its position in the list.

        corpus = al.concat({"sre": sre, "swbd": swbd}, prefixes=["sre-", "swbd-"])

    Ids must not collide; `prefixes` puts a string before each corpus's ids.
    """
    if isinstance(corpora, Corpus) or not (corpora := _by_name(corpora)):
        raise UsageError("concat takes a list, or a dict, of one or more corpora.")
    names: list[Any] = list(corpora)
    if isinstance(prefixes, Mapping):
        if unknown := [name for name in prefixes if name not in names]:
            raise UsageError(f"prefixes names {unknown}, but the corpora are {names}.")
        prefixes = [prefixes.get(name, "") for name in names]
    if prefixes is not None and (isinstance(prefixes, str | bool) or len(prefixes) != len(names)):
        raise UsageError(f"prefixes needs one string for each of {names}, but is {prefixes!r}.")
    chain = Concatenation([view_of(corpus) for corpus in corpora.values()], names, prefixes)
    if len(set(rates := chain.sample_rates)) > 1:
        warnings.warn(
            f"These features were made from audio at {rates[0]:g} to {rates[1]:g} Hz, so "
            "their columns mean different frequencies. Map al.Resample before Fbank or Mfcc.",
            stacklevel=2,
        )
    return Corpus(chain)


def view_of(corpus: Corpus) -> View:
    if not isinstance(corpus, Corpus):
        raise UsageError(
            f"A Corpus is needed, not a {type(corpus).__name__}. "
            "al.open(path) and al.from_records(records) make one."
        )
    return corpus._view


def _by_name(corpora: Sequence[Corpus] | Mapping[Any, Corpus]) -> Mapping[Any, Corpus]:
    return corpora if isinstance(corpora, Mapping) else dict(enumerate(corpora))


def _within(schema: Schema, by: str | None, bound_name: str, bound: float) -> Array:
    field = schema.varying(by)
    if not isinstance(bound, Real) or not float(bound) >= 0:
        raise UsageError(f"{bound_name} must be a number of at least 0, but is {bound!r}.")
    in_seconds = bound_name.endswith("seconds")
    field = field.duration if in_seconds else field.without_padding()
    if in_seconds and field.rate is None:
        raise UsageError(
            f"{bound_name} needs a field with a rate, but {by or schema.primary!r} has none."
        )
    rows = bound * field.rate if in_seconds else bound
    # The margin keeps a bound inclusive where, say, 0.07 s x 100 comes out as 7.000000000000001.
    return (
        field.lower >= rows - 1e-6 if bound_name.startswith("min") else field.upper <= rows + 1e-6
    )
