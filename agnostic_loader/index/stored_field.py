"""Where one field of every record lies on disk, and the operation that reads it."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, MissingFileError
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.operation import Missing, Operation, Reader
from agnostic_loader.execution.request import Execution, Request, Wanted
from agnostic_loader.formats.audio.channels import combined
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.base import Format, Place, Places
from agnostic_loader.formats.dense import Raw
from agnostic_loader.formats.htk import Htk
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.formats.lhotse_storage import LhotseStorage
from agnostic_loader.formats.lilcom import Lilcom
from agnostic_loader.formats.npy import Npy
from agnostic_loader.formats.shards import Shard, TarShard
from agnostic_loader.schema.dtypes import are_finite
from agnostic_loader.schema.long_columns import blockwise
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Field
from agnostic_loader.schema.strings import string_reader
from agnostic_loader.storage.files import File
from agnostic_loader.storage.remote.pieces import Piece, Range, Ranged, fetched, offers_ranges
from agnostic_loader.storage.versions import Versions

FORMATS: dict[str, Callable[..., Format]] = {
    "audio": Audio,
    "htk": Htk,
    "kaldi": Kaldi,
    "lhotse": LhotseStorage,
    "lilcom": Lilcom,
    "npy": Npy,
    "raw": Raw,
    "shard": Shard,
    "tar": TarShard,
}

NUMBERS = ("offset", "size", "rows", "part", "rate", "encoding", "start", "length", "least")
"""The first six are as in `Places`. `start` is the record's first stored row, which is not 0 for
a segment. `length` and `least` are the upper and lower bound of its length."""
TEXTS = ("key", "effects")
EXTRAS = (*TEXTS, "new_length", "new_rate")
"""Columns that only some fields have: the key of a `Place`, and the effects of `effects.py` with
the length and rate that they lead to. That length is -1 for a record without effects."""


@dataclasses.dataclass
class FieldLayout:
    """The properties of a field that all records share. It is stored as JSON."""

    format: str
    options: dict[str, Any]
    row_shape: tuple[int, ...] = ()
    dtype: str = "float32"
    unverified: bool = False
    """Whether audio lengths come from a manifest, with no header read."""
    fixed: bool = False
    """Whether all records have one shape, and so no length."""
    hint: str = ""
    """The advice for a missing file, as a dumped `Message`."""
    timeline: int = 0
    unpadded: tuple[str, float] | None = None
    """For a field with padding of its own: its `length_column`, and the rate of those lengths."""
    may_be_absent: bool = False
    """Whether a record with no rows lacks the field on purpose."""

    def open(self) -> Format:
        return FORMATS[self.format](**self.options)


class StoredField:
    def __init__(self, layout: FieldLayout, paths: pa.DictionaryArray, **numbers: Any) -> None:
        """Each of `numbers` is an array, or one value for all records."""
        self.layout, self.paths = layout, paths
        defaults = {"offset": 0, "size": -1, "part": -1, "rate": 0, "encoding": 0, "start": 0}
        numbers.setdefault("length", numbers["rows"])
        numbers.setdefault("least", numbers["length"])
        given = {**defaults, **numbers}
        self.numbers = {name: np.broadcast_to(given[name], len(paths)) for name in NUMBERS}
        self.extras = {
            name: values if name in TEXTS else np.broadcast_to(values, len(paths))
            for name, values in numbers.items()
            if name in EXTRAS
        }
        self._texts = {name: string_reader(numbers[name]) for name in TEXTS if name in numbers}
        self._exact = numbers["least"] is numbers["length"]
        self.is_estimated = layout.unverified or not self._exact
        """Whether some record's length is known only once it is read."""
        self.format, self._dtype = layout.open(), np.dtype(layout.dtype)
        self._row_shape = tuple(layout.row_shape)
        # The index sets these three, the first only if some of its files are remote.
        self.remote: RemoteReads | None = None
        self.versions, self.must_be_finite = Versions({}), False
        self._codes, files = paths.indices.to_numpy(), paths.dictionary
        self._path = string_reader(files.cast(pa.large_string()))

    def field(self, numbers: Mapping[str, Array]) -> Field:
        """The `Field` that describes these arrays. `numbers` are the index's numeric columns."""
        rates, least = self.rates, self.numbers["least"]
        rate = rates if rates[:1].all() else None
        lengths = self.numbers["length"]
        if (new := self.extras.get("new_length")) is not None:
            lengths, least = (
                blockwise(lambda new, old: np.where(new < 0, old, new), new, bound)
                for bound in (lengths, least)
            )
        if self.layout.fixed:
            return Field((lengths[0], *self._row_shape), self._dtype)
        field = Field(self._row_shape, self._dtype, lengths, None if self._exact else least, rate)
        if self.layout.unpadded:
            column, sample_rate = self.layout.unpadded
            field = field.padded_from(Field(lengths=numbers[column], rate=sample_rate), column)
        absent = lengths == 0 if self.layout.may_be_absent else None
        return dataclasses.replace(field, _timeline=self.layout.timeline, _absent=absent)

    @property
    def rates(self) -> Array:
        """Each record's rate, which effects may make differ from its file's."""
        return np.asarray(self.extras.get("new_rate", self.numbers["rate"]))

    def texts(self, name: str, rows: Array) -> list[str]:
        return [self._texts[name](row) or "" for row in rows.tolist()]

    def paths_of(self, rows: Array) -> list[str]:
        codes = self._codes[rows].tolist()
        files: dict[int, Any] = {code: self._path(code) for code in set(codes)}
        return [files[code] for code in codes]

    def places(self, rows: Array) -> Places:
        offset, size, count, part, rate, encoding = [self.numbers[n][rows] for n in NUMBERS[:6]]
        keys = self.texts("key", rows) if "key" in self.extras else None
        paths, shape = self.paths_of(rows), tuple(self.layout.row_shape)
        return Places(paths, offset, size, count, shape, part, rate, encoding, keys=keys)

    def versions_of(self, rows: Array) -> list[Versions]:
        return [self.versions] * len(rows)

    def require_unchanged(self, rows: Array, places: Places) -> None:
        if not (archives := places.archives()):
            return
        for versions, path in set(zip(self.versions_of(rows), places.paths, strict=True)):
            if path in archives:
                versions.check([path])

    def explain(self, need: str) -> str:
        """A line for `explain()`: `need`, which says how much is read, and any further costs."""
        notes = [f"from {self.layout.format} files: {need}"]
        if need.startswith("in part"):
            notes.append(self.format.partial_reads)
            if self.is_estimated and self.layout.format == "audio":
                notes.append("a short MP3 is decoded whole if a transform comes before the cut")
        if "effects" in self.extras:
            notes.append("its recorded changes of rate, speed and volume are then made")
        return "; ".join(filter(None, notes))


