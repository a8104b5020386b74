"""LibriSpeech: `speaker/chapter/speaker-chapter-0001.flac`, and a `.trans.txt` for each chapter."""

import os
import re

from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "LibriSpeech"
_SUFFIX = ".trans.txt"
_SPEAKER = re.compile(r"/(?P<speaker>[^/-]*)[^/]*$")


def recognises(candidate: Candidate) -> bool:
    return bool(candidate.tree.ending(_SUFFIX))


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    listed = {
        os.path.join(os.path.dirname(path), key): text
        for path in tree.ending(_SUFFIX)
        for key, text in tree.keyed_lines(path).items()
    }
    known = [listed.get(stem) for stem in tree.stems]
    texts = plain_folder.texts_beside(tree, known)
    plain_folder.put_texts(tree, texts, f"the {_SUFFIX} files")
    if texts == known:
        tree.put_speakers(_SPEAKER)
    if unused := len(listed.keys() - set(tree.stems)):
        tree.table.findings.notes.append(
            f"{unused:,} line(s) of {_SUFFIX} files have no audio file"
        )
    return tree.finish()
