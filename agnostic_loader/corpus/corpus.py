"""`Corpus`, the public face of a view."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, overload

import numpy as np

from agnostic_loader.basics.aliases import Array, PathLike, Range, Record
from agnostic_loader.corpus.attaching import Attaching, attached
from agnostic_loader.corpus.by_id import with_table
from agnostic_loader.corpus.columns import WithoutColumns, with_column
from agnostic_loader.corpus.concatenation import Concatenation, completed
from agnostic_loader.corpus.description import Description, describe
from agnostic_loader.corpus.intervals.segments import segmented
from agnostic_loader.corpus.intervals.targets import TargetKind
from agnostic_loader.corpus.join import Joining, join
from agnostic_loader.corpus.mapped import Step, by_the_rules, mapped
from agnostic_loader.corpus.merging import Merged, Merging
from agnostic_loader.corpus.pieces import Chunking, Chunks
from agnostic_loader.corpus.saving import save
from agnostic_loader.corpus.selection import Selected, rows_chosen, without
from agnostic_loader.corpus.splitting import split_mask
from agnostic_loader.corpus.tables import Table
from agnostic_loader.corpus.toolkits import save_for_lhotse, save_for_nemo
from agnostic_loader.errors import (
    DataError,
    UsageError,
    require_choice,
    require_fraction,
    require_int,
)
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.pipeline import prepare, read_or_raise
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import HasView, View, view_of
from agnostic_loader.formats.intervals.reading import IntervalSource
from agnostic_loader.formats.kaldi.objects import Kind
from agnostic_loader.schema.schema import Column, Schema
from agnostic_loader.schema.strings import Strings, row_numbers
from agnostic_loader.storage.urls import absolute
from agnostic_loader.storage.writing import refuse_existing
from agnostic_loader.transforms.text.vocabulary import Vocabulary

_SAVERS = {"parquet": save, "nemo": save_for_nemo, "lhotse": save_for_lhotse}


class Corpus(HasView):
    """An immutable sequence of records, whose lengths are known without reading any of them.

    Sources such as `open` and `from_kaldi` make one. `corpus[i]` reads and transforms one record,
    which is a dict, and `corpus[a:b]` is a smaller corpus. No method reads audio, and those that
    filter, cut or transform return a new corpus. A corpus is also a valid Grain source and a valid
    torch map-style dataset.

    A record has fields and columns. A *field*, such as `audio` (N,) or `features` (T, D), is
    numeric and goes into the batch. A *column*, such as `text` or `speaker`, is one value for each
    record, and is held in the index. Arguments that count frames count those of the *primary
    field*, which is `features`, or else the field with the lowest rate. For audio, they count
    samples.

    Examples:
        >>> corpus = al.synthetic_corpus().filter(max_seconds=20).map(al.Fbank(80))
        >>> len(corpus), corpus[0]["features"].shape
        (120, (140, 80))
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
        if execution.has_drawn and not self._has_warned_of_draws:
            self._has_warned_of_draws = True
            warn(
                "This corpus has a random transform, but a record that is read by its position "
                "gets the same augmentation in every epoch. For new draws in each, use "
                "to_torch(al.Loader(corpus, ...)) in place of the DataLoader."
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
        """The records' ids, as a lazy sequence of `str` that takes NumPy's indices and masks."""
        return self._view.schema.ids

    @property
    def schema(self) -> Schema:
        """The fields, with their shapes, rates and lengths, and the columns, as a `Schema`."""
        return self._view.schema

    @property
    def dropped(self) -> tuple[Dropped, ...]:
        """The records that were left out, with one entry for each step that can drop some.

        An entry has the `reason`, the `count` that the step dropped, the `total` that it was given,
        and a few `examples`.
        """
        return self._view.report.dropped

    def describe(self) -> Description:
        """Summarises the records, hours and fields, and how the source's files were understood.

        It names the layout that was recognised, the column or file behind each role such as audio
        or text, and whatever was there but was not read.

        Returns:
            A string to print, whose attribute `figures` has the same facts as a dict.

        Examples:
            >>> al.open("train.csv").describe().figures["roles"]
            {'audio': "the column 'path'", 'id': "the column 'id'", 'text': "the column 'text'"}
        """
        return describe(self._view)

    def column(self, name: str) -> Column:
        """Gives a column's value for every record, without reading any.

        Args:
            name: The column, such as "text", "speaker" or "id".

        Returns:
            A read-only array of numbers or booleans, or a lazy sequence of strings, lists or dicts.
            A missing number is NaN, and any other missing value is None. Comparing a column with a
            number, a boolean or a string gives a mask of (records,) for `filter`.

        Examples:
            >>> speakers = al.synthetic_corpus().column("speaker")
            >>> speakers[0], int((speakers == "f1").sum())
            ('m1', 20)
        """
        column = self.schema.column(name)
        return column if isinstance(column, Strings) else np.broadcast_to(column, column.shape)

    def lengths(self, field: str | None = None) -> Array:
        """Gives the length of every record, without reading any.

        Args:
            field: The field to measure. By default it is the primary field.

        Returns:
            An array of (records,) with the number of frames, samples or tokens. Where a length is
            random or estimated, it is the upper bound.

        Examples:
            >>> al.synthetic_corpus().map(al.Fbank(80)).lengths()[:3]
            array([140, 134, 128])
        """
        return self.schema.varying(field).upper

    def map(self, *transforms: Step) -> "Corpus":
        """Gives a corpus that applies transforms to each record whenever it is read.

        Args:
            *transforms: Transforms, or plain functions from record to record, in the order in which
                they apply. A function may change values, but a change of length or shape needs a
                `Transform`. Grain's `Map` and `RandomMap` count as such functions.

        Examples:
            >>> corpus = al.synthetic_corpus().map(al.Fbank(80), al.Cmvn(), al.Stack(3))
            >>> corpus[0]["features"].shape
            (46, 240)
        """
        view = self._view
        for transform in transforms:
            view = mapped(view, transform)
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
        """Keeps the records that meet every condition, and counts the others in `dropped`.

        All bounds are inclusive. They keep a record that lacks the field, as text lacks audio.

        Args:
            where: One bool for each record, or a function that takes the whole corpus and returns
                them.
            min_seconds: The shortest duration to keep.
            max_seconds: The longest duration to keep.
            min_frames: The least length to keep, in frames of `by`, or in samples if that is audio.
            max_frames: The greatest length to keep, in the same unit.
            by: The field that the bounds measure. By default it is the primary field.

        Examples:
            >>> corpus = al.synthetic_corpus()
            >>> len(corpus), len(corpus.filter(corpus.column("speaker") != "m1", min_seconds=1))
            (120, 48)
        """
        keep, conditions = np.ones(len(self), bool), []
        if where is not None:
            mask = np.asarray(_called(where, self) if callable(where) else where)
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
                conditions.append(f"{name}={bound:g}{' samples' if is_samples else ''}")
        reason = f"filter({', '.join(conditions)})"
        return Corpus(without(self._view, ~keep, reason, always_count=True))

    def select(self, indices: Array | Sequence[int] | Sequence[str] | slice) -> "Corpus":
        """Keeps the records at the given positions, or with the given ids, in that order.

        Args:
            indices: Positions in the corpus, a slice, a mask with one bool for each record, or ids.
                An id that the corpus lacks is an error.

        Examples:
            >>> list(al.synthetic_corpus().select([2, 0]).ids)
            ['m1-02', 'm1-00']
            >>> list(al.synthetic_corpus().select(["f4-19", "m1-00"]).column("speaker"))
            ['f4', 'm1']
        """
        return Corpus(Selected(self._view, rows_chosen(self._view, indices)))

    def with_column(self, name: str, values: Any) -> "Corpus":
        """Adds a column, or replaces the one of that name.

        A column of numbers is also a field, so it goes into the batch.

        Args:
            name: The name of the column. "id" and "text" can be replaced too.
            values: One value for each record: strings, numbers of (records,), or arrays of one
                shape, such as (records, D). Or a function from the whole corpus to those.

        Examples:
            >>> corpus = al.synthetic_corpus()
            >>> speakers = al.Vocabulary.from_values(corpus.column("speaker"))
            >>> corpus = corpus.with_column("label", speakers.encode(corpus.column("speaker")))
            >>> al.Loader(corpus, al.Batches(4)).batch(0)["label"]
            array([4, 3, 0, 1], dtype=int32)
        """
        return Corpus(with_column(self._view, name, values(self) if callable(values) else values))

    def with_columns(
        self,
        table: Any,
        *,
        missing: Literal["raise", "drop", "keep"] = "raise",
        encoding: str = "utf-8",
    ) -> "Corpus":
        """Adds the columns of a table, whose rows are matched to the records by its column `id`.

        A column replaces the one of its name. New columns do not go into the batch.

        Args:
            table: The folder of a `ColumnWriter`; a Parquet, CSV, TSV or JSON Lines file; an Arrow
                table, a pandas or Polars frame, or a dict of columns.
            missing: What happens to a record that has no row. "raise" stops, "drop" leaves it out
                and counts it in `dropped`, and "keep" leaves it its old values. In a new column it
                then has None, or NaN for numbers.
            encoding: The encoding of a text file, such as "cp949".

        Examples:
            >>> scores = {"id": ["m1-01", "m1-00"], "score": [0.25, 0.5]}
            >>> al.synthetic_corpus().with_columns(scores, missing="drop").column("score")
            array([0.5 , 0.25])
        """
        return Corpus(with_table(self._view, table, missing, encoding))

    def save(
        self,
        path: PathLike,
        *,
        format: Literal["parquet", "nemo", "lhotse"] = "parquet",
        overwrite: bool = False,
    ) -> None:
        """Writes the records' ids, columns, files and times to one file, and copies no audio.

        `open` then gives the same records, for which the same loader states hold. It also does so
        after the file and the audio have been moved together. Transforms cannot be saved, and nor
        can values that lie in no file. The file appears whole or not at all.

        Args:
            path: The file to write, or a URL.
            format: "parquet" holds any corpus that lies in files. "nemo" and "lhotse" are JSON
                Lines for those toolkits, gzipped if the name ends in ".gz". They have absolute
                paths, and hold only audio that lies in files of its own.
            overwrite: Whether to replace a file that exists. Otherwise that is an error.

        Examples:
            >>> al.open("talks").segment("talks.stm")[:2].save("segments.parquet")
            >>> list(al.open("segments.parquet").column("text"))
            ['shall we start', 'yes let us']
        """
        require_choice("format", format, _SAVERS)
        if format == "parquet" and str(path).endswith((".json", ".jsonl", ".gz", ".csv", ".tsv")):
            raise UsageError(
                "save() writes Parquet by default. Name a .parquet file, or pass format=."
            )
        if format != "parquet" and str(path).endswith(".parquet"):
            raise UsageError(f"format={format!r} writes JSON Lines. Name a .jsonl file.")
        if not len(self):
            raise DataError("The corpus has no records, so there is nothing to save.")
        refuse_existing(path := absolute(path), overwrite)
        _SAVERS[format](self._view, path, "replace" if overwrite else "raise")

    def without(self, *names: str) -> "Corpus":
        """Removes columns or fields. A field that nothing else is made from is then not read.

        Args:
            *names: The columns and fields to remove.

        Examples:
            >>> sorted(al.synthetic_corpus().without("text", "speaker")[0])
            ['audio', 'id', 'sample_rate']
        """
        return Corpus(WithoutColumns(self._view, names))

    def split(
        self, fraction: float, *, seed: int = 0, by: str | None = None
    ) -> tuple["Corpus", "Corpus"]:
        """Splits the corpus at random into two, such as a training and a validation set.

        A hash of each record's id decides, so the records' order does not matter, and one record
        more or fewer moves at most one other. The chunks of one utterance stay together, and so do
        the copies of one that `concat` has given `prefixes`.

        Args:
            fraction: How many of the utterances, or of the values of `by`, go into the second
                corpus, from 0 to 1.
            seed: The seed of the hash.
            by: A column, such as "speaker", whose value is hashed in place of the id. All records
                with the same value stay together.

        Returns:
            `(rest, part)`. If some values of `by` have far more records than others, `part` may
            have far more or less than `fraction` of the records.

        Examples:
            >>> train, validation = al.synthetic_corpus().split(0.2, by="speaker")
            >>> len(train), len(validation), set(validation.column("speaker"))
            (100, 20, {'m7'})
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
        """Cuts records into pieces of a fixed length, each of which becomes a record.

        A piece reads only its own part of the file, unless an earlier transform needs the whole
        record. All fields that vary in time are cut at the same times. The pieces of "utt" have the
        ids "utt-0", "utt-1" and so on, and the columns `source_id`, `start` (in frames) and
        `start_seconds`. They have no `text` or `tokens`.

        Args:
            frames: The length of a piece, in frames of `by`, or in samples if that is audio. Give
                either this or `seconds`.
            seconds: The length of a piece, in seconds.
            hop: The distance from one piece's start to the next, in the same unit as the length. By
                default it is the length, so that pieces do not overlap.
            count: Gives every record exactly this many pieces, repeating its chunks if it has too
                few.
            keep_tail: Whether what is left at the end of a record becomes a shorter piece.
            min_length: The shortest such tail to keep, in the same unit as `hop`.
            by: The field that is measured. By default it is the primary field.

        Examples:
            >>> chunks = al.synthetic_corpus()[:1].map(al.Fbank(80)).chunk(50)  # Of 140 frames.
            >>> list(chunks.ids), chunks[1]["features"].shape, chunks[1]["start"]
            (['m1-00-0', 'm1-00-1'], (50, 80), 50)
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
        """Cuts long recordings into a record for each interval, with its `text` and `speaker`.

        The records are pieces, like those of `chunk`. Each reads only its own part of the file, and
        all fields that vary in time are cut. The pieces of "talk" have the ids "talk-0", "talk-1"
        and so on, and the columns `source_id`, `start` and `start_seconds`.

        Args:
            intervals: The result of `read_intervals`, a path that it takes, or a dict from each
                recording's id to its `(start, end[, text[, speaker]])` tuples, in seconds.
            max_seconds: Joins neighbouring intervals into windows of at most this length. Intervals
                that overlap stay in one window. The column `parts` then lists a window's intervals,
                each as a dict of its "start" and "end" within the window, its "text" and its
                "speaker".
            missing: What happens to a recording without intervals, and to an interval that lies
                outside its recording, is empty or fits no window. "raise" stops, and "drop" leaves
                it out and counts it in `dropped`.

        Examples:
            >>> record = al.open("talks").segment("talks.stm")[1]
            >>> record["id"], record["text"], record["audio"].shape
            ('talk-1', 'yes let us', (64000,))
            >>> list(al.open("talks").segment("talks.stm", max_seconds=10).column("text"))
            ['shall we start yes let us', 'that is all']
        """
        return Corpus(segmented(self._view, intervals, max_seconds, missing))

    def merge(
        self, max_seconds: float, *, by: str | None = None, gap: Range = 0, seed: int | None = None
    ) -> "Corpus":
        """Joins short records into long ones, using each once.

        Each takes the next records until one does not fit, and a record that is too long stays by
        itself. Its id is that of its first record, with their number added. It has `text` and
        `parts`, as the windows of `segment` have. Another column is kept where all its records
        agree, and tokens are removed. Records of different splits are never joined.

        Args:
            max_seconds: The greatest duration of a result.
            by: A column, such as "speaker". Only records with the same value are joined.
            gap: The seconds of silence between two records: one number, or a range `(low, high)`
                from which each is drawn once.
            seed: Shuffles the records first. By default they are taken in their order.

        Examples:
            >>> record = al.synthetic_corpus().merge(3, by="speaker", gap=0.1)[0]
            >>> record["id"], [part["start"] for part in record["parts"]]
            ('m1-00-2', [0.0, 1.524875])
        """
        return Corpus(Merged(self._view, Merging(max_seconds, by, gap, seed)))

    def attach(
        self,
        name: str,
        pool: "Corpus",
        *,
        same: str | None = None,
        different: str | None = None,
        pick: Literal["random", "previous", "next"] = "random",
        probability: float = 1.0,
        missing: Literal["raise", "drop", "empty"] = "raise",
    ) -> "Corpus":
        """Gives each record a partner from another corpus, or from this one.

        The partner's fields and columns come as `<name>_audio`, `<name>_text`, `<name>_id` and so
        on, and are not aligned in time with the record's own. The pool's transforms are applied,
        and draw anew each time. A record is never its own partner, which goes by its id.

        Args:
            name: What the new names start with, such as "prompt".
            pool: The corpus of partners. All its fields are read, so remove those that are not
                needed with `without`.
            same: A column, such as "speaker", whose value the partner must share.
            different: A column whose value the partner must not share.
            pick: "random" draws a partner in each epoch. "previous" and "next" take the nearest one
                before or after the record in the pool's order.
            probability: The chance, from 0 to 1, that a record has a partner in a given epoch.
                Otherwise the partner's fields have length 0, its strings are "" and its numbers 0.
            missing: What happens to a record that can have no partner. "raise" stops, "drop" leaves
                it out and counts it in `dropped`, and "empty" gives it an empty one.

        Examples:
            >>> speech = al.synthetic_corpus()
            >>> record = speech.attach("prompt", speech, same="speaker")[0]
            >>> record["prompt_speaker"], record["prompt_id"] == record["id"]
            ('m1', False)
        """
        how = Attaching(name, same, different, pick, probability)
        return Corpus(attached(self._view, view_of(pool), how, missing))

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
        encoding: str = "utf-8",
    ) -> "Corpus":
        """Adds a value from a table to each record, such as an alignment or an i-vector.

        Matrices (T, D) and integers (T,) have one row for each frame. If their length differs from
        that of the primary field by fewer than 5 frames, all aligned fields are cut to the shorter.
        A vector (D,) belongs to the whole record.

        Intervals become targets for the frames, of one of three kinds:

        - "activity" is (T, speakers) float32, with 1 where a speaker is active and 0 elsewhere. The
          column `<field>_speakers` names the speakers.
        - "labels" is (T,) int32, with each frame's position in `intervals.labels`.
        - "durations" is (L,) int32, with the number of frames of each interval and gap. Their
          labels are in the field `<field>_tokens`.

        Args:
            field: The name of the new field or column.
            table: The path or rspecifier of a Kaldi table, the result of `read_kaldi`, or a dict.
                It can also be intervals, in any form that `segment` takes.
            kind: What the table holds. For a Kaldi table it is as for `read_kaldi`, and must be
                given for binary integers; a "posterior" becomes each frame's best id. "text" reads
                a file such as `utt2spk` into a column. For intervals it is "activity", "labels" or
                "durations".
            via: Where to find each record's key, if that is not its id: the name of a column, a map
                file such as `utt2spk`, or a dict.
            missing: What happens to a record that has no value, or one of the wrong length. "raise"
                stops, and "drop" leaves it out and counts it in `dropped`.
            aligned: False marks values that are not aligned in time, such as a sequence of tokens.
            rate: The table's frames a second, if that differs from the primary field's rate.
            repeat: Whether to repeat the last row up to the length of the primary field. By default
                that is done only for a matrix that is found through `via`.
            vocabulary: Fixes the ids of the intervals' labels, where "" stands for a gap. For
                "activity", it gives each speaker the same column in all recordings.
            encoding: The encoding of a text file, such as "cp949".

        Examples:
            >>> corpus = al.from_kaldi("data/train").join("pdf", "data/train/ali.scp", kind="ints")
            >>> corpus[0]["features"].shape, corpus[0]["pdf"].shape
            ((140, 40), (140,))
            >>> al.open("talks").join("who", "talks.stm", kind="activity")[0]["who"].shape
            (2000, 2)
        """
        how = Joining(kind, via, missing, aligned, rate, repeat, vocabulary, encoding)
        return Corpus(by_the_rules(self._view, join(self._view, field, table, how)))


