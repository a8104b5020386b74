"""One path, a glob or a list of them, as one corpus."""

import contextlib
import dataclasses
import glob
import os
import re
from collections.abc import Callable, Iterable

import numpy as np

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.columns import with_column
from agnostic_loader.corpus.concatenation import Concatenation
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.fitted import with_recordings_apart
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.errors.messages import Message, warn
from agnostic_loader.execution.view import View
from agnostic_loader.formats.kaldi.specifiers import is_rspecifier
from agnostic_loader.index.listing import EmptyListingError
from agnostic_loader.schema.chaining import IdCollisionError
from agnostic_loader.schema.strings import Strings
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.text import lines
from agnostic_loader.tables import splits
from agnostic_loader.tables.options import Marks
from agnostic_loader.tables.suffixes import TAR_INDEX, has_audio
from agnostic_loader.tables.table import strings

Paths = PathLike | Iterable[PathLike]
_MOST_WARNINGS = 3
_LISTS_SHARDS = re.compile(rb"[^\n,{]*\.(tar|tar\.gz|tgz)\s*(\n|$)")


def expand(paths: Paths) -> list[str]:
    """Expands globs and ranges. Matches are in natural order: `raw.2.scp` before `raw.10.scp`."""
    stores.forget_listings()
    if hasattr(paths, "with_format") or hasattr(paths, "columns"):
        raise UsageError(f"A path is needed. For a {type(paths).__name__}, use al.from_table.")
    if hasattr(paths, "to_file"):
        raise UsageError(
            f"A path is needed. Save this {type(paths).__name__} with to_file() first."
        )
    expanded = []
    for path in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A path is needed, not {path!r:.60}. from_records takes records.")
        for text in _numbered(os.path.expanduser(path)):
            if urls.is_url(text):
                is_pattern = re.match(r".*?://[^/]*/.*[*[]", urls.split_query(text)[0])
            else:
                is_pattern = re.search(r"[*?[]", text)
            if is_rspecifier(text) or not is_pattern or stores.exists(text):
                expanded.append(text)
            elif matches := stores.matches(text):
                expanded += in_natural_order(matches)
            else:
                raise DataError(f"No file matches {printable(text)}.")
    if not expanded:
        raise UsageError("The list of paths is empty.")
    saved_indexes = {path + TAR_INDEX for path in expanded}  # FOLDER/* matches them too.
    return [path for path in expanded if path not in saved_indexes]


def open_each(
    paths: list[str], open_one: Callable[[str], View], marks: Marks, *, renames: bool = True
) -> Corpus:
    """Opens the paths as one corpus. With `renames`, ids that clash get their file as a prefix."""
    names, views, empty = [], [], []
    for path in paths:
        try:
            views.append(open_one(path))
            names.append(path)
        except EmptyListingError as error:
            empty.append(error)
    if not views:
        raise empty[0]
    views = _marked(names, views, marks)
    view = views[0] if len(views) == 1 else _joined(names, views, renames)
    corpus = Corpus(with_recordings_apart(view))
    if corpus.dropped and not len(corpus):
        warn(Message("Every record was dropped. The first: ", corpus.dropped[-1].examples[0]))
    warn_of_findings(view)
    return corpus


def warn_of_findings(view: View) -> None:
    for text in view.report.warnings[:_MOST_WARNINGS]:
        warn(Message.load(text))


def splits_of(paths: list[str], marks: Marks) -> list[str | None]:
    by_name = zip(paths, splits.of_paths(paths), strict=True)
    return [marks.get(path, {}).get("split", name) for path, name in by_name]


def _marked(paths: list[str], views: list[View], marks: Marks) -> list[View]:
    names = splits_of(paths, marks)
    has_splits, marked = len(paths) > 1 and splits.need_marks(names), []
    for path, view, split in zip(paths, views, names, strict=True):
        for name, value in {**marks.get(path, {}), "split": has_splits and split}.items():
            if value and name not in view.schema.columns:
                column = Strings.of([value]).take(np.zeros(view.size, np.int8))
                view = with_column(view, name, column)
                roles = (*view.report.roles, (name, "the files' paths"))
                view.report = dataclasses.replace(view.report, roles=roles)
        marked.append(view)
    return marked


def _joined(paths: list[str], views: list[View], renames: bool) -> View:
    try:
        return Concatenation(views)
    except IdCollisionError as collision:
        if not (renames and collision.are_of_other_files):
            raise
    files = splits.relative(paths)
    views[0].report = views[0].report.adding(
        note="ids repeat from file to file, so each starts with its file's path"
    )
    with contextlib.suppress(IdCollisionError):
        if all(folders := list(map(os.path.dirname, files))):
            return Concatenation(views, prefixes=[f"{folder}/" for folder in folders])
    return Concatenation(views, prefixes=[f"{file}/" for file in files])


def _numbered(path: str) -> list[str]:
    """Expands a numbered range, such as WebDataset's `shard-{000..099}.tar`."""
    match = re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}(.*)", path)
    if not match or is_rspecifier(path) or os.path.exists(path):
        return [path]
    before, first, last, after = match.groups()
    return [f"{before}{n:0{len(first)}}{after}" for n in range(int(first), int(last) + 1)]


def in_natural_order(paths: Iterable[str]) -> list[str]:
    def key(path: str) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]

    return sorted(paths, key=key)


def listed_shards(candidate: Candidate) -> list[str]:
    """The tars that a list such as WeNet's names."""
    if candidate.is_folder or not _LISTS_SHARDS.match(candidate.start):
        return []
    listed = strings(list(filter(None, map(str.strip, lines(candidate.path)))))
    return expand(candidate.rule.resolve(listed).to_pylist())


def containers_in(folder: Candidate) -> list[str]:
    """A folder's containers, unless it also has subfolders or audio, as after unpacking one."""
    names = folder.entries
    if any(names.values()) or has_audio(names):
        return []
    for suffix in (".tar", ".parquet", ".arrow", ".ark"):
        if any(name.endswith(suffix) for name in names):
            return expand(os.path.join(glob.escape(folder.path), f"*{suffix}"))
    return []
