"""Praat's TextGrids. The long and the short form hold the same values in the same order.

All else, such as `xmin =` and `intervals [1]:`, is a comment. The counts that a file declares are
checked, so that one which is cut short is never taken for a shorter one.
"""

import codecs
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.intervals.table import (
    ALL_TIERS,
    Interval,
    Parsed,
    number_or_nan,
    parsed_of,
    require_tiers,
)
from agnostic_loader.storage.files import File

_VALUE = re.compile(
    r"""
    (?: [\s=]+ | ![^\r\n]* | \[[^\]\n]*\] | [^\s"=\d<+.-][^\s"=\[]* )*+  # comments
    ( "(?:[^"]++|"")*+" | [^\s!]+ | \Z )
    """,
    re.VERBOSE,
)
_OF_SPEAKER = " - "
"""The Montreal Forced Aligner names the tiers of several speakers as in `ann - words`."""


class Tier(NamedTuple):
    name: str
    intervals: list[tuple[float, float, str]] | None
    """The intervals that have a text, or None for a tier of points."""


class _Values:
    """A file's numbers, texts and flags, to be taken in turn."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self._file = File(path)
        content = self._file.peek(0, self._file.size)
        if content.startswith(b"ooBinaryFile"):
            raise DataError(f"{self._file} is a binary TextGrid. Save it as a text file in Praat.")
        has_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Praat itself chooses UTF-16 for some files of a corpus, and marks those.
        name = "utf-16" if has_mark else encoding or "utf-8"
        remedy = Message("Name its own encoding, as in ", Option("encoding", "latin-1"), ".")
        try:
            self._text = content.decode(name).removeprefix("\ufeff")
        except UnicodeError as error:
            fault = f"{self._file} is not {name.upper()} text ({printable(error)}). "
            raise DataError(Message(fault, remedy if encoding else "Save it as UTF-8.")) from None
        if "\0" in self._text:
            raise DataError(
                f"{self._file} has a NUL byte, so it is binary, or UTF-16 without a byte-order "
                "mark. Save it as UTF-8."
            )
        self._values, self._taken = _VALUE.findall(self._text), 0

    def take(self) -> str:
        """The next value, or "" at the end of the file."""
        self._taken += 1
        value: str = self._values[self._taken - 1]
        return value

    def number(self, what: str) -> float:
        if not math.isfinite(value := number_or_nan(self.take())):
            self.refuse(what)
        return value

    def count(self, what: str) -> int:
        if (value := self.number(what)) < 0 or not value.is_integer():
            self.refuse(what)
        return int(value)

    def text(self, what: str, choices: Sequence[str] = ()) -> str:
        value = self.take()
        is_quoted = len(value) > 1 and value[0] == value[-1] == '"' and value.count('"') % 2 == 0
        if not is_quoted or (choices and value[1:-1] not in choices):
            self.refuse(what)
        return value[1:-1].replace('""', '"')

    def refuse(self, expected: str) -> NoReturn:
        """Raises because the value that was taken last is not the `expected` one."""
        match = next(itertools.islice(_VALUE.finditer(self._text), self._taken - 1, None))
        line = self._text.count("\n", 0, match.start(1)) + 1
        found = (
            f"found {match[1][:60]!r}. Check the counts, decimal points and quotes above it; "
            "a quote within a text is written twice"
            if match[1]
            else "the file ends. It is cut short"
        )
        raise DataError(f"{self._file}:{line}: expected {expected}, but {found}.")


def read_tiers(path: str, encoding: str | None = None) -> list[Tier]:
    values = _Values(path, encoding)
    values.text('a TextGrid\'s File type = "ooTextFile"', ("ooTextFile", "ooTextFile short"))
    values.text('Object class = "TextGrid"', ("TextGrid",))
    values.number("the start time")
    values.number("the end time")
    if (flag := values.take()) not in ("<exists>", "<absent>"):
        values.refuse("<exists>")
    count = values.count("the number of tiers") if flag == "<exists>" else 0
    tiers = [_tier(values) for _ in range(count)]
    if values.take():
        values.refuse(f"the end of the file after its {count} tier(s)")
    return tiers


def _tier(values: _Values) -> Tier:
    kind = values.text('"IntervalTier" or "TextTier"', ("IntervalTier", "TextTier"))
    name = values.text("a tier's name").strip()
    values.number("a tier's start time")
    values.number("a tier's end time")
    count = values.count("the size of a tier")
    if kind == "TextTier":
        for _ in range(count):
            values.number("a point's time")
            values.text("a point's text")
        return Tier(name, None)
    intervals = []
    for _ in range(count):
        start, end = values.number("an interval's start"), values.number("an interval's end")
        if end < start:
            values.refuse(f"an end of at least {start}")
        if text := values.text("an interval's text").strip():
            if "\n" in text or "\r" in text:
                text = " ".join(filter(None, map(str.strip, re.split("[\r\n]", text))))
            intervals.append((start, end, text))
    return Tier(name, intervals)


def read_textgrids(
    files: Sequence[tuple[str, str]], tier: str | list[str] | None, encoding: str | None
) -> list[Parsed]:
    """Parses TextGrids. `files` has each path, with the recording that it is named after."""
    parsed, seen = [], set()
    for path, recording in files:
        chosen = _chosen(path, read_tiers(path, encoding), tier)
        seen |= {each.name for each, _ in chosen}
        found = [(0, Interval(*row, who)) for each, who in chosen for row in each.intervals or ()]
        parsed.append(parsed_of(path, recording, found))
    require_tiers(tier, seen)
    return parsed


def _chosen(
    path: str, tiers: list[Tier], wanted: str | list[str] | None
) -> list[tuple[Tier, str | None]]:
    """The tiers to read, each with its speaker."""
    usable = [tier for tier in tiers if tier.intervals is not None]
    titles = (f"{t.name!r} (points)" if t.intervals is None else repr(t.name) for t in tiers)
    listed = ", ".join(titles) or "none"
    if wanted is None:
        kinds = {tier.name.rpartition(_OF_SPEAKER)[2] for tier in usable}
        if len(kinds) > 1:
            raise UsageError(
                f"{printable(path)} has the tiers {listed}. Choose one, as in "
                f"al.read_intervals(path, tier={usable[0].name.rpartition(_OF_SPEAKER)[2]!r}). "
                f"If each is a speaker, give tier={ALL_TIERS!r}, or a list of names."
            )
        wanted = kinds.pop() if kinds else ALL_TIERS

    chosen: list[tuple[Tier, str | None]] = []
    for tier in usable:
        speaker, _, kind = tier.name.rpartition(_OF_SPEAKER)
        if wanted == ALL_TIERS or (isinstance(wanted, list) and tier.name in wanted):
            chosen.append((tier, tier.name or None))
        elif wanted in (tier.name, kind):
            chosen.append((tier, speaker or None))
    if not chosen:
        named = "" if wanted == ALL_TIERS else f" named {wanted!r}"
        raise DataError(f"{printable(path)} has no tier of intervals{named}. It has: {listed}.")
    if len({tier.name for tier, _ in chosen}) < len(chosen):
        raise DataError(f"{printable(path)} has tiers of the same name: {listed}. Rename one.")
    return chosen
