"""Columns of strings that stay in Arrow's memory until someone asks for a value."""

import collections
import functools
import hashlib
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import hashes
from agnostic_loader.schema.equal_values import first_rows, rises
from agnostic_loader.schema.long_columns import rows_where, take
from agnostic_loader.storage.cache.entries import cached_array

WORTH_CACHING = 50_000
_BLOCK = 2**16


class Strings(Sequence[str]):
    """A read-only sequence of `str`. It takes NumPy's indices, and `== "x"` gives a mask."""

    def __init__(
        self,
        fetch: Callable[[Array], pa.Array],
        length: int,
        lineage: tuple[Any, ...] = (None,),
        pick: Callable[[Array], list[Any]] | None = None,
    ) -> None:
        """`lineage` lists the cached files, `Strings` and row choices behind these, for caching.

        `pick` gives a few values faster than Arrow does, whose every call has a high fixed cost.
        """
        self.fetch, self._length, self._lineage, self._pick = fetch, length, lineage, pick

    def values_at(self, rows: Array) -> list[Any]:
        values: list[Any] = self._pick(rows) if self._pick else self.fetch(rows).to_pylist()
        return values

    @classmethod
    def of(cls, values: Iterable[str]) -> "Strings":
        if isinstance(values, Strings):
            return values
        array = (
            values if isinstance(values, pa.Array) else pa.array(list(values), pa.large_string())
        )
        return cls(functools.partial(_take, array), len(array))

    @classmethod
    def chained(cls, parts: Sequence["Strings"]) -> "Strings":
        starts = np.cumsum([0, *map(len, parts)])
        kind = cls
        if parts and all(isinstance(part, JsonValues) for part in parts):
            kind = next((type(part) for part in parts if type(part) is not JsonValues), JsonValues)
        return kind(
            functools.partial(_take_chained, tuple(parts), starts), int(starts[-1]), tuple(parts)
        )

    def take(self, rows: Array) -> "Strings":
        fetch, pick = (functools.partial(_through, f, rows) for f in (self.fetch, self.values_at))
        return type(self)(fetch, len(rows), (self, rows), pick)

    def joined(self, prefix: str = "", numbers: Array | None = None) -> "Strings":
        """Each string as `<prefix><string>`, or as `<prefix><string>-<number>`."""
        fetch = functools.partial(_take_joined, self, prefix, numbers)
        return Strings(fetch, len(self), (self, prefix, "" if numbers is None else numbers))

    def cache_key(self, *purpose: object) -> tuple[object, ...] | None:
        """A key for caching work on these strings, or None if they are few or have no lineage."""
        if len(self) < WORTH_CACHING or self._name is None or None in purpose:
            return None
        return (self._name, *purpose)

    @forks.cached_property
    def _name(self) -> str | None:
        digest = hashlib.sha256()
        for part in self._lineage:
            if (part := part._name if isinstance(part, Strings) else part) is None:
                return None
            if isinstance(part, np.ndarray):
                part = (part.dtype.str, hashlib.sha256(np.ascontiguousarray(part).data).digest())
            digest.update(ascii(part).encode())
        return digest.hexdigest()

    def arrow(self) -> pa.Array:
        return self.fetch(np.arange(len(self)))

    def blocks(self) -> Iterator[pa.Array]:
        for start in range(0, len(self), _BLOCK):
            yield self.fetch(np.arange(start, min(start + _BLOCK, len(self))))

    def tolist(self) -> list[str]:
        return list(self)

    def digest(self) -> bytes:
        return cached_array(self.cache_key("digest"), self._digest).tobytes()

    def _digest(self) -> Array:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update(pc.binary_length(block).fill_null(-1).to_numpy().astype("<i8").data)
            _, ends, characters = block.buffers()
            first, last = np.frombuffer(ends, np.int64)[[block.offset, block.offset + len(block)]]
            digest.update(characters[first:last] if last > first else b"")
        return np.frombuffer(digest.digest(), np.uint8)

    @forks.cached_property
    def hashes(self) -> Array:
        """A 64-bit key for each string, which is the same in every release."""

        def compute() -> Array:
            found = [hashes("places", block) for block in self.blocks()]
            return np.concatenate([np.empty(0, np.uint64), *found])

        return cached_array(self.cache_key("hashes"), compute)

    def counts(self) -> dict[str | None, int]:
        """How often each value occurs, for a column that has few distinct ones."""

        def as_json() -> Array:
            total = collections.Counter[str | None]()
            for block in self.blocks():
                total.update({c["values"]: c["counts"] for c in block.value_counts().to_pylist()})
            return np.frombuffer(json.dumps(list(total.items())).encode(), np.uint8)

        return dict(json.loads(cached_array(self.cache_key("counts"), as_json).tobytes()))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(block.to_pylist() for block in self.blocks())

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> "Strings": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | Sequence) or np.ndim(index):
            return self.take(row_numbers(index, len(self)))
        return self.fetch(np.array([range(len(self))[operator.index(index)]]))[0].as_py()

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str) and bool((self == value).any())

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        rows = np.arange(len(self))[start:stop]
        if not isinstance(value, str) or not len(found := rows[(self == value)[rows]]):
            raise ValueError(f"{value!r} is not in the column")
        return int(found[0])

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return pc.equal(self.arrow(), other).fill_null(False).to_numpy(zero_copy_only=False)
        if isinstance(other, Sequence):
            return len(self) == len(other) and all(map(operator.eq, self, other))
        return NotImplemented

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return ~equal if isinstance(equal, np.ndarray) else not self == other

    __hash__ = None  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype or object)

    def __repr__(self) -> str:
        more = f" and {len(self) - 5:,} more" if len(self) > 5 else ""
        return f"{self[:5].tolist()}{more}"


