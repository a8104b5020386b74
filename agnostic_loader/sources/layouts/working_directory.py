"""Relative paths that a toolkit wrote to be resolved from the working directory."""

import os
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.formats.kaldi.entries import split_locations
from agnostic_loader.schema.long_columns import each_block, spread
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.storage.urls import is_url
from agnostic_loader.tables.table import Table, strings

_PATHS_TRIED = 64


def working_directory() -> str:
    """The working directory, or "" if it was deleted, which most manifests do not mind."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def choose_root(candidate: Candidate, table: Table, columns: Iterable[str]) -> None:
    """Makes the working directory the root, if a sample of paths is found only from there."""
    if candidate.options.root is not None or candidate.is_remote:
        return
    blocks = (each_block(_relative_sample, table.columns[name]) for name in columns)
    written = _relative_sample(strings([p for some in blocks for b in some for p in b.to_pylist()]))
    files = split_locations(written)[0]

    def finds_any(rule: PathRule) -> bool | None:
        """Whether `rule` finds any of the sampled files. None if no path depends on the root."""
        pairs = (each.resolve(files).to_pylist() for each in (rule, candidate.options.rule("/-")))
        paths = [own for own, other in zip(*pairs, strict=True) if own != other and not is_url(own)]
        found = next(filter(os.path.exists, paths), None)
        candidate.inputs.watch(*([found] if found else paths))
        return bool(found) if paths else None

    if len(files) and finds_any(candidate.rule) is False:
        candidate.asked_working_directory = True
        if (here := working_directory()) and finds_any(rule := candidate.options.rule(here)):
            candidate.rule = rule
            table.findings.notes.append("relative paths start from the working directory")


def _relative_sample(paths: pa.Array) -> pa.Array:
    relative = paths.filter(pc.and_not(pc.not_equal(paths, ""), pc.starts_with(paths, "/")))
    return relative.take(spread(len(relative), _PATHS_TRIED))
