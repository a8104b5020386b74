"""Common Voice: TSV files whose paths lie under `clips/`, or for spontaneous speech `audios/`."""

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.errors import DataError, printable
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.table import Table

NAME = "Common Voice"
_COLUMNS = {
    "clips": {"client_id", "sentence"},
    "audios": {"client_id", "audio_id", "audio_file", "transcription"},
}
"""The columns of scripted and of spontaneous speech, by the folder of their audio."""


def manifests_in(folder: Candidate) -> list[str]:
    """The one TSV file of a spontaneous release. Refuses a delta release, which has no splits."""
    if "validated.tsv" in folder.entries:
        raise DataError(
            f"{printable(folder.path)} has its records in TSV files. Open validated.tsv."
        )
    return folder.named(r"ss-corpus-.*\.tsv")


def recognises(candidate: Candidate) -> bool:
    return any(candidate.names >= names for names in _COLUMNS.values())


def read(candidate: Candidate) -> Table:
    header = candidate.header
    table = candidate.as_published(header) if header else candidate.plain_table()
    folder = next(name for name, names in _COLUMNS.items() if candidate.names >= names)
    column = "path" if folder == "clips" else "audio_file"
    if len(table) and (names := table.columns.get(column)) is not None:
        first = names[0].as_py() or ""
        if "/" not in first and not candidate.find(first):
            if "id" not in table.columns:
                table.put("id", names, f"the column {column!r}")
            table.columns[column] = pc.utf8_replace_slice(names, 0, 0, f"{folder}/")
    if folder == "audios" and len(table) and candidate.options.wants_text:
        is_empty = pc.equal(table.columns["transcription"], "").fill_null(True)
        table.leave_out(np.asarray(is_empty), "not transcribed yet", column)
    return table
