"""LRS2 and LRS3: `video/00001.mp4`, beside a `.txt` whose first line starts with `Text:`."""

import contextlib
import itertools
import os
import re

from agnostic_loader.errors import DataError
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.text import lines
from agnostic_loader.tables.table import Table

NAME = "LRS"
_TEXT = re.compile(r"(?i)\s*Text:\s*(.*?)\s*$")
_CONFIDENCE = re.compile(r"(?i)\s*Conf:")
_LISTS = {"pretrain": "pretrain", "train": "main", "val": "main", "test": "main"}
"""LRS2 lists each split's clips, which lie in these folders. LRS3 has a folder for each split."""


def recognises(candidate: Candidate) -> bool:
    return any(_text(candidate, f"{stem}.txt") is not None for stem in candidate.tree.sample)


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    paths = [f"{stem}.txt" for stem in tree.stems]
    tree.use(filter(os.path.exists, paths))
    texts = [_text(candidate, path) for path in paths]
    tree.put_texts(texts, "the Text: line of the file beside each")
    split_of: dict[str, str] = {}
    above = os.path.dirname(tree.sample[0]).rsplit("/", 2)[0]
    for split, folder in _LISTS.items():
        if path := candidate.find(f"{above}/{split}.txt", f"{above}/../{split}.txt"):
            split_of |= {f"{above}/{folder}/{clip}": split for clip in tree.keyed_lines(path)}
    if any(names := [split_of.get(stem) for stem in tree.stems]):
        tree.put_splits(names, "the lists of clips")
    return tree.finish()


def _text(candidate: Candidate, path: str) -> str | None:
    with contextlib.suppress(DataError):
        filled = (line for line in lines(path, candidate.options.encoding) if line.strip("\t,; "))
        # A title may stand above the `Text:` line.
        for line in itertools.islice(filled, 3):
            if match := _TEXT.match(line):
                return match[1] if _CONFIDENCE.match(next(filled, "Conf:")) else None
    return None
