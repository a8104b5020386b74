"""A manifest of no particular program, and the names that manifests have in a corpus's folder."""

import os

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables import splits
from agnostic_loader.tables.table import Table

NAME = "a manifest"


def recognises(candidate: Candidate) -> bool:
    return True


def read(candidate: Candidate) -> Table:
    return candidate.plain_table()


def metadata_in(folder: Candidate) -> list[str]:
    """A folder's `metadata` file, as in LJSpeech, Piper and Hugging Face's audio folders."""
    return folder.named(r"metadata\.csv") or folder.named(r"metadata\.jsonl")


def splits_in(folder: Candidate) -> list[str]:
    """A file for each split, as in Common Voice, FLEURS and fairseq's data."""
    if "train.tsv" not in folder.entries and folder.options.split is None:
        return []
    tables = folder.named(r".*\.(csv|tsv|jsonl?)(\.gz)?")
    return folder.named(r"(train|dev|valid|test)\.tsv") or [
        path for path in tables if splits.kind_of(os.path.basename(path))
    ]