class StoredReader(Reader):
    """The start of a chain of operations: it reads the requested records from their files."""

    def __init__(self, stored: StoredField, request: Request) -> None:
        layout, numbers, rows = stored.layout, stored.numbers, request.rows
        super().__init__(request, numbers["length"][rows], tuple(layout.row_shape), layout.dtype)
        self.stored, self._starts = stored, numbers["start"][rows]
        self._file_rows: Array | None = None
        """The rows of each record's whole file, once its header has given them."""
        if stored.is_estimated:
            self.min_lengths = numbers["least"][rows]
        if layout.unverified:  # The file may be a little shorter or longer than is stated.
            to_end = numbers["rows"][rows] - self._starts
            tolerance = (LENGTH_TOLERANCE_SECONDS * numbers["rate"][rows]).astype(np.int64)
            self.min_lengths = np.maximum(0, np.minimum(self.lower, to_end - tolerance))

    @property
    def is_plain(self) -> bool:
        """Whether the index's numbers and local paths are all that reading these records takes."""
        stored, is_changed = self.stored, self._file_rows is not None
        return not (is_changed or stored.remote or stored.extras) and self.request.channels is None

    def with_header_lengths(self) -> Operation:
        stored, request = self.stored, self.request
        is_dry = request.execution.is_dry_run
        if self._file_rows is not None or not stored.layout.unverified or is_dry:
            return self
        assert isinstance(stored.format, Audio)
        places = stored.places(request.rows)
        ends_with_file = self.lengths >= places.rows - self._starts
        with self._reading(places, Spans.whole(self.lengths).shifted(self._starts)):
            rows, shortfalls, faults = stored.format.check_lengths(places)
        self._fail(np.arange(len(request)), faults)
        checked, to_end = copy.copy(self), rows - self._starts
        checked._file_rows, checked.lengths = rows, to_end.clip(0, self.lengths)
        checked.min_lengths = None
        if shortfalls.any():
            checked.min_lengths = (to_end - shortfalls).clip(0, checked.lengths)
        longer = (ends_with_file & (to_end - shortfalls > self.lengths)).nonzero()[0].tolist()
        request.execution.cut_files += [places.paths[record] for record in longer]
        return checked

    def read(self, out: Ragged) -> Missing:
        records = out.spans.records
        places = self.stored.places(self.request.rows[records])
        if self._file_rows is not None:
            places.rows = self._file_rows[records]
        if (named := self.request.channels) is not None and self.stored.layout.format == "audio":
            places.part = combined(places.part, named[records], places.paths)
        in_file = out.holding(out.spans.shifted(self._starts[records]))
        with self._reading(places, in_file.spans):
            short, faults, are_checked = self.stored.format.read_many(places, in_file)
        if self.stored.must_be_finite and not are_checked:
            arrays = out.arrays() if (suspects := out.not_finite()) else []
            for number in suspects:
                if number not in faults and not are_finite(arrays[number][: short.get(number)]):
                    faults[number] = DataError(f"{places.paths[number]!r} holds NaN or infinity.")
        self._fail(records, faults)
        return self._missing(out.spans, short, places.paths) if short else {}

    def expect(self, spans: Spans) -> None:
        remote, wanted = self.stored.remote, self.request.execution.wanted
        if remote and wanted is not None:
            places = self.stored.places(self.request.rows[spans.records])
            ranges = remote.ranges(places, spans.shifted(self._starts[spans.records]))
            require_unchanged = self.stored.versions.require_unchanged
            wanted += [Wanted(url, own, require_unchanged) for url, own in ranges.items()]

    @contextlib.contextmanager
    def _reading(self, places: Places, spans: Spans) -> Iterator[None]:
        places.named_engines = self.request.execution.named_engines
        if self.stored.remote:
            self.stored.remote.prepare(places, spans, self.request.execution)
        yield
        self.stored.require_unchanged(self.request.rows[spans.records], places)

    def _fail(self, records: Array, faults: dict[int, DataError]) -> None:
        for number, error in faults.items():
            hint = self.stored.layout.hint if isinstance(error, MissingFileError) else ""
            self.request.fail(records[number], DataError(Message(error, Message.load(hint))))

    def _missing(self, spans: Spans, found: dict[int, int], paths: list[str]) -> Missing:
        """The rows that short spans lack. A record fails if it is shorter than its lower bound."""
        missing = {}
        for number, rows in found.items():
            record, stop = spans.records.item(number), spans.stops.item(number)
            if (end := spans.starts.item(number) + rows) < min(stop, self.lower[record]):
                fault = f"{paths[number]!r} is shorter than it was. Open the corpus again."
                self.request.fail(record, DataError(fault))
            elif end < stop:
                missing[record] = stop - end
        return missing


