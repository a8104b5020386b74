"""The packets of a file that FFmpeg decodes, from any sample on, without reading all before it.

Each of the three ways yields packets that cover `start` to `stop`, with the sample at which each
starts, or with None if only decoding can tell. Indexing finds out which way suits a file.
"""

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio import mp4
from agnostic_loader.formats.audio.extent import Extent, as_source

Packets = Generator[tuple[int | None, Any], None, None]

_PACKETS_AT_ONCE = 1024
# A Matroska cluster's id and size, and then its timestamp or checksum.
_CLUSTER = re.compile(rb"(?s)\x1f\x43\xb6\x75.{1,8}?(?:\xe7[\x81-\x88]|\xbf\x84)")
_BYTES_SEARCHED = 2**16


class Track(NamedTuple):
    """What the start of a sound track says of all of it.

    The first frame may be trimmed. So packets are counted from that of the second, the anchor.
    """

    format: str
    codec: str
    profile: str | None
    extradata: bytes | None
    rate: int
    channels: int
    step: int
    """The samples in the anchor. Most codecs have as many in every packet."""
    anchor_number: int
    anchor_sample: int
    anchor_time: int | None
    samples_a_tick: float

    def by_number(self, number: int) -> int:
        return self.anchor_sample + (number - self.anchor_number) * self.step

    def number_at(self, sample: int) -> int:
        return max(0, self.anchor_number + (sample - self.anchor_sample) // self.step)

    def by_time(self, time: int | None) -> int:
        """The first sample of the packet with this timestamp, which may be rounded."""
        if time is None or self.anchor_time is None:
            return -1
        steps = round((time - self.anchor_time) * self.samples_a_tick / self.step)
        return self.anchor_sample + steps * self.step


@contextlib.contextmanager
def container_of(extent: Extent, format: str, share: float) -> Iterator[Any]:
    """Opens a file that has sound, of which about `share` will be read."""
    av = import_extra("av", "ffmpeg")
    # Before release 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
    options = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with as_source(extent, share) as source:
        file = f"/dev/fd/{source}" if isinstance(source, int) else source
        with av.open(file, "r", format=format, **options) as container:
            if not container.streams.audio:
                raise DataError(f"{extent} has no sound track.")
            yield container


def by_time(extent: Extent, track: Track, start: int, stop: int, share: float) -> Packets:
    """FFmpeg's own seek, for a file with exact timestamps and an index of them."""
    with container_of(extent, track.format, share) as container:
        stream, before = container.streams.audio[0], start - track.anchor_sample
        packets = container.demux(stream)
        while before > 0:
            time = (track.anchor_time or 0) + int(before / track.samples_a_tick)
            container.seek(time, stream=stream)
            found = list(itertools.islice(packets := container.demux(stream), 1))
            if found and found[0].size and track.by_time(found[0].pts) <= start:
                packets = itertools.chain(found, packets)
                break
            if before == 1:
                raise DataError(f"{extent} has a damaged index, so it cannot be read in part.")
            before = max(1, before - 10 * track.rate)
        for packet in packets:  # The last is empty, and flushes the decoder.
            yield track.by_time(packet.pts) if packet.size else None, packet


def by_mp4_tables(extent: Extent, track: Track, start: int, stop: int) -> Packets:
    """For equally long packets, which are read without FFmpeg."""
    av, end = import_extra("av", "ffmpeg"), track.number_at(stop - 1) + 1
    for first in range(track.number_at(start), end, _PACKETS_AT_ONCE):
        offsets, sizes = mp4.locate(extent, first, min(end, first + _PACKETS_AT_ONCE))
        ends = offsets + sizes
        gaps = (np.flatnonzero(offsets[1:] != ends[:-1]) + 1).tolist()
        for low, high in itertools.pairwise([0, *gaps, len(offsets)]):
            content, at = extent.peek(offsets.item(low), sizes[low:high].sum().item()), 0
            for number, size in enumerate(sizes[low:high].tolist(), first + low):
                packet = av.Packet(size)  # This adds the padding that decoders read into.
                packet.update(content[at : (at := at + size)].ljust(size))
                yield track.by_number(number), packet


def by_marks(extent: Extent, format: str, marks: Array, start: int, stop: int) -> Packets:
    """For bare AAC and for Matroska. FFmpeg gets the file's header, and the bytes from a mark.

    A decoder may give fewer samples at first, so only the next mark's position holds for it.
    """
    low, high = marks[:, 0].searchsorted([start, stop], "right").tolist()
    end = marks.item(high + 1, 1) if high + 1 < len(marks) else extent.size
    if low < 2:
        yield from from_the_beginning(extent.part(0, end), format, 1)
        return
    _, first, resumed = marks[low - 2].tolist()
    header = marks.item(0, 2) if format == "matroska" else 0
    excerpt, shift = (
        extent.part(resumed, end).with_start(extent.peek(0, header), 0),
        header - resumed,
    )
    positions = {at + shift: sample for sample, at, _ in marks[low - 1 : high].tolist()}
    with container_of(excerpt, format, 1) as container:
        packets = container.demux(audio=0)
        for packet in itertools.dropwhile(lambda packet: packet.pos != first + shift, packets):
            yield positions.pop(packet.pos, None), packet


def from_the_beginning(extent: Extent, format: str, share: float) -> Packets:
    with container_of(extent, format, share) as container:
        for number, packet in enumerate(container.demux(audio=0)):
            yield None if number else 0, packet


def marks_of(extent: Extent, format: str, packets: list[tuple[int, int]]) -> Array:
    """To some packets' first samples and offsets, adds where a demuxer can start before each."""
    marks, previous, resumed = [], 0, 0
    for sample, at in packets:
        resumed = (_cluster(extent, previous, at) or resumed) if format == "matroska" else at
        marks.append((sample, previous := at, resumed))
    return np.array(marks, np.int64)


def _cluster(extent: Extent, start: int, stop: int) -> int | None:
    """The last cluster that starts between those bytes."""
    for end in range(stop, start, -_BYTES_SEARCHED):
        first = max(start, end - _BYTES_SEARCHED)
        if found := list(_CLUSTER.finditer(extent.peek(first, min(stop, end + 16) - first))):
            return first + found[-1].start()
    return None
