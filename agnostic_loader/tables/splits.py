"""Telling training, validation and test data apart, by the names of files and folders."""

import collections
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import Message
from agnostic_loader.errors.redaction import redacted
from agnostic_loader.storage.urls import split_query

_KINDS = {
    "train": "train(?![-_]dev(?![a-z]))|training|pretrain|trainval",  # ESPnet holds out train_dev.
    "validation": "validation|valid|val|dev|devel|development",
    "test": "test|testing|tst|eval|evaluation|devtest|h[eo]ld[-_]?out",
}
HELD_OUT_WORD = f"{_KINDS['validation']}|{_KINDS['test']}"
_KIND = re.compile(
    "|".join(
        rf"(?<![a-z])(?P<{kind}>{words})(?:set|data|split)?(?![a-z])"
        for kind, words in _KINDS.items()
    )
)
# Short names, as in WSJ0-2mix and CHiME. Some are also language codes: see `of_folders`.
_SHORT = re.compile(r"(?:(?P<train>tr)|(?P<validation>cv|dt)|(?P<test>tt|et))(?:\d\d(?:_\w+)?)?")
_HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*\.(parquet|arrow)")
_SUFFIXES = re.compile(
    r"(\.(gz|tar|tgz|parquet|arrow|csv|tsv|txt|jsonl?|list|scp|ark|stm))+$", re.I
)
_SHARD_NUMBER = re.compile(r"[-_.]\d{4,}$")


def _match(name: str) -> re.Match[str] | None:
    return _KIND.search(re.sub(r"(?<=[a-z])[A-Z]$", "", name).lower()) or _SHORT.fullmatch(name)


def kind_of(name: str) -> str | None:
    """The kind of split: "train" for `train-clean-100`, "validation" for `dev`, or None."""
    match = _match(name)
    return match.lastgroup if match else None


def _word_of(name: str) -> str:
    """A split's word, such as "dev" for `dev-clean`. It tells apart splits of one kind."""
    match = _match(name)
    return match[match.lastgroup or 0] if match else name


def of_folder(folder: str) -> str | None:
    """The first part of a relative path that names a split."""
    return next((part for part in folder.split("/") if _KIND.search(part.lower())), None)


def of_folders(folders: Collection[str]) -> dict[str, str | None]:
    """Each folder's split. Short names such as `tr` count only if every folder has one."""
    short = {name: next(filter(_SHORT.fullmatch, name.split("/")), None) for name in folders}
    full = {name: of_folder(name) for name in folders}
    if not any(full.values()) and all(short.values()) and are_mixed(short.values()):
        return short
    return full


def of_folders_below(paths: Sequence[str]) -> list[str | None]:
    """Each file's split, by its folders below the one that the files have in common."""
    folders = list(map(os.path.dirname, relative(paths)))
    return list(map(of_folders(set(folders)).get, folders))


def of_paths(paths: Sequence[str]) -> list[str | None]:
    """Each path's split, by the part of it below the folder that all have in common."""
    return [_of_path(path) for path in relative(paths)]


def relative(paths: Sequence[str]) -> list[str]:
    plain = [redacted(split_query(path)[0]).rstrip("/") for path in paths]
    # Not commonpath, which would change a URL's double slash.
    common = os.path.commonprefix(plain).rfind("/") + 1  # noqa: RUF071
    return [path[common:] for path in plain]


def _of_path(path: str) -> str | None:
    folder, name = os.path.split(path)
    if shard := _HUB_SHARD.fullmatch(name):  # In the Hub's shard names, any word is a split.
        return of_folder(folder) or (folder or None if shard[1] == "data" else shard[1])
    return of_folder(folder) or of_folder(_SHARD_NUMBER.sub("", _SUFFIXES.sub("", name)))


def are_mixed(names: Iterable[str | None]) -> bool:
    return len({_word_of(name) for name in set(names) if name}) > 1


def need_marks(names: Collection[str | None]) -> bool:
    """Whether records need a `split`: there are several, or held-out ones beside unnamed ones."""
    named = {name for name in names if name}
    return are_mixed(named) or (None in names and any(kind_of(name) != "train" for name in named))


def held_out_among(counts: Mapping[str | None, int]) -> list[str]:
    """The validation and test splits, if training data is there too. `counts` are of records."""
    held_out = [name for name in counts if name and kind_of(name) not in (None, "train")]
    if len(held_out) == len(counts):
        # VoxCeleb and Clotho call their training data "dev", and it dwarfs the rest.
        sizes = collections.Counter[str]()
        for name in held_out:
            sizes[_word_of(name)] += counts[name]
        (word, most), (_, second), *_ = [*sizes.most_common(2), ("", 0), ("", 0)]
        is_training = word.startswith("dev") and most > 3 * second
        return [name for name in held_out if is_training and _word_of(name) != word]
    return held_out


def matching(names: Collection[str | None], split: str) -> set[str]:
    """The names that `split` selects: itself, or else those with its word, or of its kind."""
    if exact := {name for name in names if name and name.lower() == split.lower()}:
        return exact
    if not (wanted := _KIND.fullmatch(split.lower())):
        return set()
    of_kind = {name for name in names if name and kind_of(name) == wanted.lastgroup}
    return {name for name in of_kind if _word_of(name) == _word_of(split)} or of_kind


def matching_folders(names: Collection[str], split: str) -> set[str]:
    """As `matching`, for folders. Beside `en` and `de`, the folder `tr` is a language."""
    marks = of_folders(names)
    return matching([name for name in names if marks[name] or name.lower() == split.lower()], split)


def lack(origin: str, names: Collection[str | None], split: str) -> Message:
    known = sorted({name for name in names if name})
    has = f"its splits are {known[:20]}" if known else "it has no `split` column, or such a name"
    return Message(f"{printable(origin)} has no split {split!r}: {has}.")
