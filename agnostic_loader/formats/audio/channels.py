"""Which channel of a file is read: the one that metadata or an annotation names, or the user's."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.formats.base import Place

UNNAMED, SEVERAL = -1, -2
"""The `Place.part` for no named channel, and for more than one. A channel itself is from 0 up.
Lower values come from `unless_mono`, and the lowest from `Solo.packed`."""
_FIRST_SOLO = -(2**16)
_SOLO_BITS = (18, 25, 14, 1, 1)
_WORDS = {"l": 0, "left": 0, "r": 1, "right": 1} | {
    letter: n for n, letter in enumerate("abcdefgh")
}
_NUMBER = re.compile(r"(?:ch|channel)?[-_]?(\d{1,3})")


def unless_mono(channel: Any) -> Any:
    """The `Place.part` for that channel, or for a mono file's only one. It is its own inverse."""
    return -3 - channel


class Solo(NamedTuple):
    """A stretch in which a record's speaker talks alone, and so shows which channel is theirs."""

    start: float
    end: float
    recording_seconds: int
    """The recording's length. The times do not apply to a file of another length."""
    is_whole_record: bool
    """Whether this is simply the record's span. Others may talk in it, so only silence counts."""
    is_mixed: bool
    """Whether the record has other speakers too."""

    @staticmethod
    def packed(
        starts: Array,
        ends: Array,
        recording_seconds: Array,
        *,
        is_whole_record: bool,
        is_mixed: Any,
    ) -> Array:
        """Packs each stretch into a `Place.part`, in steps of 10 ms. UNNAMED if it does not fit."""
        code, fits = np.zeros(len(starts), np.int64), np.ones(len(starts), bool)
        first = np.ceil(100 * starts.clip(0))
        fields: list[Any] = [
            recording_seconds,
            first,
            100 * ends - first,
            is_whole_record,
            is_mixed,
        ]
        for values, bits in zip(fields, _SOLO_BITS, strict=True):
            fits &= values < 2**bits
            code = code << bits | np.clip(values * 1.0, 0, 2**bits - 1).astype(np.int64)
        return np.where(fits, _FIRST_SOLO - code, UNNAMED)

    @classmethod
    def of(cls, part: int) -> "Solo | None":
        if (code := _FIRST_SOLO - part) < 0:
            return None
        fields = []
        for bits in reversed(_SOLO_BITS):
            code, value = divmod(code, 2**bits)
            fields.append(value)
        is_mixed, is_whole, length, first, seconds = fields
        return cls(first / 100, (first + length) / 100, seconds, bool(is_whole), bool(is_mixed))

    @staticmethod
    def are_mixed(parts: Array) -> Array:
        return np.asarray((parts <= _FIRST_SOLO) & (parts % 2 == 1))


def is_named(part: int) -> bool:
    return part != UNNAMED and part > _FIRST_SOLO


def numbers_of(names: Iterable[str]) -> dict[str, int]:
    """The channel, from 0, that each of an annotation's names stands for, such as "B" or "2".

    The formats require a channel, so an annotation that has only "1" or "A" counts as naming none.
    """
    names = set(names)
    found = {name: int(m[1]) for name in names if (m := _NUMBER.fullmatch(name.lower()))}
    first = 0 if 0 in found.values() else 1
    found = {name: number - first for name, number in found.items()}
    found |= {name: _WORDS[name.lower()] for name in names if name.lower() in _WORDS}
    return found if any(found.values()) else {}


def combined(stated: Array, named: Array, paths: Sequence[str]) -> Array:
    """Each record's `Place.part`: the manifest's if it names one, else the annotation's."""
    own = number_in(stated)
    for row in np.flatnonzero((own >= 0) & (named >= 0) & (own != named)).tolist():
        raise UsageError(
            f"The manifest names channel {own[row]} of {printable(paths[row])}, but the "
            f"annotation has intervals on channel {named[row]}, numbered from 0. To go by the "
            "annotation, open the corpus with columns={'channel': None}."
        )
    return np.where((own >= 0) | ((stated == SEVERAL) & (named <= _FIRST_SOLO)), stated, named)


def number_in(parts: Array) -> Array:
    """The single channel that each `Place.part` names, or a negative number."""
    return np.where((parts < SEVERAL) & (parts > _FIRST_SOLO), unless_mono(parts), parts)


def chosen(place: Place, option: Channel, channels: int) -> Channel | list[int]:
    """What to take from a file of that many `channels`, where the user's choice is `option`."""
    part = place.part
    if not is_named(part) or (option == "all" and place.row_shape != (1,)):
        channel = option
    elif part < 0 and channels == 1:
        channel = 0
    else:
        channel = part if part >= 0 else "mean" if part == SEVERAL else unless_mono(part)
    if not isinstance(channel, int):
        return channel
    if channel >= channels:
        raise DataError(
            f"{printable(place.path)} has {channels} channel(s), numbered from 0, so there is no "
            f"channel {channel}."
        )
    return [channel] if option == "all" else channel
