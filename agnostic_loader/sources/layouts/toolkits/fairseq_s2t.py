"""fairseq's manifests for speech to text, whose `audio` may be `file.zip:offset:length`."""

import contextlib

import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.format import MAGIC_PREFIX

from agnostic_loader.errors import DataError
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.files import File
from agnostic_loader.tables.table import FALLBACK_ID, Table, member_column

NAME = "a fairseq speech-to-text manifest"
_PART = r"^(?P<path>.+):(?P<first>\d{1,15}):(?P<count>\d{1,15})$"


def recognises(candidate: Candidate) -> bool:
    return candidate.header is not None and {"audio", "n_frames"} <= candidate.names


def read(candidate: Candidate) -> Table:
    table = candidate.plain_table()
    if not len(table):
        return table
    if "tgt_text" in table.columns and "text" not in table.columns:
        table.put("text", table.columns["tgt_text"], "the column 'tgt_text'")
    written = table.columns["audio"]
    if not (parts := pc.extract_regex(written, _PART))[0].is_valid:
        return table
    causes = pc.if_else(parts.is_null(), "its 'audio' is not file:offset:length.", None)
    table.refuse(causes.cast(written.type))
    paths, first, count = parts.flatten()
    first, count = (numbers.cast(pa.int64()).fill_null(0) for numbers in (first, count))
    if not paths[0].as_py().lower().endswith(".zip"):  # For an audio file, the numbers are samples.
        table.columns["audio"] = paths
        for role, samples in (("start_sample", first), ("stop_sample", pc.add(first, count))):
            table.put(role, samples.cast(written.type), "the column 'audio'")
        return table
    paths = candidate.rule.resolve(paths.fill_null(""))
    del table.columns["audio"]
    name = "features" if _holds_an_array(paths[0].as_py(), first[0].as_py()) else "audio"
    table.columns |= {name: member_column(paths, first, count), FALLBACK_ID: written}
    table.members[name] = "npy" if name == "features" else "audio"
    table.findings.roles[name] = "the parts of zip files that the column 'audio' names"
    return table


def _holds_an_array(path: str, offset: int) -> bool:
    with contextlib.suppress(DataError):  # The fault is reported when its record is indexed.
        return File(path).peek(offset, len(MAGIC_PREFIX)) == MAGIC_PREFIX
    return False
