"""A tree of audio or feature files, with the transcripts that lie beside them."""

import collections
import os
import re
from collections.abc import Iterator
from concurrent.futures import Executor

import pyarrow as pa

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import (
    DataError,
    UsageError,
    printable,
    require_choice,
    require_positive,
)
from agnostic_loader.formats.audio import AUDIO_SUFFIXES, UNDECODABLE_SUFFIXES, Channel
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs, Listing, OnError
from agnostic_loader.index.locate_arrays import locate_arrays
from agnostic_loader.index.locate_audio import Stated, add_audio, locate_audio
from agnostic_loader.messages import Option
from agnostic_loader.schema.strings import repeats
from agnostic_loader.sources.kaldi.directory import Use
from agnostic_loader.sources.several import Paths, open_each
from agnostic_loader.sources.suffixes import ARRAY_FORMATS, array_layout
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import unreadable
from agnostic_loader.storage.text import whole_text

_TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".normalized.txt")
_CHAPTER_SUFFIX = ".trans.txt"
_LISTING_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".transcription")


def from_folder(
    path: Paths,
    *,
    on_error: OnError = "raise",
    use: Use | None = None,
    channel: Channel = 0,
    frame_rate: float | None = None,
    executor: Executor | None = None,
) -> Corpus:
    """A corpus of the audio, `.npy` or HTK files under a folder, in the order of their paths.

        al.from_folder("LibriSpeech/train-clean-100")

    A record's id is its file's name without the suffix; where names repeat, its path below the
    folder. `text` comes from a `.txt` or `.lab` file of the same name, or from LibriSpeech's
    `.trans.txt` files, which also give `speaker`. The column `folder` is the file's folder.

    Args:
        on_error: "drop" leaves out, and counts, the records that cannot be indexed.
        use: "audio" or "features", for a folder that holds both.
        channel: of audio with several: a number from 0, "mean" or "all".
        frame_rate: feature rows a second; by default an HTK file's own, or 100.
        executor: scans the headers, in place of local threads.
    """
    require_choice("use", use, (None, "features", "audio"))
    if frame_rate is not None:
        require_positive("frame_rate", frame_rate)
    options = (on_error, use, channel, frame_rate)

    def open_one(folder: str) -> Index:
        if urls.is_url(folder):
            raise UsageError(f"A remote folder is not walked. List {folder!r} in a manifest.")
        key = ("folder", os.path.abspath(folder), folder, options)
        return cached_index(key, lambda: _index(folder, *options, executor))

    return open_each(path, open_one)


def _index(
    folder: str,
    on_error: OnError,
    use: Use | None,
    channel: Channel,
    frame_rate: float | None,
    executor: Executor | None,
) -> Index:
    inputs, top = Inputs(), os.path.abspath(folder)
    names = sorted(_walk(top, "", inputs, frozenset()))
    files = _data_files(folder, names, use)
    ids = pa.array(_ids(files), pa.large_string())
    listing = Listing(folder, ids, None, inputs, on_error, executor=executor)
    listing.columns["folder"] = pa.array(map(os.path.dirname, files), pa.large_string())
    _add_transcripts(listing, top, files, names)
    paths = pa.array([os.path.join(top, name) for name in files], pa.large_string())
    if layout := array_layout(files[0]):
        storage = locate_arrays(listing, layout, paths.dictionary_encode(), rate=frame_rate)
        listing.storages["features"] = storage
    else:
        add_audio(listing, locate_audio(listing, paths.dictionary_encode(), Stated(), channel))
    return listing.finish()


def _walk(top: str, below: str, inputs: Inputs, above: frozenset[str]) -> Iterator[str]:
    """Paths below `top`, following links but not their loops, and passing over hidden names."""
    folder = os.path.join(top, below)
    if (real := os.path.realpath(folder)) in above:
        return
    inputs.watch(folder)
    try:
        with os.scandir(folder) as scan:
            entries = [(entry.name, entry.is_dir()) for entry in scan if entry.name[0] != "."]
    except OSError as error:
        if isinstance(error, NotADirectoryError):
            raise DataError(f"{printable(top)} is not a folder.") from None
        raise unreadable(folder.rstrip("/"), error) from None
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(top, f"{below}{name}/", inputs, above | {real})
        else:
            yield below + name


