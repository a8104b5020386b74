"""SubRip (SRT) and WebVTT. Programs mix the two forms, so one parser reads both.

Players and subtitle libraries pass over a cue that they cannot parse, or add it to the text before
it. Here that is an error.
"""

import dataclasses
import html
import itertools
import re
from collections.abc import Iterator

from agnostic_loader.errors import DataError, printable
from agnostic_loader.formats.intervals.table import Interval, Parsed, parsed_of
from agnostic_loader.storage.text import lines

_TIME = r"(?:(\d{1,9}):)?([0-5]?\d):([0-5]?\d)(?:[.,](\d{1,9}))?"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}(?:\s+[\w-]+:\S+)*", re.ASCII)
_MEANT_AS_TIMING = re.compile(r"\W*\d[\d:.,\s]*--+>|.*-->\s*\d+:\d|\W*\d+:\d+(:\d+)?[.,]\d{3}")
_NO_CUE = re.compile(r"NOTE(\s|$)|(STYLE|REGION)$")
_SHIFTED = re.compile(r"X-TIMESTAMP-MAP.*LOCAL:[0:.]*[1-9]")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_NAMED = re.compile(r"\[?([^\s:\[\]][^:\[\]]{0,59})\]?: (.+)")
_LEAST_SHARE_NAMED = 0.8
_LINE_BREAK = re.compile(r"<br\s*/?>|\\N", re.IGNORECASE)
_MARKUP = re.compile(
    r"""<rt\b[^<>]*>[^<]*                                      # a ruby annotation
    | </?(?:[biusvc]|font|lang|ruby|rt|span|em|strong)(?:[.\s][^<>]*)?>
    | <[\d:.]+>                                                # the time of a word
    | \{\\[^{}]*\} | \{/?[biu]\}""",
    re.VERBOSE | re.IGNORECASE,
)
_ENTITY = re.compile(r"&#?\w+;")
_DIRECTION_MARKS = dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202F)])
_MOMENT_SECONDS = 0.05
_LEAST_SHARE_THAT_ROLLS = 1 / 4

_Line = tuple[int, str]


@dataclasses.dataclass
class _Cue:
    line: int
    start: float
    end: float
    shown: list[str]
    """Its lines, without markup."""
    speaker: str | None
    is_underlined: bool


def read_subtitles(path: str, recording: str, encoding: str | None) -> Parsed:
    cues = _without_highlights(list(_cues(path, encoding)))
    _take_speakers(cues)
    found = [
        (cue.line, Interval(cue.start, cue.end, " ".join(cue.shown[old:]), cue.speaker))
        for cue, old in zip(cues, _rolled_lines(cues), strict=True)
        if cue.shown[old:]
    ]
    return parsed_of(path, recording, found)


def _cues(path: str, encoding: str | None) -> Iterator[_Cue]:
    numbered = [(number, line.strip()) for number, line in enumerate(lines(path, encoding), 1)]
    is_vtt = next((text for _, text in numbered if text), "").startswith("WEBVTT")
    if is_vtt := is_vtt or path.lower().endswith((".vtt", ".vtt.gz")):
        numbered = list(_without_other_blocks(path, numbered))
    timings = [n for n, (_, text) in enumerate(numbered) if _MEANT_AS_TIMING.match(text)]
    bounds = itertools.pairwise([-1, *timings, len(numbered)])
    bodies = [numbered[above + 1 : below] for above, below in bounds]
    name = ""
    for body in bodies[:-1]:
        name = _take_name(body, name, is_vtt, is_first=body is bodies[0])
    for line in bodies[0]:
        if line[1]:
            raise _no_timing(path, line)

    decimals: set[int] = set()
    for position, body in zip(timings, bodies[1:], strict=True):
        timing = numbered[position]
        match = _TIMING.fullmatch(timing[1])
        if not match or not ((match[1] or match[4]) and (match[5] or match[8])):
            raise _no_timing(path, timing)
        decimals |= {len(match[4] or ""), len(match[8] or "")}
        if len(decimals) > 1:
            raise DataError(
                f"{printable(path)}:{timing[0]}: the times differ in their number of decimals, as "
                f"in {timing[1][:80]!r}, so ',5' may be 5 or 500 ms. Give each three."
            )
        _refuse_lost_cues(path, body, is_named=bool(name), is_vtt=is_vtt)
        start, end = _seconds(*match.groups("0")[:4]), _seconds(*match.groups("0")[4:])
        marked = "\n".join(text for _, text in body)
        voices = {_plain(voice) for voice in _VOICE.findall(marked)}
        shown = map(_plain, _MARKUP.sub("", _LINE_BREAK.sub("\n", marked)).split("\n"))
        speaker = voices.pop() or None if len(voices) == 1 else None
        yield _Cue(timing[0], start, end, list(filter(None, shown)), speaker, "<u>" in marked)


