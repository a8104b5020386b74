"""A model's results for each record, kept as Parquet parts in a folder that ranks share."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.imports import import_late
from agnostic_loader.corpus.by_id import has_made_up_ids, places_of, require_same_pieces
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import LoaderError, UsageError, printable
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.loader.global_arrays import as_numpy
from agnostic_loader.loader.loader import BatchIds
from agnostic_loader.schema.strings import Strings, positions_in, repeats
from agnostic_loader.storage import urls
from agnostic_loader.storage.writing import written_whole
from agnostic_loader.tables.arrow_rows import from_column, kind_of
from agnostic_loader.tables.keyed import PIECE, WRITTEN, chained, parts_in, read_part

_NO_ROWS = pa.schema({"id": pa.large_string()} | dict.fromkeys(PIECE, pa.float64())).empty_table()
_SECONDS_BETWEEN_SAVES = 1
_PART_BYTES = 2**22
"""A writer saves its last part anew each time, until that is this large."""


class ColumnWriter:
    """Keeps results for each record, such as transcripts and scores, for `Corpus.with_columns`.

    It writes Parquet files with a column `id` into a folder. A kill loses only the last second's
    results, and `remaining` then gives the records that are left. Several ranks may write to one
    folder. Of two results for a record, that of the writer that started first is kept.

    Args:
        directory: The folder, or a URL. It is created if need be.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> with al.ColumnWriter("peaks") as writer:
        ...     loader = al.Loader(writer.remaining(corpus), al.Batches(50), shuffle=False)
        ...     for batch in loader:
        ...         writer.write(loader.ids(batch), peak=abs(batch["audio"]).max(axis=1))
        >>> corpus.with_columns("peaks").column("peak").shape
        (120,)
    """

    def __init__(self, directory: PathLike) -> None:
        self._folder, self._lock = urls.absolute(directory), forks.Lock()
        if os.path.isfile(self._folder):
            raise UsageError(f"{printable(directory)} is a file, but ColumnWriter takes a folder.")
        # Names sort by the time of their writers' start, so earlier results are in earlier parts.
        self._name, self._number = f"part-{time.time_ns():020}-{uuid.uuid4().hex[:8]}", 0
        self._tables: list[pa.Table] = []
        self._schema: pa.Schema | None = None
        for path in self._parts()[:1]:
            self._schema = self._read(path).schema.remove_metadata()
        self._saved_at, self._is_closed, self._has_timer = -np.inf, False, False
        self._pieces: tuple[View, Array] | None = None
        """The pieces that `remaining` was last given, and the order of their ids' hashes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def remaining(self, corpus: Corpus) -> Corpus:
        """Gives the records that the folder has no result for yet.

        Ranks that start at different times find different records left. So a loader of this corpus
        divides them among ranks by a hash of their ids, and ranks may differ in their steps. It
        also takes a corpus with no record left.

        Args:
            corpus: All records that are to get a result.

        Examples:
            >>> with al.ColumnWriter("begun") as writer:
            ...     writer.write(["m1-00"], score=[0.5])
            ...     print(len(writer.remaining(al.synthetic_corpus())))
            119
        """
        view = view_of(corpus)
        with self._lock:
            parts = [self._read(path, ["id", *PIECE]) for path in self._parts()] + self._tables
        done = chained(
            [
                _NO_ROWS,
                *(part.select(sorted({"id", *PIECE} & {*part.column_names})) for part in parts),
            ],
            self._folder,
        )
        positions = positions_in(view.schema.ids.arrow(), done["id"].combine_chunks())
        require_same_pieces(view, positions, {name: done[name].to_numpy() for name in PIECE})
        self._pieces = (view, view.schema.ids.hashes.argsort()) if has_made_up_ids(view) else None
        view = Selected(view, np.flatnonzero(positions < 0))
        view.applied = view.applied._replace(differs_by_rank=True)
        return Corpus(view)

    def write(self, ids: Sequence[str], /, **columns: Any) -> None:
        """Adds a result for each of some records.

        Args:
            ids: The records' ids, as `Loader.ids` gives them.
            **columns: For each column, a list or a NumPy, JAX or torch array with a value for each
                id. With the result of `Loader.ids`, it may instead have one for each row of the
                batch, and those of filler are left out.

        Examples:
            >>> with al.ColumnWriter("heard") as writer:
            ...     writer.write(["a", "b"], hypothesis=["yes", "no"], confidence=[0.9, 0.4])
        """
        if self._is_closed:
            raise UsageError("This ColumnWriter is closed.")
        if isinstance(ids, str) or not all(isinstance(each, str) for each in ids):
            raise UsageError(
                f"write() takes a list of ids first, as loader.ids(batch) gives, not {ids!r:.60}."
            )
        if not columns or "id" in columns:
            raise UsageError("write() takes columns other than id, as in write(ids, score=scores).")
        if self._schema and {"id", *columns, *PIECE} != {*self._schema.names, *PIECE}:
            raise UsageError(
                f"{printable(self._folder)} has the columns {self._schema.names[1:]}, not "
                f"{list(columns)}. Write other columns to another folder."
            )
        if not len(ids):
            return
        valid = ids.rows >= 0 if isinstance(ids, BatchIds) else None
        values = {name: _column(name, columns[name], len(ids), valid) for name in sorted(columns)}
        table = pa.table({"id": Strings.of(ids).arrow(), **values, **self._places_of(ids)})
        with self._lock:
            if self._schema:
                table = chained([self._schema.empty_table(), table], printable(self._folder))
            self._tables.append(table)
            self._schema = table.schema
            if time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
                self._save_own(is_last=False)
            elif not self._has_timer:  # The next write may be long in coming.
                timer = threading.Timer(_SECONDS_BETWEEN_SAVES, self._save_late)
                timer.daemon = self._has_timer = True
                timer.start()

    def close(self) -> None:
        """Saves the last results. A `with` statement calls this.

        Examples:
            >>> writer = al.ColumnWriter("closed")
            >>> writer.write(["a"], score=[1])
            >>> writer.close()
        """
        with self._lock:
            if not self._is_closed and (self._tables or self._number):
                self._save_own(is_last=True)
                self._tidy()
            self._is_closed = True

    def _places_of(self, ids: Sequence[str]) -> dict[str, pa.Array]:
        if isinstance(ids, BatchIds) and len(rows := ids.rows[ids.rows >= 0]) == len(ids):
            if not has_made_up_ids(ids.view):
                return {}
            places = places_of(ids.view, rows)
        elif self._pieces and self._pieces[0].size:
            (view, order), wanted = self._pieces, Strings.of(ids).hashes
            known = view.schema.ids.hashes
            rows = order.take(known.searchsorted(wanted, sorter=order), mode="clip")
            places = np.where((known[rows] == wanted)[:, None], places_of(view, rows), np.nan)
        else:
            return {}
        columns = zip(PIECE, places.T, strict=True)
        return {name: pa.array(each) for name, each in columns if not np.isnan(each).all()}

    def _parts(self) -> list[str]:
        return (
            parts_in(self._folder)
            if urls.is_url(self._folder) or os.path.isdir(self._folder)
            else []
        )

    def _read(self, path: str, columns: list[str] | None = None) -> pa.Table:
        if WRITTEN not in ((table := read_part(path, columns)).schema.metadata or {}):
            raise UsageError(f"{printable(path)} is not from a ColumnWriter. Name another folder.")
        return table

    def _save_late(self) -> None:
        # The next save meets the same fault, and raises it in the user's thread.
        with self._lock, contextlib.suppress(LoaderError, OSError):
            self._has_timer = False
            if not self._is_closed:
                self._save_own(is_last=False)

    def _save_own(self, *, is_last: bool) -> None:
        if self._tables:
            table = chained(self._tables, printable(self._folder)).combine_chunks()
            is_left = is_last or table.nbytes >= _PART_BYTES
            _save(
                table, urls.join(self._folder, f"{self._name}-{self._number:06}.parquet"), is_left
            )
            self._tables, self._number = [] if is_left else [table], self._number + is_left
        self._saved_at = time.monotonic()

    def _tidy(self) -> None:
        """Gives all parts the same types, and each id one row, as other programs expect.

        No lock is needed: a row goes only if an earlier part has its id, and a part that its writer
        may still save again is not touched.
        """
        paths, ids, heads = self._parts(), [], []
        for path in paths:
            ids.append((part := self._read(path))["id"].combine_chunks())
            heads.append(part.schema.empty_table())
        types = chained(heads, printable(self._folder)).schema
        later, _ = repeats(pa.concat_arrays(ids))
        ends, own = np.cumsum(list(map(len, ids))), 0
        for path, head, stop, each in zip(paths, heads, ends, ids, strict=True):
            rows = later[slice(*later.searchsorted([stop - len(each), stop]))] - stop + len(each)
            if head.schema.metadata[WRITTEN] == b"open" or not (len(rows) or head.schema != types):
                continue
            if (part := self._read(path))["id"].combine_chunks().equals(each):  # Or another has.
                kept = part.take(np.delete(np.arange(len(part)), rows))
                _save(chained([types.empty_table(), kept], path), path, True)
                own += len(rows) * (self._name in path)
        if own:
            warn(
                f"{own:,} record(s) had a result in {printable(self._folder)} already, which is "
                "kept. Use writer.remaining(corpus), or for new results another folder."
            )