def _data_files(folder: str, names: list[str], use: Use | None) -> list[str]:
    found: dict[str, list[str]] = collections.defaultdict(list)
    for name in names:
        suffix = os.path.splitext(name)[1].lower()
        # Audio that we cannot decode is listed too, so that it is refused and not overlooked.
        if suffix in AUDIO_SUFFIXES or suffix in UNDECODABLE_SUFFIXES:
            found["audio"].append(name)
        elif suffix in ARRAY_FORMATS:
            found["features"].append(name)
    if use is None and len(found) > 1:
        raise DataError(
            f"{printable(folder)} holds both audio ({found['audio'][0]!r}) and features "
            f"({found['features'][0]!r}). Choose with ",
            Option("use", "audio"),
            " or ",
            Option("use", "features"),
            ".",
        )
    if not (files := found[use or ("features" if "features" in found else "audio")]):
        raise DataError(
            f"{printable(folder)} holds no {use or 'audio, .npy or HTK'} files. "
            "Headerless files, and those of other names, are read by al.from_streams."
        )
    for name in files:
        if not name.isascii() and any("\udc80" <= character <= "\udcff" for character in name):
            raise DataError(f"{printable(folder)}: the name {name!r} is not UTF-8. Rename it.")
    return files


def _ids(files: list[str]) -> list[str]:
    stems = [os.path.splitext(name)[0] for name in files]
    for ids in ([os.path.basename(stem) for stem in stems], stems):
        if len(set(ids)) == len(ids):
            return ids
    return files


def _add_transcripts(listing: Listing, top: str, files: list[str], names: list[str]) -> None:
    by_chapter: dict[str, str] = {}
    for name in names:
        if name.endswith(_CHAPTER_SUFFIX):
            listing.inputs.watch(path := os.path.join(top, name))
            keys, values, numbers = read_keyed_lines(path)
            if len(again := repeats(keys)[0]):
                key, line = keys[again[0]].as_py(), numbers[again[0]]
                raise DataError(f"{printable(path)}:{line}: the id {key!r} stands twice. Keep one.")
            listed = (os.path.join(os.path.dirname(name), key) for key in keys.to_pylist())
            by_chapter.update(zip(listed, values.to_pylist(), strict=True))

    present = {name for name in names if name.lower().endswith(_TRANSCRIPT_SUFFIXES)}
    suffixes = [cased for suffix in _TRANSCRIPT_SUFFIXES for cased in (suffix, suffix.upper())]
    stems = [os.path.splitext(name)[0] for name in files]
    beside: dict[int, str] = {}
    for row, stem in enumerate(stems if present else []):
        found = next((stem + suffix for suffix in suffixes if stem + suffix in present), None)
        if found and stem not in by_chapter:
            beside[row] = os.path.join(top, found)
    if not beside and not by_chapter:
        if unread := [name for name in names if name.lower().endswith(_LISTING_SUFFIXES)]:
            listing.notes.append(f"no transcripts lie beside the files; {unread[0]!r} is not read")
        return

    listing.inputs.watch_sample(pa.array(beside.values(), pa.large_string()))
    texts = [by_chapter.get(stem) for stem in stems]
    for row, stem in enumerate(stems):
        try:
            if row in beside:
                texts[row] = whole_text(beside[row])
            elif texts[row] is None:
                raise DataError(
                    f"other files have a transcript, but {files[row]!r} has no {stem + '.txt'!r}, "
                    f"no .lab file and no line in a {_CHAPTER_SUFFIX} file."
                )
        except DataError as error:
            listing.fail(row, error)
    if any(name.lower().endswith(".phn") for name in names):
        # TIMIT's transcripts start with their first and last sample.
        texts = [text and re.sub(r"^\d+ \d+ ", "", text) for text in texts]
    listing.columns["text"] = pa.array(texts, pa.large_string())
    if not beside:
        speakers = [os.path.basename(stem).partition("-")[0] for stem in stems]
        listing.columns["speaker"] = pa.array(speakers, pa.large_string())
    if unused := len(by_chapter.keys() - set(stems)):
        listing.notes.append(f"{unused:,} line(s) of {_CHAPTER_SUFFIX} files have no audio file")
