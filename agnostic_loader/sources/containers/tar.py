"""WebDataset shards: tar files in which the members of one record share a name."""

import collections
import contextlib
import dataclasses
import functools
import os
import re
import tarfile
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import DataError, MissingFileError, UsageError, printable
from agnostic_loader.errors.messages import Message, Option, warn
from agnostic_loader.execution.history import UNINDEXED, Dropped
from agnostic_loader.execution.view import view_of
from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Channel
from agnostic_loader.index.cache import cached_index, current_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import EmptyListingError, Inputs, OnError
from agnostic_loader.parallel.tasks import map_tasks
from agnostic_loader.sources.containers import tar_index
from agnostic_loader.sources.containers.tar_members import list_members, open_tar
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import Paths, expand, open_each
from agnostic_loader.storage import urls
from agnostic_loader.storage.cache.downloads import PARALLEL_DOWNLOADS
from agnostic_loader.storage.files import File
from agnostic_loader.storage.text import MAX_LINE_CHARACTERS
from agnostic_loader.tables import json_rows
from agnostic_loader.tables.indexing import index_table
from agnostic_loader.tables.options import Columns, Options
from agnostic_loader.tables.table import DESCRIBING_ROLES, FALLBACK_ID, REFUSAL, Member

_TEXT_MEMBERS = {"txt": "text", "text": "text", "transcript": "text", "lab": "text", "cls": "label"}
_NAMED = re.compile(r"(^|/)[^./][^/]*\.[^/]+$")  # Neither hidden, nor without a suffix.
_MAY_BE_TRANSCRIPTS = ("trn", "wrd", "transcription", "textgrid", "srt", "vtt", "csv", "tsv")
_Members = dict[str, tarfile.TarInfo]
"""The members of one record, by suffix."""


def from_tar(
    path: Paths,
    *,
    columns: Columns | None = None,
    on_error: OnError = "raise",
    channel: Channel = 0,
    executor: Executor | None = None,
    save_index: bool = False,
    encoding: str = "utf-8",
) -> Corpus:
    """Opens WebDataset shards, which are indexed once and then read in place.

    A record's id is the name that its members share. An audio member gives `audio` (N,), `.npy`
    gives `features` (T, D), `.txt` gives `text`, `.cls` gives `label`, and `.json` gives further
    columns. Other members, pickles among them, are never opened.

    Args:
        path: A tar file, or a list, a glob or a numbered range of them. Each may be a URL.
        columns: Says which member or JSON key plays a role such as "audio", "text" or "speaker",
            where its name does not tell, as for `from_manifest`.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`. Of a tar that is cut short or has a
            hole, it keeps the records before the damage, and counts the rest as one.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        executor: A `concurrent.futures.Executor` that indexes the tars, each as one task. By
            default this process does that.
        save_index: Whether to write each tar's index beside it. Later openings on any host then
            find the index, and need not read the tar to list it.
        encoding: The encoding of the members that hold text, such as "cp949".

    Examples:
        >>> corpus = al.from_tar("shards/train-{0..1}.tar")
        >>> len(corpus), corpus[0]["id"], corpus[0]["audio"].shape
        (6, 'm1-00', (22798,))
    """
    options = Options(
        columns=columns,
        on_error=on_error,
        channel=channel,
        executor=executor,
        save_index=save_index,
        encoding=encoding,
    )
    return open_tars(expand(path), options)


def recognises(candidate: Candidate) -> list[str]:
    return [candidate.path] if candidate.container == "tar" else []


