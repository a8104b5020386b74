"""SpeechBrain's CSV and JSON manifests, in which `start` and `stop` count samples."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.json_rows import Entry
from agnostic_loader.tables.table import REFUSAL, Table, enclosed

NAME = "a SpeechBrain manifest"


def recognises(candidate: Candidate) -> bool:
    wav_keys = _keys(candidate.first_object.get("wav"))
    return {"id", "wav"} <= candidate.names or bool(wav_keys & {"file", "files"})


def read(candidate: Candidate) -> Table:
    if candidate.is_json and "path" not in _keys(candidate.first_object.get("wav")):
        table = candidate.tabulate(_with_ranges(candidate.objects()))
    else:
        table = candidate.plain_table()
    columns = table.columns
    is_open = {"offset", "end"}.isdisjoint(candidate.options.columns)
    # Other programs' `start` and `stop` have decimals, and count seconds.
    if is_open and all(_are_whole(columns.get(name)) for name in ("start", "stop")):
        for role, name in (("start_sample", "start"), ("stop_sample", "stop")):
            columns[role] = columns.pop(name)
            table.findings.roles[role] = f"the column {name!r}"
    if (given := columns.get("wav_opts")) is not None:
        cause = enclosed("its wav_opts (", given, ") are not applied. Use start and stop columns.")
        table.refuse(pc.if_else(pc.equal(given, ""), None, cause))
    return table


def _are_whole(numbers: pa.Array | None) -> bool:
    return numbers is not None and bool(pc.all(pc.utf8_is_decimal(numbers)).as_py())


def _keys(value: object) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def _with_ranges(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Flattens a `wav` that is an object of a file and a range of samples into columns."""
    for line, record in entries:
        if isinstance(wav := record.get("wav"), dict):
            record |= {"wav": wav.get("file", ""), "start_sample": wav.get("start", "0")}
            record["stop_sample"] = wav.get("stop")
            if unknown := sorted(wav.keys() - {"file", "start", "stop"}):
                record[REFUSAL] = f"its 'wav' has {unknown}, which is not read; name one file."
        yield line, record
