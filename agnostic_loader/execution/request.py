"""A request for many records, and where its faults and timings are gathered."""

import collections
import dataclasses
import functools
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import BufferPool
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.basics.engines import engine_for
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Message
from agnostic_loader.schema.ragged import ALL, Choice
from agnostic_loader.schema.schema import Schema
from agnostic_loader.storage.remote.pieces import Pieces, Range
from agnostic_loader.storage.stores import Version

T = TypeVar("T")


@functools.lru_cache(8)
def _epoch_key(seed: int, epoch: int) -> Array:
    return np.array([derive("draws", seed, epoch)], np.uint64)


class Stopwatch:
    """The seconds spent under each title. Time in a nested call counts for the inner title."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.title = ""
        self._inner_seconds = 0.0

    def time(self, title: str, function: Callable[..., T], *arguments: Any) -> T:
        outer, self.title, inner_before = self.title, title, self._inner_seconds
        started = time.perf_counter()
        result = function(*arguments)
        elapsed, self.title = time.perf_counter() - started, outer
        self.seconds[title] += elapsed - (self._inner_seconds - inner_before)
        self._inner_seconds = inner_before + elapsed
        return result


class Wanted(NamedTuple):
    """Bytes of a remote file that a request is going to read."""

    url: str
    ranges: list[Range]
    require_unchanged: Callable[[str, Version], None]


@dataclasses.dataclass
class Execution:
    """What a caller asked for, and what went wrong. All views and operations share it."""

    schema: Schema
    rows: Array
    """The records that the caller asked for, as rows of `schema`."""
    with_columns: bool = False
    """Whether ids, texts and other columns are needed: by the caller, or by a user's function."""
    skip: bool = False
    """Whether a `DataError` is kept in `faults`. Otherwise it is raised, as other errors are."""
    pool: BufferPool = dataclasses.field(default_factory=BufferPool)
    """For the batch, and for the values between one operation and the next."""
    faults: dict[int, DataError] = dataclasses.field(default_factory=dict)
    """The first error of each bad record, by its position in `rows`."""
    cut_files: list[str] = dataclasses.field(default_factory=list)
    """Audio files that were longer than planned, and were cut."""
    has_drawn: bool = False
    """Whether some transform has made a random choice."""
    has_shared_reads: bool = False
    """Whether some operation feeds several fields, and so needs `announce` before they are read."""
    pieces: Pieces | None = None
    """The byte ranges that were fetched ahead. If None, remote archives are downloaded whole."""
    wanted: list[Wanted] | None = None
    """In a dry run, the byte ranges that a real run would read; otherwise None. A dry run reads
    and computes no array, and calls no user's code."""
    only_lengths: bool = False
    """Whether this is a dry run that looks for no ranges, and takes upper bounds for estimates."""
    has_taken_bounds: bool = False
    """Whether such a run has done so."""
    named_engines: frozenset[str] = frozenset()
    """As `Applied.engines`, for the whole pipeline."""
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)
    pass_on: Callable[[int, Exception], None] | None = None
    """In a request for partners, a function that fails the record which a bad partner goes into."""

    @property
    def is_dry_run(self) -> bool:
        return self.only_lengths or self.wanted is not None

    @forks.cached_property
    def is_compiled(self) -> bool:
        """Whether the engine is Numba. Only work that needs to know imports it."""
        return engine_for(self.named_engines) == "numba"

    def request(self, seed: int = 0, epoch: int = 0, copies: Array | None = None) -> "Request":
        """`copies` is how often the epoch has had each record before. A repeat draws anew."""
        count = len(self.rows)
        request = Request(self, self.rows, _epoch_key(seed, epoch).repeat(count), np.arange(count))
        return request if copies is None else request.of_copies(copies)


