"""A folder of no particular corpus, with perhaps a transcript beside each file."""

import re

from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.tree import Tree
from agnostic_loader.storage.spellings import with_case
from agnostic_loader.tables.evidence import sample
from agnostic_loader.tables.table import REFUSAL, Table

NAME = "a folder of files"
_SUFFIXES = (".txt", ".TXT", ".lab", ".LAB", ".normalized.txt", ".NORMALIZED.TXT")
# Text that is no transcript: HTK's or Audacity's labels, JSON, XML, or a table with tabs.
_NO_TRANSCRIPT = re.compile(r"[\d.]+\s+(\d*\.\d+|\d{3,})(\s|$)|\{\s*\"|<\?xml|([^\t]*\t){3}")
_TIME, _FEWEST_TIMES = re.compile(r"\d[.:]\d\d"), 4


def recognises(candidate: Candidate) -> bool:
    return True


def read(candidate: Candidate) -> Table:
    tree = candidate.tree
    if candidate.options.wants_text:
        put_texts(tree, texts_beside(tree))
    values = sample(tree.table.columns["text"]) if "text" in tree.table.roles else []
    if values and all(map(_is_no_transcript, values)) and "text" not in candidate.options.columns:
        tree.table.findings.warn(
            f"The text files in {printable(candidate.path)} seem to hold times or labels, as in "
            f"{values[0][:60]!r}, but are taken for transcripts. For no text, give al.open ",
            Option("columns", {"text": None}),
            ".",
        )
    return tree.finish()


def _is_no_transcript(text: str) -> bool:
    return bool(_NO_TRANSCRIPT.match(text)) or len(_TIME.findall(text)) >= _FEWEST_TIMES


def texts_beside(tree: Tree, known: list[str | None] | None = None) -> list[str | None]:
    """For each record, its `known` transcript, or else that of a file of the same name."""
    present = {with_case(path): path for path in (*tree.ending(".txt"), *tree.ending(".lab"))}
    known = known or [None] * len(tree.stems)
    if not present:
        return known
    paths = [
        next(filter(None, (present.get(stem + suffix) for suffix in _SUFFIXES)), None)
        if text is None
        else None
        for stem, text in zip(map(with_case, tree.stems), known, strict=True)
    ]
    if not any(paths):
        return known
    return [a if b is None else b for a, b in zip(tree.whole_texts(paths), known, strict=True)]


def put_texts(tree: Tree, texts: list[str | None], origin: str = "a file beside each") -> None:
    """Adds the column `text` if any record has a transcript, and fails those that have none."""
    if REFUSAL not in tree.table.columns and all(text is None for text in texts):
        return
    tree.table.put("text", texts, origin)
    tree.table.refuse(
        [
            f"other files have a transcript, but {name!r} has no "
            f"{name.rpartition('.')[0] + '.txt'!r}, no .lab file and no line in a .trans.txt file."
            if text is None
            else None
            for name, text in zip(tree.files, texts, strict=True)
        ]
    )
