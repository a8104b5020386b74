"""NeMo's manifests, in which `_skipme` marks the rows that are not to be used."""

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table, strings

NAME = "a NeMo manifest"
_NOT_SKIPPED = ["", "0", "0.0", "false"]


def recognises(candidate: Candidate) -> bool:
    return "audio_filepath" in candidate.names


def read(candidate: Candidate) -> Table:
    table = candidate.plain_table()
    if (marks := table.columns.get("skipme")) is not None:
        is_kept = pc.is_in(pc.ascii_lower(marks.fill_null("")), strings(_NOT_SKIPPED))
        table.leave_out(~np.asarray(is_kept), "marked with _skipme", "audio_filepath")
    return table