def open_tars(shards: list[str], options: Options) -> Corpus:
    # Each task indexes a whole tar, and the options that it is sent need no executor or marks.
    executor, marks = options.executor, options.marks
    options = dataclasses.replace(options, executor=None, marks={})
    keys = {shard: ("tar", urls.absolute(shard), shard, options) for shard in shards}
    outdated: dict[str, DataError] = {}
    if options.save_index:
        if links := [shard for shard in shards if shard.startswith(("http://", "https://"))]:
            raise UsageError(
                f"No index can be saved beside {printable(links[0])}, since a web address can only "
                "be read. Name the tars by their bucket, as in s3://."
            )
        save = functools.partial(_save, options)
        list(map_tasks(save, list(map(urls.absolute, shards)), "Indexing tars", executor=executor))

    def at_hand(shard: str) -> Index | None:
        try:
            index = current_index(keys[shard])
            if index or not (saved := tar_index.saved_index(urls.absolute(shard), options)):
                return index
            return cached_index(keys[shard], lambda: saved)
        except DataError as error:
            outdated[shard] = error
            return None

    workers = PARALLEL_DOWNLOADS if urls.is_url(shards[0]) else 0
    found = map_tasks(at_hand, shards, "Opening tars", workers=workers)
    indexes = dict(zip(shards, found, strict=True))
    if outdated:
        warn(f"{len(outdated):,} saved index(es) cannot be used: {outdated[min(outdated)]}")
    if executor is not None:
        new = [shard for shard in shards if indexes[shard] is None]
        attempt, paths = functools.partial(_index_if_any, options), list(map(urls.absolute, new))
        results = map_tasks(attempt, paths, "Indexing tars", executor=executor)
        for shard, result in zip(new, results, strict=True):
            if result is not None:
                indexes[shard] = cached_index(keys[shard], lambda index=result: index)  # type: ignore[misc]
    lost: list[str] = []

    def open_one(shard: str) -> Index:
        try:
            return indexes[shard] or cached_index(keys[shard], lambda: _index(options, shard))
        except _LostTarError as error:
            lost.append(str(error))
            raise

    corpus = open_each(shards, open_one, marks)
    if not lost:
        return corpus
    dropped = Dropped(UNINDEXED, len(lost), len(corpus) + len(lost), tuple(lost))
    return Corpus(Selected(view_of(corpus), np.arange(len(corpus)), dropped))


class _LostTarError(EmptyListingError):
    """A tar is damaged before its first whole record, and bad records are to be dropped."""


def _index_if_any(options: Options, shard: str) -> Index | None:
    with contextlib.suppress(EmptyListingError):
        return _index(options, shard)
    return None


def _save(options: Options, shard: str) -> None:
    with contextlib.suppress(DataError):
        if tar_index.saved_index(shard, options):
            return
    if (index := _index_if_any(options, shard)) is not None:
        tar_index.save_index(index, shard, options)


def _members(options: Options, shard: str) -> tuple[File, list[tarfile.TarInfo], str | None]:
    """The tar, its members that have a suffix, and a message if it is damaged after them."""
    members: list[tarfile.TarInfo] = []
    try:
        for member in list_members(shard, file := open_tar(shard)):
            if _NAMED.search(member.name):
                members.append(member)
    except MissingFileError:
        raise
    except DataError as error:
        if options.on_error == "raise":
            drop = Option("on_error", "drop")
            raise DataError(error, " With ", drop, ", what cannot be read is left out.") from None
        if not members:
            raise _LostTarError(f"{error} All its records are left out.") from None
        return file, members, f"{error} Its records from there on are left out."
    return file, members, None


def _index(options: Options, shard: str) -> Index:
    inputs = Inputs()
    inputs.watch(shard)
    file, members, damage = _members(options, shard)
    suffixes = {_kind(member.name) for member in members}
    audio = {s for s in suffixes if f".{s}" in AUDIO_SUFFIXES}
    audio = audio or {s for s in suffixes if f".{s}" in VIDEO_SUFFIXES}
    read_kinds = {*audio, "npy", "json", *_TEXT_MEMBERS}
    known = [member for member in members if _kind(member.name) in read_kinds]
    split_name = _key_rule([member.name for member in known], audio, options)
    records = _records(known, split_name)
    doubtful = _may_be_damaged(records, members[-1]) if damage else [False] * len(records)
    pairs = zip(records, doubtful, strict=True)
    rows = (_row(*each, audio, file, doubt, options.encoding) for each, doubt in pairs)
    table = json_rows.tabulate_members(shard, filter(None, rows))
    if damage:
        if not table.members:
            raise _LostTarError(damage)
        table.faults.append(damage)
    if not table.members:
        raise EmptyListingError(f"{printable(shard)} holds no records with audio or .npy members.")
    table.guessed_roles, findings = DESCRIBING_ROLES, table.findings
    findings.layout, findings.roles["id"] = "WebDataset tars", "the members' names"
    others = sorted(suffixes - read_kinds)
    findings.unread += [f"the members that end with .{suffix}" for suffix in others]
    likely = [suffix for suffix in others if suffix in _MAY_BE_TRANSCRIPTS]
    if likely and "text" not in table.columns and "text" not in options.columns:
        findings.warn(f"The .{likely[0]} members of the tars may be transcripts, but are not read.")
    return index_table(shard, table, options, inputs, options.rule(urls.folder_of(shard)))


def _kind(name: str) -> str:
    return os.path.splitext(name)[1][1:].lower()


def _parts(name: str) -> tuple[str, str]:
    """A member's key and suffix by WebDataset's rule: the key ends at the base name's first dot."""
    folder, own = os.path.split(name)
    stem, _, suffix = own.partition(".")
    return os.path.join(folder, stem), suffix.lower()