def _without_other_blocks(path: str, numbered: list[_Line]) -> Iterator[_Line]:
    """Leaves out WebVTT's header, comments, styles and regions."""
    is_skipped, has_cues, above = False, False, ""
    for number, text in numbered:
        if (text.startswith("WEBVTT") and has_cues) or _SHIFTED.match(text):
            raise DataError(
                f"{printable(path)}:{number}: the file is made of parts of a stream, whose times "
                "may not count from the recording's start. Save its subtitles as one file."
            )
        if _TIMING.fullmatch(text):
            is_skipped, has_cues = False, True
        elif not above:
            is_skipped = bool(_NO_CUE.match(text)) or text.startswith("WEBVTT")
        if not is_skipped or not text or (_MEANT_AS_TIMING.match(text) and "-->" in text):
            yield number, text
        above = text


def _take_name(body: list[_Line], previous: str, is_vtt: bool, is_first: bool) -> str:
    """Removes the next cue's number or identifier from the end of `body`, and returns it."""
    last = max((n for n, (_, text) in enumerate(body) if text), default=None)
    if last is None:
        return ""
    name, is_apart = body[last][1], is_first if last == 0 else not body[last - 1][1]
    is_next = _is_number(previous) and name == str(int(previous) + 1)
    is_directly_above = last == len(body) - 1
    if (is_next and is_directly_above) or (
        is_apart and (_is_number(name) or (is_vtt and is_directly_above))
    ):
        del body[last:]
        return name
    return ""


def _refuse_lost_cues(path: str, body: list[_Line], is_named: bool, is_vtt: bool) -> None:
    """Raises if text after an empty line in a cue looks like another cue without its times."""
    has_text = False
    for (_, above), line in itertools.pairwise(body):
        has_text = has_text or bool(above)
        if has_text and line[1] and not above and (is_vtt or not is_named or line[1][0].isdigit()):
            raise _no_timing(path, line)


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _seconds(hours: str, minutes: str, seconds: str, decimals: str) -> float:
    return float(f"{3600 * int(hours) + 60 * int(minutes) + int(seconds)}.{decimals}")


def _plain(text: str) -> str:
    """Text with entities decoded. They need a semicolon, since few programs escape "R&reg"."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text.replace("\\h", " "))
    return " ".join(text.translate(_DIRECTION_MARKS).split())


def _no_timing(path: str, line: _Line) -> DataError:
    return DataError(
        f"{printable(path)}:{line[0]}: expected a cue with times such as "
        f"'00:01:02,500 --> 00:01:04,000', but found {line[1][:80]!r}."
    )


def _without_highlights(cues: list[_Cue]) -> list[_Cue]:
    """Merges the copies of a cue that Whisper writes to underline each word in turn."""
    kept = cues[:1]
    for cue in cues[1:]:
        last = kept[-1]
        if (
            cue.shown == last.shown
            and _touch(last, cue)
            and (last.is_underlined or cue.is_underlined)
        ):
            last.end, last.is_underlined = cue.end, True
        else:
            kept.append(cue)
    return kept


def _take_speakers(cues: list[_Cue]) -> None:
    """Moves a leading "Name: " to `speaker` if most cues have one, as in Zoom and WhisperX."""
    spoken = [cue for cue in cues if cue.shown]
    named = [
        (c, match) for c in spoken if not c.speaker and (match := _NAMED.fullmatch(c.shown[0]))
    ]
    names = {match[1] for _, match in named}
    # A prefix such as "He said:" is no name, since it neither recurs nor is capitalised.
    are_names = 2 * len(names) <= len(named) or not any(
        word.islower() for name in names for word in name.split()
    )
    if are_names and len(named) >= max(2, _LEAST_SHARE_NAMED * len(spoken)):
        for cue, match in named:
            cue.speaker, cue.shown[0] = match.groups()


def _rolled_lines(cues: list[_Cue]) -> list[int]:
    """How many of each cue's lines are left over from the one before, as in YouTube's captions."""
    counts, signs, moments = [0] * len(cues), 0, 0
    for n, (last, cue) in enumerate(itertools.pairwise(cues), 1):
        is_moment = cue.end - cue.start <= _MOMENT_SECONDS
        sizes = range(min(len(last.shown), len(cue.shown), 4) if _touch(last, cue) else 0, 0, -1)
        counts[n] = next((k for k in sizes if last.shown[-k:] == cue.shown[:k]), 0)
        signs += 0 < counts[n] < len(cue.shown)
        moments += is_moment and counts[n] > 0
    # A line that is said twice in ordinary subtitles stays.
    rolls = (moments or signs > 1) and signs + moments >= _LEAST_SHARE_THAT_ROLLS * len(cues)
    return counts if rolls else [0] * len(cues)


def _touch(last: _Cue, cue: _Cue) -> bool:
    return cue.start - last.end <= _MOMENT_SECONDS