class RemoteReads:
    """Reads one field's records out of remote archives: by ranges, or from whole copies."""

    def __init__(self, format: Format, versions: Versions) -> None:
        self._format, self._versions = format, versions

    def ranges(self, places: Places, spans: Spans) -> dict[str, list[Range]]:
        """The byte ranges that reading `spans` will need, by URL, for places that have ranges."""
        wanted = collections.defaultdict[str, list[Range]](list)
        reads = zip(places, spans.starts.tolist(), spans.stops.tolist(), strict=True)
        for place, start, stop in reads:
            if self._has_ranges(place):
                wanted[place.path] += self._format.byte_ranges(place, start, stop)
        return wanted

    def prepare(self, places: Places, spans: Spans, execution: Execution) -> None:
        """Gives `places` their files, if they are read by ranges. Raises if one has changed."""
        if execution.pieces is not None:
            places.files = self._files(self.ranges(places, spans), execution.pieces)
        # Checking first saves downloading a changed archive only to refuse it.
        self._versions.check(places.archives())

    def _has_ranges(self, place: Place) -> bool:
        return bool(place.offset and self._format.has_ranges and offers_ranges(place.path))

    def _files(
        self, wanted: dict[str, list[Range]], at_hand: dict[str, list[Piece]]
    ) -> dict[str, File]:
        """A `File` with the wanted ranges for each URL. Missing files are left for the read."""
        missing = {}
        for url, ranges in wanted.items():
            ranged = Ranged(url, at_hand[url]) if at_hand.get(url) else None
            if lacking := [each for each in ranges if not ranged or not ranged.held(*each)]:
                missing[url] = lacking
        new, files = fetched(missing), {}
        for url in wanted:
            if isinstance(pieces := new.get(url, []), DataError):
                continue
            if isinstance(pieces, LoaderError):
                raise pieces
            pieces = sorted([*at_hand.get(url, ()), *pieces], key=lambda p: (p.start, len(p.data)))
            for version in {piece.version for piece in pieces}:
                self._versions.require_unchanged(url, version)
            files[url] = File(url, pieces)
        return files
