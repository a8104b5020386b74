"""LibriTTS and LibriTTS-R: `speaker_chapter_000001_000002.wav`, with two forms of its text."""

import os
import re

from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "LibriTTS"
_STEM = re.compile(r"/(?P<speaker>\d+)_\d+_\d+_\d+$")


def recognises(candidate: Candidate) -> bool:
    tree = candidate.tree
    return any(map(_STEM.search, tree.sample)) and bool(
        tree.ending(".normalized.txt") or tree.ending(".trans.tsv")
    )


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    texts = plain_folder.texts_beside(tree)
    origin = "the .normalized.txt files"
    if None in texts:  # A chapter's list has each id, its original text and its normalised one.
        origin += ", or .trans.tsv"
        listed = {
            key: both.rpartition("\t")[2]
            for path in tree.ending(".trans.tsv")
            for key, both in tree.keyed_lines(path).items()
        }
        pairs = zip(tree.stems, texts, strict=True)
        texts = [listed.get(os.path.basename(s)) if text is None else text for s, text in pairs]
    tree.put_texts(texts, origin)
    tree.put_speakers(_STEM)
    return tree.finish()
