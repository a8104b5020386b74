"""Labels in seconds, as Audacity exports them: lines of `start end label`."""

import re
from collections.abc import Sequence

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.intervals.table import Interval, Parsed, parsed_of, unquoted

_SECONDS = r"-?\d*[.,]?\d+(?:[eE][-+]?\d+)?|\d+\."
_LABEL = re.compile(rf"({_SECONDS})[ \t]+({_SECONDS})(?:[ \t]+([^\t]*))?", re.ASCII)
_FREQUENCIES = re.compile(r"\\\s+-?[\d.,]+\s+-?[\d.,]+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def has_decimals(numbered: Sequence[tuple[int, str]]) -> bool:
    times = (time for _, line in numbered for time in line.split(None, 2)[:2])
    return any(("." in time or "," in time) and re.fullmatch(_SECONDS, time) for time in times)


def labels_in_seconds(path: str, recording: str, numbered: Sequence[tuple[int, str]]) -> Parsed:
    """Parses a file's labels. `numbered` has its non-empty lines, with their numbers."""
    found: list[tuple[int, Interval]] = []
    commas = []
    for number, line in numbered:
        if found and _FREQUENCIES.fullmatch(line):  # The frequencies of a spectral selection.
            continue
        if not (match := _LABEL.fullmatch(line)):
            raise DataError(
                f"{printable(path)}:{number}: expected a start and an end in seconds, and a label, "
                f"with tabs between them, but found {line[:80]!r}."
            )
        commas += [(number, time) for time in match.group(1, 2) if "," in time]
        start, end = (float(time.replace(",", ".")) for time in match.group(1, 2))
        found.append((number, Interval(start, end, (match[3] or "").strip() or None)))
    if commas and all(_THOUSANDS.fullmatch(time) for _, time in commas):
        raise DataError(
            f"{printable(path)}:{commas[0][0]}: the comma in {commas[0][1]} may mark decimals or "
            "thousands. Write the seconds with a decimal point."
        )
    if found and not has_decimals(numbered):
        raise DataError(
            f"{printable(path)}:{found[0][0]}: all times are whole numbers, which may be samples "
            "or milliseconds. Write them as seconds with a decimal point, as in 2.0."
        )
    return parsed_of(path, recording, unquoted(found))
