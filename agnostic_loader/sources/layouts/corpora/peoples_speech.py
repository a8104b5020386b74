"""The People's Speech: a JSON line for each source, with parallel lists of its clips."""

import glob
import os
from collections.abc import Iterator

import pyarrow.compute as pc

from agnostic_loader.sources.containers.tar_members import put_members
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.json_rows import Entry
from agnostic_loader.tables.table import REFUSAL, Table

NAME = "The People's Speech"
_LISTS = ("name", "label", "duration_ms")


def recognises(candidate: Candidate) -> bool:
    clips = candidate.first_object.get("training_data")
    return isinstance(clips, dict) and {"name", "label"} <= clips.keys()


def read(candidate: Candidate) -> Table:
    subset = candidate.name.partition(".")[0]
    table = candidate.tabulate(_clips(candidate.objects()))
    if not len(table):
        return table
    table.roles = {role: role for role in ("id", "audio", "text")}
    table.findings.roles = {"id": "each 'name'", "audio": "each 'name'", "text": "each 'label'"}
    names, folder = table.columns["audio"], candidate.find(subset)
    if not folder or candidate.find(names[0].as_py()):
        return table
    tars = sorted(glob.glob(os.path.join(glob.escape(folder), "*.tar")))
    if tars and not candidate.find(f"{subset}/{names[0].as_py()}"):
        put_members(table, "audio", tars, names.to_pylist(), candidate.inputs)
    else:
        table.columns["audio"] = pc.utf8_replace_slice(names, 0, 0, f"{subset}/")
    return table


def _clips(sources: Iterator[Entry]) -> Iterator[Entry]:
    for line, source in sources:
        try:
            clips = source["training_data"]
            lists = [clips.get(key) or [None] * len(clips["name"]) for key in _LISTS]
            rows = [
                {"id": os.path.splitext(name)[0], "audio": name, "text": text, "duration_ms": ms}
                for name, text, ms in zip(*lists, strict=True)
            ]
        except (LookupError, TypeError, AttributeError, ValueError):
            cause = f"its 'training_data' does not have the equally long lists {_LISTS}."
            rows = [{"id": f"line {line}", "audio": "", "text": None, REFUSAL: cause}]
        yield from ((line, row | {"identifier": source.get("identifier")}) for row in rows)
