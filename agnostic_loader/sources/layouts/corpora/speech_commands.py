"""Speech Commands: `word/speaker_nohash_0.wav`, and lists of the clips that are held out."""

import re

from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "Speech Commands"
_STEM = re.compile(r"/(?P<speaker>[^/]+)_nohash_\d+$")
_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}


def recognises(candidate: Candidate) -> bool:
    has_lists = all(map(candidate.find, _LISTS.values()))
    return has_lists and any(map(_STEM.search, candidate.tree.sample))


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    plain_folder.put_texts(tree, plain_folder.texts_beside(tree))  # Users may add transcripts.
    tree.put_speakers(_STEM)
    held_out = {
        clip: split
        for split, name in _LISTS.items()
        for clip in tree.keyed_lines(f"{tree.top}/{name}")
    }
    # The long recordings of background noise are in no split.
    names = [held_out.get(name, "train") if "_nohash_" in name else None for name in tree.files]
    tree.put_splits(names, "the lists of clips")
    return tree.finish(needs_text=False)
