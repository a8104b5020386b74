"""Decoding with FFmpeg, through PyAV: M4A, AAC, WebM and the sound of video files.

Their headers give no exact length, and their timestamps may be rounded or have gaps. So a file is
decoded once when it is indexed. That counts its samples, and shows how a read can seek in it.
"""

import array
import collections
import contextlib
import errno
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import (
    DataError,
    MissingExtraError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.formats.audio import kinds, mp4, packets
from agnostic_loader.formats.audio.extent import Extent, remembered, seek_table
from agnostic_loader.formats.audio.packets import Track
from agnostic_loader.formats.base import Header, Place
from agnostic_loader.schema.dtypes import are_finite

_NEED_NO_CONTAINER = ("aac", "alac")
_POINTER_TO_CUES, _BYTES_OF_POINTERS = b"\x53\xab\x84\x1c\x53\xbb\x6b", 4096
_RUN_UP_SECONDS, _PACKETS_OF_OVERLAP = 1, 2
_SECONDS_OF_AN_UTTERANCE = 30
"""A file no longer than this is always decoded from its beginning."""
# AAC fills some bands with noise, whose generator runs from the decoder's start. For a chunk to
# have the noise of the whole, each block gets a new decoder. HE-AAC has too much other state.
_PACKETS_A_BLOCK = 128
_MOST_SECONDS_MISSING = 0.5
_MARKS = "a packet each second"


class _Survey(NamedTuple):
    """What decoding a whole file shows."""

    samples: int
    are_alike: bool
    """Whether a packet's number gives its position."""
    are_timed: bool
    """Whether its timestamp does."""
    ends: Array
    """The byte at which each packet ends."""
    marked: list[tuple[int, int]]
    """The first sample and the offset of one packet in each second."""


class Sound:
    """The first audio stream of an open file, which is decoded from its beginning."""

    def __init__(self, extent: Extent, container: Any, format: str, frames: int) -> None:
        self._extent, self._container, self._stream = extent, container, container.streams.audio[0]
        self.frames = frames
        """The number of samples according to the index, or -1 before indexing."""
        decoded = ((packet, packet.decode()) for packet in container.demux(self._stream))
        first, found = [], list[Any]()
        for packet, own in decoded:
            first.append((packet, own))
            if len(found := found + own) > 1:
                break
        if not found:
            raise DataError(f"{extent} holds no samples.")
        self._decoded, self._start_time = itertools.chain(first, decoded), found[0].time or 0
        self.rate: int = found[0].sample_rate
        self.channels, codec = len(found[0].layout.channels), self._stream.codec_context
        self.track = Track(
            *(format, codec.name, codec.profile, codec.extradata, self.rate, self.channels),
            step=sum(frame.samples for frame in own) or 1,
            anchor_number=len(first) - 1,
            anchor_sample=found[0].samples,
            anchor_time=packet.pts,
            samples_a_tick=float(self._stream.time_base * self.rate),
        )

    def header(self) -> Header:
        count = (survey := self.survey()).samples
        if (stated := self._stated_seconds()) > count / self.rate + _MOST_SECONDS_MISSING:
            raise DataError(
                f"{self._extent} is cut short, or has gaps: it has {count / self.rate:.2f} s of "
                f"audio, but its header states {stated:.2f} s."
            )
        is_long = count > _SECONDS_OF_AN_UTTERANCE * self.rate
        encoding = self._way_to_seek(survey) if is_long else kinds.OTHER
        return Header(count, (), "float32", self.rate, self.channels, 0, encoding)

    def survey(self) -> _Survey:
        track, count, ends, marked = self.track, 0, array.array("q"), list[tuple[int, int]]()
        are_alike, are_timed, previous = True, True, None
        for number, (packet, frames) in enumerate(self._decoded):
            if number < track.anchor_number:
                are_timed &= track.by_time(packet.pts) < track.anchor_sample
            elif frames:
                are_timed &= track.by_time(packet.pts) == count
                are_alike &= track.by_number(number) == count and packet.size > 0
            if packet.size and (at := packet.pos) is not None:
                ends.append(at + packet.size)
                # Packets that are laced into one block of Matroska share its offset.
                if at != previous and (not marked or count >= marked[-1][0] + track.rate):
                    stop_if_cancelled()
                    marked.append((count, at))
                previous = at
            count += sum(_checked(self._extent, track, frame).samples for frame in frames)
        return _Survey(count, are_alike, are_timed, np.asarray(ends), marked)

    def read(self, start: int, stop: int) -> Array:
        """Decodes samples `start` to `stop`, as (samples, channels) float32."""

        def placed() -> Iterator[tuple[int, Any]]:
            position = 0
            for _, frames in self._decoded:
                for frame in frames:
                    yield position, frame
                    position += frame.samples

        return _gathered(self._extent, self.track, placed(), start, stop)

    def _way_to_seek(self, survey: _Survey) -> int:
        extent, format, ends = self._extent, self.track.format, survey.ends
        if format == "mov" and survey.are_alike and self.track.codec in _NEED_NO_CONTAINER:
            with contextlib.suppress(DataError):  # A file of fragments has empty tables.
                if np.array_equal(np.add(*mp4.locate(extent, 0, len(ends))), ends):
                    return kinds.SEEKS_BY_MP4_TABLES
        # Without cues FFmpeg seeks by reading from the start. A video's are for its pictures.
        has_cues = format == "matroska" and _POINTER_TO_CUES in extent.peek(0, _BYTES_OF_POINTERS)
        if survey.are_timed and (
            format == "mov" or (has_cues and len(self._container.streams) < 2)
        ):
            return kinds.SEEKS_BY_TIME
        if format not in ("aac", "matroska"):
            return kinds.OTHER
        seek_table(extent, _MARKS, lambda: packets.marks_of(extent, format, survey.marked))
        return kinds.SEEKS_BY_MARKS

    def _stated_seconds(self) -> float:
        """The duration in the header, or 0 where FFmpeg would guess or would give the video's."""
        stream, container, format = self._stream, self._container, self.track.format
        if format == "mov" and stream.duration:
            return float(stream.duration * stream.time_base)
        if format == "matroska" and len(container.streams) == 1 and container.duration:
            return float(container.duration / 1e6 - self._start_time)
        return 0


class SeekingSound:
    """The first audio stream of an indexed file, of which only a chunk's packets are decoded."""

    def __init__(self, extent: Extent, track: Track, encoding: int, frames: int) -> None:
        self._extent, self._track, self._encoding = extent, track, encoding
        self.frames, self.rate, self.channels = frames, track.rate, track.channels

    def header(self) -> Header:
        return Header(self.frames, (), "float32", self.rate, self.channels, 0, self._encoding)

    def read(self, start: int, stop: int) -> Array:
        """Decodes samples `start` to `stop`, as (samples, channels) float32."""
        extent, track, block = self._extent, self._track, 0
        first, overlap = start - _RUN_UP_SECONDS * track.rate, _PACKETS_OF_OVERLAP * track.step
        if (track.codec, track.profile) == ("aac", "LC"):
            block = _PACKETS_A_BLOCK * track.step
            first = start - (start - track.anchor_sample) % block
        if first <= track.anchor_sample + overlap:
            first = min(-1, track.by_number(0))
        share = (stop - first) / self.frames
        if self._encoding == kinds.SEEKS_BY_MP4_TABLES:
            found = packets.by_mp4_tables(extent, track, first - overlap, stop)
        elif first < 0:
            found = packets.from_the_beginning(extent, track.format, share)
        elif self._encoding == kinds.SEEKS_BY_TIME:
            found = packets.by_time(extent, track, first - overlap, stop, share)
        else:
            marks = seek_table(extent, _MARKS, self._marks)
            found = packets.by_marks(extent, track.format, marks, first - overlap, stop)
            first = -1  # Positions come from counting, so no packet can be passed over.
        with contextlib.closing(found):
            return _gathered(extent, track, self._placed(found, first, block), start, stop)

    def _marks(self) -> Array:
        extent, format = self._extent, self._track.format
        with packets.container_of(extent, format, 1) as container:
            marked = Sound(extent, container, format, self.frames).survey().marked
        return packets.marks_of(extent, format, marked)

    def _placed(self, found: packets.Packets, first: int, block: int) -> Iterator[tuple[int, Any]]:
        """Yields frames with their positions, from sample `first` on, or all if it is negative."""
        anchor, position, decode = self._track.anchor_sample, None, None
        recent = collections.deque[Any](maxlen=_PACKETS_OF_OVERLAP)
        for stated, packet in found:
            position = position if stated is None else stated
            after = (position or 0) - anchor
            starts_block = block and after > 0 and not after % block
            if (first < 0 or (position or 0) >= first) and (starts_block or not decode):
                decode = self._decoder()
                for earlier in recent:
                    decode(earlier)
            recent.append(packet)
            frames = decode(packet) if decode else []
            if position is None:
                continue
            for frame in frames:
                if position < anchor and frame.samples <= anchor:  # The first frame, if trimmed.
                    position = anchor - frame.samples
                yield position, frame
                position += frame.samples

    def _decoder(self) -> Callable[[Any], list[Any]]:
        if self._track.codec not in _NEED_NO_CONTAINER:
            return lambda packet: packet.decode()
        context = import_extra("av", "ffmpeg").CodecContext.create(self._track.codec, "r")
        context.extradata = self._track.extradata
        return context.decode  # type: ignore[no-any-return]


@contextlib.contextmanager
def opened(
    extent: Extent, format: str, place: Place, share: float
) -> Iterator[Sound | SeekingSound]:
    encoding, frames = place.encoding, place.rows
    try:
        av = import_extra("av", "ffmpeg")
    except MissingExtraError as error:
        raise MissingExtraError(f"{extent} is AAC, MP4, WebM or the like. {error}") from None

    def track() -> Track:
        with packets.container_of(extent, format, 0) as container:
            return Sound(extent, container, format, frames).track

    try:
        if encoding >= kinds.SEEKS_BY_TIME and frames > _SECONDS_OF_AN_UTTERANCE * place.rate:
            yield SeekingSound(extent, remembered(extent, "track", track), encoding, frames)
        else:
            with packets.container_of(extent, format, share) as container:
                yield Sound(extent, container, format, frames)
    except av.FFmpegError as error:
        if error.errno != errno.EIO:  # FFmpeg calls a damaged file an input/output error.
            raise_if_machine_fault(error, extent)
        raise DataError(
            f"{extent} is cut short or damaged ({printable(error.strerror)})."
        ) from None


def _gathered(
    extent: Extent, track: Track, placed: Iterable[tuple[int, Any]], start: int, stop: int
) -> Array:
    """Samples `start` to `stop` of frames with their positions, or fewer if the frames end."""
    samples, done = np.empty((stop - start, track.channels), np.float32), start
    for position, frame in placed if start < stop else ():
        if position > done:
            raise DataError(
                f"{extent} is damaged: it lacks the audio at {done / track.rate:.1f} s."
            )
        if position + _checked(extent, track, frame).samples > done:
            some = _floats(frame)[done - position : stop - position]
            samples[done - start : done - start + len(some)] = some
            if (done := done + len(some)) == stop:
                break
    if not are_finite(samples := samples[: done - start]):
        raise DataError(f"{extent} holds NaN or infinity.")
    return samples


def _checked(extent: Extent, track: Track, frame: Any) -> Any:
    if (frame.sample_rate, len(frame.layout.channels)) != (track.rate, track.channels):
        raise DataError(
            f"{extent} changes its rate or channels on the way, as when files are joined. "
            "Encode it again, as one file."
        )
    return frame


def _floats(frame: Any) -> Array:
    values: Array = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        return values
    half = 2 ** (8 * values.itemsize - 1)
    zero = half if values.dtype.kind == "u" else 0
    scaled: Array = (values.astype(np.float32) - zero) / half
    return scaled
