"""Parallel directories, each with one file for each record: the layout of speech synthesis."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.fitted import Repeated
from agnostic_loader.errors import (
    DataError,
    UsageError,
    printable,
    require_choice,
    require_fraction,
    require_int,
    require_positive,
)
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.headerless import AU_ENCODINGS
from agnostic_loader.formats.audio.kinds import HEADERLESS_SUFFIXES, SNDFILE_SUFFIXES
from agnostic_loader.formats.kaldi.keyed_lines import read_keyed_lines
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs, Listing, OnError
from agnostic_loader.index.locate_arrays import locate_arrays
from agnostic_loader.index.locate_audio import Stated, locate_audio
from agnostic_loader.index.stored_field import FieldLayout, StoredField
from agnostic_loader.schema.schema import rescale
from agnostic_loader.schema.strings import Strings
from agnostic_loader.schema.timelines import LOWEST_SAMPLE_RATE
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import unreadable
from agnostic_loader.storage.text import require_encoding, whole_text
from agnostic_loader.tables.suffixes import ARRAY_FORMATS
from agnostic_loader.tables.table import enclosed

_FORMATS = ("raw", "htk", "npy", "audio", "text", "kaldi")
_BY_SUFFIX = {
    **ARRAY_FORMATS,
    **dict.fromkeys(SNDFILE_SUFFIXES, "audio"),
    ".txt": "text",
    ".lab": "text",
    ".ark": "kaldi",
}


@dataclasses.dataclass(frozen=True)
class Stream:
    """Describes the files of one field, `<directory>/<id><suffix>`, for `from_streams` or `Writer`.

    Args:
        directory: The local folder that holds the files.
        suffix: What follows the id in each file's name, such as ".mgc" or ".wav".
        dim: The number of columns, D in (T, D). Raw files need it, and other arrays are checked
            against it.
        rate: The number of frames or samples a second. By default it is the rate that an audio or
            HTK file states, and otherwise 100.
        format: "raw", "htk", "npy", "audio" or "text", or for a `Writer` "kaldi". By default it
            follows from the suffix, and an unknown suffix means "raw".
        repeat: Whether each file holds a single row, such as a speaker vector, that is repeated on
            every frame.
        dtype: The type of the values in raw files, as NumPy spells it. The default is little-endian
            float32. A raw stream of signed integers in one column is audio, from -1 to 1, if it
            is named `audio`, or if it has no `dim`. It then needs `rate`.
        encoding: The encoding of text files, such as "cp949".

    Examples:
        >>> al.Stream("mgc", ".mgc", dim=60, rate=200).format, al.Stream("wav", ".wav").format
        ('raw', 'audio')
    """

    directory: PathLike
    suffix: str
    dim: int | None = None
    rate: float | None = None
    format: str | None = None
    repeat: bool = False
    dtype: str = "<f4"
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        suffix = f".{self.suffix}" if self.suffix[:1].isalnum() else self.suffix
        format = self.format or _BY_SUFFIX.get("." + suffix.rpartition(".")[2].lower(), "raw")
        format = "audio" if f".{format}" in SNDFILE_SUFFIXES else format
        require_choice("format", format, _FORMATS)
        require_encoding(self.encoding)
        if self.dim is not None:
            require_int("dim", self.dim)
        if self.rate is not None:
            require_positive("rate", self.rate)
        if np.dtype(self.dtype).kind not in "fiu":
            raise UsageError(f"dtype must be a type of numbers, such as '>f4', not {self.dtype!r}.")
        if urls.is_url(self.directory):
            raise UsageError(f"A stream's directory must be local, not {self.directory!r}.")
        directory = os.path.abspath(os.path.expanduser(self.directory))
        self.__dict__.update(directory=directory, suffix=suffix, format=format)


def from_streams(
    ids: Iterable[str] | PathLike | None = None,
    *,
    tolerance: float = 0.1,
    on_error: OnError = "raise",
    executor: Executor | None = None,
    **streams: Stream,
) -> Corpus:
    """Opens parallel folders that each hold one file for each record, as in speech synthesis.

    Each `Stream` becomes a field: (T, D) for arrays, and (N,) for audio. The streams of a record
    are cut to their common duration, in whole frames of the one with the lowest rate. A text stream
    becomes a column, and is not cut.

    Args:
        ids: The ids of the records: a list, a file with one id on each line, or a folder whose
            files are named by them. By default they come from the first stream's folder.
        tolerance: The fraction of the longest stream's duration by which the shortest may fall
            short. A record whose streams differ by more cannot be indexed.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        executor: A `concurrent.futures.Executor` that scans the files' headers for their lengths.
            By default local threads do that.
        **streams: A `Stream` for each field, under the field's name.

    Examples:
        >>> corpus = al.from_streams(mel=al.Stream("mel", ".npy"), audio=al.Stream("wav", ".wav"))
        >>> corpus[0]["mel"].shape, corpus[0]["audio"].shape
        ((140, 40), (22400,))
    """
    require_fraction("tolerance", tolerance)
    if not streams or not all(isinstance(stream, Stream) for stream in streams.values()):
        raise UsageError("from_streams takes one or more name=al.Stream(directory, suffix, ...).")
    for name, stream in streams.items():
        if name == "id":
            raise UsageError("A stream cannot be named 'id', which every record has already.")
        if stream.format == "kaldi":
            raise UsageError(f"The stream {name!r} is an archive; use from_kaldi() or join().")
        if _is_bare_audio(name, stream):
            if stream.rate is None:
                raise UsageError(f"The stream {name!r} is of bare samples, so it needs rate=.")
        elif stream.format == "raw" and stream.dim is None:
            raise UsageError(
                f"The stream {name!r} is of raw files, so it needs dim=. For audio of 16-bit "
                "samples, give dtype='<i2' and rate= instead."
            )
    listed = _list_ids(ids, next(iter(streams.values())))
    key = ("streams", Strings.of(listed).digest(), streams, tolerance, on_error)
    view: View = cached_index(key, lambda: _index(listed, streams, tolerance, on_error, executor))
    for name, stream in streams.items():
        if stream.repeat:
            if not view.schema.timed:
                raise UsageError(f"No stream varies in time, so {name!r} has no frames to go on.")
            view = Repeated(view, name, view.schema.primary)
    return Corpus(view)


def _is_bare_audio(name: str, stream: Stream) -> bool:
    if stream.format != "raw":
        return stream.format == "audio" and stream.suffix.lower() in HEADERLESS_SUFFIXES
    dtype = np.dtype(stream.dtype)
    if dtype.kind != "i" or dtype.str[1:] not in AU_ENCODINGS or stream.repeat:
        return False
    # A codec's tokens are integers too, but far fewer a second.
    has_such_a_rate = (stream.rate or 0) >= LOWEST_SAMPLE_RATE
    if stream.dim is None:
        return has_such_a_rate or stream.rate is None
    is_pcm = stream.suffix.lower() in HEADERLESS_SUFFIXES
    return stream.dim == 1 and name == "audio" and (has_such_a_rate or is_pcm)


def _list_ids(ids: Iterable[str] | PathLike | None, first: Stream) -> pa.Array:
    if ids is not None and not isinstance(ids, str | os.PathLike):
        return pa.array(map(str, ids), pa.large_string())
    path = os.path.expanduser(first.directory if ids is None else ids)
    if ids is not None and not os.path.isdir(path):
        keys, rest, lines = read_keyed_lines(path)
        if (row := pc.index(pc.not_equal(rest, ""), True).as_py()) >= 0:
            raise DataError(
                f"{printable(path)}:{lines[row]}: a line must hold one id, and no more."
            )
        return keys
    try:
        names = [name for name in os.listdir(path) if not name.startswith(".")]
    except OSError as error:
        raise unreadable(path, error) from None
    stems = [name.removesuffix(first.suffix) for name in names if name.endswith(first.suffix)]
    if not stems and ids is not None:
        stems = [os.path.splitext(name)[0] for name in names]
    return pa.array(sorted(set(stems)), pa.large_string())


def _index(
    ids: pa.Array,
    streams: Mapping[str, Stream],
    tolerance: float,
    on_error: OnError,
    executor: Executor | None,
) -> Index:
    origin = next(iter(streams.values())).directory
    listing = Listing(origin, ids, None, Inputs(), on_error, executor=executor)
    for name, stream in streams.items():
        paths = enclosed(f"{stream.directory}/", ids, stream.suffix).dictionary_encode()
        if stream.format == "text":
            listing.columns[name] = _read_texts(listing, paths, stream.encoding)
            listing.whole_only.append(name)
        elif stream.format == "audio" or _is_bare_audio(name, stream):
            dtype = np.dtype(stream.dtype).str if stream.format == "raw" else ""
            stated = Stated(rate=stream.rate or np.nan)
            storage = locate_audio(listing, paths, stated, 0, bare_dtype=dtype)
            listing.storages[name] = storage
            listing.columns.setdefault("sample_rate", storage.numbers["rate"])
        else:
            listing.storages[name] = _locate(listing, name, stream, paths)
    listing.findings.layout = "parallel streams"
    listing.findings.roles = {name: f"{s.directory}/*{s.suffix}" for name, s in streams.items()}
    timed = [name for name in listing.storages if not streams[name].repeat]
    if len(timed) > 1:
        _cut_to_common_duration(listing, timed, tolerance)
    return listing.finish()


def _read_texts(listing: Listing, paths: pa.DictionaryArray, encoding: str) -> pa.Array:
    listing.inputs.watch_all(paths.dictionary.to_pylist())
    texts: list[str | None] = [None] * len(listing)
    for row, path in enumerate(paths.to_pylist()):
        try:
            texts[row] = whole_text(path, encoding)
        except DataError as error:
            listing.fail(row, error)
    return pa.array(texts, pa.large_string())


def _locate(listing: Listing, name: str, stream: Stream, paths: pa.DictionaryArray) -> StoredField:
    is_raw = stream.format == "raw"
    options = {"dim": stream.dim, "dtype": np.dtype(stream.dtype).str} if is_raw else {}
    layout = FieldLayout(str(stream.format), options)
    storage = locate_arrays(listing, layout, paths, rate=0 if stream.repeat else stream.rate)
    layout, rows, rate = storage.layout, storage.numbers["rows"], storage.numbers["rate"]
    if not layout.row_shape and (stream.repeat or stream.dim):
        # A vector in a .npy file is one row if it is repeated, and else rows of `dim` values.
        width = stream.dim or int(np.median(rows)) or 1
        listing.fail_where(
            rows % width != 0, lambda _: f"its {name!r} is not rows of {width} values."
        )
        rows = rows // width
        layout = dataclasses.replace(layout, row_shape=(width,))
        storage = StoredField(layout, paths, rows=rows, rate=rate)
    elif stream.dim and layout.row_shape != (stream.dim,) and not listing.failed.all():
        raise DataError(
            f"The stream {name!r} has dim={stream.dim}, but the rows of "
            f"{paths[0].as_py()!r} have the shape {layout.row_shape}."
        )
    if stream.repeat:
        listing.fail_where(
            rows != 1,
            lambda row: f"its {name!r} has {rows[row]:,} rows, but repeat=True takes one.",
        )
    return storage


def _cut_to_common_duration(listing: Listing, names: list[str], tolerance: float) -> None:
    numbers = {name: listing.storages[name].numbers for name in names}
    rates = {name: np.where(listing.failed, 1, numbers[name]["rate"]) for name in names}
    coarse = functools.reduce(np.minimum, rates.values())
    rows = np.array([numbers[name]["length"] * coarse / rates[name] for name in names])
    # A partial frame counts as whole here, or short records would fail by a fraction of one.
    begun = np.ceil(rows - 1e-6)

    def disagreement(row: int) -> str:
        lengths = {name: numbers[name]["length"][row] for name in names}
        formatted = (
            f"{n!r} has {k:,} rows ({k / rates[n][row]:.3f} s)" for n, k in lengths.items()
        )
        return (
            f"its streams disagree by more than tolerance={tolerance:g}: {', '.join(formatted)}. "
            "Check each stream's dim= and rate=; a stream of one row needs repeat=True."
        )

    listing.fail_where(np.ptp(begun, axis=0) > tolerance * begun.max(axis=0) + 1e-9, disagreement)
    common = np.floor(rows.min(axis=0) + 1e-6)
    for name in names:
        storage = listing.storages[name]
        length = np.minimum(rescale(common, rates[name] / coarse), numbers[name]["length"])
        cut = {"length": length, "least": np.minimum(numbers[name]["least"], length)}
        listing.storages[name] = StoredField(storage.layout, storage.paths, **numbers[name] | cut)
