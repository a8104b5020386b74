"""HTK's label files and master label files (MLF), whose lines are `start end name ...`."""

import re
import statistics
from collections.abc import Iterator

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.intervals.audacity import has_decimals, labels_in_seconds
from agnostic_loader.formats.intervals.table import Parsed, number_or_nan, rows_of
from agnostic_loader.storage.text import lines

_UNITS_A_SECOND = 10**7
_SHORTEST_USUAL_LABEL = 10**4
_MLF_HEADER = "#!MLF!#"
_NAME = re.compile(r'"((?:\\.|[^"\\])+)"(?!\S)|\'((?:\\.|[^\'\\\s])+)\'(?!\S)|(\S+)')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[\\'\"])")
_OTHER_UNITS = "HTK counts in units of 100 ns. Write other times as seconds with a decimal point."

Label = tuple[int, float, float, str]
"""The line, the start and end in HTK's units, and the name."""


def read_labels(path: str, recording: str, encoding: str | None) -> Parsed:
    """`recording` is the one that the file is named after, unless it is a master label file.

    Labels in seconds have the same suffixes as HTK's, and are recognised by their decimals.
    """
    listed = [
        (n, text) for n, line in enumerate(lines(path, encoding), 1) if (text := line.strip())
    ]
    numbered = iter(listed)
    first = next(numbered, None)
    if first and first[1] == _MLF_HEADER:
        entries = _entries(path, numbered)
    elif first and path.lower().endswith((".mlf", ".mlf.gz")):
        raise DataError(f"{printable(path)}:{first[0]}: an MLF must start with {_MLF_HEADER}.")
    elif path.lower().endswith((".txt", ".txt.gz")) or _are_seconds(listed):
        return labels_in_seconds(path, recording, listed)
    else:
        entries = {recording: [_label(path, *line) for line in listed]}

    labels = [label for own in entries.values() for label in own]
    durations = [end - start for _, start, end, _ in labels if end > start]
    if durations and statistics.median(durations) < _SHORTEST_USUAL_LABEL:
        raise DataError(
            f"{printable(path)}:{labels[0][0]}: most labels would last under a millisecond, so "
            f"the times seem to have another unit. {_OTHER_UNITS}"
        )
    rows = rows_of(
        recording=[name for name, own in entries.items() for _ in own],
        line=[label[0] for label in labels],
        start=[label[1] / _UNITS_A_SECOND for label in labels],
        end=[label[2] / _UNITS_A_SECOND for label in labels],
        text=[label[3] for label in labels],
    )
    return Parsed(path, list(entries), rows)


def _are_seconds(numbered: list[tuple[int, str]]) -> bool:
    """Whether the times are seconds. Some programs write HTK's units as 6000000.0."""
    if not has_decimals(numbered):
        return False
    times = ([*map(number_or_nan, line.split(None, 2)[:2])] for _, line in numbered)
    durations = [each[-1] - each[0] for each in times if each[-1] > each[0]]
    return not durations or statistics.median(durations) < _SHORTEST_USUAL_LABEL


def _entries(path: str, numbered: Iterator[tuple[int, str]]) -> dict[str, list[Label]]:
    """The labels of each recording in an MLF. Names lose their folders if they stay distinct."""
    entries: dict[str, list[Label]] = {}
    for number, pattern in numbered:
        if pattern == _MLF_HEADER:  # Files joined with `cat` keep their headers.
            continue
        where = f"{printable(path)}:{number}"
        if not (match := re.fullmatch(r'"(?:\*/?)?([^"*?]+?)(?:\.\w+)?"', pattern)):
            raise DataError(
                f'{where}: expected the name of one label file, such as "*/utt1.lab", but found '
                f"{pattern[:80]!r}. Patterns for several files, and search paths, are not read."
            )
        if (name := match[1].replace("\\", "/")) in entries:
            raise DataError(f"{where}: {name!r} has labels earlier in the file too.")
        entries[name] = []
        for line in numbered:
            if line[1] == ".":
                break
            entries[name].append(_label(path, *line))
        else:
            raise DataError(
                f"{where}: no line with a '.' ends these labels. The file is cut short."
            )
    short = {name.rpartition("/")[2]: labels for name, labels in entries.items()}
    return short if len(short) == len(entries) else entries


def _label(path: str, number: int, line: str) -> Label:
    """Parses one line. Scores and higher-level names after the label are ignored."""
    *times, rest = line.split(None, 2)
    if line == "///":
        fault = "the file has several alternative transcriptions. Keep one."
    elif len(times) < 2 or not all(number_or_nan(time) >= 0 for time in times):
        fault = f"expected a start, an end and a label, but found {line[:80]!r}. {_OTHER_UNITS}"
    elif not all(float(time).is_integer() for time in times):
        fault = f"the times {times[0]} and {times[1]} are not whole numbers. {_OTHER_UNITS}"
    else:
        try:
            return number, float(times[0]), float(times[1]), _name(rest)
        except UnicodeDecodeError:
            fault = f"the octal codes in {rest[:80]!r} are not UTF-8. Convert the labels."
    raise DataError(f"{printable(path)}:{number}: {fault}")


def _name(text: str) -> str:
    """The label's name, unquoted, and with HTK's octal escapes of non-ASCII bytes decoded."""
    match = _NAME.match(text)
    assert match
    name = match[1] or match[2] or match[3]
    if "\\" not in name:
        return name
    return _ESCAPE.sub(
        lambda m: bytes([int(m[1], 8)]) if m[1][1:] else m[1], name.encode()
    ).decode()
