"""Files that a table names loosely: audio without its folder, and transcripts in files."""

import collections
import os
from collections.abc import Sequence

import pyarrow as pa

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES
from agnostic_loader.index.listing import Inputs
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.storage.spellings import Spellings, folded, with_case
from agnostic_loader.storage.text import whole_text
from agnostic_loader.storage.walking import walk
from agnostic_loader.tables.evidence import sample
from agnostic_loader.tables.table import Table, strings

ANYWHERE_BELOW = "/**"


def find_below(table: Table, column: str, top: str, inputs: Inputs) -> None:
    """Replaces each name with the one file whose path ends with it, perhaps plus a suffix."""
    written = [os.path.normpath(with_case(n or "")) for n in table.columns[column].to_pylist()]
    wanted, depths = set(map(folded, written)), {name.count("/") + 1 for name in written}
    exact, alike = (collections.defaultdict[str, list[str]](list) for _ in range(2))
    for path in walk(top, inputs.watch):
        stem, suffix = os.path.splitext(path)
        for name in (path, stem) if suffix.lower() in AUDIO_SUFFIXES else (path,):
            for end in {"/".join(with_case(name).split("/")[-depth:]) for depth in depths}:
                if folded(end) in wanted:
                    exact[end].append(os.path.join(top, path))
    listed = set(written)
    for end in exact.keys() - listed:
        alike[folded(end)] += exact[end]
    found = {name: exact[name] or alike[folded(name)] for name in listed}

    def fault(name: str) -> str | None:
        if len(paths := found[name]) > 1:
            return f"{name!r} may be {min(paths)!r} or {max(paths)!r}. Give a narrower root."
        return None if paths else f"no file below {printable(top)} is named {name!r}."

    table.refuse(list(map(fault, written)))
    table.columns[column] = strings([next(iter(found[name]), name) for name in written])


def names_text_files(column: pa.Array) -> bool:
    values = sample(column)
    return bool(values) and all(value.lower().endswith((".txt", ".lab")) for value in values)


def read_text_files(
    table: Table, column: str, rule: PathRule, inputs: Inputs, encoding: str
) -> None:
    """Replaces each name with that file's text."""
    paths = rule.resolve(table.columns[column].fill_null("")).to_pylist()
    paths = Spellings(inputs.watch).all_found(paths)
    inputs.watch_all(paths)
    table.columns[column] = strings(whole_texts(table, paths, encoding))


def whole_texts(table: Table, paths: Sequence[str | None], encoding: str) -> list[str | None]:
    """Each row's transcript from a file of its own. A bad file makes its row fail."""
    texts: list[str | None] = [None] * len(paths)
    faults = texts.copy()
    for row, path in enumerate(paths):
        try:
            texts[row] = path and whole_text(path, encoding)
        except DataError as error:
            faults[row] = str(error)
    table.refuse(faults)
    return texts
