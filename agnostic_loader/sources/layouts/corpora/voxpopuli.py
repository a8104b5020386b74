"""VoxPopuli's transcribed speech: `asr_train.tsv` and its like, beside a folder for each year."""

import glob
import os

from agnostic_loader.sources.containers.tar_members import put_members
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.delimited import Dialect, find_header
from agnostic_loader.tables.table import Table

NAME = "VoxPopuli"
LISTS = ("asr_train.tsv", "asr_dev.tsv", "asr_test.tsv")


def manifests_in(folder: Candidate) -> list[str]:
    return folder.named("|".join(LISTS))


def recognises(candidate: Candidate) -> bool:
    return not candidate.is_json and not candidate.header and _header(candidate) is not None


def _header(candidate: Candidate) -> Dialect | None:
    header = find_header(candidate.head, ["normalized_text"])
    return header if header and {"id", "raw_text"} <= set(header.names) else None


def read(candidate: Candidate) -> Table:
    header = _header(candidate)
    assert header
    table = candidate.as_published(header)
    if not len(table):
        return table
    table.roles["text"], ids = "normalized_text", table.columns["id"].to_pylist()
    # The copy on the Hugging Face Hub has WAV files, in a folder of tars for each split.
    split = candidate.name.removeprefix("asr_").partition(".")[0]
    folder = candidate.find(split)
    if tars := folder and sorted(glob.glob(os.path.join(glob.escape(folder), "*.tar*"))):
        put_members(table, "audio", tars, [f"{id_}.wav" for id_ in ids], candidate.inputs)
        table.findings.roles["audio"] = f"the tars in {split}/"
    else:
        table.put("audio", [f"{id_[:4]}/{id_}.ogg" for id_ in ids], "<year>/<id>.ogg")
    return table
