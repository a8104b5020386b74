"""What Whisper writes as JSON or TSV, and the JSON of WhisperX, whisper.cpp and Transformers."""

import itertools
import json
import statistics
from collections.abc import Iterator
from typing import Any

from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.intervals.table import Interval, Parsed, parsed_of, unquoted
from agnostic_loader.storage.text import lines

_LISTS = ("segments", "transcription", "chunks")
_TSV_HEADER = ["start", "end", "text"]
_SHORTEST_USUAL_SECONDS = 0.1

_Object = dict[str, Any]


def read_json(
    path: str, recording: str, encoding: str | None, tier: str | list[str] | None
) -> Parsed:
    if tier not in (None, "segments", "words"):
        raise UsageError(f"Whisper's JSON has the tiers 'segments' and 'words', not {tier!r}.")
    try:
        document = json.loads("\n".join(lines(path, encoding)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{printable(path)} is not valid JSON: {printable(error)}.") from None
    whole = document if isinstance(document, dict) else {"segments": document}
    if tier == "words" and whole.get("words"):  # OpenAI's API lists words outside segments.
        found = [_interval(path, word) for word in _objects(path, whole["words"])]
    else:
        segments = _objects(path, next((whole[key] for key in _LISTS if key in whole), None))
        found = [_interval(path, segment) for segment in segments]
        if tier == "words":
            pairs = zip(segments, found, strict=True)
            found = [word for pair in pairs for word in _words(path, *pair)]
    return parsed_of(path, recording, [(0, each) for each in found if each.text])


def _objects(path: str, listed: Any) -> list[_Object]:
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise DataError(
            f"{printable(path)} is not Whisper's JSON, which has a list of 'segments'. Give other "
            "intervals as a dict of (start, end, text) for each recording."
        )
    return listed


def _interval(path: str, entry: _Object) -> Interval:
    times, unit = entry.get("timestamp", [entry.get("start"), entry.get("end")]), 1
    if isinstance(offsets := entry.get("offsets"), dict):
        times, unit = [offsets.get("from"), offsets.get("to")], 1000
    text, speaker = entry.get("word", entry.get("text")), entry.get("speaker")
    if not (
        isinstance(times, list)
        and [type(time) in (int, float) and abs(time) < 2**53 for time in times] == [True, True]
        and isinstance(text, str)
        and isinstance(speaker, str | int | None)
    ):
        raise DataError(
            f"{printable(path)}: expected a start and an end as numbers, and a text, but found "
            f"{entry!r:.160}."
        )
    # JSON can hold a lone surrogate, which is not valid text.
    text = " ".join(text.encode(errors="replace").decode().split())
    return Interval(
        times[0] / unit, times[1] / unit, text, None if speaker is None else str(speaker)
    )


def _words(path: str, entry: _Object, segment: Interval) -> Iterator[Interval]:
    """A segment's words. WhisperX gives numerals no times, so they fill the gap they lie in."""
    if segment.text and not entry.get("words"):
        raise DataError(
            f"{printable(path)} has no words for the segment at {segment.start:g} s. Omit tier=, "
            "or transcribe with word timestamps."
        )
    words = _objects(path, entry.get("words") or [])
    runs = [list(run) for _, run in itertools.groupby(words, lambda word: "start" in word)]
    start = segment.start
    for run, after in itertools.pairwise([*runs, []]):
        if "start" not in run[0]:
            end = _interval(path, after[0]).start if after else segment.end
            times = {"start": min(start, end), "end": end}
            texts = (_interval(path, word | times).text or "" for word in run)
            run = [times | {"word": " ".join(texts)}]
        for word in run:
            yield (found := _interval(path, {"speaker": segment.speaker} | word))
            start = found.end


def read_tsv(path: str, recording: str, encoding: str | None) -> Parsed:
    numbered = enumerate(lines(path, encoding), 1)
    rows = ((n, line.rstrip().split("\t")) for n, line in numbered if line.strip())
    number, header = next(rows, (1, _TSV_HEADER))
    if [name.strip().lower() for name in header] != _TSV_HEADER:
        raise DataError(
            f"{printable(path)}:{number}: Whisper's TSV starts with the columns {_TSV_HEADER}, not "
            f"{header!r:.80}. If it is a manifest, open it with al.open."
        )
    found = []
    for number, row in rows:
        times = [time.strip() for time in row[:2]]
        if not 2 <= len(row) <= 3 or not all(time.isdecimal() and len(time) < 16 for time in times):
            raise DataError(
                f"{printable(path)}:{number}: expected a start and an end in whole milliseconds, "
                f"and a text, but found {row!r:.80}."
            )
        if text := " ".join("".join(row[2:]).split()):
            found.append((number, Interval(int(times[0]) / 1000, int(times[1]) / 1000, text)))
    durations = [each.end - each.start for _, each in found]
    if durations and statistics.median(durations) < _SHORTEST_USUAL_SECONDS:
        raise DataError(
            f"{printable(path)}: most segments would last under {_SHORTEST_USUAL_SECONDS} s, so "
            "the times seem not to be Whisper's milliseconds. Convert them."
        )
    return parsed_of(path, recording, unquoted(found))
