"""`read_intervals`: finding the files, and choosing a parser and a channel."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.formats.audio.channels import numbers_of
from agnostic_loader.formats.intervals.elan import read_elan
from agnostic_loader.formats.intervals.htk_labels import read_labels
from agnostic_loader.formats.intervals.nist import read_ctm, read_rttm, read_uem
from agnostic_loader.formats.intervals.stm import read_stm
from agnostic_loader.formats.intervals.subtitles import read_subtitles
from agnostic_loader.formats.intervals.table import ALL_TIERS, Intervals, Parsed
from agnostic_loader.formats.intervals.textgrid import read_textgrids
from agnostic_loader.formats.intervals.whisper import read_json, read_tsv
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import File
from agnostic_loader.storage.text import require_encoding
from agnostic_loader.storage.walking import walk

IntervalSource = PathLike | Iterable[PathLike] | Mapping[str, Iterable[Any]]

_NIST = {".rttm": read_rttm, ".uem": read_uem, ".stm": read_stm, ".ctm": read_ctm}
_WITHOUT_TIERS = {
    **dict.fromkeys((".lab", ".rec", ".mlf", ".txt"), read_labels),
    **dict.fromkeys((".srt", ".vtt"), read_subtitles),
    ".tsv": read_tsv,
}
_RANKS = (
    (*_NIST, ".textgrid", ".lab", ".rec", ".mlf"),
    (".eaf", ".srt", ".vtt"),
    (".json", ".tsv", ".txt"),
)
"""From a folder or glob, the first group with files is read. The last may be unrelated notes."""
_LISTED = (
    ".rttm, .uem, .stm, .ctm, .TextGrid, .lab, .rec, .mlf, .eaf, .srt, .vtt, .json, .tsv or .txt"
)


def read_intervals(
    path: PathLike | Iterable[PathLike],
    *,
    tier: str | Sequence[str] | None = None,
    encoding: str = "utf-8",
) -> Intervals:
    """Reads what happens when in each recording, from annotations, labels or subtitles.

    The formats are RTTM, UEM, STM, CTM, TextGrid, ELAN, SRT, WebVTT, HTK's and Audacity's labels,
    and Whisper's JSON and TSV. `Corpus.segment` cuts recordings at the intervals, and `Corpus.join`
    makes frame targets from them. A file that names no recordings belongs to the one of its own
    name, which includes its path below the folder that was given.

    Args:
        path: A file, a folder, a glob, or a list of those. All files must have the same suffix.
        tier: The tier to read from TextGrids or ELAN files that have several. "words" also reads a
            tier named "ann - words", or in ELAN "words@ann", with the speaker "ann". With a list of
            names, or `"*"` for all, each tier is taken to be a speaker. Whisper's JSON has
            "segments" and "words". For RTTM, UEM, STM and CTM, it is the channel to read from
            recordings that have several, such as "A". The audio is then read from that channel too.
        encoding: The files' encoding, such as "cp1252". ELAN files state their own, and so do
            TextGrids in UTF-16.

    Returns:
        A read-only mapping from each recording's id to its intervals, in order of time. Each is a
        named tuple `(start, end, text, speaker)`, with times in seconds, and None for what the file
        does not say.

    Examples:
        >>> al.read_intervals("talks.stm")["talk"][0]
        Interval(start=1.0, end=4.5, text='shall we start', speaker='ann')
    """
    require_encoding(encoding)
    return _read(path, _as_names(tier), encoding, keeps_channels_apart=False)


def as_intervals(
    source: IntervalSource, encoding: str | None = None, *, keeps_channels_apart: bool = False
) -> Intervals:
    """`keeps_channels_apart` says that each interval will get the audio of its own channel."""
    if isinstance(source, Intervals):
        return source
    if isinstance(source, Mapping):
        return Intervals.of(source)
    return _read(source, None, encoding, keeps_channels_apart)


def _read(
    path: Any, wanted: str | list[str] | None, encoding: str | None, keeps_channels_apart: bool
) -> Intervals:
    files = _files(path)
    first = files[0][0]
    title = printable(first) + (f" and {len(files) - 1:,} more" if files[1:] else "")
    suffix = _suffix(first)
    if other := next((file for file, _ in files if _suffix(file) != suffix), None):
        raise UsageError(
            f"{printable(first)} and {printable(other)} are of different kinds. Give one file, "
            f"or a glob such as 'folder/**/*{os.path.splitext(first)[1]}'."
        )
    if suffix in _NIST:
        parsed = _NIST[suffix]([file for file, _ in files], encoding)
        return _of_channels(parsed, wanted, title, keeps_channels_apart)
    if suffix == ".textgrid":
        parsed = read_textgrids(files, wanted, encoding)
    elif suffix == ".eaf":
        parsed = read_elan(files, wanted)
    elif suffix == ".json":
        parsed = [read_json(*file, encoding, wanted) for file in files]
    elif wanted is None:
        parsed = [_WITHOUT_TIERS[suffix](*file, encoding) for file in files]
    else:
        raise UsageError(f"{title} has no tiers to choose from. Omit tier=.")
    _refuse_repeats((name, file.path) for file in parsed for name in file.recordings)
    _require_some(parsed, title)
    intervals = Intervals(parsed, title)
    if suffix in (".textgrid", ".eaf"):
        intervals.voices = "tiers"
    elif suffix in (".srt", ".vtt", ".json", ".tsv"):
        intervals.voices = "cues"
    return intervals


def _require_some(files: list[Parsed], title: str) -> None:
    if not any(file.recordings for file in files):
        raise DataError(f"There are no intervals in {title}.")


def _interval_files(paths: Iterable[str]) -> list[str]:
    suffixes = {path: _suffix(path) for path in paths}
    ranked = (sorted(path for path in suffixes if suffixes[path] in rank) for rank in _RANKS)
    return next(filter(None, ranked), [])


def _as_names(tier: Any) -> str | list[str] | None:
    if tier is None or isinstance(tier, str):
        return tier
    names = list(tier) if isinstance(tier, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"tier must be a name or a list of names, but is {tier!r}.")
    return names


def _files(given: Any) -> list[tuple[str, str]]:
    """Each file, and the recording that its name stands for."""
    paths = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(
            "Intervals come from a path, a list of paths, or a dict such as "
            f"{{'talk': [(0.5, 2.0, 'hello')]}}, not from {given!r:.80}."
        )
    files: dict[str, str] = {}
    for path in map(urls.absolute, paths):
        if os.path.isdir(path):
            top, found = path, [os.path.join(path, name) for name in _interval_files(walk(path))]
        elif glob.has_magic(path) and not (urls.is_url(path) or os.path.exists(path)):
            top, found = path, _interval_files(glob.glob(path, recursive=True))
            while glob.has_magic(top):
                top = os.path.dirname(top)
        else:
            top, found = urls.folder_of(path), _interval_files([File(path).path])
        if not found:
            raise DataError(f"{printable(path)} neither is nor holds a {_LISTED} file.")
        for file in found:
            below = urls.split_query(file)[0].removeprefix(top).lstrip("/")
            files[file] = os.path.splitext(below.removesuffix(".gz"))[0]
    return list(files.items())


def _suffix(path: str) -> str:
    return os.path.splitext(urls.name_of(path).removesuffix(".gz"))[1].lower()


def _of_channels(
    files: list[Parsed], wanted: str | list[str] | None, title: str, keeps_apart: bool
) -> Intervals:
    """The intervals of the wanted channels. Channels are mixed only if the user asks for it."""
    _require_some(files, title)
    keys = ["recording", "channel"]
    sizes = [len(file.rows) for file in files]
    rows = pa.concat_tables([file.rows.select(keys) for file in files])
    rows = rows.append_column("file", pa.array(np.repeat(np.arange(len(files)), sizes)))
    found = rows.group_by([*keys, "file"], use_threads=False).aggregate([]).to_pylist()
    channels: dict[str, dict[str, str]] = {}
    for row in found:
        name, path = row["recording"], files[row["file"]].path
        if (other := channels.setdefault(name, {}).setdefault(row["channel"], path)) != path:
            _refuse_repeats([(name, other), (name, path)])

    known = {row["channel"] for row in found}
    numbers, several = numbers_of(known), {n: own for n, own in channels.items() if len(own) > 1}
    for name, own in several.items() if wanted is None else ():
        if not (keeps_apart and own.keys() <= numbers.keys()):
            raise UsageError(
                f"{printable(min(own.values()))}: {name!r} has the channels {sorted(own)}. Choose "
                f"one with al.read_intervals(path, tier={min(own)!r}), or all together with "
                f"tier={ALL_TIERS!r}."
            )
    names = [wanted] if isinstance(wanted, str) else wanted
    if names and wanted != ALL_TIERS:
        if not known.issuperset(names):
            raise UsageError(f"tier={wanted!r}, but the channels of {title} are {sorted(known)}.")
        masks = [pc.is_in(file.rows["channel"], pa.array(names)) for file in files]
        files = [f._replace(rows=f.rows.filter(mask)) for f, mask in zip(files, masks, strict=True)]
    intervals = Intervals(files, title, numbers)
    intervals.is_mixed = wanted == ALL_TIERS or len(names or ()) > 1
    intervals.needs_channels = wanted is None and bool(several)
    return intervals


def _refuse_repeats(named: Iterable[tuple[str, str]]) -> None:
    """Raises for a recording in two files, which are most often two versions of its labels."""
    first: dict[str, str] = {}
    for name, path in named:
        if (other := first.setdefault(name, path)) != path:
            raise DataError(
                f"The recording {name!r} has intervals both in {printable(other)} and in "
                f"{printable(path)}. Give one of the files, or join them into one if both count."
            )