@dataclasses.dataclass(slots=True)
class Request:
    """The records wanted of one view. Operations number them from 0, in this order."""

    execution: Execution
    rows: Array
    """Each record's row in that view."""
    keys: Array
    """Each record's random key, from the seed and epoch. A transform adds the record's id."""
    positions: Array
    """Each record's position in `execution.rows`."""
    last_copies: Array | None = None
    """The copy number that last varied each key: 0 for none, and -1 for a first copy."""
    channels: Array | None = None
    """The `Place.part` that intervals name for each record's audio, where its source names none."""
    are_for_pieces: bool = False
    """Whether a later view cuts the records into pieces, so that each is asked for many times."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Choice) -> "Request":
        copies, channels = (
            a if a is None else a[chosen] for a in (self.last_copies, self.channels)
        )
        arrays = self.rows[chosen], self.keys[chosen], self.positions[chosen]
        return Request(self.execution, *arrays, copies, channels, self.are_for_pieces)

    def at(self, rows: Array) -> "Request":
        """The same records, as `rows` of another view."""
        rest = self.keys, self.positions, self.last_copies, self.channels, self.are_for_pieces
        return Request(self.execution, rows, *rest)

    def named(self, name: str) -> "Request":
        """This request, with random keys that also depend on `name`."""
        keys = np.array([derive(key, name) for key in self.keys.tolist()], np.uint64)
        return dataclasses.replace(self, keys=keys, last_copies=None)

    def of_copies(self, copies: Array, counts: Array | int = 0) -> "Request":
        """This request with a key for each copy of a record: number `copies` of `counts`, from 0.

        A first copy keeps its key. But where that key was last varied by a number that another of
        these copies has too, the two could be equal, so it is varied again.
        """
        last = np.zeros_like(copies) if self.last_copies is None else self.last_copies
        copies = np.where((copies == 0) & (last != 0) & (last < counts) & (counts > 1), -1, copies)
        keys, (later,) = self.keys.copy(), copies.nonzero()
        keys[later] = list(map(derive, keys[later].tolist(), copies[later].tolist()))
        return dataclasses.replace(self, keys=keys, last_copies=np.where(copies, copies, last))

    def of_partners(
        self,
        schema: Schema,
        rows: Array,
        keys: Array,
        owners: Array,
        label: str,
        *,
        with_columns: bool = False,
    ) -> "Request":
        """A request for partners: `rows` of another corpus, which go into the records `owners`.

        Partners have faults of their own, so that a message names both records.
        """

        def pass_on(position: int, error: Exception) -> None:
            if isinstance(error, DataError):
                error = DataError(Message(f"among {label}, ", error))
            self.fail(owners.item(position), error)

        own: dict[str, Any] = {"schema": schema, "rows": rows, "faults": {}, "pass_on": pass_on}
        execution = dataclasses.replace(self.execution, **own, with_columns=with_columns)
        return Request(execution, rows, keys, np.arange(len(rows)))

    def not_failed(self, records: Choice = ALL) -> Choice:
        """Chooses those of `records` that have no fault so far."""
        faults = self.execution.faults
        return ~np.isin(self.positions[records], list(faults)) if faults else ALL

    def fail(self, record: int, error: Exception) -> None:
        """Keeps or raises `error`, with the id and file of the record that caused it."""
        execution, position = self.execution, self.positions.item(record)
        if position in execution.faults:
            return
        named = execution.schema.blame(execution.rows.item(position), error)
        if execution.pass_on:
            execution.pass_on(position, named)
        if not (execution.skip and isinstance(named, DataError)):
            raise named
        execution.faults[position] = named

    def for_each_by_user(
        self, function: Callable[..., T], *arguments: Iterable[Any]
    ) -> list[T | None]:
        """As `for_each`, for a user's code, which a dry run does not call."""
        if self.execution.is_dry_run:
            return [None] * len(self)
        return self.for_each(function, *arguments)

    def for_each(
        self, function: Callable[..., T], *arguments: Iterable[Any], records: Array | None = None
    ) -> list[T | None]:
        """As `map`, with one item for each of `records`, by default for all.

        This is for work that is done one record at a time and may fail, such as a user's function.
        A record that fails, or has failed before, gives None.
        """
        numbers = range(len(self)) if records is None else records.tolist()
        faults, positions = self.execution.faults, self.positions.tolist()
        results: list[T | None] = []
        for record, *given in zip(numbers, *arguments, strict=True):
            stop_if_cancelled()
            try:
                results.append(None if positions[record] in faults else function(*given))
            except Exception as error:
                self.fail(record, error)
                results.append(None)
        return results
