"""TED-LIUM, and other corpora of long recordings whose segments are in NIST's STM files."""

import glob
import os
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.formats.audio.channels import numbers_of
from agnostic_loader.formats.intervals.stm import IGNORED, MALFORMED, stm_lines
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.json_rows import Entry
from agnostic_loader.tables.table import REFUSAL, Table, strings

NAME = "TED-LIUM (STM files)"
_PLACES = (("../sph/", "sph"), ("../wav/", "wav"), ("", "sph"), ("", "wav"), ("", "flac"))
_ROLES = ("id", "audio", "channel", "speaker", "offset", "end", "text")


def recognises(candidate: Candidate) -> bool:
    return bool(_folders(candidate)) if candidate.is_folder else candidate.name.endswith(".stm")


def read(candidate: Candidate) -> Table:
    folders = _folders(candidate) if candidate.is_folder else []
    files = [f for each in folders for f in sorted(glob.glob(f"{glob.escape(each)}/*.stm"))]
    candidate.inputs.watch(*folders, *files)
    is_split = len(folders) > 1
    entries = (row for f in files or [candidate.path] for row in _segments(candidate, f, is_split))
    table = candidate.tabulate(entries)
    if len(table):
        written = table.columns["channel"]
        numbers = numbers_of(written.unique().drop_null().to_pylist())
        positions = pc.index_in(written, strings(list(numbers)))
        table.columns["channel"] = strings(list(map(str, numbers.values()))).take(positions)
        table.roles = {role: role for role in _ROLES}
        table.findings.roles = dict.fromkeys(_ROLES, "the STM files")
        is_ignored = pc.equal(pc.ascii_lower(table.columns["text"]), IGNORED)
        table.leave_out(np.asarray(is_ignored), f"marked as {IGNORED}", "id")
    return table


def _folders(candidate: Candidate) -> list[str]:
    """The folders of STM files. Release 3 has splits in `legacy`, and repeats train in `data`."""
    if own := candidate.find("stm"):
        return [own] if candidate.find("sph", "wav") else []
    for above in ("legacy/", ""):
        paths = [candidate.find(f"{above}{name}/stm") for name in ("dev", "test", "train")]
        if found := list(filter(None, paths)):
            return found
    return []


def _segments(candidate: Candidate, path: str, is_split: bool) -> Iterator[Entry]:
    folder, files = os.path.dirname(os.path.abspath(path)), dict[str, str]()
    split = {"split": os.path.basename(os.path.dirname(folder))} if is_split else {}
    for line in stm_lines(path, candidate.options.encoding):
        if (name := line.recording) not in files:
            places = [f"{folder}/{below}{name}.{kind}" for below, kind in _PLACES]
            files[name] = next(filter(os.path.exists, places), places[0])
        place = (f"{name}-{line.number - 1}", files[name], line.channel)
        values = (*place, line.speaker, line.start, line.end, line.text)
        row = dict(zip(_ROLES, values, strict=True)) | split
        if not line.end:
            row[REFUSAL] = f"{os.path.basename(path)}:{line.number} {MALFORMED}"
        yield 0 if candidate.is_folder else line.number, row
