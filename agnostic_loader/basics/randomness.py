"""Keyed randomness from an integer hash, so that no library release can change an order.

Every value here is part of plan version 1. Changing one changes users' batches.
"""

import functools
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_MASK = 2**64 - 1
# The increment and multipliers of the SplitMix64 generator.
STEP, FIRST, SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def derive(*parts: int | str) -> int:
    """A 64-bit key that depends on every part and on their order."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def derive_each(keys: list[int], names: list[str], number: int) -> NDArray[np.uint64]:
    """`derive(key, name, number)` for each key and name."""
    texts = [f"{key}\0{name}\0{number}" for key, name in zip(keys, names, strict=True)]
    hashes = map(functools.partial(hashlib.blake2b, digest_size=8), map(str.encode, texts))
    return np.frombuffer(b"".join(map(hashlib.blake2b.digest, hashes)), "<u8")


def combined(
    keys: NDArray[np.uint64], others: NDArray[np.uint64], number: int
) -> NDArray[np.uint64]:
    """A key for each pair of keys. It is far faster than `derive_each`."""
    return _mixed(_mixed(keys + np.uint64(derive(number))) ^ others)


def hashes(salt: str, names: pa.Array) -> NDArray[np.uint64]:
    """A 64-bit key for each string of a large_string array. It is faster than `derive`."""
    _, bounds, characters = names.buffers()
    ends = np.frombuffer(bounds, np.int64)[names.offset :][: len(names) + 1]
    text = np.concatenate([np.frombuffer(characters or b"", np.uint8), np.zeros(8, np.uint8)])
    eights = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    left = np.diff(ends)
    keys = _mixed(left.astype(np.uint64) + np.uint64(derive(salt)))
    # Each round mixes in eight more bytes of the strings that still have some.
    rows = np.flatnonzero(left)
    places, left = ends[rows], left[rows]
    while rows.size:
        spare_bits = (8 * (8 - left).clip(0)).astype(np.uint64)
        keys[rows] = _mixed((keys[rows] + np.uint64(STEP)) ^ (eights[places] << spare_bits))
        more = left > 8
        rows, places, left = rows[more], places[more] + 8, left[more] - 8
    return keys


def words(key: int, count: int, start: int = 0) -> NDArray[np.uint64]:
    """Words `start` to `start + count` of the stream that `key` names."""
    state = np.arange(start + 1, start + count + 1, dtype=np.uint64)
    state *= np.uint64(STEP)
    state += np.uint64(key)
    return _mixed(state)


def permutation(key: int | None, count: int) -> NDArray[np.int64]:
    """A shuffle of `range(count)`, or that range in order where `key` is None."""
    if key is None:
        return np.arange(count, dtype=np.int64)
    # With its position in the low bits each word is unique, so a plain sort stands in for a
    # stable argsort, which is several times slower.
    low_bits = np.uint64(2 ** count.bit_length() - 1)
    tagged = words(key, count)
    tagged &= ~low_bits
    tagged |= np.arange(count, dtype=np.uint64)
    tagged.sort()
    tagged &= low_bits
    return tagged.view(np.int64)


def normals(key: int, count: int, start: int = 0) -> NDArray[np.float32]:
    """Standard normal values, one for each word, by the Box-Muller method."""
    stream = words(key, count, start)
    radius = ((stream >> np.uint64(40)).astype(np.float32) + 1) / np.float32(2**24)
    angle = (stream & np.uint64(2**24 - 1)).astype(np.float32) * np.float32(2 * np.pi / 2**24)
    result: NDArray[np.float32] = np.sqrt(-2 * np.log(radius)) * np.cos(angle)
    return result


class Draws:
    """Successive random choices from one key, or for many records from a uint64 array of keys.

    With an array, each choice is an array of what each key alone would give.
    """

    def __init__(self, key: int | NDArray[np.uint64]) -> None:
        self._state: Any = key

    def word(self) -> Any:
        if not isinstance(self._state, int):
            return self.words(1)[0]
        value = self._state = (self._state + STEP) & _MASK
        value = (value ^ value >> 30) * FIRST & _MASK
        value = (value ^ value >> 27) * SECOND & _MASK
        return value ^ value >> 31

    def words(self, count: int) -> NDArray[np.uint64]:
        """(count, keys): the next words of an array of keys."""
        states = self._state + _steps(count)
        if count:
            self._state = states[-1].copy()
        return _mixed(states)

    def below(self, stop: Any) -> Any:
        return below(self.word(), stop)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Any:
        return low + (high - low) * fraction(self.word())


def fraction(word: Any) -> Any:
    """A word, or an array of them, as floats from 0 to below 1."""
    return (word >> 11) / 2**53


def below(word: Any, stop: Any) -> Any:
    """The whole part of `stop * word / 2**64`, for one word or an array of them."""
    if isinstance(word, int):
        return word * int(stop) >> 64
    stop = np.asarray(stop).astype(np.uint64)
    if max(stop.reshape(-1).tolist(), default=0) >= 2**32:
        return (word.astype(object) * stop.astype(object) >> 64).astype(np.int64)
    # The product has 128 bits, so it is taken in halves.
    return ((word >> 32) * stop + ((word & 2**32 - 1) * stop >> 32) >> 32).view(np.int64)


@functools.lru_cache(64)
def _steps(count: int) -> NDArray[np.uint64]:
    return np.arange(1, count + 1, dtype=np.uint64)[:, None] * np.uint64(STEP)


def _mixed(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for shift, multiplier in ((30, FIRST), (27, SECOND)):
        state ^= state >> shift
        state *= multiplier
    state ^= state >> 31
    return state
