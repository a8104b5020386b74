"""Files beside a folder's recordings, such as `dev.lst`, that list the records of a split."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources import splits
from agnostic_loader.sources.layouts.unread import WORD, may_be_text
from agnostic_loader.sources.rows.table import Table
from agnostic_loader.storage.text import lines

_MOST_LISTS, _MOST_LINES_OF_NO_RECORD = 64, 100


def mark_listed(
    table: Table,
    top: str,
    others: Sequence[str],
    files: Sequence[str],
    inputs: Inputs,
    encoding: str,
) -> None:
    """Adds the column `split`, if some of the `others` below `top` list held-out `files`.

    This is a guess, so it warns. The column keeps a loader from training on them by accident.
    """
    named = {name: splits.of_folder(name) for name in others if name.count("/") < 3}
    lists = {
        name: os.path.splitext(split)[0]
        for name, split in named.items()
        if split and splits.kind_of(split) != "train" and may_be_text(name)
    }
    if not lists:
        return
    rows = {os.path.splitext(name)[0]: row for row, name in enumerate(files)}
    rows |= {id_: row for row, id_ in enumerate(table.columns["id"].to_pylist())}
    marks, first = ["train"] * len(files), None
    for name in list(lists)[:_MOST_LISTS]:
        inputs.watch(path := os.path.join(top, name))
        if 0 < len(listed := _rows_listed(path, rows, encoding)) < len(files):
            first = first or name
            for row in listed:
                marks[row] = lists[name]
    result = Message("but names none, so splits may be mixed. Choose the records with filter()")
    if first:
        table.put("split", marks, f"lists such as {first!r}")
        result = Message("so the column 'split' marks those. Choose with ", Option("split"))
    table.findings.warn(
        f"{printable(os.path.join(top, first or next(iter(lists))))} may say which records are "
        "held out, ",
        result,
        ". To take them all, give al.open ",
        Option("columns", {"split": None}),
        ".",
    )


def _rows_listed(path: str, rows: Mapping[str, int], encoding: str) -> set[int]:
    """The rows of the records that a file's lines name. Empty unless most lines name one."""
    listed, misses = set[int](), 0
    with contextlib.suppress(DataError):  # The file is not text.
        for line in filter(str.strip, lines(path, encoding)):
            stems = [os.path.splitext(word)[0] for word in line.replace(",", " ").split()]
            words = WORD.findall(line)
            names = [*stems, *words, *(os.path.splitext(word)[0] for word in words)]
            if (row := next((rows[name] for name in names if name in rows), None)) is not None:
                listed.add(row)
            elif (misses := misses + 1) > len(listed) + _MOST_LINES_OF_NO_RECORD:
                break
    return listed if len(listed) >= misses else set()
