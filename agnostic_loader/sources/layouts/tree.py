"""The files under a folder, as a table to which a layout adds what it knows."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.audio import kinds
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.index.listing import Inputs
from agnostic_loader.schema.long_columns import spread
from agnostic_loader.schema.strings import repeats
from agnostic_loader.sources.layouts import repeated, unread
from agnostic_loader.sources.layouts.unread import WORD, may_be_text
from agnostic_loader.storage.text import lines
from agnostic_loader.storage.walking import walk
from agnostic_loader.tables import splits
from agnostic_loader.tables.named_files import whole_texts
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.suffixes import ARRAY_FORMATS
from agnostic_loader.tables.table import Table, strings

_FILES_LOOKED_AT = 5
_MOST_LISTS, _MOST_LINES_OF_NO_RECORD = 64, 100


class Tree:
    def __init__(self, folder: str, options: Options, inputs: Inputs) -> None:
        self.top, self._folder = os.path.abspath(folder), folder
        self._options, self._inputs = options, inputs
        self.names = sorted(walk(self.top, inputs.watch))
        """The paths of all files, relative to `top`."""
        found = _data_files(folder, self.names, options)
        copies = repeated.other_formats(self.top, found)
        self.files = [name for name in found if name not in copies]
        """The paths of the files that are records, relative to `top`."""
        self.stems = [os.path.splitext(os.path.join(self.top, name))[0] for name in self.files]
        """Each record's absolute path, without the suffix."""
        rows = spread(len(self.files), _FILES_LOOKED_AT).tolist()
        self.sample = list(dict.fromkeys(self.stems[row] for row in rows))
        """A few of `stems`, by which a layout is recognised."""
        self._used = {os.path.join(self.top, name) for name in found}
        self.use(os.path.join(self.top, name) for name in sorted(copies))

        self.table = table = Table({}, np.zeros(len(found), np.int64), guessed_roles=())
        table.put("path", [os.path.join(self.top, name) for name in found], "the files")
        table.findings.roles |= dict.fromkeys(("audio", "features"), "the files")
        is_copy = np.array([name in copies for name in found])
        table.leave_out(is_copy, "the same recording is there in another format", "path")
        table.put("id", _ids(self.files), "the files' names")
        folders = list(map(os.path.dirname, self.files))
        table.columns["folder"] = strings(folders)
        table.kinds["folder"] = "text"
        split_of = splits.of_folders(set(folders))
        self.put_splits([split_of[name] for name in folders], "the folders' names")

    def put_splits(self, names: Sequence[str | None], origin: str) -> None:
        """Marks the records' splits, if there are several or the user asks for one."""
        if splits.need_marks(names) or (self._options.split is not None and any(names)):
            self.table.put("split", names, origin)

    def put_speakers(self, pattern: re.Pattern[str]) -> None:
        """Adds the column `speaker`, from that group of a pattern in each record's path."""
        matches = map(pattern.search, self.stems)
        speakers = [match and match["speaker"] for match in matches]
        self.table.put("speaker", speakers, "the files' paths")

    def ending(self, suffix: str) -> list[str]:
        """The absolute paths of the files that end with `suffix`, ignoring case."""
        return [os.path.join(self.top, n) for n in self.names if n.lower().endswith(suffix)]

    def use(self, paths: Iterable[str]) -> None:
        """Marks files as read, so that they are watched for changes and not reported as unread."""
        paths = list(paths)
        self._used.update(paths)
        self._inputs.watch_all(paths)

    def keyed_lines(self, path: str) -> dict[str, str]:
        """The transcripts by id, from a file in which each line is an id and its transcript."""
        self._used.add(path)
        self._inputs.watch(path)
        keys, values, numbers = read_keyed_lines(path, self._options.encoding)
        if len(again := repeats(keys)[0]):
            key, line = keys[again[0]].as_py(), numbers[again[0]]
            raise DataError(f"{printable(path)}:{line}: the id {key!r} stands twice. Keep one.")
        return dict(zip(keys.to_pylist(), values.to_pylist(), strict=True))

    def whole_texts(self, paths: Sequence[str | None]) -> list[str | None]:
        """Each record's transcript from a file of its own. A bad file makes its record fail."""
        self.use(filter(None, paths))
        return whole_texts(self.table, paths, self._options.encoding)

    def put_texts(self, texts: Sequence[str | None], origin: str) -> None:
        """Adds the column `text`. Records without a transcript get a warning, or are dropped."""
        self.table.put("text", texts, origin)
        missing = [row for row, text in enumerate(texts) if text is None]
        if missing and self._options.wants_text:
            self.report_missing(missing, f"transcript in {origin}")

    def report_missing(self, rows: list[int], what: str) -> None:
        if self._options.on_error == "drop":
            causes: list[str | None] = [None] * len(self.files)
            for row in rows:
                causes[row] = f"it has no {what}."
            self.table.refuse(causes)
            return
        self.table.findings.warn(
            f"{len(rows):,} recording(s) of {printable(self._folder)}, such as "
            f"{self.files[rows[0]]!r}, have no {what}, so their text is None. ",
            Option("on_error", "drop"),
            " leaves them out.",
        )

    def finish(self, *, needs_text: bool = True) -> Table:
        """The table, with a report of the files that were not read."""
        others = [n for n in self.names if os.path.join(self.top, n) not in self._used]
        findings = self.table.findings
        findings.unread += unread.summary(others)
        is_settled = "text" in self.table.roles or "text" in self._options.columns
        unread.warn_of_audio(self.top, others, findings)
        if "split" not in self.table.roles and "split" not in self._options.columns:
            _mark_split_lists(
                self.table, self.top, others, self.files, self._inputs, self._options.encoding
            )
        self._warn_of_repeats()
        if needs_text and not is_settled:
            unread.warn_of_transcripts(self.top, others, self.files, findings)
        return self.table

    def _warn_of_repeats(self) -> None:
        warn, folder = self.table.findings.warn, printable(self._folder)
        link = repeated.link(self.top, self.files)
        if link and self._options.split is None:
            warn(
                f"In {folder}, {link[0]!r} is a link to {link[1]!r}, so that recording counts "
                "twice. Open one of their folders."
            )
        if not link and (versions := repeated.versions(self.top, self.files)):
            warn(
                f"In {folder}, files such as {versions} have the same name and length, so they "
                "may be versions of one recording, but each is a record. Open the folders that "
                "you want as a list of paths, or make them fields of one record with "
                "al.from_streams."
            )


