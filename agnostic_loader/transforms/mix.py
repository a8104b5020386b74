"""Several recordings sounding at once, with each one's track and activity as targets."""

import dataclasses
import itertools
import json
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics import forks
from agnostic_loader.basics.aliases import Array, Range
from agnostic_loader.basics.memo import memo
from agnostic_loader.dsp import mixing
from agnostic_loader.errors import UsageError, require_range
from agnostic_loader.execution.common import Placed
from agnostic_loader.execution.operation import Operation, Reader, run
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Need
from agnostic_loader.schema.parts import Parts, TimedParts, parts_at, parts_column, prefix_of
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE, Schema, rescale
from agnostic_loader.schema.strings import JsonValues
from agnostic_loader.schema.timelines import first_frames, is_waveform, whole_frames
from agnostic_loader.transforms.augment import decibel_range
from agnostic_loader.transforms.base import BuiltIn, Contract

_MOST_VALUES_HELD = 2**26


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Mix(BuiltIn):
    """Adds recordings on one timeline, such as a record's audio and that of a partner.

    The mixture replaces the first field and lasts until the last track ends. The other fields are
    removed. Nothing is clipped. The column `parts` gets each track's times, text and speaker.

    Args:
        *fields: The tracks, such as "audio" and "other_audio". They must have one rate.
        snr: By how many decibels the first track's mean power lies above each later one's: a
            number, or a range `(low, high)` to draw from. By default the levels stay as they are.
        offset: The second at which each later track starts: a number, or a range to draw from.
        sources: The name of a field (N, tracks) for the scaled and placed tracks, whose sum is the
            mixture.
        activity: The name of a field (T, tracks) at 100 frames a second, which is 1 where a track
            sounds. If a track has `parts`, as after `merge`, it is 1 only within those.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> pairs = speech.attach("other", speech, different="speaker")
        >>> record = pairs.map(al.Mix("audio", "other_audio", snr=(-5, 5), sources="sources"))[0]
        >>> bool((record["sources"].sum(axis=1) == record["audio"]).all()), len(record["parts"])
        (True, 2)
    """

    stored_order = "fields snr offset sources activity"

    fields: tuple[str, ...]
    snr: Range | None = None
    offset: Range = 0.0
    sources: str | None = None
    activity: str | None = None

    def __init__(
        self,
        *fields: str,
        snr: Range | None = None,
        offset: Range = 0.0,
        sources: str | None = None,
        activity: str | None = None,
    ) -> None:
        if not all(isinstance(name, str) for name in fields) or len({*fields}) < max(
            2, len(fields)
        ):
            raise UsageError(
                "Mix takes two or more different fields, as in Mix('audio', 'other_audio'), not "
                f"{fields}."
            )
        vars(self).update(fields=fields, snr=snr, offset=offset, sources=sources, activity=activity)
        decibel_range("snr", snr or 0)
        self._offsets()

    def _offsets(self) -> tuple[float, float]:
        return require_range("offset", self.offset, "seconds", 0, 86_400)

    def contract(self, schema: Schema) -> Contract:
        first, *others = self.fields
        tracks, rate = list(map(schema.varying, self.fields)), schema.single_rate(first)
        for name, track in zip(self.fields, tracks, strict=True):
            if not (track.dtype == np.float32 and is_waveform(track)):
                raise UsageError(
                    f"Mix takes audio, but {name!r} is {track}. Put it before the front end."
                )
            if (track.shape, schema.single_rate(name)) != (tracks[0].shape, rate):
                raise UsageError(
                    f"Mix takes audio of one rate and one number of channels, but {first!r} is "
                    f"{tracks[0]} and {name!r} is {track}. Resample the corpus and the pool alike."
                )
        if aligned := [name for name in schema.aligned_with(first) if name not in self.fields]:
            raise UsageError(
                f"Mix would make {first!r} longer than {aligned}, which are aligned with it. Use "
                "sources= and activity=, or a Copy after Mix."
            )
        low, high = (rescale(seconds, rate) for seconds in self._offsets())
        lower = _end([t.lower for t in tracks], [0] + [low] * len(others))
        upper = _end([t.upper for t in tracks], [0] + [high] * len(others))
        mixture = tracks[0].between(lower, upper)

        timed = [parts_column(schema, name) for name in self.fields]
        declared = schema.without(*others, *filter(None, timed)).with_field(first, mixture)
        unknown = JsonValues.of([json.dumps([])]).take(np.broadcast_to(0, len(schema)))
        if (prefix := prefix_of(schema, first)) is not None:
            declared = declared.with_column(
                f"{prefix}parts", TimedParts(unknown.fetch, len(schema)), "values"
            )
        if self.sources:
            declared.require_unused(self.sources)
            shape = len(tracks), *mixture.shape
            declared = declared.with_field(self.sources, dataclasses.replace(mixture, shape=shape))
        if self.activity:
            declared.require_unused(self.activity, f"{self.activity}_speakers")
            frames = mixture.resized(
                lambda n: whole_frames(n, DEFAULT_FRAME_RATE / rate),
                shape=(len(tracks),),
                rate=DEFAULT_FRAME_RATE,
            )
            declared = declared.with_field(self.activity, frames)
            declared = declared.with_column(f"{self.activity}_speakers", unknown, "values")
        whole = "" if self.snr is None else "measures each track's power"
        needs = [
            Need(into, name, whole)
            for into in filter(None, [first, self.sources])
            for name in self.fields
        ]
        return Contract(
            declared,
            [*needs, *([Need(self.activity, None)] if self.activity else [])],
            draws=low < high or (self.snr is not None and bool(np.ptp(self.snr))),
            moved=[first],
            composes=True,
            needs_columns=bool(self.activity and any(timed)),
        )

    def prepare(self, records: Records) -> None:
        request, schema, first = records.request, records.schema, self.fields[0]
        rate, (offsets, decibels) = schema.fields[first].rate, self._drawn(records)
        owners, starts = np.arange(len(request)), rescale(offsets, rate)
        tracks = [
            Placed(records[name], owners, own)
            for name, own in zip(self.fields, starts, strict=True)
        ]
        lengths = _end([track.operation.lengths for track in tracks], starts)
        keys = records.memo_keys(request) if request.are_for_pieces else None
        scaled = _Tracks(tracks, decibels, keys, readers=2 if self.sources else 1)
        parts = [self._parts(records, *pair) for pair in zip(self.fields, tracks, strict=True)]
        speakers = [self._column(records, name, "speaker") for name in self.fields]

        records.remove(
            *self.fields[1:], *filter(None, (parts_column(schema, n) for n in self.fields))
        )
        records[first] = _Laid(scaled, lengths, is_apart=False)
        if self.sources:
            records[self.sources] = _Laid(scaled, lengths, is_apart=True)
        if self.activity:
            frames = whole_frames(lengths, DEFAULT_FRAME_RATE / rate)
            records[self.activity] = _Activity(tracks, parts, frames, rate)
            records.set_column(f"{self.activity}_speakers", map(list, zip(*speakers, strict=True)))
        if records.columns and (prefix := prefix_of(schema, first)) is not None:
            joined = (
                sorted(itertools.chain(*own), key=lambda part: part["start"])
                for own in zip(*parts, strict=True)
            )
            records.set_column(f"{prefix}parts", joined)

    def _drawn(self, records: Records) -> tuple[Array, Array | None]:
        """(tracks, records): each track's offset in seconds, and its level below the first."""
        ranges = self._offsets(), decibel_range("snr", self.snr or 0)
        found = np.zeros((2, len(self.fields), len(records.request)))
        draws = records.draws() if any(low < high for low, high in ranges) else None
        for track in range(1, len(self.fields)):
            for own, (low, high) in zip(found, ranges, strict=True):
                own[track] = draws.uniform(low, high) if draws else low
        return found[0], None if self.snr is None else found[1]

    def _column(self, records: Records, field: str, name: str) -> list[Any]:
        """Each record's value for that track, if columns are wanted."""
        name = f"{prefix_of(records.schema, field)}{name}"
        return [record.get(name) for record in records.columns]

    def _parts(self, records: Records, field: str, track: Placed) -> list[Parts]:
        """Each record's parts of that track, if columns are wanted. An empty track has none."""
        if not records.columns:
            return []
        rate, has_own = records.schema.fields[field].rate, parts_column(records.schema, field)
        starts, seconds = (track.offsets / rate).tolist(), (track.operation.lengths / rate).tolist()
        own, *said = (self._column(records, field, name) for name in ("parts", "text", "speaker"))
        given = zip(starts, seconds, own if has_own else [None] * len(own), *said, strict=True)
        return [parts_at(*each) if each[1] else [] for each in given]