def _save(table: pa.Table, path: str, is_left: bool) -> None:
    table = table.replace_schema_metadata({WRITTEN: b"closed" if is_left else b"open"})
    with written_whole(path) as partial:
        import_late("pyarrow.parquet").write_table(table, partial, write_page_checksum=True)


def _column(name: str, values: Any, count: int, valid: Array | None) -> pa.Array:
    """A value for each of `count` ids. If they are a batch's, `valid` marks its rows with one."""
    try:
        if isinstance(values, str | bytes | dict):
            raise TypeError("it is a single value")
        if isinstance(values, list | tuple):
            array = pa.array([v.tolist() if hasattr(v, "tolist") else v for v in values])
        elif (numbers := as_numpy(values)).dtype.kind not in "fiub":
            array = pa.array(numbers.tolist())
        else:
            if valid is not None and numbers.shape[: valid.ndim] == valid.shape:
                numbers = numbers[valid]
            array = from_column(numbers, np.arange(len(numbers)))
        if not kind_of(array.type):
            raise TypeError(f"its type is {array.type}")
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(
            f"{name} must have a string, a number or a list for each record: {printable(error)}."
        ) from None
    if valid is not None and len(array) == valid.size > count:
        array = array.filter(valid.reshape(-1))
    if len(array) != count:
        raise UsageError(f"{name} has {len(array):,} values, but there are {count:,} ids.")
    return array.cast(pa.float32()) if array.type == pa.float16() else array
