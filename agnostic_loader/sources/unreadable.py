"""Paths that no source opens, each refused with what to open in its place."""

import re

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES, HEADERLESS_SUFFIXES
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.suffixes import ARRAY_FORMATS
from agnostic_loader.storage import stores


def refuse_remote_folder(candidate: Candidate) -> list[str]:
    if candidate.may_be_remote_folder and stores.sizes_in(candidate.path).keys() - {candidate.name}:
        raise DataError(
            f"{printable(candidate.path)} is a remote folder, and no export. Name a manifest, an "
            "scp file, or tars as in FOLDER/*.tar."
        )
    return []


def refuse_single_file(candidate: Candidate) -> list[str]:
    if candidate.is_folder:
        return []
    name = printable(candidate.path)
    if candidate.suffix in (*AUDIO_SUFFIXES, *HEADERLESS_SUFFIXES, *ARRAY_FORMATS):
        raise DataError(f"{name} is a single recording or array. Open its folder, or a manifest.")
    if re.search(r"\.(tfrecords?|array_record)", candidate.name.lower()):
        raise DataError(
            f"{name} is a bare shard, which does not say what its records hold. Open the export's "
            "folder, or the TFDS folder with its features.json."
        )
    return []
