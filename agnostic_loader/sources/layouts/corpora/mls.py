"""Multilingual LibriSpeech: in each split, `audio/speaker/book/` and one `transcripts.txt`."""

import os
import re

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "Multilingual LibriSpeech"
_STEM = re.compile(r"(?P<split>.*)/audio/(?P<speaker>[^/]+)/[^/]+/[^/]+$")


def recognises(candidate: Candidate) -> bool:
    matches = filter(None, map(_STEM.match, candidate.tree.sample))
    return any(candidate.find(f"{match['split']}/transcripts.txt") for match in matches)


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    folders = [match["split"] if (match := _STEM.match(stem)) else "" for stem in tree.stems]
    listed = {
        folder: tree.keyed_lines(path)
        for folder in set(folders) - {""}
        if (path := candidate.find(f"{folder}/transcripts.txt"))
    }
    pairs = zip(folders, tree.stems, strict=True)
    texts = [listed.get(folder, {}).get(os.path.basename(stem)) for folder, stem in pairs]
    tree.put_texts(texts, "transcripts.txt")
    tree.put_speakers(_STEM)
    return tree.finish()
