"""Finds recordings that occur more than once in a folder, from a sample of its files."""

import collections
import contextlib
import itertools
import os

import numpy as np

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio import kinds
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.base import Place

_GROUPS_LOOKED_AT, _VERSIONS_LOOKED_AT, _LINKS_LOOKED_AT = 5, 4, 64
_CORRELATION_OF_VERSIONS, _MOST_SAMPLES_COMPARED = 0.3, 2**22
_PREFERRED_COPIES = (".flac", ".wav", ".sph")


def link(top: str, files: list[str]) -> tuple[str, str] | None:
    """A link and its target, if both are in `files`. Some corpora make their splits of links."""
    top, present = os.path.realpath(top), set(files)
    for name in files[:: len(files) // _LINKS_LOOKED_AT + 1]:
        target = os.path.relpath(os.path.realpath(os.path.join(top, name)), top)
        if target != name and target in present:
            return name, target
    return None


def versions(top: str, files: list[str]) -> list[str]:
    """Finds files of one name and length in several folders, such as a mixture and its sources.

    Readings of one prompt differ in length. If all clips have one length, they must correlate too.
    """
    by_name: dict[str, list[str]] = collections.defaultdict(list)
    for name in files:
        by_name[name.rpartition("/")[2]].append(name)
    groups = [names for names in by_name.values() if len(names) > 1]
    lengths, sample = set[float](), []
    for names in groups[:: len(groups) // _GROUPS_LOOKED_AT + 1]:
        seconds = _seconds(top, some := names[:_VERSIONS_LOOKED_AT])
        if len(seconds) < len(some) or len(set(seconds)) > 1:
            return []
        lengths.add(seconds[0])
        sample.append(some)
    if len(lengths) == 1:
        likeness = np.median([_likeness(top, names) for names in sample])
        return sample[0] if likeness > _CORRELATION_OF_VERSIONS else []
    return sample[0] if sample else []


def _likeness(top: str, names: list[str]) -> float:
    """The highest correlation between two of the files."""
    signals = []
    for name in names:
        with contextlib.suppress(DataError):
            header = Audio().probe(place := Place(os.path.join(top, name)))
            place = place._replace(rows=header.rows, rate=header.rate, encoding=header.encoding)
            if 0 < header.rows <= _MOST_SAMPLES_COMPARED:
                samples = Audio().read_whole(place, np.float32)
                signals.append(samples / max(float(np.linalg.norm(samples)), 1e-9))
    pairs = itertools.combinations(signals, 2)
    return max((abs(float(a @ b)) for a, b in pairs if len(a) == len(b)), default=0)


def other_formats(top: str, files: list[str]) -> set[str]:
    """The files that copy another in a second format, if a sample of such pairs is equally long."""
    by_stem: dict[str, list[str]] = collections.defaultdict(list)
    for name in files:
        by_stem[os.path.splitext(name)[0]].append(name)
    groups = [sorted(names, key=_preference) for names in by_stem.values() if len(names) > 1]
    sample = groups[:: len(groups) // _GROUPS_LOOKED_AT + 1]
    if not all(_are_equally_long(top, names) for names in sample):
        return set()
    return {name for names in groups for name in names[1:]}


def _preference(name: str) -> tuple[int, bool]:
    suffix = os.path.splitext(name)[1].lower()
    return (*_PREFERRED_COPIES, suffix).index(suffix), suffix not in kinds.SNDFILE_SUFFIXES


def _are_equally_long(top: str, names: list[str]) -> bool:
    seconds = _seconds(top, names)
    # A file that cannot be decoded here is taken for the original from which the other was made.
    return bool(seconds) and max(seconds) - min(seconds) <= 2 * kinds.LENGTH_TOLERANCE_SECONDS


def _seconds(top: str, names: list[str]) -> list[float]:
    """The durations of those files that libsndfile can read."""
    seconds = []
    for name in names:
        if os.path.splitext(name)[1].lower() in kinds.SNDFILE_SUFFIXES:
            with contextlib.suppress(DataError):
                header = Audio().probe(Place(os.path.join(top, name)))
                seconds.append(header.rows / header.rate)
    return seconds
