"""The views that read each record from the channel that its intervals belong to.

Where no file names a speaker's side of a call, each record carries a stretch in which its speaker
talks alone. No audio is read here: the reader compares the channels' levels in that stretch.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import Matched
from agnostic_loader.corpus.pieces import Pieces
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.channels import SEVERAL, UNNAMED, Solo, number_in, unless_mono
from agnostic_loader.formats.intervals.table import Intervals
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.schema.timelines import is_waveform

_SHORTEST_SOLO_SECONDS, _LONGEST_SOLO_SECONDS = 0.1, 5
_PAUSES = "sil sp pau silence <sil> <eps> [sil] <p:> h# # _ -".split()


def on_channels(view: View, found: Matched, rows: Array, firsts: Array, stops: Array) -> View:
    """Reads record n from the channel of its intervals, `rows[firsts[n]:stops[n]]` (not empty)."""
    intervals = found.intervals
    own = intervals.channels[rows]
    if intervals.is_mixed and view.structure.channel_options == {"mean"}:
        return view
    if (own == UNNAMED).all():
        return on_sides(view, found, rows, firsts, stops)
    changes = np.append(0, np.cumsum(own[1:] != own[:-1]))
    channels = np.where(changes[firsts] == changes[stops - 1], own[firsts], SEVERAL)
    return _OnChannels(view, channels, may_be_mono=not intervals.needs_channels)


class _OnChannels(View):
    """Reads each record's channel, or the mean of several. Multi-channel fields keep that one."""

    summary = "take the channel that the intervals name"

    def __init__(self, parent: View, channels: Array, may_be_mono: bool) -> None:
        super().__init__(parent)
        self._channels = channels
        self._parts = np.where(may_be_mono & (channels >= 0), unless_mono(channels), channels)
        self._picked = [
            name
            for name, field in parent.schema.aligned_with(parent.schema.primary).items()
            if is_waveform(field) and field.shape[:1] > (1,) and (channels >= 0).all()
        ]
        for name in self._picked:
            count, *rest = (field := parent.schema.fields[name]).shape
            parent.schema.refuse(
                channels >= count,
                lambda row, count=count: (  # type: ignore[misc]
                    f"its intervals are on channel {channels[row]}, numbered from 0, but it has "
                    f"{count} channels"
                ),
                "Check that the annotation is of this audio.",
            )
            self.schema = self.schema.with_field(name, dataclasses.replace(field, shape=(1, *rest)))
        note = (
            "of several channels, the one that the intervals name is used, or the mean of several"
        )
        self.report = self.report.adding(note=note)
        self.structure = dataclasses.replace(self.structure, channel_options=frozenset())

    def parent_request(self, request: Request) -> Request:
        parts = self._parts[request.rows]
        if (later := request.channels) is not None:  # A later step's single channel takes priority.
            own, other = self._channels[request.rows], number_in(later)
            for row in request.rows[(own >= 0) & (other >= 0) & (own != other)].tolist():
                raise UsageError(
                    f"{self.schema.where(row)} is read from channel {self._channels[row]}, "
                    "numbered from 0, but a later join() or segment() names another. To use "
                    "intervals without their channel's audio, pass dict(al.read_intervals(...))."
                )
            parts = np.where((other < 0) & (parts != UNNAMED), parts, later)
        return dataclasses.replace(request, channels=parts)

    def prepare(self, records: Records) -> None:
        for name in self._picked:
            channels = self._channels[records.request.rows]
            records[name] = OneChannel(records[name], channels)

    def provenance(self, request: Request) -> object:
        return self._channels[request.rows].tolist()


class OneChannel(Mapper):
    def __init__(self, source: Operation, channels: Array) -> None:
        super().__init__(source, row_shape=(1, *source.row_shape[1:]))
        self.channels = channels

    def apply(self, values: Ragged, out: Ragged) -> None:
        channels = self.channels[out.spans.records].tolist()
        for source, target, channel in zip(values.arrays(), out.arrays(), channels, strict=True):
            target[:, 0] = source[:, channel]


