"""Which recording a record's id stands for, where the two are spelled differently."""

import collections
import os
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.kinds import MEDIA_SUFFIXES
from agnostic_loader.formats.intervals.table import Intervals
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.strings import Strings
from agnostic_loader.storage.spellings import folded, with_case

_SEPARATOR = re.compile(r"[._ -]")
_OF_THE_WHOLE = re.compile(
    r"""(?: [._ -]+ (?: (?:array|ch|channel|mic|ms|u|[sm]dm) [_-]? \d+ (?:-\d+)?
                      | \d+k(?:hz)? | mp[34] | m4a | [^\W\d_]{2,} ) )+""",
    re.VERBOSE,
)
"""Suffixes that keep a recording the same: words, a microphone or a rate, but no bare number."""
_OF_A_PART = frozenset(
    """part seg segment chunk clip cut trim trimmed excerpt intro outro take first second one two
    ii iii bis cont continued slow fast speed left right spk speaker agent caller customer client
    host guest interviewer interviewee""".split()
)


def recordings_of(keys: Strings, intervals: Intervals) -> Array:
    """Each key's recording in `intervals`, or -1.

    An id is often a path, such as `audio/talk.wav` for `talk`. So where no name is equal, one of
    the two may have more folders than the other, as long as that leaves no choice. Of the names
    that are left, one may be spelled in another way, or add a suffix to the other.
    """
    distinct, codes = group_codes(keys)
    found = {key: intervals.numbers[key] for key in distinct if key in intervals.numbers}
    stems = {key: _stem(key) for key in distinct if key is not None}
    if len(found) < len(stems):
        _match_by_folders(stems, intervals, found)
    for spelled, adds_suffix in ((with_case, False), (folded, False), (folded, True)):
        if len(found) < min(len(stems), len(intervals)):
            _match_loosely(stems, intervals, found, spelled, adds_suffix)
    recordings: Array = np.array([found.get(key, -1) for key in distinct], np.int64)[codes]
    return recordings


def resembling(key: str, intervals: Intervals) -> list[str]:
    """The recordings whose names are a prefix of `key` or extend it, to suggest in an error."""
    own = folded(_stem(key)).rpartition("/")[2]
    ends = {name: folded(name).rpartition("/")[2] for name in intervals.names}
    return [name for name, end in ends.items() if end in _starts(own) or own in _starts(end)]


def _match_by_folders(stems: dict[str, str], intervals: Intervals, found: dict[str, int]) -> None:
    numbers, taken = intervals.numbers, {number: key for key, number in found.items()}
    longer = collections.defaultdict(list)
    for name in intervals.names:
        for ending in list(_endings(name))[1:]:
            longer[ending].append(name)
    for key, stem in stems.items():
        if key in found:
            continue
        shorter = [ending for ending in _endings(stem) if ending in numbers]
        if not (names := shorter[:1] or longer.get(stem)):
            continue
        other = taken.setdefault(numbers[names[0]], key)
        if len(names) > 1 or other != key:
            raise DataError(
                f"It is not clear which of the records {sorted({key, other})} and the recordings "
                f"{names[:3]} in {intervals.title} belong together. Give the records the "
                "recordings' names with with_column('id', ...), or choose some with filter()."
            )
        found[key] = numbers[names[0]]


def _match_loosely(
    stems: dict[str, str],
    intervals: Intervals,
    found: dict[str, int],
    spelled: Callable[[str], str],
    adds_suffix: bool,
) -> None:
    """Adds to `found` each record and recording that match each other and nothing else."""
    speakers = intervals.speakers.values.to_pylist()
    of_a_part = _OF_A_PART | {word for who in speakers for word in _SEPARATOR.split(folded(who))}

    def forms(path: str) -> Iterator[str]:
        for start in _starts(path) if adds_suffix else [path]:
            added = path[len(start) :]
            words = filter(None, _SEPARATOR.split(added))
            if not added or (_OF_THE_WHOLE.fullmatch(added) and of_a_part.isdisjoint(words)):
                yield start

    records = {key: spelled(stem) for key, stem in stems.items()}
    recordings = {name: spelled(name) for name in intervals.names}
    pairs = {*_fitting(records, recordings, forms)}
    pairs |= {(key, name) for name, key in _fitting(recordings, records, forms)}
    taken = {intervals.names[number] for number in found.values()}
    pairs = {(key, name) for key, name in pairs if key not in found}
    keys, names = (collections.Counter(pair[side] for pair in pairs) for side in (0, 1))
    for key, name in pairs:
        if keys[key] == names[name] == 1 and name not in taken:
            found[key] = intervals.numbers[name]


def _fitting(
    longer: dict[str, str], shorter: dict[str, str], forms: Callable[[str], Iterable[str]]
) -> Iterator[tuple[str, str]]:
    """Pairs each of `longer` with those of `shorter` that match its longest form, in any folder."""
    whole, endings = collections.defaultdict(list), collections.defaultdict(list)
    for name, path in shorter.items():
        whole[path].append(name)
        for ending in _endings(path):
            endings[ending].append(name)
    for name, path in longer.items():
        for form in forms(path):
            fits = next(filter(None, map(whole.get, _endings(form))), None) or endings.get(form)
            if fits:
                yield from ((name, other) for other in fits[:2])  # Two show that it is ambiguous.
                break


def _stem(key: str) -> str:
    stem, suffix = os.path.splitext(key)
    return stem if suffix.lower() in MEDIA_SUFFIXES else key


def _starts(path: str) -> list[str]:
    """`path` and its prefixes before each separator in the name: a/b.c_d, a/b.c and a/b."""
    cuts = [each.start() for each in _SEPARATOR.finditer(path, path.rfind("/") + 2)]
    return [path, *(path[:cut] for cut in reversed(cuts))]


def _endings(path: str) -> Iterator[str]:
    """Yields `path` without more and more of its folders: a/b/c, b/c and c."""
    while path:
        yield path
        path = path.partition("/")[2]
