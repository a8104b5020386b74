"""Kaldi data directories, scp files and archives."""

import dataclasses
import glob
import os
import re
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError, printable, require_choice
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.formats.kaldi import archives
from agnostic_loader.formats.kaldi.entries import (
    Entries,
    local_file,
    read_script,
    resolve,
    scan_archive,
)
from agnostic_loader.formats.kaldi.keyed_lines import KeyedLines, read_keyed_lines
from agnostic_loader.formats.kaldi.objects import Kind, guess_kind
from agnostic_loader.formats.kaldi.specifiers import Specifier, parse_specifier
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs, Listing, OnError
from agnostic_loader.index.locate_arrays import locate_arrays
from agnostic_loader.index.locate_audio import Stated, add_audio, locate_audio
from agnostic_loader.index.stored_field import FieldLayout
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE
from agnostic_loader.schema.strings import positions_in
from agnostic_loader.sources.containers.exports import finished_mark, is_export
from agnostic_loader.sources.kaldi.sidecars import DataDirectory, refuse_repeated_keys
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import Paths, expand, open_each
from agnostic_loader.storage import stores
from agnostic_loader.storage.files import File
from agnostic_loader.storage.paths import have_suffix
from agnostic_loader.tables.numbers import parse_numbers
from agnostic_loader.tables.options import Options

_SEVERAL_FILES = re.compile(r"(?i)\S+\.(wav|flac|sph|ogg|mp3)(\s+\S+\.\1)+$")