def on_sides(view: View, found: Matched, rows: Array, firsts: Array, stops: Array) -> View:
    """As `on_channels`, for intervals that name no channel. The reader finds it by level."""
    intervals = found.intervals
    if not (len(firsts) and intervals.are_from_files and 0 in view.structure.channel_options):
        return view
    if not isinstance(view, Pieces) and any(isinstance(each, _OnSides) for each in view.chain()):
        return view  # A join covers whole recordings, so an earlier step's choice is better.
    lengths = np.zeros(len(intervals))
    lengths[found.recordings] = found.lengths
    lengths = lengths[intervals.owners[rows[firsts]]]
    if not intervals.voices:  # These formats could name a channel, so only silence changes it.
        if not len(intervals.texts.values):
            return view
        starts, ends = intervals.starts[rows[firsts]], intervals.ends[rows[stops - 1]]
        return _OnSides(view, Solo.packed(starts, ends, lengths, is_whole_record=True, is_mixed=0))
    voices = _voices(intervals)
    starts, ends = (times[voices[rows[firsts]]] for times in _solos(intervals, voices))
    margins = (ends - starts - _LONGEST_SOLO_SECONDS).clip(0) / 2
    changes = np.append(0, np.cumsum(np.diff(voices[rows]) != 0))
    is_mixed = changes[firsts] != changes[stops - 1]
    middle = starts + margins, ends - margins
    return _OnSides(view, Solo.packed(*middle, lengths, is_whole_record=False, is_mixed=is_mixed))


def _voices(intervals: Intervals) -> Array:
    """A voice number for each interval, shared by those of one speaker in one recording."""
    codes = intervals.speakers.codes
    keys = intervals.owners.astype(np.int64) * (len(intervals.speakers.values) + 1) + codes + 1
    if intervals.voices == "cues":
        keys = np.where(codes < 0, -1 - np.arange(len(keys)), keys)
    return np.unique(keys, return_inverse=True)[1]


def _solos(intervals: Intervals, voices: Array) -> tuple[Array, Array]:
    """The start and end of each voice's longest stretch alone, or else of its longest interval."""
    labels = pc.utf8_lower(intervals.texts.values)
    is_pause = np.append(np.asarray(pc.is_in(labels, pa.array(_PAUSES, labels.type))), False)
    rows = np.flatnonzero(~is_pause[intervals.texts.codes])
    times = np.append(intervals.starts[rows], intervals.ends[rows])
    both, steps = np.tile(rows, 2), np.repeat([1, -1], len(rows))
    order = np.lexsort((times, intervals.owners[both]))
    # Where one interval is open, the sum of the rows that are open is its row.
    alone = np.flatnonzero(steps[order].cumsum() == 1)
    talkers = voices[np.append((both * steps)[order].cumsum()[alone], rows)]
    starts = np.append(times[order][alone], intervals.starts[rows])
    ends = np.append(times[order][alone + 1], intervals.ends[rows])
    is_alone = (np.arange(len(talkers)) < len(alone)) & (ends - starts >= _SHORTEST_SOLO_SECONDS)
    ranked = np.lexsort((ends - starts, is_alone))[::-1]
    heard, best = np.unique(talkers[ranked], return_index=True)
    solos = np.zeros((2, voices.max() + 1))
    solos[:, heard] = starts[ranked[best]], ends[ranked[best]]
    return solos[0], solos[1]


class _OnSides(View):
    def __init__(self, parent: View, parts: Array) -> None:
        super().__init__(parent)
        self._parts = parts

    def parent_request(self, request: Request) -> Request:
        parts = self._parts[request.rows]
        if (later := request.channels) is not None:
            # A later step about all speakers does not undo the choice of one.
            parts = np.where((later == UNNAMED) | Solo.are_mixed(later), parts, later)
        return dataclasses.replace(request, channels=parts)

    def provenance(self, request: Request) -> object:
        return self._parts[request.rows].tolist()