def _end(lengths: Sequence[Array], offsets: Any) -> Array:
    """Where the last track ends. An empty one has no offset."""
    ends = [(own + offset) * (own > 0) for own, offset in zip(lengths, offsets, strict=True)]
    end: Array = np.max(ends, axis=0)
    return end


@dataclasses.dataclass(eq=False)
class _Pieces:
    """What has been read of some records' tracks, as `lay_tracks` takes it."""

    samples: tuple[Array, ...]
    places: Array
    gains: Array


class _Tracks:
    """Reads and measures the tracks, once for both the mixture and the sources."""

    def __init__(
        self,
        tracks: list[Placed],
        decibels: Array | None,
        keys: Sequence[Hashable] | None,
        readers: int,
    ) -> None:
        """With `keys`, the records are pieces, which share the gains of their whole mixture."""
        self.tracks, self._decibels, self._keys = tracks, decibels, keys
        self._room = _MOST_VALUES_HELD if readers > 1 else 0
        self._held: dict[tuple[int, int, int], tuple[_Pieces, int]] = {}
        self.form: Any = mixing
        if (first := tracks[0].operation).request.execution.is_compiled and not first.row_shape:
            with forks.postponed:
                from agnostic_loader.dsp import compiled

            self.form = compiled

    def needs(self, spans: Spans) -> Spans:
        """Which rows are read depends on the record alone, since resampled rows round together."""
        return spans if self._decibels is None or self._keys else _whole(spans.records)

    def read(self, spans: Spans) -> list[tuple[_Pieces, int]]:
        """For each span, the pieces that hold it, and its place among them."""
        needed = self.needs(spans)
        keys = list(
            zip(needed.records.tolist(), needed.starts.tolist(), needed.stops.tolist(), strict=True)
        )
        new = {key: number for number, key in enumerate(keys) if key not in self._held}
        found = {key: self._held.pop(key) for key in keys if key in self._held}
        if new:
            pieces = self._pieces(needed := needed[np.array(list(new.values()))])
            if self._decibels is not None:
                known = [self._known_gains(n) for n in needed.records.tolist() if self._keys]
                pieces.gains[...] = known or self._gains(needed.records, pieces)
            found |= (fresh := {key: (pieces, number) for number, key in enumerate(new)})
            if (size := sum(map(len, pieces.samples))) <= self._room:
                self._held, self._room = self._held | fresh, self._room - size
        return [found[key] for key in keys]

    def _pieces(self, spans: Spans) -> _Pieces:
        shape, samples = (len(spans.records), len(self.tracks)), []
        places = np.zeros((*shape, 3), np.int64)
        for number, track in enumerate(self.tracks):
            own, of_spans, rows = track.within(spans)
            flat = np.empty(0, np.float32)
            if len(of_spans):
                run(track.operation, values := track.operation.scratch(own))
                flat, bounds = values.flat()
                places[of_spans, number] = np.stack([*bounds, spans.starts[of_spans] + rows], 1)
            samples.append(flat)
        return _Pieces(tuple(samples), places, np.ones(shape, np.float32))

    def _gains(self, records: Array, whole: _Pieces) -> Array:
        """A track keeps its level if it is silent, or if the first is."""
        assert self._decibels is not None
        bounds = whole.places[..., :2].transpose(1, 2, 0).copy()
        energies = list(map(self.form.energies, whole.samples, bounds))
        powers = energies / (bounds[:, 1] - bounds[:, 0]).clip(1)
        # NumPy's own power may round by the value's place in the array.
        ratios = [[10 ** (db / 10) for db in own] for own in self._decibels[:, records].tolist()]
        return np.where((powers > 0) & (powers[0] > 0), np.sqrt(powers[0] / powers / ratios), 1).T

    def _known_gains(self, record: int) -> Array:
        assert self._keys
        if (gains := memo.get(self._keys[record])) is None:
            gains = self._gains(records := np.array([record]), self._pieces(_whole(records)))[0]
            request = self.tracks[0].operation.request
            if request.positions[record] not in request.execution.faults:
                memo.keep(self._keys[record], gains, gains.nbytes)
        known: Array = gains
        return known