def from_kaldi(
    path: Paths,
    *,
    root: PathLike | None = None,
    rewrite: Mapping[str, PathLike] | None = None,
    allow_commands: bool = False,
    on_error: OnError = "raise",
    use: Literal["features", "audio"] | None = None,
    channel: Channel = 0,
    sample_rate: int | None = None,
    frame_rate: float | None = None,
    executor: Executor | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Opens a Kaldi data directory, an scp file, an archive or an rspecifier.

    Records have `features` (T, D) or `audio` (N,). Those of a data directory also have `text` and
    `speaker`, if it has the files for them.

    Args:
        path: One of those, or a list or glob of them, such as `"mfcc/raw.*.scp"`.
        root: The folder that relative paths start from. By default it is the working directory, as
            in Kaldi.
        rewrite: Prefixes to replace in the listed paths, such as `{"/old": "/new"}`, for data that
            has moved.
        allow_commands: Whether to run entries that are shell commands, which end with `|`. Allow
            that only for files that you trust.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        use: "features" reads a directory's `feats.scp`, and "audio" its `wav.scp`. By default the
            features are read if there are any.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        sample_rate: The audio's sample rate, in Hz. If it is given, the durations in `utt2dur` are
            trusted, so the files' headers need not be scanned.
        frame_rate: The features' frames a second. By default it follows from the directory's
            `frame_shift` file, and is otherwise 100.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.
        encoding: The encoding of the text files, such as "cp949" or "utf-16".

    Examples:
        >>> record = al.from_kaldi("data/train")[0]
        >>> record["id"], record["features"].shape, record["speaker"]
        ('m1-00', (140, 40), 'm1')
        >>> al.from_kaldi("data/train", use="audio")[0]["audio"].shape
        (22798,)
    """
    options = Options(
        root=root,
        rewrite=rewrite,
        allow_commands=allow_commands,
        on_error=on_error,
        use=use,
        channel=channel,
        sample_rate=sample_rate,
        frame_rate=frame_rate,
        executor=executor,
        encoding=encoding,
    )
    return open_kaldi(expand(path), options)


def recognises(candidate: Candidate) -> list[str]:
    is_found = candidate.named(r".*\.scp(\.gz)?") or candidate.container == "kaldi"
    return [candidate.path] if is_found else []


def open_kaldi(paths: list[str], options: Options) -> Corpus:
    require_choice("use", "codes" if options.as_codes else options.use, (None, "features", "audio"))
    options = dataclasses.replace(options, root=options.rule().root)
    return open_each(paths, lambda one: _open(one, options), options.marks, renames=False)


def _open(path: str, options: Options) -> View:
    if not os.path.isdir(path):
        specifier = parse_specifier(path)
        file = local_file(specifier, options.rule(), allow_commands=options.allow_commands)
        if specifier.permissive:
            options = dataclasses.replace(options, on_error="drop")
        key: tuple[object, ...] = ("kaldi table", file, specifier, options)
        return cached_index(key, lambda: _index_table(file, specifier, options))
    if is_export(path):
        finished_mark(path)
    directory = DataDirectory(path, Inputs(), options.encoding)
    if any(map(directory.find, ("feats.scp", "wav.scp"))):
        key = ("kaldi directory", os.path.abspath(path), path, options)
        return cached_index(key, lambda: _index_directory(path, options))
    if not glob.glob("*.scp", root_dir=path):
        raise DataError(f"{printable(path)} has no feats.scp, wav.scp or other scp file.")
    scripts = os.path.join(glob.escape(path), "*.scp")
    return view_of(open_each(expand(scripts), lambda one: _open(one, options), {}, renames=False))


def _index_table(file: str, specifier: Specifier, options: Options) -> Index:
    inputs = Inputs()
    inputs.watch(file)
    if specifier.is_script:
        entries = read_script(file, specifier.source, options.encoding)
    else:
        first = archives.first_object(File(file), specifier.offset)
        lenient = specifier._replace(permissive=options.on_error == "drop")
        entries = scan_archive(file, lenient, _content(file, first[1]) if first else "matrix")
    listing = _listing(entries.origin, entries.keys, entries.lines, inputs, options)
    paths = _resolve(listing, entries, options)
    if (kind := _first_content(listing, paths, entries.offsets)) is None:
        _add_audio(listing, entries, paths, Stated(rate=options.sample_rate or np.nan), options)
    else:
        rate = options.frame_rate or (DEFAULT_FRAME_RATE if kind == "matrix" else 0)
        _add_features(listing, entries, paths, kind, None, rate)
    listing.findings.layout = "a Kaldi scp file" if specifier.is_script else "a Kaldi archive"
    listing.findings.roles = {"id": "its keys", next(iter(listing.storages)): "its entries"}
    return listing.finish([f"the rest of the archive: {entries.damage}"] if entries.damage else [])


def _index_directory(path: str, options: Options) -> Index:
    inputs = Inputs()
    directory = DataDirectory(path, inputs, options.encoding)
    has_features = options.use == "features" or (directory.find("feats.scp") and not options.use)
    name = "feats.scp" if has_features else "wav.scp"
    if not (script := directory.find(name)):
        raise DataError(f"{printable(path)} has no {name}, which use={options.use!r} asks for.")
    entries = read_script(script, script, options.encoding)
    if not has_features and (segments := directory.find("segments")):
        listing, entries, stated = _read_segments(segments, entries, inputs, options)
    else:
        listing = _listing(script, entries.keys, entries.lines, inputs, options)
        stated = Stated(rate=options.sample_rate or np.nan, trust_rounded=True)
        if not has_features and options.sample_rate:
            seconds = directory.numbers(listing, "utt2dur")
            stated.seconds = np.nan if seconds is None else seconds
    directory.add_columns(listing)
    paths = _resolve(listing, entries, options)
    if has_features:
        frames = directory.numbers(listing, "utt2num_frames", whole=True)
        rate = options.frame_rate or directory.frame_rate()
        _add_features(listing, entries, paths, "matrix", frames, rate)
    else:
        if np.isnan(stated.channel).all():
            stated.channel = directory.channels(entries.keys)
        _add_audio(listing, entries, paths, stated, options)
    listing.findings.roles["features" if has_features else "audio"] = os.path.basename(script)
    directory.report(listing)
    if is_export(path) and (own_ids := directory.own_ids(listing)) is not None:
        listing.ids = own_ids
        return listing.finish(order=pc.sort_indices(own_ids).to_numpy().astype(np.int64))
    return listing.finish()


def _listing(origin: str, ids: pa.Array, lines: Array, inputs: Inputs, options: Options) -> Listing:
    rule, executor = options.rule(), options.executor
    return Listing(origin, ids, lines, inputs, options.on_error, executor=executor, rule=rule)


def _resolve(listing: Listing, entries: Entries, options: Options) -> pa.DictionaryArray:
    files = entries.files
    is_several = len(files) and _SEVERAL_FILES.match(files[0].as_py())
    if is_several and not stores.exists(options.rule().resolve(files[:1])[0].as_py()):
        raise DataError(
            f"{printable(entries.origin)} has several files on a line, one for each channel, as "
            f"in {files[0].as_py()!r}. Keep one column of them, or join them into one file each."
        )
    # Watch gzip files and files that commands name, since their cached output can go stale.
    streamed = files.filter(pc.or_(pc.ends_with(files, "|"), have_suffix(files, ".gz"))).unique()
    words = pc.utf8_trim(pc.ascii_split_whitespace(streamed).flatten(), "'\"<|")
    names = words.filter(pc.match_substring_regex(words, r"^[^-].*[./]")).unique()
    listing.inputs.watch_sample(options.rule().resolve(names))
    return resolve(files, options.rule(), listing.fail, allow_commands=options.allow_commands)


def _read_segments(
    path: str, recordings: Entries, inputs: Inputs, options: Options
) -> tuple[Listing, Entries, Stated]:
    ids, values, lines = read_keyed_lines(path, options.encoding)
    listing = _listing(path, ids, lines, inputs, options)
    words = pc.ascii_split_whitespace(values)
    counts = pc.list_value_length(words).to_numpy()
    listing.fail_where(
        (counts < 3) | (counts > 4),
        lambda row: (
            "a segment is an id, a recording, a start, an end and perhaps a channel, "
            f"but after the id stands {values[row].as_py()!r}."
        ),
    )
    padded = pc.list_slice(words, 0, 4, return_fixed_size_list=True)
    names, starts, ends, channels = (pc.list_element(padded, number) for number in range(4))
    end = parse_numbers(listing, "the end", ends, minimum=-1)
    stated = Stated(
        start=parse_numbers(listing, "the start", starts),
        end=np.where(end == -1, np.nan, end),
        channel=parse_numbers(listing, "the channel", channels, whole=True),
        rate=options.sample_rate or np.nan,
    )
    positions = positions_in(names, recordings.keys)
    listing.fail_where(
        positions < 0,
        lambda row: (
            f"its recording {names[row].as_py()!r} is not in {printable(recordings.origin)}."
        ),
    )
    if not len(recordings.keys):
        raise DataError(f"{printable(recordings.origin)} lists no recordings.")
    table = KeyedLines(recordings.keys, recordings.files, recordings.lines)
    refuse_repeated_keys(listing, recordings.origin, table, positions)
    listing.columns["recording"] = names
    listing.findings.roles |= dict.fromkeys(("offset", "end"), os.path.basename(path))
    return listing, recordings.take(np.maximum(positions, 0)), stated


def _content(path: str, offset: int) -> Kind | None:
    """The kind of array at `offset`, or None for audio."""
    file = File(path)
    if archives.holds_audio(file, offset):
        return None
    if not offset and not file.peek(0, 64).lstrip().startswith((b"\0B", b"[")):
        return None
    if (kind := guess_kind(file, offset)) not in ("matrix", "vector"):
        raise DataError(
            f"{file} holds integers or posteriors, not features. Add them to a corpus with "
            "join(field, table, kind='ints'), or read them with al.read_kaldi."
        )
    return kind


def _first_content(listing: Listing, paths: pa.Array, offsets: Array) -> Kind | None:
    for row in np.flatnonzero(~listing.failed).tolist():
        try:
            return _content(paths[row].as_py(), int(offsets[row]))
        except DataError as error:
            listing.fail(row, error)
    return "matrix"


def _add_features(
    listing: Listing,
    entries: Entries,
    paths: pa.Array,
    kind: Kind,
    frames: Array | None,
    rate: float,
) -> None:
    listing.storages["features"] = locate_arrays(
        listing,
        FieldLayout("kaldi", {"kind": kind}),
        paths,
        offset=entries.offsets,
        selections=entries.ranges,
        frames=frames,
        rate=rate,
    )


def _add_audio(
    listing: Listing, entries: Entries, paths: pa.Array, stated: Stated, options: Options
) -> None:
    listing.fail_where(
        pc.not_equal(entries.ranges, ""),
        lambda _: "a range in brackets applies to matrices; audio is cut by a segments file.",
    )
    offsets, sizes = entries.offsets.copy(), np.full(len(listing), -1)
    for row in np.flatnonzero((offsets > 0) & ~listing.failed).tolist():
        try:
            file = File(paths[row].as_py())
            offsets[row], sizes[row] = archives.audio_extent(file, int(offsets[row]))
        except DataError as error:
            listing.fail(row, error)
    storage = locate_audio(listing, paths, stated, options.channel, offset=offsets, size=sizes)
    add_audio(listing, storage)
