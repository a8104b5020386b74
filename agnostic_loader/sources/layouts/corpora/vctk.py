"""VCTK: `wav48/p225/p225_001.wav`, or two microphones' FLAC files, and `txt/p225/p225_001.txt`."""

import os
import re

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table, strings

NAME = "VCTK"
_STEM = re.compile(
    r"(?P<top>.*)/wav[^/]*/(?P<speaker>[^/]+)/(?P<name>(?P=speaker)_\d+)(_(?P<microphone>mic\d))?$"
)


def recognises(candidate: Candidate) -> bool:
    matches = filter(None, map(_STEM.match, candidate.tree.sample))
    return any(candidate.find(_transcript(match)) for match in matches)


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    matches = list(map(_STEM.match, tree.stems))
    paths = [match and _transcript(match) for match in matches]
    texts = tree.whole_texts([path if path and os.path.exists(path) else None for path in paths])
    tree.put_texts(texts, "the folder txt")
    tree.put_speakers(_STEM)
    if any(microphones := [match and match["microphone"] for match in matches]):
        tree.table.columns["microphone"] = strings(microphones)
        tree.table.findings.notes.append("each microphone is a record; see the column 'microphone'")
    return tree.finish()


def _transcript(match: re.Match[str]) -> str:
    return f"{match['top']}/txt/{match['speaker']}/{match['name']}.txt"
