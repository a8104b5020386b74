"""AISHELL-1: `wav/split/speaker/id.wav`, and one file under `transcript/` for all splits."""

import glob
import os
import re

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "AISHELL-1"
_STEM = re.compile(r"(?P<top>.*)/wav/(?:[^/]+/)?(?P<speaker>[^/]+)/[^/]+$")


def recognises(candidate: Candidate) -> bool:
    return _transcripts(candidate) is not None


def read(candidate: Candidate) -> Table:
    tree, path = candidate.tree, _transcripts(candidate)
    assert path is not None
    listed = tree.keyed_lines(path)
    # The spaces between words stay, since a user can remove them but not put them back.
    texts = [listed.get(os.path.basename(stem)) for stem in tree.stems]
    tree.put_texts(texts, os.path.basename(path))
    tree.put_speakers(_STEM)
    return tree.finish()


def _transcripts(candidate: Candidate) -> str | None:
    for match in filter(None, map(_STEM.match, candidate.tree.sample)):
        if folder := candidate.find(f"{match['top']}/transcript"):
            found = glob.glob(os.path.join(glob.escape(folder), "aishell_transcript*.txt"))
            return max(found, default=None)
    return None
