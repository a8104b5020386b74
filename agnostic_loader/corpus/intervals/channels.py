"""The view that reads each record from the channel that its intervals name."""

import dataclasses

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.matching import Matched
from agnostic_loader.corpus.intervals.voices import on_sides
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.channels import SEVERAL, UNNAMED, number_in, unless_mono
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.schema.timelines import is_waveform


def on_channels(view: View, found: Matched, rows: Array, firsts: Array, stops: Array) -> View:
    """Record n of `view` has the intervals `rows[firsts[n]:stops[n]]`, of which there are some."""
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
    """Files give that channel, or the mean of several. A waveform that has all loses the others."""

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
        if (later := request.channels) is not None:  # A later step's single channel counts.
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
            records[name] = _OneChannel(records[name], channels)

    def provenance(self, request: Request) -> object:
        return self._channels[request.rows].tolist()


class _OneChannel(Mapper):
    def __init__(self, source: Operation, channels: Array) -> None:
        super().__init__(source, row_shape=(1, *source.row_shape[1:]))
        self._channels = channels

    def apply(self, values: Ragged, out: Ragged) -> None:
        channels = self._channels[out.spans.records].tolist()
        for source, target, channel in zip(values.arrays(), out.arrays(), channels, strict=True):
            target[:, 0] = source[:, channel]