def _data_files(folder: str, names: list[str], options: Options) -> list[str]:
    found: dict[str, list[str]] = collections.defaultdict(list)
    videos, bare, use = [], [], options.use
    for name in names:
        suffix = os.path.splitext(name)[1].lower()
        if suffix in kinds.AUDIO_SUFFIXES:
            found["audio"].append(name)
        elif suffix in ARRAY_FORMATS:
            found["features"].append(name)
        elif suffix in kinds.VIDEO_SUFFIXES:
            videos.append(name)
        elif suffix in kinds.HEADERLESS_SUFFIXES:
            bare.append(name)
    if use is None and len(found) > 1:
        raise DataError(
            f"{printable(folder)} holds both audio ({found['audio'][0]!r}) and features "
            f"({found['features'][0]!r}). Choose with ",
            Option("use", "audio"),
            " or ",
            Option("use", "features"),
            ".",
        )
    kind = use or ("features" if "features" in found else "audio")
    if not (files := found[kind] or ((videos or bare) if kind == "audio" else [])):
        advice = unread.advice(os.path.abspath(folder), names)
        raise DataError(
            f"{printable(folder)} holds no {use or 'audio, .npy or HTK'} files. {advice}"
        )
    for name in files:
        if not name.isascii() and any("\udc80" <= character <= "\udcff" for character in name):
            raise DataError(f"{printable(folder)}: the name {name!r} is not UTF-8. Rename it.")
    return files


def _ids(files: list[str]) -> list[str]:
    stems = [os.path.splitext(name)[0] for name in files]
    for ids in ([os.path.basename(stem) for stem in stems], stems):
        if len(set(ids)) == len(ids):
            return ids
    return files


def _mark_split_lists(
    table: Table,
    top: str,
    others: Sequence[str],
    files: Sequence[str],
    inputs: Inputs,
    encoding: str,
) -> None:
    """Adds the column `split`, if files such as `dev.lst` among the `others` list held-out `files`.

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
