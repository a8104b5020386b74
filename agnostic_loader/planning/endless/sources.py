"""The order in which a source's records come, pass after pass.

A record's *place* in pass p is p plus a hash, from 0 to 1, of the seed, the source's name, p and
the record's id. No other record affects it, so a place means the same after the corpus has changed.
"""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import Draws, derive, words
from agnostic_loader.planning.epoch import Recent

ENTRY = np.dtype(
    [
        ("source", np.int32),
        ("record", np.int32),
        ("place", np.float64),
        # Round numbers that lie between this place and its two neighbours. They compress well.
        ("before", np.float64),
        ("after", np.float64),
        # The source's amount from the start of pass 0, before this record and with it.
        ("start", np.int64),
        ("stop", np.int64),
    ]
)
"""One record in one pass."""

RECORD_AMOUNT = 1024
"""What a record counts for, unless its microseconds do. A clock can start within a record."""
_LEAST_SORTED_AT_ONCE = 4096
_BLOCKS_KEPT = 2
SAMPLED = 4
_BELOW_ONE = 1 - 2**-20
"""Keeps a place from being rounded up into the next pass."""


class _Block(NamedTuple):
    """One pass, or for a small source several."""

    places: Array
    records: Array
    ends: Array | None
    """The amounts so far, from 0, if records differ in amount."""


def key_of(seed: int, name: str) -> int:
    return derive("endless", seed, name)


class Source:
    """`hashes` and `amounts` have an entry for each record of the whole corpus.

    With a `spread` below 1, a place is mostly that of the record's shard, whose records are
    spread over that share of the pass. The `spreads` that methods take are for passes that began
    with another one.
    """

    def __init__(
        self,
        name: str,
        seed: int,
        records: Array,
        hashes: Array,
        shard_hashes: Callable[[Array], Array | None],
        amounts: Array | None,
        spread: float,
    ) -> None:
        self.name, self.records, self.spread = name, records, spread
        self.key = key_of(seed, name)
        self._hashes, self._shard_hashes, self._amounts = hashes, shard_hashes, amounts
        self.total = (
            len(records) * RECORD_AMOUNT if amounts is None else int(amounts[records].sum())
        )
        self._passes = max(1, _LEAST_SORTED_AT_ONCE // len(records))
        self._blocks = Recent[tuple[object, ...], _Block](_BLOCKS_KEPT)

    def with_key(self, key: int) -> "Source":
        """This source in the order that it had under an earlier name."""
        if key == self.key:
            return self
        other = copy.copy(self)
        other.key, other._blocks = key, Recent(_BLOCKS_KEPT)
        return other

    @forks.cached_property
    def sample(self) -> Array:
        """The lowest hashes of its ids, by which it is known under another name."""
        own = self._hashes[self.records]
        lowest = np.sort(np.partition(own, min(SAMPLED, len(own)) - 1)[:SAMPLED])
        return np.resize(lowest, SAMPLED)

    def holds(self, hashes: Array) -> Array:
        own = self._hashes[self.records]
        return np.isin(hashes, own[own <= hashes.max(initial=0)])

    def fingerprint(self) -> bytes:
        """Stands for which rows are this source's, and for their shards if those order them."""
        digest = hashlib.sha256(self.records.astype("<i8").data)
        if self.spread < 1 and (shards := self._shard_hashes(self.records)) is not None:
            digest.update(shards.astype("<u8").data)
        return digest.digest()

    def amount_before(self, place: float, spreads: Mapping[int, float]) -> int:
        if place == int(place):
            return int(place) * self.total
        block = self._block(first := self._first_pass(place), spreads)
        count = int(block.places.searchsorted(place))
        own = count * RECORD_AMOUNT if block.ends is None else block.ends.item(count)
        return first * self.total + own

    def entries(
        self,
        spreads: Mapping[int, float],
        start: float,
        stop: float = math.inf,
        amount: float = math.inf,
    ) -> Iterator[Array]:
        """The entries from the place `start` that lie before `stop` and start before `amount`."""
        first = self._first_pass(start)
        while first < stop and first * self.total < amount:
            places, records, ends = self._block(first, spreads)
            low, high = places.searchsorted([start, stop]).tolist()
            if (left := amount - first * self.total) < self._passes * self.total:
                left = math.ceil(left)
                most = -(-left // RECORD_AMOUNT) if ends is None else int(ends.searchsorted(left))
                high = max(low, min(high, most))
            found = np.empty(high - low, ENTRY)
            found["record"], found["place"] = records[low:high], places[low:high]
            marks = _between(places[max(low - 1, 0) : high + 1])
            outer = [first] * (low == 0), [first + self._passes] * (high == len(places))
            marks = np.concatenate([outer[0], marks, outer[1]])
            found["before"], found["after"] = marks[:-1], marks[1:]
            own = np.arange(low, high + 1) * RECORD_AMOUNT if ends is None else ends[low : high + 1]
            own = own + first * self.total
            found["start"], found["stop"] = own[:-1], own[1:]
            yield found
            first += self._passes

    def _first_pass(self, place: float) -> int:
        return int(place) // self._passes * self._passes

    def _block(self, first: int, spreads: Mapping[int, float]) -> _Block:
        own = {n - first: each for n, each in spreads.items() if 0 <= n - first < self._passes}
        return self._blocks.get((first, *own.items()), lambda: self._sorted(first, own))

    def _sorted(self, first: int, other_spreads: dict[int, float]) -> _Block:
        keys = words(self.key, self._passes, first)[:, None]

        def uniform(hashes: Array) -> Array:
            values: Array = Draws((hashes ^ keys).reshape(-1)).uniform()
            return values.reshape(len(keys), -1)

        places, spreads = uniform(self._hashes[self.records]), np.full(keys.shape, self.spread)
        spreads[list(other_spreads), 0] = list(other_spreads.values())
        if spreads.min() < 1 and (shards := self._shard_hashes(self.records)) is not None:
            places *= spreads
            places += uniform(shards) * (1 - spreads)
        places *= _BELOW_ONE
        places += first + np.arange(len(keys))[:, None]
        places = places.reshape(-1)[order := places.argsort(axis=None)]
        if len(tied := np.flatnonzero(places[1:] == places[:-1])):
            # A stable sort is several times slower, so the rare ties are put in order afterwards.
            tied = np.union1d(tied, tied + 1)
            order[tied] = order[tied][np.lexsort((order[tied], places[tied]))]
            bits, numbers = places.view(np.int64), np.arange(len(places))
            bits[...] = np.maximum.accumulate(bits - numbers) + numbers
        records = self.records[order % len(self.records)].astype(np.int32)
        ends = None if self._amounts is None else np.append(0, self._amounts[records].cumsum())
        return _Block(places, records, ends)


def _between(places: Array) -> Array:
    """For each two neighbours, the roundest float above the first and at most the second."""
    bits = places.view(np.int64)  # Floats above 0 are in the order of their bits.
    return (bits[1:] & ~(filled_below(bits[:-1] ^ bits[1:]) >> 1)).view(np.float64)


def filled_below(values: Array) -> Array:
    """Integers with every bit set below their highest."""
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | values >> shift
    return values