def _whole(records: Array) -> Spans:
    return Spans(records, np.zeros_like(records), np.full_like(records, 2**62))


class _Laid(Reader):
    """The mixture, or with `is_apart` its sources."""

    computes = True

    def __init__(self, tracks: _Tracks, lengths: Array, *, is_apart: bool) -> None:
        first = tracks.tracks[0].operation
        count, self._tracks = len(tracks.tracks) if is_apart else 1, tracks
        self._shape = count, math.prod(first.row_shape)
        row_shape = (count, *first.row_shape) if is_apart else first.row_shape
        super().__init__(first.request, lengths, row_shape, np.float32)

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        needed = self._tracks.needs(spans)
        return [(track.operation, track.within(needed)[0]) for track in self._tracks.tracks]

    def read(self, out: Ragged) -> None:
        (values, bounds), done = out.flat(), 0
        with np.errstate(all="ignore"):  # The samples of a record that has failed are undefined.
            # Records that were read together are laid in one call, which hands the GIL over once.
            for pieces, group in itertools.groupby(self._tracks.read(out.spans), lambda at: at[0]):
                rows = [row for _, row in group]
                own, places = slice(done, done := done + len(rows)), pieces.places[rows]
                places[..., 2] -= out.spans.starts[own, None]
                given = pieces.samples, places, pieces.gains[rows]
                self._tracks.form.lay_tracks(*given, values, bounds[:, own].copy(), self._shape)


class _Activity(Reader):
    def __init__(
        self, tracks: list[Placed], parts: list[list[Parts]], frames: Array, rate: float
    ) -> None:
        super().__init__(tracks[0].operation.request, frames, (len(tracks),), np.float32)
        self._tracks, self._parts, self._rate = tracks, parts, rate

    def read(self, out: Ragged) -> None:
        given = out.spans.records.tolist(), out.spans.starts.tolist(), out.arrays()
        for record, start, target in zip(*given, strict=True):
            target[...] = 0
            for number in range(len(self._tracks)):
                frames = first_frames(self._times(number, record), DEFAULT_FRAME_RATE) - start
                for first, stop in frames.clip(0).tolist():
                    target[first:stop, number] = 1

    def _times(self, number: int, record: int) -> Array:
        if parts := self._parts[number]:
            return np.array([(part["start"], part["end"]) for part in parts[record]])
        operation, _, offsets = self._tracks[number]
        times: Array = (offsets[record] + np.array([[0, operation.lengths[record]]])) / self._rate
        return times
