"""Paths that no source opens, each refused with what to open in its place."""

import re

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES, HEADERLESS_SUFFIXES
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.files import File
from agnostic_loader.tables.suffixes import ARRAY_FORMATS


def refuse_remote_folder(candidate: Candidate) -> list[str]:
    if candidate.may_be_remote_folder and stores.sizes_in(candidate.path).keys() - {candidate.name}:
        raise DataError(
            f"{printable(candidate.path)} is a remote folder, and no export. Name a manifest, an "
            "scp file, or tars as in FOLDER/*.tar."
        )
    return []


def is_recipe(path: str) -> bool:
    """Whether a file is a YAML mapping. A manifest in YAML, such as MuST-C's, is a list."""
    if not urls.name_of(path).lower().endswith((".yaml", ".yml")) or re.search(
        r"[*?]", urls.name_of(path)
    ):
        return False
    start = File(path).peek(0, 2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    lines = (line.strip() for line in start.splitlines() if not re.match(rb"\s*(#|---|%|$)", line))
    return not next(lines, b"").startswith((b"-", b"["))


def refuse_single_file(candidate: Candidate) -> list[str]:
    if candidate.is_folder:
        return []
    name = printable(candidate.path)
    if candidate.suffix in (*AUDIO_SUFFIXES, *HEADERLESS_SUFFIXES, *ARRAY_FORMATS):
        raise DataError(f"{name} is a single recording or array. Open its folder, or a manifest.")
    if is_recipe(candidate.path):
        raise DataError(f"{name} looks like a recipe, which al.from_recipe reads.")
    if re.search(r"\.(tfrecords?|array_record)", candidate.name.lower()):
        raise DataError(
            f"{name} is a bare shard, which does not say what its records hold. Open the export's "
            "folder, or the TFDS folder with its features.json."
        )
    return []
