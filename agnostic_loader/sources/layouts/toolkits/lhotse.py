"""Lhotse's cuts, recordings, supervisions and features, as flat manifest rows."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.layouts.toolkits import lhotse_arrays
from agnostic_loader.sources.layouts.toolkits.lhotse_custom import CustomFields
from agnostic_loader.sources.layouts.toolkits.lhotse_effects import with_effects
from agnostic_loader.sources.layouts.toolkits.lhotse_records import (
    SUPERVISION_SLACK_SECONDS,
    Object,
    Refusal,
    Row,
)
from agnostic_loader.sources.layouts.working_directory import choose_root
from agnostic_loader.storage.stores import exists
from agnostic_loader.storage.urls import split_query
from agnostic_loader.tables.json_rows import Entry, first_line, is_json, read_objects
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import FILE_ROLES, SPELLINGS, file_column_names
from agnostic_loader.tables.table import REFUSAL, Table

NAME = "a Lhotse manifest"

_SUPERVISION_COLUMNS = ("text", "speaker", "language", "gender")
_HOW_TO_TRIM = (
    "Make the cuts anew from the whole recordings, with Lhotse's "
    "trim_to_supervisions(keep_overlapping=False)."
)


def recognises(candidate: Candidate) -> bool:
    is_chosen = candidate.options.columns.keys() & FILE_ROLES
    return not is_chosen and _kind_of(candidate.first_object) is not None


def read(candidate: Candidate) -> Table:
    return read_with(candidate, CustomFields(candidate.options.columns))


def read_with(candidate: Candidate, custom: CustomFields) -> Table:
    first, recordings = candidate.first_object, candidate.beside
    kind = _kind_of(first) or "cuts"
    if kind == "supervisions" and not recordings:
        recordings = (_recordings_beside(candidate.path),)
    candidate.inputs.watch(*recordings)
    several_texts: list[object] = []
    entries = candidate.objects(lists_only_with="custom")
    rows = _flatten(entries, kind, recordings, candidate.options, custom, several_texts)
    table = candidate.tabulate(rows)
    lhotse_arrays.unify_features(table)
    table.findings.layout = f"Lhotse {kind}"
    if several_texts:
        table.findings.notes.append(
            f"{len(several_texts):,} cut(s), such as {several_texts[0]!r}, have several "
            "supervisions, whose texts are joined in the order of their starts"
        )
    table.roles = {role: role for role in ("text", "offset") if role in table.columns}
    table.findings.roles = dict.fromkeys(table.columns, f"the {kind}")
    if kind == "cuts":
        table.findings.roles |= dict.fromkeys(_SUPERVISION_COLUMNS, "the cuts' supervisions")
    # Only Lhotse's own columns play roles, unless the user gives one to a custom field.
    table.guessed_roles = SPELLINGS.keys() & table.columns.keys()
    custom.describe(table)
    files = ("audio", "features", *custom.arrays)
    choose_root(candidate, table, [name for name in files if name in table.columns])
    return table


def recordings_among(manifests: Sequence[str], encoding: str) -> tuple[str, ...]:
    """The recording manifests that only locate the audio of the supervisions among `manifests`."""
    if len(manifests) < 2:
        return ()
    kinds = {name: _kind_of_file(name, encoding) for name in manifests}
    if "supervisions" not in kinds.values():
        return ()
    return tuple(name for name in manifests if kinds[name] == "recordings")


def _kind_of(record: Object) -> str | None:
    if str(record.get("type")).endswith("Cut") or {"supervisions", "start"} <= record.keys():
        return "cuts"
    if {"sources", "sampling_rate"} <= record.keys():
        return "recordings"
    if {"storage_type", "storage_path"} <= record.keys():
        return "features"
    is_interval = {"recording_id", "start", "duration"} <= record.keys()
    return "supervisions" if is_interval and file_column_names({}).isdisjoint(record) else None


def _kind_of_file(path: str, encoding: str) -> str | None:
    objects = read_objects(path, [], encoding=encoding)
    first = next(objects, None) if is_json(path, first_line(path, encoding)) else None
    return _kind_of(first[1]) if first else None


def _recordings_beside(supervisions: str) -> str:
    before, query = split_query(supervisions)
    folder, name = os.path.split(before)
    path = os.path.join(folder, name.replace("supervisions", "recordings")) + query
    if path == supervisions or not exists(path):
        raise DataError(
            f"{printable(supervisions)} holds Lhotse supervisions, which name no files. "
            "Open it together with its recordings, as a list of both paths."
        )
    return path


def _flatten(
    entries: Iterator[Entry],
    kind: str,
    recording_files: tuple[str, ...],
    options: Options,
    custom: CustomFields,
    several_texts: list[object],
) -> Iterator[Entry]:
    """`several_texts` gets the ids of the cuts whose texts are joined."""
    use = options.use
    recordings = {
        r.get("id"): r
        for path in recording_files
        for _, r in read_objects(path, None, encoding=options.encoding)
    }
    for line, record in entries:
        if use is None:
            use = "features" if record.get("features") else "audio"
        try:
            if kind == "cuts":
                row = _cut(record, use, options.channel)
            elif kind == "features":
                row = lhotse_arrays.features(record, record)
            elif kind == "recordings":
                row = _audio(record, None, options.channel)
            elif (recording := recordings.get(record["recording_id"])) is None:
                raise Refusal(f"its recording {record['recording_id']!r} is not listed.")
            else:
                row = _audio(recording, record, options.channel) | _said([record])
            has_custom, said = "custom" in record, record.get("supervisions") or ()
            for each in said:
                has_custom |= "custom" in each
            if has_custom:
                row |= custom.of(record, said)
            if len(said) > 1 and sum(bool(each.get("text")) for each in said) > 1:
                several_texts.append(record.get("id"))
        except Refusal as refusal:
            row = {REFUSAL: Message(*refusal.args).dump()}
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            row = {REFUSAL: f"this is not one of Lhotse's {kind} ({error!r})."}
        name = record.get("id") or record.get("recording_id") or record.get("storage_key")
        yield line, {"id": name, "features" if "features" in (use, kind) else "audio": "", **row}


def _cut(cut: Object, use: str, channel: Channel) -> Row:
    if (kind := cut.get("type", "MonoCut")) not in ("MonoCut", "MultiCut", "Cut"):
        raise Refusal(
            f"it is a {kind}, which is not read. Store its audio with Lhotse's save_audios()."
        )
    if not cut.get("features" if use == "features" else "recording"):
        other = "audio" if use == "features" else "features"
        raise Refusal(f"it has no {use}. If it has {other}, pass ", Option("use", other), ".")
    if use == "features":
        row = lhotse_arrays.features(cut["features"], cut)
    else:
        row = _audio(cut["recording"], cut, channel)
    if len(supervisions := cut.get("supervisions") or []) > 1:
        supervisions = sorted(supervisions, key=lambda s: float(s["start"]))
    for supervision in supervisions:
        start = float(supervision["start"])
        beyond = start + float(supervision["duration"]) - float(cut["duration"])
        if supervision.get("text") and max(-start, beyond) > SUPERVISION_SLACK_SECONDS:
            raise Refusal(
                f"its supervision {supervision['id']!r} reaches outside it, so the text is not all "
                f"in the audio. {_HOW_TO_TRIM}"
            )
    return row | _said(supervisions)


def _said(supervisions: Sequence[Object]) -> Row:
    if len(supervisions) == 1:
        (only,) = supervisions
        row = {name: only[name] for name in _SUPERVISION_COLUMNS if only.get(name) is not None}
        if "text" in row:
            return row
    row = {}
    for name in _SUPERVISION_COLUMNS:
        values: list[Any] = [_text(s) if name == "text" else s.get(name) for s in supervisions]
        values = [value for value in values if value is not None]
        if name == "text" and values:
            row[name] = " ".join(values)
        elif len(set(values)) == 1:
            row[name] = values[0]
    return row


def _text(supervision: Object) -> Any:
    """A supervision's text, or else the first of `custom.texts`: in Libriheavy, the book's."""
    if (text := supervision.get("text")) is not None:
        return text
    return next(iter((supervision.get("custom") or {}).get("texts") or []), None)


def _channels(holder: Object) -> list[str]:
    channel = holder.get("channel", "0")
    return channel if isinstance(channel, list) else [channel]


def _spoken_channels(part: Object, channel: Channel) -> list[str]:
    """The channels to read of a cut: by default, ones on which all of its text is spoken."""
    wanted = _channels(part)
    if len(wanted) == 1 or channel != 0:
        return wanted
    said = [_channels(s) for s in part.get("supervisions") or [] if _text(s)]
    if not (shared := [each for each in wanted if all(each in some for some in said)]):
        raise Refusal(
            "it is a MultiCut whose supervisions lie on different channels, so no one channel has "
            f"all its text. {_HOW_TO_TRIM} For whole conversations, pass ",
            Option("channel", "mean"),
            ".",
        )
    return wanted if wanted[0] in shared else shared[:1]


def _audio(recording: Object, part: Object | None, channel: Channel) -> Row:
    sources = recording["sources"]
    if part is None:
        wanted = [channel for source in sources for channel in source["channels"]]
    else:
        wanted = _spoken_channels(part, channel)
    if len(wanted) > 1 and not any(set(wanted) == set(source["channels"]) for source in sources):
        # The channels span several files, or only part of one, so just one can be read.
        if not isinstance(channel, int) or channel >= len(wanted):
            raise Refusal(
                f"its channels {', '.join(wanted)} are not one whole file. Choose one of them by "
                "its position, as in ",
                Option("channel", 0),
                ".",
            )
        wanted = [wanted[channel]]
    for source in sources:
        if wanted == source["channels"] or set(wanted) <= set(source["channels"]):
            break
    else:
        raise Refusal(f"its recording has no channel {wanted[0]}.")
    if source["type"] not in ("file", "shar"):
        raise Refusal(
            f"its audio source is of type {source['type']!r}, and only files are read. "
            "For commands, open a Kaldi directory with ",
            Option("allow_commands", True),
            ".",
        )
    row = {"audio": source["source"], "sample_rate": recording["sampling_rate"]}
    if len(wanted) == 1:
        row["channel"] = str(source["channels"].index(wanted[0]))
    if part is None:
        row["samples"] = recording["num_samples"]
    else:
        row["offset"], row["duration"] = part["start"], part["duration"]
        row["recording_samples"] = recording["num_samples"]
    return row | with_effects(recording, part) if recording.get("transforms") else row
