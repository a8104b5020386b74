"""fairseq's lists for wav2vec and HuBERT: a folder's name, and then `path<TAB>samples` rows."""

import os
import re

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage import urls
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.tables.delimited import FILE_NAME, Dialect
from agnostic_loader.tables.table import Table, strings

NAME = "a fairseq list"
_ROW = re.compile(r"[^\t]+\.\w+\t\d+\s*$")


def recognises(candidate: Candidate) -> bool:
    if candidate.is_json or len(candidate.first_lines) < 2:
        return False
    first, second = candidate.first_lines[:2]
    return "\t" not in first.strip() and not FILE_NAME.search(first) and bool(_ROW.match(second))


def read(candidate: Candidate) -> Table:
    first = candidate.first_lines[0]
    dialect = Dialect("\t", ["path", "samples"], candidate.head.index(first) + 1)
    table = candidate.delimited(dialect)
    if candidate.options.root is None:
        (root,) = candidate.rule.resolve(strings([first.strip()])).to_pylist()
        candidate.rule = PathRule(root, candidate.rule.rewrites)
    table.findings.roles = {"audio": "column 0", "samples": "column 1"}
    stem = os.path.splitext(candidate.name)[0]
    labels = [urls.join(candidate.folder, stem + suffix) for suffix in (".wrd", ".ltr", ".phn")]
    if candidate.options.wants_text and (path := candidate.find(*labels)):
        table.put("text", _transcripts(candidate, path, table), urls.name_of(path))
    return table


def _transcripts(candidate: Candidate, path: str, table: Table) -> list[str]:
    texts = candidate.line_for_each_row(path, table)
    if path.endswith(".ltr"):  # Letters, with "|" after each word.
        return [text.replace(" ", "").replace("|", " ").strip() for text in texts]
    return texts