class JsonValues(Strings):
    """A column of lists, of dicts, or of booleans of which some are None. It is stored as JSON."""

    @staticmethod
    def value_of(text: str | None) -> Any:
        return None if text is None else json.loads(text)

    def __iter__(self) -> Iterator[Any]:
        return map(self.value_of, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return found if isinstance(found, Strings) else self.value_of(found)

    def __eq__(self, other: object) -> Any:
        return super().__eq__(json.dumps(other) if isinstance(other, bool) else other)

    __hash__ = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype)


def string_reader(array: pa.Array) -> Callable[[int], str | None]:
    """A function that reads one row of a large_string array, faster than Arrow's scalars."""
    if array.null_count or not len(array):
        return lambda row: array[row].as_py()
    _, ends, characters = array.buffers()
    bounds = memoryview(ends).cast("B")[8 * array.offset :][: 8 * len(array) + 8].cast("q")
    text = memoryview(characters)
    return lambda row: str(text[bounds[row] : bounds[row + 1]], "utf-8")


def row_numbers(index: Any, count: int) -> Array:
    """A slice, mask or list of positions among `count` rows, as positions from 0."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    chosen = np.asarray(index)
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise IndexError(
            f"Rows are chosen by integers, a slice or a mask of {count:,} booleans, "
            f"not by {chosen.dtype} of shape {chosen.shape}."
        )
    chosen = chosen.astype(np.int64)
    if (outside := chosen[(chosen < -count) | (chosen >= count)]).size:
        raise IndexError(f"There is no row {outside[0]} among {count:,}.")
    return np.where(chosen < 0, chosen + count, chosen)


def positions_in(wanted: pa.Array, keys: pa.Array) -> Array:
    """The first position in `keys` of each of `wanted`, or -1."""
    if wanted.equals(keys):
        return np.arange(len(keys))
    found: Array = pc.index_in(wanted, keys).fill_null(-1).to_numpy().astype(np.int64)
    return found


def joined_texts(texts: pa.Array, owners: Array, count: int) -> pa.Array:
    """For each of `count` owners, its texts with spaces between. `owners` rises."""
    lists = pa.LargeListArray.from_arrays(owners.searchsorted(np.arange(count + 1)), texts)
    return pc.binary_join(lists, pa.scalar(" ", pa.large_string()))


def repeats(keys: pa.Array) -> tuple[Array, Array]:
    """The rows that repeat an earlier key, and for each the row of its first occurrence."""
    if rises(keys):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    first = first_rows(keys)
    later = rows_where(np.not_equal, first, range(len(keys)))
    return later, take(first, later)


def _take(array: pa.Array, rows: Array) -> pa.Array:
    return array.take(rows).cast(pa.large_string())


def _through(get: Callable[[Array], Any], chosen: Array, rows: Array) -> Any:
    return get(chosen[rows])


def _take_joined(strings: Strings, prefix: str, numbers: Array | None, rows: Array) -> pa.Array:
    values = pc.utf8_replace_slice(strings.fetch(rows), 0, 0, prefix)
    if numbers is None:
        return values
    formatted = pa.array(numbers[rows]).cast(pa.large_string())
    return pc.binary_join_element_wise(values, formatted, pa.scalar("-", pa.large_string()))


def _take_chained(parts: tuple[Strings, ...], starts: Array, rows: Array) -> pa.Array:
    owners = np.searchsorted(starts, rows, side="right") - 1
    pieces = [parts[part].fetch(rows[owners == part] - starts[part]) for part in np.unique(owners)]
    grouped = pa.chunked_array(pieces, pa.large_string()).combine_chunks()
    return grouped.take(np.argsort(np.argsort(owners, kind="stable")))
