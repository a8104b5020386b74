"""Which files hold the records of a Hugging Face dataset: a saved one, or a repository's copy."""

import glob
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import in_natural_order
from agnostic_loader.storage.files import File
from agnostic_loader.storage.text import lines, parse_yaml

_DATA_SUFFIXES = (".parquet", ".arrow", ".tar", ".csv", ".tsv", ".jsonl", ".json", ".gz")
_Files = dict[str, dict[str, str]]


def saved_files(folder: str) -> list[str]:
    """The Arrow files that `save_to_disk` wrote. The folder's others are the caches of `map`."""
    try:
        if os.path.isfile(path := os.path.join(folder, "dataset_dict.json")):
            names = json.loads("".join(lines(path)))["splits"]
            return [file for name in names for file in saved_files(_inside(folder, name))]
        path = os.path.join(folder, "state.json")
        if os.path.isfile(path) and os.path.isfile(os.path.join(folder, "dataset_info.json")):
            listed = json.loads("".join(lines(path)))["_data_files"]
            return [_inside(folder, entry["filename"]) for entry in listed]
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"{printable(path)} is not as `datasets` writes it ({error!r}).") from None
    return []


def _inside(folder: str, name: str) -> str:
    if os.path.basename(name) != name or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is no file in its folder")
    return os.path.join(folder, name)


def configuration_in(folder: Candidate) -> _Files:
    """The files of one configuration in a repository's card. Configurations may overlap."""
    card, wanted = os.path.join(folder.path, "README.md"), folder.options.config
    if "README.md" not in folder.entries:
        return {}
    try:
        listed = {each["config_name"]: each for each in _front_matter(card).get("configs", ())}
        if wanted is None and len(listed) < 2:
            return {}
        found = {name: _files(folder.path, each) for name, each in listed.items()}
    except (LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{printable(card)} has `configs` of an unknown form ({error!r})."
        ) from None
    present = {name: files for name, files in found.items() if files}
    if wanted is None and len(set(map(frozenset, present.values()))) < 2:
        return {}
    usual = (n for n in present if n == "default" or listed[n].get("default") in ("true", "True"))
    if (name := wanted or next(usual, None)) not in present:
        raise DataError(
            f"{printable(folder.path)} has the files of the configurations {list(present)[:20]}. "
            "Choose one with ",
            Option("config", next(iter(present), None)),
            ".",
        )
    return present[name]


def _front_matter(card: str) -> Any:
    if not re.match(rb"(?s).{0,3}---\s.*?^configs:", (file := File(card)).peek(0, file.size), re.M):
        return {}
    rest = itertools.islice(lines(card), 1, None)
    found = parse_yaml("\n".join(itertools.takewhile(lambda line: line != "---", rest)), card)
    return found if isinstance(found, dict) else {}


def _files(folder: str, configuration: dict[str, Any]) -> _Files:
    """A configuration's files with their splits. Empty for loose audio, which opens as a folder."""
    top, found = os.path.join(folder, configuration.get("data_dir", "")), _Files()
    for split, pattern in _patterns(configuration.get("data_files", "**")):
        for name in glob.glob(pattern, root_dir=top, recursive=True):
            if os.path.isfile(path := os.path.join(top, name)):
                found[path] = {"split": split} if split else {}
    if not found or not all(path.endswith(_DATA_SUFFIXES) for path in found):
        return {}
    return {path: found[path] for path in in_natural_order(found)}


def _patterns(given: Any, split: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(given, str):
        yield split, given
    elif isinstance(given, dict):
        yield from _patterns(given["path"], given["split"])
    else:
        yield from (pair for each in given for pair in _patterns(each, split))
