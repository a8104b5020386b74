"""The index of a manifest or a folder, by the first layout that fits it."""

import functools
from collections.abc import Sequence
from typing import Protocol

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import UsageError
from agnostic_loader.index.cache import cached_index, current_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.toolkits import lhotse
from agnostic_loader.sources.layouts.working_directory import working_directory
from agnostic_loader.sources.several import open_each
from agnostic_loader.storage import urls
from agnostic_loader.tables.indexing import index_table
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.table import Table


class Layout(Protocol):
    """What a layout's module defines."""

    NAME: str

    def recognises(self, candidate: Candidate) -> bool: ...
    def read(self, candidate: Candidate) -> Table: ...


class _OnlyFromHere(Exception):
    """Carries an index that depends on the working directory, to keep it from the general key."""

    def __init__(self, index: Index) -> None:
        self.index = index


def open_manifests(layouts: Sequence[Layout], paths: list[str], options: Options) -> Corpus:
    recordings = lhotse.recordings_among(paths, options.encoding)
    return open_each(
        [path for path in paths if path not in recordings],
        lambda path: _index(layouts, path, options, beside=recordings),
        options.marks,
    )


def open_folders(layouts: Sequence[Layout], paths: list[str], options: Options) -> Corpus:
    for url in filter(urls.is_url, paths):
        raise UsageError(f"A remote folder is not walked. List {url!r} in a manifest.")
    return open_each(
        paths, lambda path: _index(layouts, path, options, is_folder=True), options.marks
    )


def _index(
    layouts: Sequence[Layout],
    path: str,
    options: Options,
    *,
    is_folder: bool = False,
    beside: tuple[str, ...] = (),
) -> Index:
    key = ([layout.NAME for layout in layouts], urls.absolute(path), path, options, beside)

    def build() -> Index:
        if index := current_index(key_here := (*key, working_directory())):
            raise _OnlyFromHere(index)
        candidate = Candidate(path, options, Inputs(), is_folder)
        candidate.beside = beside
        candidate.inputs.watch(path)
        layout = next(each for each in layouts if each.recognises(candidate))
        table = layout.read(candidate)
        table.findings.layout = table.findings.layout or layout.NAME
        make = functools.partial(
            index_table, path, table, options, candidate.inputs, candidate.rule
        )
        if candidate.asked_working_directory:
            raise _OnlyFromHere(cached_index(key_here, make))
        return make()

    try:
        return cached_index(key, build)
    except _OnlyFromHere as found:
        return found.index
