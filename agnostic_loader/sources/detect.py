"""`al.open`: which source a path calls for."""

import glob
import inspect
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES
from agnostic_loader.formats.kaldi.specifiers import is_rspecifier
from agnostic_loader.sources import splits
from agnostic_loader.sources.containers.exports import (
    INDEX,
    MARK,
    finished_mark,
    from_shards,
    is_export,
)
from agnostic_loader.sources.containers.huggingface import saved_files
from agnostic_loader.sources.containers.parquet import from_parquet
from agnostic_loader.sources.containers.tar import from_tar
from agnostic_loader.sources.containers.tfds import from_tfds, is_tfds
from agnostic_loader.sources.kaldi.directory import from_kaldi, is_data_directory
from agnostic_loader.sources.layouts.folder import from_folder, open_folders
from agnostic_loader.sources.manifests.manifest import from_manifest, open_manifests
from agnostic_loader.sources.options import Options
from agnostic_loader.sources.several import Paths, expand
from agnostic_loader.sources.suffixes import ARRAY_FORMATS
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.files import File
from agnostic_loader.storage.paths import PathRule
from agnostic_loader.storage.text import lines

Source = Callable[..., Corpus]
Choice = tuple[Source, list[str]]
"""A source, and what to give it: a path itself, or the files that it stands for."""

_MANIFESTS_OF_FOLDERS = (
    r"metadata\.csv",  # LJSpeech, Piper, and Hugging Face's audio folders.
    r"metadata\.jsonl",
    r"tarred_audio_manifest\.json",
    r"(Giga|Wenet)Speech\.json",
)
_SHAR_CUTS = r"cuts(\.\d+)?\.jsonl(\.gz)?"
_TSV_SPLITS = r"(train|dev|valid|test)\.tsv"  # Common Voice, FLEURS and fairseq.
_CONTAINERS: dict[str, Source] = {
    ".tar": from_tar,
    ".parquet": from_parquet,
    ".arrow": from_parquet,
    ".ark": from_kaldi,
}
_MOST_SUBFOLDERS, _MOST_LEVELS = 16, 2
_FILE_SUFFIXES = (*_CONTAINERS, ".gz", ".tgz", ".csv", ".tsv", ".json", ".jsonl", ".scp")


def open(path: Paths, **options: Any) -> Corpus:
    """Opens a corpus with whichever source fits the path.

    It calls `from_kaldi`, `from_manifest`, `from_folder`, `from_tar`, `from_parquet`, `from_tfds`
    or `from_shards`. `corpus.describe()` tells which layout was recognised, and what was not read.

    Args:
        path: A file, a folder or a URL, or a list or glob of several of the same kind.
        **options: The options of that source, such as `root` or `on_error`, and also `split`.
            `split` keeps the records with that value in the column `split`, such as
            "train-clean-100". A word such as "train" keeps all splits of its kind.

    Examples:
        >>> al.open("data/train").describe().figures["layout"]
        'a Kaldi data directory'
        >>> al.open("train.csv", on_error="drop")[0]["audio"].shape
        (22798,)
    """
    given = expand(path)
    choices = [_choose(one, options) for one in given]
    source = choices[0][0]
    for other, where in choices:
        if other is not source:
            raise DataError(
                f"{printable(choices[0][1][0])} and {printable(where[0])} are of different kinds. "
                "Open them one by one, and join them with al.concat."
            )
    paths = [each for _, some in choices for each in some]
    if source is from_tfds:
        if len(paths) > 1:
            raise UsageError("Open TFDS datasets one by one, and join them with al.concat.")
        return _call(source, paths, options)
    if (split := options.get("split")) is None:
        return _call(source, paths, options)
    if not isinstance(split, str):
        raise UsageError(f"split must be a name such as 'train', but is {split!r}.")
    # Only the files of that split are opened, if their names tell it.
    inside = [
        os.path.join(each, "_") for each in given if each not in paths and os.path.isdir(each)
    ]
    names = splits.of_paths(paths + inside)[: len(paths)]
    if wanted := splits.matching(names, split):
        paths = [each for each, name in zip(paths, names, strict=True) if name in wanted]
    elif splits.are_mixed(names):
        raise DataError(splits.lack(given[0], names, split))
    corpus = _call(source, paths, options)
    if "split" in corpus.schema.columns:
        return _of_split(corpus, split, given[0])
    if not wanted and not splits.matching(splits.of_paths(given), split):
        raise DataError(splits.lack(given[0], names, split))
    return corpus


def _call(source: Source, paths: list[str], options: dict[str, Any]) -> Corpus:
    accepted = list(inspect.signature(source).parameters)[1:]
    accepted += [name for name in ("split",) if name not in accepted]
    accepted += ["columns"] if source is from_folder else []
    # Not every source has a use for these.
    for offer in {"allow_commands", "executor"} - set(accepted):
        options.pop(offer, None)
    if unknown := [name for name in options if name not in accepted]:
        raise UsageError(
            f"{printable(paths[0])} is opened by {source.__name__}, which takes no "
            f"{unknown[0]}=. Its options are {', '.join(accepted)}."
        )
    if source in (from_manifest, from_folder):  # These index only the rows of the split.
        return (open_folders if source is from_folder else open_manifests)(
            paths, Options(**options)
        )
    if source is not from_tfds:
        options.pop("split", None)
    return source(paths[0] if len(paths) == 1 else paths, **options)


def _of_split(corpus: Corpus, split: str, origin: str) -> Corpus:
    column = corpus.column("split")
    known = [name for name in set(column) if name is not None]
    if not (wanted := splits.matching(list(map(str, known)), split)):
        raise DataError(splits.lack(origin, list(map(str, known)), split))
    is_chosen = np.any([column == name for name in known if str(name) in wanted], axis=0)
    return corpus if is_chosen.all() else corpus.select(is_chosen)


