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
_USUAL_LABELS = ("<>", "<o>", "<na>")


class Line(NamedTuple):
    """Its fields as they are written. Those that it lacks are ""."""

    number: int
    recording: str
    channel: str
    speaker: str
    start: str
    end: str
    words: list[str]
    """Without a list of labels, such as <o,f0,male>."""
    label_words: int
    """How many of `words` seem to be labels too: a single one, or the rest of a spaced list."""


def stm_lines(path: str) -> Iterator[Line]:
    labels = set(_USUAL_LABELS)
    for number, line in enumerate(lines(path), 1):
        if not (fields := line.split()):
            continue
        if fields[0].startswith(";;"):
            labels |= {f"<{name.lower()}>" for name in _DECLARATION.findall(line)}
            continue
        name, channel, speaker, start, end, *words = fields + [""] * (5 - len(fields))
        first, count = words[0] if words else "", 0
        if first.startswith("<") and "," in first:
            del words[0]
            if ">" not in first:
                count = next((n for n, word in enumerate(words, 1) if word.endswith(">")), 0)
        elif first.lower() in labels:  # Any other, such as <unk>, is a word.
            count = 1
        yield Line(number, name, channel, speaker, start, end, words, count)


def read_stm(paths: Sequence[str]) -> list[Parsed]:
    return list(map(_parsed, paths))


def _parsed(path: str) -> Parsed:
    names = ("line", "recording", "channel", "speaker", "start", "end", "text", "is_ignored")
    rows = []
    for line in stm_lines(path):
        start, end = number_or_nan(line.start), number_or_nan(line.end)
        if math.isnan(start) or math.isnan(end):
            raise DataError(
                f"{printable(path)}:{line.number} {MALFORMED} Times are seconds, such as 1.25, but "
                f"here they are {line.start[:40]!r} and {line.end[:40]!r}."
            )
        text = " ".join(line.words[line.label_words :])
        rows.append((*line[:4], start, end, text or None, text.lower() == IGNORED))
    columns = {name: [row[n] for row in rows] for n, name in enumerate(names)}
    return Parsed(path, list(set(columns["recording"])), rows_of(**columns))  # type: ignore[arg-type]