def _key_rule(
    names: list[str], audio: set[str], options: Options
) -> Callable[[str], tuple[str, str]]:
    """Chooses how names split: `a.b.wav` may be field `b` of record `a`, or the record `a.b`."""
    stems = {os.path.splitext(name)[0] for name in names if _kind(name) in audio}
    fields = collections.Counter(_parts(stem)[1] for stem in stems)
    if not any(fields) or "audio" in options.columns:
        return _parts
    records = len({_parts(stem)[0] for stem in stems})

    def describes_a_record(name: str) -> bool:
        """Whether a member suggests dotted keys: a field's own text, or a rare field's JSON."""
        stem, kind = os.path.splitext(name)[0], _kind(name)
        if kind in (*audio, "npy") or stem not in stems or not (field := _parts(stem)[1]):
            return False
        is_rare = len(fields) > 1 and (fields[field] < records or records == 1)
        return kind in _TEXT_MEMBERS or is_rare

    # A real field occurs in most records, so rare suffixes must be parts of keys.
    is_dotted = records > 1 and 2 * max(fields.values()) <= records

    def with_dots(name: str) -> tuple[str, str]:
        key = os.path.splitext(name)[0]
        while key not in stems and "." in os.path.basename(key):
            key = os.path.splitext(key)[0]
        return key, name[len(key) + 1 :].lower()

    return with_dots if is_dotted or any(map(describes_a_record, names)) else _parts


def _records(
    members: list[tarfile.TarInfo], split_name: Callable[[str], tuple[str, str]]
) -> list[tuple[str, _Members]]:
    """Groups members by key, wherever they lie. A repeated name starts another record."""
    records = collections.defaultdict[tuple[str, int], _Members](dict)
    seen = collections.Counter[tuple[str, str]]()
    for member in members:
        key, suffix = split_name(member.name)
        records[key, seen[key, suffix]][suffix] = member
        seen[key, suffix] += 1
    return [(key, own) for (key, _), own in records.items()]


def _may_be_damaged(records: list[tuple[str, _Members]], last: tarfile.TarInfo) -> list[bool]:
    """Which records may be damaged: the `last` member's, and if interleaved, incomplete ones."""
    offsets = [member.offset for _, own in records for member in own.values()]
    most = 0 if offsets == sorted(offsets) else max(len(own) for _, own in records)
    return [len(own) < most or last in own.values() for _, own in records]


def _row(
    key: str, members: _Members, audio: set[str], file: File, may_be_damaged: bool, encoding: str
) -> dict[str, Any] | None:
    row: dict[str, Any] = {}
    for suffix, member in members.items():
        try:
            _add(row, suffix, member, file, audio, encoding)
        except UnicodeError:
            cause = f"its member {member.name!r} is not {encoding.upper()} text. Pass "
            row[REFUSAL] = Message(cause, Option("encoding"), ".").dump()
        except (ValueError, RecursionError) as error:
            row[REFUSAL] = f"its member {member.name!r} cannot be read: {printable(error)}"
    if not row:
        return None
    if may_be_damaged:
        row[REFUSAL] = "its tar is cut short or damaged, which may have taken a part of it."
    row.pop("id", None)
    return row | {FALLBACK_ID: key}


def _add(
    row: dict[str, Any],
    suffix: str,
    member: tarfile.TarInfo,
    file: File,
    audio: set[str],
    encoding: str,
) -> None:
    name, _, kind = suffix.rpartition(".")
    if not member.isreg() or member.issparse():
        raise ValueError("it is a link, or sparse")
    if kind in audio or kind == "npy":
        format, usual_name = ("audio", "audio") if kind in audio else ("npy", "features")
        name = name or usual_name
        if isinstance(row.get(name), Member):
            raise ValueError(f"the record has another {name!r}")
        row[name] = Member(format, file.path, member.offset_data, member.size)
        return
    if member.size > MAX_LINE_CHARACTERS:
        raise ValueError(f"it is past the limit of {MAX_LINE_CHARACTERS:,} bytes")
    data = file.peek(member.offset_data, member.size)
    text = data.decode(encoding).lstrip("\ufeff").strip(" \t\r\n")
    if "\0" in text:
        raise ValueError("it has NUL bytes, so it is binary or UTF-16, or the tar has a hole")
    if kind != "json":
        row[name or _TEXT_MEMBERS[kind]] = text
    elif isinstance(content := json_rows.decode(text), dict):
        row.update(content | row)
