"""The files of a folder that were not read, and whether any looks as if it should have been."""

import collections
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence

from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES, VIDEO_SUFFIXES, starts_as_audio
from agnostic_loader.index.findings import Findings
from agnostic_loader.storage.files import File
from agnostic_loader.tables import splits

WORD = re.compile(r"[^\s,;|\"'()\[\]<>/\\:=]+")
_MOST_KINDS_LISTED, _MOST_LOOKED_AT, _LOOKED_AT_OF_A_KIND = 12, 64, 8
_BYTES_LOOKED_AT = 2**16
_INTERVALS = frozenset(".stm .ctm .textgrid .mlf .srt .vtt .eaf".split())
# Matches Whisper's JSON and TSV, and Audacity's labels, which have no suffixes of their own.
_INTERVALS_BY_CONTENT = re.compile(
    rb'(?s)\{\s*"(text|segments)"(?!.*\n\{).*"start":|start\tend\ttext\s|(\d+[.,]\d+\t){2}'
)
_ANNOTATIONS = _INTERVALS | frozenset(".trn .trs .transcription .cha .wrd".split())
_TELEPHONY = frozenset(".gsm .ulaw .alaw .ul .al .sln .sln16 .g722 .g729 .vox".split())
_LISTINGS = frozenset(
    ".csv .tsv .jsonl .parquet .arrow .scp .xlsx .xls .gz .tar .tgz .zip .json".split()
)
_TABLES = frozenset(".csv .tsv .jsonl .parquet .scp .xlsx .xls".split())
_NAMED_AS_TRANSCRIPTS = re.compile(r"trans|^text|prompt|label|manifest|metadata|sentence|utt|cuts")
_FOLDER_OF_TRANSCRIPTS = re.compile(r"trans|te?xt(/|$)|words|prompt")
_PROSE = re.compile(r"([^\W\d]+ ){3}[^\W\d]|[\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff]{2}")
_ABOUT_THE_CORPUS = re.compile(
    r"readme|licen[cs]e|copying|citation|changelog|md5|sha\d|checksum"
    r"|^(annotations|(rir|noise)_list|room_info)$"  # MUSAN's and RIRS_NOISES's.
)
_NOT_TEXT = frozenset(
    ".png .jpg .jpeg .pdf .npy .npz .pt .pk .f0 .lf0 .mid .py .sh .md .log .rttm .uem".split()
)


def summary(names: Sequence[str]) -> list[str]:
    """A line for each kind of file."""
    lines = [
        f"{len(some):,} files such as {some[0]!r}" if len(some) > 3 else ", ".join(map(repr, some))
        for some in _by_kind(names).values()
    ]
    if len(lines) > _MOST_KINDS_LISTED:
        lines[_MOST_KINDS_LISTED:] = [f"{len(lines) - _MOST_KINDS_LISTED:,} other kinds of file"]
    return lines


def warn_of_transcripts(
    top: str, names: Sequence[str], files: Sequence[str], findings: Findings
) -> None:
    """Warns if one of the unread `names` looks like the transcripts of the records' `files`."""
    own_names = list(map(os.path.basename, files))
    stems = {os.path.splitext(name)[0] for name in own_names}
    whole_names = set(own_names)
    stems |= {name.partition(".")[0] for name in own_names}
    scores = {name: _likeness(top, name, stems, whole_names) for name in _some_of_each_kind(names)}
    likely = _by_kind(sorted(filter(scores.get, scores), key=lambda name: -scores[name]))
    if examples := _in_turns(likely.values())[:3]:
        others = f" (as do {' and '.join(map(repr, examples[1:]))})" if examples[1:] else ""
        findings.warn(
            f"{printable(os.path.join(top, examples[0]))} looks like transcripts or a "
            f"manifest{others}, but is not read, so the records have no text. "
            f"{_how_to_read(top, examples[0])}. If you want no text, give al.open ",
            Option("columns", {"text": None}),
            ".",
        )


def _how_to_read(top: str, name: str) -> str:
    suffix, start = _suffix(name), _start(top, name, _BYTES_LOOKED_AT)
    if suffix in _INTERVALS or _INTERVALS_BY_CONTENT.match(start):
        return "Give such files to segment()"
    if suffix in (".xlsx", ".xls"):
        return "Save it as CSV, and open that in place of the folder"
    if suffix in _LISTINGS:
        return "If it names the files, open it in place of the folder"
    return "join('text', SOURCE, kind='text') adds lines of an id and a text, or a dict"


