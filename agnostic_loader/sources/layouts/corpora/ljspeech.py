"""LJSpeech's `id|text|normalised text`, and Piper's `id|text` or `id|speaker|text`."""

import pyarrow.compute as pc

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.tables.delimited import FILE_NAME, Dialect
from agnostic_loader.tables.evidence import Content, content_of, sample
from agnostic_loader.tables.headerless import how_to_choose_text
from agnostic_loader.tables.table import Table, enclosed

NAME = "LJSpeech"
_FOLDERS = ("wavs", "wav")


def recognises(candidate: Candidate) -> bool:
    if candidate.is_json or candidate.header or not candidate.first_lines:
        return False
    name, *others = candidate.first_lines[0].split("|")
    if len(others) not in (1, 2):
        return False
    if FILE_NAME.search(name):  # Piper also takes a file's whole name.
        return not candidate.find(name.strip()) and _folder(candidate, name.strip()) is not None
    is_found = _folder(candidate, f"{name.strip()}.wav") is not None
    return is_found or candidate.name.lower().startswith("metadata")


def read(candidate: Candidate) -> Table:
    names = ["id", "text", "normalized_text"][: candidate.first_lines[0].count("|") + 1]
    table = candidate.delimited(Dialect("|", names, quotes_are_text=True))
    if not len(table):
        return table
    ids = table.columns["id"]
    suffix = "" if FILE_NAME.search(ids[0].as_py()) else ".wav"
    folder = _folder(candidate, ids[0].as_py() + suffix) or _FOLDERS[0]
    table.put("audio", enclosed(f"{folder}/", ids, suffix), f"{folder}/<id>{suffix}")
    if "text" not in candidate.options.columns:
        check = _tell_speaker_from_text if len(names) == 3 else _warn_if_speakers
        check(table, candidate.path)
    table.findings.roles |= {name: f"column {n}" for n, name in enumerate(table.positions)}
    return table


def _folder(candidate: Candidate, name: str) -> str | None:
    return next((folder for folder in _FOLDERS if candidate.find(f"{folder}/{name}")), None)


def _warn_if_speakers(table: Table, path: str) -> None:
    if (content := content_of(sample(table.columns["text"]))) in (Content.LABELS, Content.NAMES):
        table.findings.warn(
            f"{printable(path)} has no header, and its column 1 holds {content.value}, but is "
            "taken for the transcript. ",
            how_to_choose_text(1),
        )


def _tell_speaker_from_text(table: Table, path: str) -> None:
    second, third = (table.columns[name] for name in table.positions[1:])
    contents = [content_of(sample(column)) for column in (second, third)]
    are_alike = pc.mean(pc.equal(pc.utf8_lower(second), pc.utf8_lower(third))).as_py() >= 0.5
    are_texts = [content in (Content.SENTENCES, Content.WORDS) for content in contents]
    are_both_texts = contents[0] is contents[1] and all(are_texts)
    if are_alike or are_both_texts or contents[1] is Content.NOTHING:
        return
    if Content.SENTENCES in contents:
        position = contents.index(Content.SENTENCES)
    elif are_texts.count(True) == 1:
        position = are_texts.index(True)
    else:
        raise DataError(
            f"{printable(path)} has no header, and either column may be the speaker or the text: "
            f"1 holds {contents[0].value}, and 2 {contents[1].value}. Say which, as in ",
            Option("columns", {"speaker": 1, "text": 2}),
            ".",
        )
    table.positions[1:] = ("speaker", "text") if position else ("text", "speaker")
    del table.columns["normalized_text"]
    table.columns |= dict(zip(table.positions[1:], (second, third), strict=True))
    table.findings.layout = "a Piper list with speakers"
