"""Which recording a record's id stands for, where the two are spelled differently."""

import collections
import os
from collections.abc import Iterator

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES, VIDEO_SUFFIXES
from agnostic_loader.formats.intervals.table import Intervals
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.strings import Strings

_MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES


def recordings_of(keys: Strings, intervals: Intervals) -> Array:
    """Each key's recording in `intervals`, or -1.

    An id is often a path, such as `audio/talk.wav` for `talk`. So where no name is equal, one of
    the two may have more folders than the other, as long as that leaves no choice.
    """
    distinct, codes = group_codes(keys)
    numbers = intervals.numbers
    found = [numbers.get(key, -1) for key in distinct]
    if -1 in found:
        taken = {number: key for key, number in zip(distinct, found, strict=True)}
        longer = collections.defaultdict(list)
        for name in intervals.names:
            for ending in list(_endings(name))[1:]:
                longer[ending].append(name)
        for position, key in enumerate(distinct):
            if found[position] >= 0 or key is None:
                continue
            stem, suffix = os.path.splitext(key)
            stem = stem if suffix.lower() in _MEDIA_SUFFIXES else key
            shorter = [ending for ending in _endings(stem) if ending in numbers]
            if not (names := shorter[:1] or longer.get(stem)):
                continue
            other = taken.setdefault(numbers[names[0]], key)
            if len(names) > 1 or other != key:
                keys_named = sorted({key, other})
                raise DataError(
                    f"It is not clear which of the records {keys_named} and the recordings "
                    f"{names[:3]} in {intervals.title} belong together. Give the records the "
                    "recordings' names with with_column('id', ...), or choose some with filter()."
                )
            found[position] = numbers[names[0]]
    recordings: Array = np.array(found, np.int64)[codes]
    return recordings


def _endings(path: str) -> Iterator[str]:
    """a/b/c, b/c and c."""
    while path:
        yield path
        path = path.partition("/")[2]
