"""A path that is being opened, and what a layout may ask of it."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources.layouts.tree import Tree
from agnostic_loader.sources.manifests import json_rows
from agnostic_loader.sources.manifests.delimited import (
    FILE_NAME,
    Dialect,
    find_header,
    read_delimited,
)
from agnostic_loader.sources.manifests.headerless import read_headerless
from agnostic_loader.sources.options import Options
from agnostic_loader.sources.rows.roles import file_column_names, normalised
from agnostic_loader.sources.rows.table import Table, TableBuilder
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.text import lines

_LINES_SEARCHED_FOR_HEADER = 50


class Candidate:
    """Each answer is worked out once, and makes the cached index depend on the files behind it."""

    def __init__(self, path: str, options: Options, inputs: Inputs, is_folder: bool) -> None:
        self.path, self.options, self.inputs, self.is_folder = path, options, inputs, is_folder
        self.name = urls.name_of(path.rstrip("/"))
        self.folder = urls.absolute(path if is_folder else urls.folder_of(path))
        self.rule = options.rule(self.folder)
        self.beside: tuple[str, ...] = ()
        """Other files that the user named, and that belong to this one."""
        self.drops = options.on_error == "drop"
        self._faults: list[str] = []
        self._with_lists = True
        inputs.watch(path)

    def find(self, *names: str) -> str | None:
        """The first of these paths that exists. They start from `root=`, or else the folder."""
        for name in names:
            path = name if os.path.isabs(name) else urls.join(self.rule.root, name)
            if not urls.is_url(path):
                self.inputs.watch(path := os.path.normpath(path))
            if stores.exists(path):
                return path
        return None

    @functools.cached_property
    def tree(self) -> Tree:
        """All that lies in a folder."""
        return Tree(self.path, self.options, self.inputs)

    @functools.cached_property
    def head(self) -> list[str]:
        """A file's first lines."""
        return list(itertools.islice(lines(self.path), _LINES_SEARCHED_FOR_HEADER))

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """Those of `head` that are not blank."""
        return [line for line in self.head if line.strip()]

    @functools.cached_property
    def is_json(self) -> bool:
        return json_rows.is_json(self.path, "".join(self.first_lines[:1]).strip())

    @functools.cached_property
    def header(self) -> Dialect | None:
        if self.is_json:
            return None
        if header := find_header(self.head, self._file_columns):
            return header
        # pandas names columns 0, 1 and so on, and those names come before positions.
        numbers = frozenset(str(n) for n in self.options.columns.values() if isinstance(n, int))
        header = find_header(self.head[:1], numbers) if numbers else None
        is_header = header and numbers <= set(header.names) and not FILE_NAME.search(self.head[0])
        return header if is_header else None

    @functools.cached_property
    def first_object(self) -> dict[str, Any]:
        """The first record of a JSON file, or none."""
        return self._entries[0][0][1] if self.is_json and self._entries[0] else {}

    @functools.cached_property
    def names(self) -> set[str]:
        """The columns of the header or of the first record, in their normal spelling."""
        return set(self.header.names if self.header else map(normalised, self.first_object))

    def objects(self, *, with_lists: bool = True) -> Iterator[json_rows.Entry]:
        """The records of a JSON file, once. It is faster if no list is to become a column."""
        self._with_lists = with_lists
        return itertools.chain(*self._entries)

    def tabulate(self, entries: Iterator[json_rows.Entry]) -> Table:
        table = json_rows.tabulate(self.path, entries)
        table.faults += self._faults
        return table

    def delimited(self, dialect: Dialect, **changes: Any) -> Table:
        return read_delimited(self.path, dataclasses.replace(dialect, **changes), drop=self.drops)

    def plain_table(self) -> Table:
        """The file as a manifest of no particular program."""
        if self.is_json:
            entries, first = self.objects(), self.first_object
            wanted = {
                *self._file_columns,
                *map(normalised, map(str, self.options.columns.values())),
            }
            if keys := [k for k, v in first.items() if normalised(k) in wanted and type(v) is dict]:
                entries = json_rows.with_files_lifted(entries, keys)
            return self.tabulate(entries)
        if self.header:
            return self.delimited(self.header)
        if not "".join(self.head).strip("\t,;| "):
            return TableBuilder().finish()
        return read_headerless(self.path, self.head, self.options.columns, drop=self.drops)

    def _decode(self, text: str) -> Any:
        return json_rows.decode(text) if self._with_lists else json_rows.decode_plain(text)

    @functools.cached_property
    def _file_columns(self) -> frozenset[str]:
        return file_column_names(self.options.columns)

    @functools.cached_property
    def _entries(self) -> tuple[list[json_rows.Entry], Iterator[json_rows.Entry]]:
        entries = json_rows.read_objects(
            self.path, self._faults if self.drops else None, self._decode
        )
        return list(itertools.islice(entries, 1)), entries
