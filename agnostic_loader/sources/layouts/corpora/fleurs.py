"""FLEURS: for each split, a TSV file without a header, and `audio/<split>/` or a tar of that."""

import os
import re

import pyarrow.compute as pc

from agnostic_loader.sources.containers.tar_members import put_members
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.delimited import Dialect
from agnostic_loader.tables.table import Table

NAME = "FLEURS"
_ROW = re.compile(r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t\w*\s*$")
_NAMES = ["sentence_id", "audio", "raw_text", "text", "letters", "num_samples", "gender"]


def recognises(candidate: Candidate) -> bool:
    return any(map(_ROW.match, candidate.first_lines[:1]))


def read(candidate: Candidate) -> Table:
    table = candidate.delimited(Dialect("\t", _NAMES))
    if not len(table):
        return table
    table.guessed_roles, table.roles = (), {"audio": "audio", "text": "text"}
    table.findings.roles |= {"audio": "column 1", "text": "column 3, the normalised text"}
    names, split = table.columns["audio"], candidate.name.partition(".")[0]
    # The first column numbers the sentence, which several people read.
    table.put("id", pc.replace_substring_regex(names, r"\.wav$", ""), "the files' names")
    first, language = names[0].as_py(), os.path.basename(candidate.folder)
    folders = (f"audio/{split}", split, ".", f"../../audio/{language}/{split}")
    folder = next((each for each in folders if candidate.find(f"{each}/{first}")), None)
    if not folder and (tar := candidate.find(f"audio/{split}.tar.gz", f"audio/{split}.tar")):
        put_members(table, "audio", [tar], names.to_pylist(), candidate.inputs)
    else:
        table.columns["audio"] = pc.utf8_replace_slice(names, 0, 0, f"{folder or folders[0]}/")
    return table
