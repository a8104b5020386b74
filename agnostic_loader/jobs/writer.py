"""A model's padded output, back to one file for each record and stream."""

import collections
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.view import view_of
from agnostic_loader.jobs.sinks import Archive, Files
from agnostic_loader.jobs.stitching import Overlap, Stitcher
from agnostic_loader.loader.global_arrays import as_numpy, held_rows, spans_hosts, take_rows
from agnostic_loader.schema.dtypes import batch_dtype, cast
from agnostic_loader.schema.strings import Strings
from agnostic_loader.sources.layouts.streams import Stream
from agnostic_loader.transforms.stats import Stats


class Writer:
    """Writes a model's padded output back to files, one for each record and stream.

    Padding is removed and normalisation is undone. If there are several streams, each takes the
    next `dim` columns of the output. If the corpus is made of pieces, such as chunks, those of one
    record wait in memory until all have come, and each is then placed at its time. That needs the
    stream's `rate`, unless the output has the rate of a field, times or over a whole number.

    A stream with the suffix ".ark" becomes one Kaldi archive, `<name>.ark` with `<name>.scp`, and
    needs the `kaldi` extra. Audio is written with 16 bits, and so clipped to the range from -1 to
    1. Use the writer in a `with` statement, or call `close` at the end.

    Args:
        corpus: The corpus that the batches come from.
        stats: The statistics by which the output is normalised: a `Stats` of all its columns, or a
            dict of them by stream name. If only the mean was subtracted, pass
            `al.Stats(stats.count, stats.mean, 1)`.
        overwrite: Whether files that exist may be replaced.
        overlap: What a frame gets where pieces overlap: the output of the "first" piece, the "mean"
            of all, or that of the piece whose "centre" is nearest, which has seen most around it.
        **streams: A `Stream` for each kind of file to write, in the order of the output's columns.

    Examples:
        >>> corpus = al.synthetic_corpus()[:8].map(al.Fbank(80))
        >>> with al.Writer(corpus, mel=al.Stream("out", ".npy")) as writer:
        ...     for batch in al.Loader(corpus, al.Batches(4)):
        ...         writer.write(batch, batch["features"])  # In practice, model(batch).
        >>> np.load("out/m1-00.npy").shape
        (140, 80)
    """

    def __init__(
        self,
        corpus: Corpus,
        *,
        stats: Stats | Mapping[str, Stats] | None = None,
        overwrite: bool = False,
        overlap: Overlap = "first",
        **streams: Stream,
    ) -> None:
        self._schema = schema = view_of(corpus).schema
        require_choice("overlap", overlap, ("first", "mean", "centre"))
        if not streams or not all(isinstance(stream, Stream) for stream in streams.values()):
            raise UsageError("Writer takes one or more name=al.Stream(directory, suffix, ...).")
        if len(streams) > 1 and not all(stream.dim for stream in streams.values()):
            raise UsageError("Several streams share the output's columns, so each needs dim=.")
        files = [(s.directory, s.suffix) for s in streams.values() if s.format != "kaldi"]
        if len(set(files)) < len(files):
            raise UsageError("Two streams have the same directory and suffix.")
        if isinstance(stats, Mapping) and not set(stats) <= set(streams):
            raise UsageError(f"stats names {list(stats)}, but the streams are {list(streams)}.")
        self._streams, self._stats = streams, stats
        self._stitcher = None
        if view_of(corpus).structure.are_pieces:
            rate = next((stream.rate for stream in streams.values() if stream.rate), None)
            self._stitcher = Stitcher(view_of(corpus), rate, overlap)
        self._sources = Strings.of(schema.column("source_id" if self._stitcher else "id"))
        self._sinks = {}
        for name, stream in streams.items():
            kind = Archive if stream.format == "kaldi" else Files
            schema.refuse(
                np.asarray(pc.match_substring_regex(self._sources.arrow(), kind.unusable_id)),
                lambda _, kind=kind: kind.why_unusable,  # type: ignore[misc]
                "Give the corpus other ids with with_column('id', ...).",
            )
            self._sinks[name] = kind(name, stream, self._rate(name, stream), overwrite)
        self._seen = np.zeros(len(schema), bool)
        self._unwritten = collections.deque[tuple[str, str, Array]]()
        """The stream, id and values of outputs not yet written, as after a full disk."""
        self._may_come_again: set[int] = set()
        self._clipped: dict[str, None] = {}
        self._closed = False

    def __repr__(self) -> str:
        given = f"{self._seen.sum():,} of {len(self._seen):,} records given"
        return f"Writer({', '.join(self._streams)}; {given})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *rest: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self._close_sinks(keep=False)

    @property
    def clipped(self) -> int:
        """How many of the records written so far had audio beyond -1 to 1. `close` warns of any."""
        return len(self._clipped)

    def write(self, batch: Mapping[str, Any], output: Any, lengths: Any = None) -> None:
        """Writes the output for one batch. Filler rows are left out.

        If JAX arrays span several hosts, each host writes the rows that it holds. Where hosts hold
        replicas, only one of them writes.

        After a fault such as a full disk, the same batch may be given again. If it is not, the next
        call writes what is left of it.

        Args:
            batch: The loader's batch, which must still have its `index`.
            output: The model's output, (B, T, D) or (B, T), as a NumPy, JAX or torch array.
            lengths: The true lengths of the output, (B,). They may be left out if the output has
                the same padded length as a field of the batch, whose lengths are then used.

        Examples:
            >>> corpus = al.synthetic_corpus()[:2].map(al.Fbank(80))
            >>> batch = al.Loader(corpus, al.Batches(2)).batch(0)
            >>> with al.Writer(corpus, mel=al.Stream("out", ".npy")) as writer:
            ...     writer.write(batch, batch["features"][:, ::2], batch["features_lengths"] // 2)
            >>> np.load("out/m1-00.npy").shape
            (70, 80)
        """
        if self._closed:
            raise UsageError("This Writer is closed.")
        index, rows = batch["index"], None
        if spans_hosts(index) and not len(rows := held_rows(index, first_replica_only=True)):
            return
        index, output = _as_array(index, rows), _as_array(output, rows)
        if index.ndim != 1 or output.ndim not in (2, 3) or len(output) != len(index):
            raise UsageError(
                f"output must be (B, T, D) or (B, T) for a batch of one record a row, but it is "
                f"{output.shape} and the batch's index is {index.shape}."
            )
        lengths = _as_array(self._lengths_for(batch, output) if lengths is None else lengths, rows)
        if (
            lengths.shape != index.shape
            or lengths.dtype.kind != "i"
            or not 0 <= lengths.min() <= lengths.max() <= output.shape[1]
        ):
            raise UsageError(f"lengths {lengths} do not fit an output of shape {output.shape}.")
        for row, values, length in zip(index.tolist(), output, lengths.tolist(), strict=True):
            if row >= 0 and row not in self._may_come_again:
                self._add(row, values[:length].copy())
        self._may_come_again = set(index.tolist())
        self._flush()

    def close(self) -> None:
        """Finishes the archives. It is an error if only some of a record's pieces were written."""
        if self._closed:
            return
        self._flush()
        self._close_sinks(keep=True)
        if self._clipped:
            warn(
                f"The audio of {self.clipped:,} record(s), such as {next(iter(self._clipped))!r}, "
                "went beyond -1 to 1, and was clipped. Scale the output, or write it as .npy."
            )
        if self._stitcher:
            self._stitcher.refuse_unfinished()
        has_archives = any(isinstance(sink, Archive) for sink in self._sinks.values())
        if has_archives and self._seen.any() and not self._seen.all():
            warn(
                f"The archive holds {self._seen.sum():,} of {len(self._seen):,} records. That is "
                "right if other ranks write the rest. An interrupted run leaves no archive, so it "
                "must start again from the first batch."
            )

    def _flush(self) -> None:
        refusals = []
        while self._unwritten:
            name, source, values = self._unwritten[0]
            try:
                is_clipped = self._streams[name].format == "audio" and _is_too_loud(source, values)
                self._sinks[name].add(source, values)
                if is_clipped:
                    self._clipped[source] = None
            except (UsageError, DataError) as error:  # Trying again would not help.
                refusals.append(error)
            self._unwritten.popleft()
        self._may_come_again.clear()
        if refusals:
            raise refusals[0]

    def _close_sinks(self, *, keep: bool) -> None:
        self._closed = True
        for sink in self._sinks.values():
            sink.close(keep=keep)

    def _rate(self, name: str, stream: Stream) -> float | None:
        timed = self._schema.timed
        usual = "audio" if stream.format == "audio" else self._schema.primary
        like = name if name in timed else usual
        return stream.rate or (self._schema.single_rate(like) if like in timed else None)

    def _lengths_for(self, batch: Mapping[str, Any], output: Array) -> Any:
        names = [self._schema.primary, *self._schema.timed]
        for name in [name for name in self._streams if name in names] + names:
            if name in batch and batch[name].shape[1] == output.shape[1]:
                return batch[f"{name}_lengths"]
        raise UsageError(
            f"No field of the batch has the output's {output.shape[1]} rows; give lengths=."
        )

    def _add(self, row: int, values: Array) -> None:
        if self._seen[row]:
            raise UsageError(f"{self._schema.where(row)} has been written already.")
        self._seen[row], source = True, self._sources[row]
        whole = self._stitcher.add(row, values) if self._stitcher else values
        if whole is not None:
            self._unwritten += [(name, source, part) for name, part in self._split(whole).items()]

    def _split(self, values: Array) -> dict[str, Array]:
        width = values.shape[1] if values.ndim > 1 else 1
        widths = [stream.dim or width for stream in self._streams.values()]
        if sum(widths) != width:
            raise UsageError(f"The streams have {widths} columns, but the output has {width}.")
        by_stream = self._stats if isinstance(self._stats, Mapping) else {}
        if isinstance(self._stats, Stats):
            values = _denormalised(values, self._stats)
        parts = np.split(values, np.cumsum(widths)[:-1], axis=1) if values.ndim > 1 else [values]
        return {
            name: _denormalised(part, by_stream[name]) if name in by_stream else part
            for name, part in zip(self._streams, parts, strict=True)
        }


def _is_too_loud(id_: str, samples: Array) -> bool:
    if not np.isfinite(peak := np.abs(samples).max(initial=0)):
        raise DataError(f"record {id_!r}: its output holds NaN or infinity, and so is no audio.")
    return bool(peak > (1 if samples.dtype.kind == "f" else 2**15))


def _denormalised(values: Array, stats: Stats) -> Array:
    if len(stats.mean) != (values.shape[1] if values.ndim > 1 else 1):
        raise UsageError(f"{stats} do not fit an output of shape {values.shape}.")
    restored: Array = (values * stats.std + stats.mean).astype(np.float32)
    return restored


def _as_array(values: Any, rows: Array | None) -> Array:
    """A NumPy array of `values`. If the batch spans several hosts, only this host's `rows`."""
    if spans_hosts(values):
        values = take_rows(values, np.arange(len(values)) if rows is None else rows)
    elif rows is not None:
        values = np.asarray(values)[rows]
    array = as_numpy(values)
    return cast(array, batch_dtype(array.dtype))