def _choose(path: str, options: dict[str, Any]) -> Choice:
    if is_rspecifier(path):
        return from_kaldi, [path]
    name = urls.name_of(path)
    if urls.is_url(path) and not os.path.splitext(name)[1].lower().endswith(_FILE_SUFFIXES):
        if is_export(path):
            return from_shards, [path]
        if stores.sizes_in(path).keys() - {name}:
            raise DataError(
                f"{printable(path)} is a remote folder, and no export. Name a manifest, an scp "
                "file, or tars as in FOLDER/*.tar."
            )
    if os.path.isdir(path):
        return _choose_for_folder(path, options.get("split"))
    if "split" in options and not urls.is_url(path) and not os.path.exists(path):
        return from_tfds, [path]
    if not urls.is_url(path):
        File(path)  # A wrong path is named before anything is made of its name.
    name = name.lower().removesuffix(".gz")
    suffix = os.path.splitext(name)[1]
    if suffix in AUDIO_SUFFIXES or suffix in ARRAY_FORMATS:
        raise DataError(
            f"{printable(path)} is a single recording or array. Open its folder, or a manifest."
        )
    if re.search(r"\.(tfrecords?|array_record)", name):
        raise DataError(
            f"{printable(path)} is a bare shard, which does not say what its records hold. "
            "Open the export's folder, or the TFDS folder with its features.json."
        )
    if suffix in (".tar", ".tgz"):
        return from_tar, [path]
    if name in (INDEX, MARK) and is_export(folder := urls.folder_of(path) or "."):
        return from_shards, [folder]
    if suffix in (".parquet", ".arrow"):
        return from_parquet, [path]
    head = File(path).peek(0, 4096)
    starts_with_an_object = re.match(rb"([^\s{]+ )?(\x00B|\s*\[\s+-?\d)", head)
    if suffix in (".scp", ".ark") or ".ark." in name or starts_with_an_object:
        return from_kaldi, [path]
    if re.match(rb"[^\n,{]*\.(tar|tar\.gz|tgz)\s*(\n|$)", head):  # WeNet's list of shards.
        rule = PathRule.of(
            options.pop("root", None) or urls.folder_of(path), options.pop("rewrite", None)
        )
        listed = pa.array([line.strip() for line in lines(path) if line.strip()], pa.large_string())
        return from_tar, rule.resolve(listed).to_pylist()
    return from_manifest, [path]


def _choose_for_folder(folder: str, split: object, level: int = 0) -> Choice:
    if is_export(folder):
        return from_shards if finished_mark(folder)["last"] == INDEX else from_kaldi, [folder]
    if is_data_directory(folder):
        return from_kaldi, [folder]
    if not level and is_tfds(folder):
        return from_tfds, [folder]
    if saved := saved_files(folder):
        return from_parquet, saved
    with os.scandir(folder) as scan:
        entries = {entry.name: entry.is_dir() for entry in scan if not entry.name.startswith(".")}
    files = [name for name, is_folder in entries.items() if not is_folder]
    if manifests := _manifests_among(files, split):
        return from_manifest, [os.path.join(folder, name) for name in manifests]
    if "validated.tsv" in files:
        raise DataError(f"{printable(folder)} has its records in TSV files. Open validated.tsv.")
    if any(name.lower().endswith(tuple(AUDIO_SUFFIXES)) for name in files):
        return from_folder, [folder]
    if subfolders := sorted(entries.keys() - set(files)):
        return _choose_among(folder, subfolders, split, level)
    # Containers count only where no folder or audio lies beside them, as after unpacking one.
    for suffix, source in _CONTAINERS.items():
        if any(name.endswith(suffix) for name in files):
            return source, expand(os.path.join(glob.escape(folder), f"*{suffix}"))
    return from_folder, [folder]


def _manifests_among(files: list[str], split: object) -> list[str]:
    def named(pattern: str) -> list[str]:
        return sorted(filter(re.compile(pattern).fullmatch, files))

    for pattern in _MANIFESTS_OF_FOLDERS:
        if found := named(pattern):
            return found
    if named(r"(recording|features)(\.\d+)?\.tar"):
        return named(_SHAR_CUTS)
    if "train.tsv" in files or split is not None:
        return named(_TSV_SPLITS) or list(
            filter(splits.kind_of, named(r".*\.(csv|tsv|jsonl?)(\.gz)?"))
        )
    return []


def _choose_among(folder: str, subfolders: list[str], split: object, level: int) -> Choice:
    """A folder for each split, or one for all data, is opened as those would be."""
    if isinstance(split, str) and (wanted := splits.matching(subfolders, split)):
        subfolders = sorted(wanted)
    is_plain = len(subfolders) == 1 or all(map(splits.kind_of, subfolders))
    if is_plain and level < _MOST_LEVELS and len(subfolders) <= _MOST_SUBFOLDERS:
        paths = [os.path.join(folder, name) for name in subfolders]
        choices = [_choose_for_folder(path, split, level + 1) for path in paths]
        sources, files = {source for source, _ in choices}, [f for _, some in choices for f in some]
        # Where the audio lies loose below, the whole tree is read, with what describes it.
        if len(sources) == 1 and not _has_loose_audio(choices[0]):
            return choices[0][0], files
    return from_folder, [folder]


def _has_loose_audio(choice: Choice) -> bool:
    source, (path, *_) = choice
    if source is from_manifest:
        return urls.name_of(path).startswith("metadata")
    if source is from_kaldi:
        names = (
            name for *_, some in itertools.islice(os.walk(path), _MOST_SUBFOLDERS) for name in some
        )
        return any(os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES for name in names)
    return source is from_folder