def warn_of_audio(top: str, names: Sequence[str], findings: Findings) -> None:
    if name := _audio_by_content(top, names):
        findings.warn(f"{printable(top)}: {_about_suffix(name)}")
    elif bare := [name for name in names if _suffix(name) in _TELEPHONY]:
        findings.warn(
            f"{printable(top)}: {len(bare):,} file(s) such as {bare[0]!r} seem to be audio without "
            "a header, and are not read. Convert them to WAV, as sox or FFmpeg can."
        )


def advice(top: str, names: Sequence[str]) -> str:
    """Advice on what to do with a folder in which no record was found."""
    if name := _audio_by_content(top, names):
        return _about_suffix(name)
    if {"text", "segments", "utt2spk"} & set(names):
        return "It looks like a Kaldi directory, but has no wav.scp or feats.scp. Add one."
    if listings := [name for name in names if _suffix(name) in _LISTINGS]:
        return f"It has {'; '.join(summary(listings))}. Open one of those, or the folder of one."
    return "Headerless files, and those of other names, are read by al.from_streams."


def _about_suffix(name: str) -> str:
    return (
        f"{name!r} is audio, but its suffix is not one that is looked for. Rename such files, or "
        "list them in a manifest."
    )


def _audio_by_content(top: str, names: Sequence[str]) -> str | None:
    passed_over = VIDEO_SUFFIXES | _NOT_TEXT | {".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph"}
    for name in _some_of_each_kind(n for n in names if _suffix(n) not in passed_over):
        if starts_as_audio(_start(top, name, 16)):
            return name
    return None


def may_be_text(name: str) -> bool:
    is_about_corpus = _ABOUT_THE_CORPUS.search(os.path.basename(name).lower())
    return not is_about_corpus and _suffix(name) not in _NOT_TEXT | AUDIO_SUFFIXES | VIDEO_SUFFIXES


def _likeness(top: str, name: str, stems: set[str], whole_names: set[str]) -> int:
    """How many signs of transcripts or a manifest a file has."""
    own, suffix = os.path.basename(name), _suffix(name)
    if not may_be_text(name):
        return 0
    signs = (suffix in _ANNOTATIONS) + bool(_NAMED_AS_TRANSCRIPTS.search(own.lower()))
    start = _start(top, name, _BYTES_LOOKED_AT)
    if b"\0" in start or own.lower().endswith(".gz"):
        return signs + (suffix in _TABLES | {".txt", ".gz"} and ".tar" not in own)
    text = start.decode(errors="replace")
    words = set(WORD.findall(text))
    named = (words | {os.path.splitext(word)[0] for word in words}) & stems
    is_named_after_one = own.partition(".")[0] in stems or os.path.splitext(own)[0] in stems
    if is_named_after_one or len(named) > 1 or any(len(word) > 3 for word in named):
        signs += 2
    signs += bool(words & whole_names)
    if suffix in _TABLES:
        signs += 2 if splits.kind_of(own) else 1
    signs += bool(_FOLDER_OF_TRANSCRIPTS.search(os.path.dirname(name).lower()))
    return signs + 1 if signs and _PROSE.search(text) else signs


def _some_of_each_kind(names: Iterable[str]) -> list[str]:
    kinds = _by_kind(sorted(names, key=lambda name: name.count("/"))).values()
    return _in_turns(some[:_LOOKED_AT_OF_A_KIND] for some in kinds)[:_MOST_LOOKED_AT]


def _in_turns(kinds: Iterable[list[str]]) -> list[str]:
    return [name for turn in itertools.zip_longest(*kinds) for name in turn if name]


def _by_kind(names: Iterable[str]) -> dict[tuple[str, bool], list[str]]:
    """Groups names by suffix, and by whether their folder's name suggests transcripts."""
    found = collections.defaultdict(list)
    is_telling = functools.cache(_FOLDER_OF_TRANSCRIPTS.search)
    for name in names:
        found[_suffix(name), bool(is_telling(os.path.dirname(name).lower()))].append(name)
    return found


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _start(top: str, name: str, count: int) -> bytes:
    with contextlib.suppress(DataError):
        return File(os.path.join(top, name)).peek(0, count)
    return b""
