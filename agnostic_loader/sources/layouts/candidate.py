"""A path that is being opened, and what a source or a layout may ask of it."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from agnostic_loader.errors import DataError, printable
from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources.layouts.tree import Tree
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.files import File
from agnostic_loader.storage.text import lines
from agnostic_loader.tables import json_rows
from agnostic_loader.tables.delimited import (
    FILE_NAME,
    Dialect,
    find_header,
    read_delimited,
)
from agnostic_loader.tables.headerless import read_headerless
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import file_column_names, normalised
from agnostic_loader.tables.table import Table, TableBuilder

_LINES_SEARCHED_FOR_HEADER = 50
_CONTAINERS = {
    ".tar": "tar",
    ".tgz": "tar",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".ark": "kaldi",
    ".scp": "kaldi",
}
_FILE_SUFFIXES = (*_CONTAINERS, ".gz", ".csv", ".tsv", ".json", ".jsonl")
_MARKS = {
    "parquet": re.compile(rb"PAR1\x15"),  # The magic number, and a page header's first byte.
    "arrow": re.compile(rb"ARROW1\0\0|\xff{4}"),
    "tar": re.compile(rb"(?s).{257}ustar(\x0000|  \0)"),
}
_KALDI_OBJECT = re.compile(rb"([^\s{]+ )?(\x00B|\s*\[\s+-?\d)")


class Candidate:
    """A path to recognise. Answers are cached, and the files behind them become index inputs."""

    def __init__(
        self, path: str, options: Options, inputs: Inputs, is_folder: bool = False
    ) -> None:
        self.path, self.options, self.inputs, self.is_folder = path, options, inputs, is_folder
        self.is_remote = urls.is_url(path)
        self.name = urls.name_of(path.rstrip("/"))
        self.folder = urls.absolute(path if is_folder else urls.folder_of(path))
        self.rule = options.rule(self.folder)
        self.beside: tuple[str, ...] = ()
        """Other files that the user named, and that belong to this one."""
        self._faults: list[str] = []
        self._lists_key = ""
        self.asked_working_directory = False
        """Whether the table or `rule` would differ in another working directory."""

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, ignoring a final ".gz"."""
        return os.path.splitext(self.name.lower().removesuffix(".gz"))[1]

    @property
    def may_be_remote_folder(self) -> bool:
        return self.is_remote and not self.name.lower().endswith(_FILE_SUFFIXES)

    @functools.cached_property
    def start(self) -> bytes:
        """A file's first bytes. Raises if the path does not exist."""
        return File(self.path).peek(0, 4096)

    @functools.cached_property
    def container(self) -> str | None:
        """The kind of container, by content or else by name. A URL's name is trusted first."""
        if self.is_folder:
            return None
        by_name = _CONTAINERS.get(self.suffix, "kaldi" if ".ark." in self.name.lower() else None)
        if self.is_remote and by_name:
            return by_name
        by_content = (kind for kind, mark in _MARKS.items() if mark.match(self.start))
        return next(by_content, by_name or ("kaldi" if _KALDI_OBJECT.match(self.start) else None))

    @functools.cached_property
    def entries(self) -> dict[str, bool]:
        """The names in a folder that are not hidden, in order, and whether each is a folder."""
        if not self.is_folder:
            return {}
        with os.scandir(self.path) as scan:
            return dict(sorted((each.name, each.is_dir()) for each in scan if each.name[0] != "."))

    def named(self, pattern: str) -> list[str]:
        """The paths of the files in a folder whose whole names match."""
        names = filter(re.compile(pattern).fullmatch, self.entries)
        return [os.path.join(self.path, name) for name in names if not self.entries[name]]

    def find(self, *names: str) -> str | None:
        """The first of these paths that exists, relative to `root=` or else to the folder."""
        for name in names:
            path = name if os.path.isabs(name) else urls.join(self.rule.root, name)
            if not urls.is_url(path):
                self.inputs.watch(path := os.path.normpath(path))
            if stores.exists(path):
                return path
        return None

    @functools.cached_property
    def tree(self) -> Tree:
        """All files below a folder."""
        return Tree(self.path, self.options, self.inputs)

    @functools.cached_property
    def head(self) -> list[str]:
        """A file's first lines."""
        every_line = lines(self.path, self.options.encoding)
        return list(itertools.islice(every_line, _LINES_SEARCHED_FOR_HEADER))

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """The lines of `head` that are not blank."""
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
        # pandas may write the header 0, 1 and so on. Such a name wins over a position.
        numbers = frozenset(str(n) for n in self.options.columns.values() if isinstance(n, int))
        header = find_header(self.head[:1], numbers) if numbers else None
        is_header = header and numbers <= set(header.names) and not FILE_NAME.search(self.head[0])
        return header if is_header else None

    @functools.cached_property
    def first_object(self) -> dict[str, Any]:
        """The first record of a JSON file. It is empty for other files."""
        return self._entries[0][0][1] if self.is_json and self._entries[0] else {}

    @functools.cached_property
    def names(self) -> set[str]:
        """The normalised column names of the header or of the first record."""
        return set(self.header.names if self.header else map(normalised, self.first_object))

    def objects(self, *, lists_only_with: str = "") -> Iterator[json_rows.Entry]:
        """The records of a JSON file. They can be read only once.

        Parsing is faster if only records with the key `lists_only_with` have lists for columns.
        """
        self._lists_key = f'"{lists_only_with}"' if lists_only_with else ""
        return itertools.chain(*self._entries)

    def tabulate(self, entries: Iterator[json_rows.Entry]) -> Table:
        table = json_rows.tabulate(self.path, entries)
        table.faults += self._faults
        return table

    def delimited(self, dialect: Dialect) -> Table:
        return read_delimited(self.path, dialect, self.options)

    def as_published(self, header: Dialect) -> Table:
        """Reads a corpus's file in which quotes are text, unless a spreadsheet has quoted it."""
        is_quoted = '"' in self.head[header.lines_before_records - 1]
        return self.delimited(dataclasses.replace(header, quotes_are_text=not is_quoted))

    def line_for_each_row(self, path: str, table: Table) -> list[str]:
        """Another file's lines, one for each row. Only order links them, so counts must agree."""
        self.inputs.watch(path)
        texts = [line.strip() for line in lines(path, self.options.encoding)]
        while len(texts) > len(table) and not texts[-1]:
            texts.pop()
        if len(texts) != len(table) or table.faults:
            raise DataError(
                f"{printable(path)} has {len(texts):,} lines, but its list has {len(table):,} "
                "sound rows, so they cannot be matched."
            )
        return texts

    def plain_table(self) -> Table:
        """Reads the file as a generic manifest: JSON, or a table with or without a header."""
        if self.is_json:
            entries, first = self.objects(), self.first_object
            chosen = (normalised(str(name)) for name in self.options.columns.values())
            wanted = {*self._file_columns, *chosen}
            if keys := [k for k, v in first.items() if normalised(k) in wanted and type(v) is dict]:
                entries = json_rows.with_files_lifted(entries, keys)
            return self.tabulate(entries)
        if self.header:
            return self.delimited(self.header)
        if not "".join(self.head).strip("\t,;| "):
            return TableBuilder().finish()
        return read_headerless(self.path, self.head, self.options)

    def _decode(self, text: str) -> Any:
        if not self._lists_key or self._lists_key in text:
            return json_rows.decode(text)
        return json_rows.decode_plain(text)

    @functools.cached_property
    def _file_columns(self) -> frozenset[str]:
        return file_column_names(self.options.columns)

    @functools.cached_property
    def _entries(self) -> tuple[list[json_rows.Entry], Iterator[json_rows.Entry]]:
        faults = self._faults if self.options.on_error == "drop" else None
        entries = json_rows.read_objects(self.path, faults, self._decode, self.options.encoding)
        return list(itertools.islice(entries, 1)), entries
