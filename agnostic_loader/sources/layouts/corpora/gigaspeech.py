"""GigaSpeech and WenetSpeech: one JSON document of `audios`, each with its `segments`."""

import re
from collections.abc import Iterator
from typing import Any

from agnostic_loader.errors import DataError, printable
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.text import line_blocks
from agnostic_loader.tables import splits
from agnostic_loader.tables.json_rows import DECODER, Entry
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.table import Table

NAME = "GigaSpeech"
_LIST = re.compile(r'"audios"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_MOST_CHARACTERS_OF_A_RECORDING = 2**26
_ROLES = ("id", "audio", "offset", "end", "text")


def manifests_in(folder: Candidate) -> list[str]:
    return folder.named(r"(Giga|Wenet)Speech\.json")


def recognises(candidate: Candidate) -> bool:
    start = "".join(line[:4096] for line in candidate.head)
    return candidate.is_json and bool(_LIST.search(start)) and '"aid"' in start


def read(candidate: Candidate) -> Table:
    table = candidate.tabulate(_segments(candidate.path, candidate.options))
    table.roles = {role: role for role in _ROLES}
    keys = ("sid", "path", "begin_time", "end_time", "text_tn")
    table.findings.roles = {role: f"each {key!r}" for role, key in zip(_ROLES, keys, strict=True)}
    table.findings.notes.append("the text keeps tags such as <COMMA> and <NOISE>")
    return table


def _segments(path: str, options: Options) -> Iterator[Entry]:
    for number, audio in enumerate(_audios(path, options.encoding)):
        try:
            for segment in audio.get("segments", ()):
                subsets = [name.strip("{}") for name in segment.get("subsets", ())]
                text = segment["text_tn"] if "text_tn" in segment else segment["text"]
                times = segment["begin_time"], segment["end_time"]
                row = dict(zip(_ROLES, (segment["sid"], audio["path"], *times, text), strict=True))
                row |= {"subsets": " ".join(subsets), "split": _split(subsets, options.split)}
                if segment.get("speaker", "N/A") != "N/A":
                    row["speaker"] = segment["speaker"]
                yield 0, row
        except (LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{printable(path)}: item {number} of 'audios' is not as in GigaSpeech ({error!r})."
            ) from None


def _split(subsets: list[str], wanted: str | None) -> str | None:
    """A segment's split. The subsets XS to XL are nested, so one is a split only if asked for."""
    if wanted and wanted.upper() in subsets and not splits.kind_of(wanted):
        return wanted.upper()
    held_out = (name.lower() for name in subsets if splits.kind_of(name))
    return next(held_out, "train" if subsets else None)


def _audios(path: str, encoding: str) -> Iterator[Any]:
    """Yields the items of `audios` one at a time, since the document has gigabytes."""
    text, at, fault = "", -1, "it has no list 'audios'"
    for block in line_blocks(path, encoding):
        text = text[max(at, 0) :] + "\n".join(block) + "\n"
        if at < 0 and not (start := _LIST.search(text)):
            break
        at = start.end() if at < 0 and start else 0
        try:
            while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
                if text[at] == "]":
                    return
                audio, at = DECODER.raw_decode(text, at)
                yield audio
            fault = "its list 'audios' does not end"
        except (ValueError, RecursionError) as error:  # The next block may complete the item.
            fault = getattr(error, "msg", "it is nested too deeply")
            if len(text) - at > _MOST_CHARACTERS_OF_A_RECORDING:
                break
    raise DataError(f"{printable(path)} is cut short, or is not valid JSON: {fault}.")
