"""`al.open`: which source a path calls for."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio import AUDIO_SUFFIXES
from agnostic_loader.formats.files import File
from agnostic_loader.formats.kaldi.specifiers import is_rspecifier
from agnostic_loader.sources.folder import from_folder
from agnostic_loader.sources.kaldi import from_kaldi, is_data_directory
from agnostic_loader.sources.manifest import from_manifest
from agnostic_loader.sources.several import Paths, expand
from agnostic_loader.sources.suffixes import ARRAY_FORMATS

Source = Callable[..., Corpus]


def open(path: Paths, **options: Any) -> Corpus:
    """A corpus from whichever source fits `path`, which may be a list or glob of one kind.

        al.open("data/train")
        al.open("train.jsonl", root="/data/audio", on_error="drop")

    `options` go to that source.
    """
    choices = [_choose(one) for one in expand(path)]
    source = choices[0][0]
    for other, where in choices:
        if other is not source:
            raise DataError(
                f"{printable(choices[0][1])} and {printable(where)} are of different kinds. "
                "Open them one by one, and join them with al.concat."
            )
    accepted = list(inspect.signature(source).parameters)[1:]
    if "allow_commands" not in accepted:  # A permission, which only Kaldi's files make use of.
        options.pop("allow_commands", None)
    if unknown := [name for name in options if name not in accepted]:
        raise UsageError(
            f"{printable(choices[0][1])} is opened by {source.__name__}, which takes no "
            f"{unknown[0]}=. Its options are {', '.join(accepted)}."
        )
    return source([where for _, where in choices], **options)


def _choose(path: str) -> tuple[Source, str]:
    if is_rspecifier(path):
        return from_kaldi, path
    if os.path.isdir(path):
        return (from_kaldi if is_data_directory(path) else from_folder), path
    head = File(path).peek(0, 4096)
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if suffix in AUDIO_SUFFIXES or suffix in ARRAY_FORMATS:
        raise DataError(
            f"{printable(path)} is a single recording or array. Open its folder, or a manifest."
        )
    if suffix in (".scp", ".ark") or ".ark." in os.path.basename(path) or b" \0B" in head:
        return from_kaldi, path
    return from_manifest, path
