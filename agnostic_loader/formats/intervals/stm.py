"""NIST's STM files, whose lines are `recording channel speaker start end [<labels>] text`."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.intervals.table import Parsed, number_or_nan, rows_of
from agnostic_loader.storage.text import lines

IGNORED = "ignore_time_segment_in_scoring"
MALFORMED = "is not a recording, channel, speaker, start, end and text, with spaces between them."
_DECLARATION = re.compile(r'\s*;;\s*LABEL\s+"([^"]*)"')
_USUAL_LABEL = re.compile(r"<(|o|na|f\w_\w+)>")
_USUAL_WORDS = {"<unk>", "<sil>", "<noise>"}
_ALIGNMENT_MARK = re.compile(r"^<sil>$|(?<=\w)\(\d\)$")
"""TED-LIUM marks pauses, and which pronunciation a word has, as in "year(2)"."""


class Line(NamedTuple):
    """The fields of one line, as they are written. Missing ones are ""."""

    number: int
    recording: str
    channel: str
    speaker: str
    start: str
    end: str
    text: str
    """The transcript, without the label field, such as <o,f0,male>, or alignment marks."""


def stm_lines(path: str, encoding: str | None = None) -> Iterator[Line]:
    declared: set[str] = set()
    found: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines(path, encoding), 1):
        if line.lstrip().startswith(";;"):
            declared |= {f"<{name.lower()}>" for name in _DECLARATION.findall(line)}
        elif fields := line.split():
            found.append((number, fields + [""] * (5 - len(fields))))
    # The label field is optional, and looks like the word <unk>. But a label is on every line.
    firsts = ["".join(fields[5:6]).lower() for _, fields in found]
    has_more = any(fields[6:] for _, fields in found)
    if len(found) > 1 and has_more and all(first.startswith("<") for first in firsts):
        declared |= set(firsts) - _USUAL_WORDS
    is_aligned = any("<sil>" in fields for _, fields in found)
    for (number, fields), first in zip(found, firsts, strict=True):
        name, channel, speaker, start, end, *words = fields
        if first.startswith("<") and "," in first:  # The list may have spaces in it.
            del words[: next((n for n, word in enumerate(words, 1) if word.endswith(">")), 1)]
        elif first in declared or _USUAL_LABEL.fullmatch(first):
            del words[0]
        if words and words[-1].startswith(f"({name}-") and words[-1].endswith(")"):
            del words[-1]  # TED-LIUM's id of the utterance.
        if is_aligned:
            words = [_ALIGNMENT_MARK.sub("", word) for word in words]
        yield Line(number, name, channel, speaker, start, end, " ".join(filter(None, words)))


def read_stm(paths: Sequence[str], encoding: str | None) -> list[Parsed]:
    return [_parsed(path, encoding) for path in paths]


def _parsed(path: str, encoding: str | None) -> Parsed:
    names = ("line", "recording", "channel", "speaker", "start", "end", "text", "is_ignored")
    rows = []
    for line in stm_lines(path, encoding):
        start, end = number_or_nan(line.start), number_or_nan(line.end)
        if math.isnan(start) or math.isnan(end):
            raise DataError(
                f"{printable(path)}:{line.number} {MALFORMED} Times are seconds, such as 1.25, but "
                f"here they are {line.start[:40]!r} and {line.end[:40]!r}."
            )
        rows.append((*line[:4], start, end, line.text or None, line.text.lower() == IGNORED))
    columns = {name: [row[n] for row in rows] for n, name in enumerate(names)}
    return Parsed(path, list(set(columns["recording"])), rows_of(**columns))  # type: ignore[arg-type]