def concat(
    corpora: Sequence[Corpus] | Mapping[str, Corpus],
    *,
    prefixes: Sequence[str] | Mapping[str, str] | None = None,
    missing: Literal["raise", "empty"] = "raise",
) -> Corpus:
    """Puts several corpora end to end.

    The result has a column `source`, with the name of each record's corpus, or its position in the
    list. `Loader(weights=)` mixes the sources by it. The records' ids must all differ.

    Args:
        corpora: A list of corpora, or a dict of them by name.
        prefixes: A string to put before the ids of each corpus, so that they differ. It is a list
            in the same order, or a dict by name.
        missing: What happens if a corpus lacks a field that another has, as text lacks audio.
            "raise" stops, and "empty" gives the field a length of 0 there.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> slow = speech.map(al.Speed(0.9))
        >>> both = al.concat({"plain": speech, "slow": slow}, prefixes={"slow": "sp0.9-"})
        >>> len(both), both.ids[-1], both.column("source")[-1]
        (240, 'sp0.9-f4-19', 'slow')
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
    require_choice("missing", missing, ("raise", "empty"))
    views = [view_of(corpus) for corpus in corpora.values()]
    chain = Concatenation(completed(views) if missing == "empty" else views, names, prefixes)
    if len(set(rates := chain.sample_rates)) > 1:
        warn(
            f"These features were made from audio at {rates[0]:g} to {rates[1]:g} Hz, so "
            "their columns mean different frequencies. Map al.Resample before Fbank or Mfcc."
        )
    return Corpus(chain)


def _by_name(corpora: Sequence[Corpus] | Mapping[Any, Corpus]) -> Mapping[Any, Corpus]:
    return corpora if isinstance(corpora, Mapping) else dict(enumerate(corpora))


def _called(where: Callable[[Corpus], Any], corpus: Corpus) -> Any:
    try:
        return where(corpus)
    except AttributeError as error:
        if error.obj is not corpus:
            raise
        raise UsageError(
            f"filter() calls its function once, with the whole corpus, which has no .{error.name}. "
            "Use corpus.column(name) in it, or for durations filter(min_seconds=, max_seconds=)."
        ) from None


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
    is_lacking = field.absent & (field.upper == 0)
    # The margin keeps a bound inclusive where, say, 0.07 s x 100 comes out as 7.000000000000001.
    if bound_name.startswith("min"):
        return is_lacking | (field.lower >= rows - 1e-6)
    return field.upper <= rows + 1e-6
