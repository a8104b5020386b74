"""MuST-C: for each split, whole talks in `wav/`, and their segments and texts in `txt/`."""

import collections
import glob
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from agnostic_loader.errors import DataError, printable
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.text import lines, parse_yaml
from agnostic_loader.tables.json_rows import Entry
from agnostic_loader.tables.table import BLOCK_ROWS, Table, strings

NAME = "MuST-C"
_PAIR = re.compile(r"/([a-z]{2})-([a-z]{2})/data/[^/]+/txt$")


def manifests_in(folder: Candidate) -> list[str]:
    """The YAML lists below the folder of a language pair, or of one split."""
    below = "txt" if "txt" in folder.entries else "data/*/txt" if "data" in folder.entries else ""
    lists = glob.glob(f"{glob.escape(folder.path)}/{below}/*.yaml") if below else []
    return sorted(path for path in lists if os.path.isdir(f"{os.path.dirname(path)}/../wav"))


def recognises(candidate: Candidate) -> bool:
    start = "\n".join(candidate.first_lines)
    keys = ("wav:", "offset:", "duration:")
    return candidate.suffix == ".yaml" and all(key in start for key in keys)


def read(candidate: Candidate) -> Table:
    table = candidate.tabulate(_segments(candidate))
    table.roles = {role: role for role in ("id", "audio", "offset", "duration")}
    table.findings.roles = {"id": "the talk's name and a number", "audio": "each 'wav'"}
    stem = os.path.join(candidate.folder, os.path.splitext(candidate.name)[0])
    if pair := _PAIR.search(candidate.folder):
        spoken, target = pair.groups()
    else:
        others = {path[-2:] for path in glob.glob(f"{glob.escape(stem)}.??")} - {"en"}
        spoken, target = "en", others.pop() if len(others) == 1 else "en"
    if path := candidate.find(f"{stem}.{spoken}"):
        table.put("text", candidate.line_for_each_row(path, table), os.path.basename(path))
    if target != spoken and (path := candidate.find(f"{stem}.{target}")):
        table.columns["translation"] = strings(candidate.line_for_each_row(path, table))
        table.kinds["translation"] = "text"
    return table


def _segments(candidate: Candidate) -> Iterator[Entry]:
    counts = collections.Counter[str]()
    for segment in _items(candidate):
        if not isinstance(segment, dict) or not isinstance(name := segment.pop("wav", 0), str):
            raise DataError(f"{printable(candidate.path)}: {segment!r:.60} names no 'wav'.")
        talk = os.path.splitext(name)[0]
        yield 0, {"id": f"{talk}_{counts[talk]}", "audio": f"../wav/{name}", **segment}
        counts[talk] += 1


def _items(candidate: Candidate) -> Iterator[Any]:
    """Yields the YAML list's items a block at a time: parsing all at once takes a gigabyte."""
    block: list[str] = []
    for line in itertools.chain(lines(candidate.path, candidate.options.encoding), [None]):
        if line is None or (len(block) >= BLOCK_ROWS and line.startswith("- ")):
            yield from parse_yaml("\n".join(block), candidate.path) or ()
            block = []
        block.append(line or "")
