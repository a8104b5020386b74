"""TIMIT: `DR1/FCJF0/SA1.WAV`, beside a transcript that starts with its first and last sample."""

import re

from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "TIMIT"
_STEM = re.compile(r"(?i)/dr\d/(?P<speaker>[fm]\w{4})/[^/]+$")


def recognises(candidate: Candidate) -> bool:
    return bool(candidate.tree.ending(".phn"))


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    texts = plain_folder.texts_beside(tree)
    plain_folder.put_texts(tree, [text and re.sub(r"^\d+ \d+ ", "", text) for text in texts])
    if all(map(_STEM.search, tree.sample)):
        tree.put_speakers(_STEM)
    return tree.finish()
