"""VoxCeleb 1 and 2: `id10001/video/00001.wav` or `.m4a`, without transcripts."""

import re

from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "VoxCeleb"
_STEM = re.compile(r"/(?P<speaker>id\d{5})/[^/]+/\d+$")


def recognises(candidate: Candidate) -> bool:
    return all(map(_STEM.search, candidate.tree.sample))


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    plain_folder.put_texts(tree, plain_folder.texts_beside(tree))  # Users may add transcripts.
    tree.put_speakers(_STEM)
    return tree.finish(needs_text=False)
