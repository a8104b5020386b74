"""`al.open`: chooses the source that fits a path, and selects the split that is asked for."""

import itertools
import os
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.index.listing import Inputs
from agnostic_loader.sources import known
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import Paths, expand, splits_of
from agnostic_loader.storage import urls
from agnostic_loader.tables import splits
from agnostic_loader.tables.options import Marks, Options
from agnostic_loader.tables.suffixes import has_audio

_MOST_SUBFOLDERS, _MOST_LEVELS = 16, 2
_OFFERS = ("allow_commands", "executor")
"""Options that may be given for any path."""


class _Choice(NamedTuple):
    source: known.Source
    paths: list[str]
    marks: Marks
    options: tuple[str, ...] = ()
    """The names of the options that were used to find the paths."""


def open(path: Paths, **options: Any) -> Corpus:
    """Opens a corpus with whichever source fits the path.

    It calls `from_kaldi`, `from_manifest`, `from_folder`, `from_tar`, `from_parquet`, `from_tfds`
    or `from_shards`. `corpus.describe()` tells which layout was recognised, and what was not read.

    Args:
        path: A file, a folder or a URL, or a list or glob of several of the same kind.
        **options: The options of that source, such as `root` or `on_error`, and also `split`.
            `split` keeps the records with that value in the column `split`, such as
            "train-clean-100". A word such as "train" keeps all splits of its kind. `config` chooses
            among the configurations of a dataset that was downloaded from the Hugging Face Hub.

    Examples:
        >>> al.open("data/train").describe().figures["layout"]
        'a Kaldi data directory'
        >>> al.open("train.csv", on_error="drop")[0]["audio"].shape
        (22798,)
    """
    given = expand(path)
    hints = Options(**{name: value for name, value in options.items() if name in known.OPTIONS})
    source, paths, marks, used = _of_one_kind([_choose(each, hints) for each in given])
    accepted = dict.fromkeys((*source.options, *used, "split"))
    if unknown := [name for name in options if name not in (*accepted, *_OFFERS)]:
        raise UsageError(
            f"{printable(paths[0])} is opened by {source.name}, which takes no {unknown[0]}=. "
            f"Its options are {', '.join(accepted)}."
        )
    own = Options(marks=marks, **{n: value for n, value in options.items() if n in source.options})
    if (split := hints.split) is None or source is known.TFDS:
        return source.read(paths, own)
    # If the files' names tell their splits, open only those of the wanted split.
    inside = [
        os.path.join(each, "_") for each in given if each not in paths and os.path.isdir(each)
    ]
    of_paths = splits_of(paths + inside, marks)[: len(paths)]
    if wanted := splits.matching(of_paths, split):
        paths = [each for each, name in zip(paths, of_paths, strict=True) if name in wanted]
    elif splits.are_mixed(of_paths):
        raise DataError(splits.lack(given[0], of_paths, split))
    corpus = source.read(paths, own)
    if "split" in corpus.schema.columns:
        return _of_split(corpus, split, given[0])
    if not wanted and not splits.matching(splits.of_paths(given), split):
        raise DataError(splits.lack(given[0], of_paths, split))
    return corpus


def _of_split(corpus: Corpus, split: str, origin: str) -> Corpus:
    column = corpus.column("split")
    known = [name for name in set(column) if name is not None]
    if not (wanted := splits.matching(list(map(str, known)), split)):
        raise DataError(splits.lack(origin, list(map(str, known)), split))
    is_chosen = np.any([column == name for name in known if str(name) in wanted], axis=0)
    return corpus if is_chosen.all() else corpus.select(is_chosen)


def _choose(path: str, options: Options, level: int = 0) -> _Choice:
    candidate = Candidate(path, options, Inputs(), os.path.isdir(path))
    for entry in known.KNOWN:
        if not (paths := entry.recognises(candidate)):
            continue
        marks = paths if isinstance(paths, dict) else {}
        if entry.source:
            return _Choice(entry.source, list(paths), marks, entry.options)
        found = _of_one_kind([_choose(each, options, level + 1) for each in paths])
        return found._replace(marks={**found.marks, **marks}, options=found.options + entry.options)
    return _by_subfolders(candidate, level) or _Choice(known.FOLDER, [path], {})


def _of_one_kind(choices: list[_Choice]) -> _Choice:
    for other in choices:
        if other.source is not choices[0].source:
            raise DataError(
                f"{printable(choices[0].paths[0])} and {printable(other.paths[0])} are of "
                "different kinds. Open them one by one, and join them with al.concat."
            )
    used = tuple(dict.fromkeys(name for each in choices for name in each.options))
    marks = {path: own for each in choices for path, own in each.marks.items()}
    paths = [path for each in choices for path in each.paths]
    return _Choice(choices[0].source, paths, marks, used)


def _by_subfolders(folder: Candidate, level: int) -> _Choice | None:
    """Opens a folder through its subfolders, if it has only one, or one for each split."""
    if level >= _MOST_LEVELS or has_audio(folder.entries):
        return None
    names = [name for name, is_folder in folder.entries.items() if is_folder]
    if folder.options.split is not None:
        names = sorted(splits.matching_folders(names, folder.options.split)) or names
    is_plain = len(names) == 1 or all(map(splits.kind_of, names))
    if not is_plain or not 0 < len(names) <= _MOST_SUBFOLDERS:
        return None
    paths = [os.path.join(folder.path, name) for name in names]
    choices = [_choose(path, folder.options, level + 1) for path in paths]
    # Loose audio is better read as one tree, together with the files that describe it.
    if len({each.source.name for each in choices}) > 1 or _has_loose_audio(choices[0]):
        return None
    return _of_one_kind(choices)


def _has_loose_audio(choice: _Choice) -> bool:
    path = choice.paths[0]
    if choice.source is known.MANIFEST:
        return urls.name_of(path).startswith("metadata")
    if choice.source is known.KALDI:
        below = itertools.islice(os.walk(path), _MOST_SUBFOLDERS)
        return any(has_audio(names) for *_, names in below)
    return choice.source is known.FOLDER
