"""Decoding with FFmpeg, through PyAV: M4A, AAC, WebM and the sound of video files.

Their headers give no exact length, and their timestamps may be rounded or have gaps. So a file is
decoded once when it is indexed. That counts its samples, and shows whether a read can seek in it.
"""

import contextlib
import errno
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import (
    DataError,
    MissingExtraError,
    import_extra,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.formats.audio import kinds
from agnostic_loader.formats.audio.extent import Extent, as_source
from agnostic_loader.formats.base import Header
from agnostic_loader.schema.dtypes import are_finite

_FORMATS_THAT_SEEK = ("mov", "matroska", "aac")
_RUN_UP_SECONDS = 1
# AAC fills some bands with noise, whose generator has run since the file's start. Only decoding
# from there gives the same noise, which is worth its cost in a file as short as an utterance.
_SECONDS_OF_EXACT_AAC = 30
_MOST_SECONDS_MISSING = 0.5


class Sound:
    """The first audio stream of an open file."""

    def __init__(
        self, extent: Extent, container: Any, format: str, seeks: bool, frames: int
    ) -> None:
        self._extent, self._container, self._format, self._seeks = extent, container, format, seeks
        self.frames = frames
        """The number of samples according to the index, or -1 before indexing."""
        if not container.streams.audio:
            raise DataError(f"{extent} has no sound track.")
        self._stream = container.streams.audio[0]
        decoded = container.decode(self._stream)
        # The first frame may be trimmed, so the second says how long the others are.
        self._first = list(itertools.islice(decoded, 2))
        if not self._first:
            raise DataError(f"{extent} holds no samples.")
        self._decoded: Iterator[Any] = itertools.chain(self._first, decoded)
        self.rate: int = self._first[0].sample_rate
        self.channels = len(self._first[0].layout.channels)

    def header(self) -> Header:
        count, seeks = 0, self._format in _FORMATS_THAT_SEEK
        for frame in self._checked(self._decoded):
            seeks = seeks and (not count or self._position(frame) == count)
            count += frame.samples
        if (stated := self._stated_seconds()) > count / self.rate + _MOST_SECONDS_MISSING:
            raise DataError(
                f"{self._extent} is cut short, or has gaps: it has {count / self.rate:.2f} s of "
                f"audio, but its header states {stated:.2f} s."
            )
        encoding = kinds.SEEKS_BY_TIME if seeks else kinds.OTHER
        return Header(count, (), "float32", self.rate, self.channels, 0, encoding)

    def read(self, start: int, stop: int) -> Array:
        """Decodes samples `start` to `stop`, as (samples, channels) float32."""
        position, frames = 0, self._decoded
        is_aac = self._stream.codec_context.name.startswith("aac")
        seconds = _SECONDS_OF_EXACT_AAC if is_aac else 2 * _RUN_UP_SECONDS
        if self._seeks and start > seconds * self.rate:
            position, frames = self._seek(start)
        samples, done = np.empty((stop - start, self.channels), np.float32), 0
        for frame in self._checked(frames):
            if position + frame.samples > start:
                some = _floats(frame)[max(0, start - position) : stop - position]
                samples[done : done + len(some)] = some
                done += len(some)
            if (position := position + frame.samples) >= stop:
                break
        if not are_finite(samples[:done]):
            raise DataError(f"{self._extent} holds NaN or infinity.")
        return samples[:done]

    def _seek(self, start: int) -> tuple[int, Iterator[Any]]:
        """Seeks to well before `start`. Returns that position, and the frames from there on."""
        seconds, stream = start / self.rate - _RUN_UP_SECONDS, self._stream
        while True:
            offset = int((self._first[0].time + seconds) / stream.time_base)
            self._container.seek(offset, stream=stream)
            frames = self._container.decode(stream)
            # The first frame after a seek may be trimmed again.
            found = list(itertools.islice(frames, 1, 2))
            if found and (position := self._position(found[0])) <= start - self.rate // 2:
                return position, itertools.chain(found, frames)
            if seconds <= 0:
                raise DataError(
                    f"{self._extent} has a damaged index, so it cannot be read in part."
                )
            seconds = max(0, seconds - 10)

    def _position(self, frame: Any) -> int:
        """The frame's first sample, by its rounded time, if all but the first are equally long."""
        first, second = self._first
        if frame.time is None or second.time is None:
            return -1
        steps = round((frame.time - second.time) * self.rate / second.samples)
        return int(first.samples + steps * second.samples)

    def _checked(self, frames: Iterator[Any]) -> Iterator[Any]:
        for frame in frames:
            if (frame.sample_rate, len(frame.layout.channels)) != (self.rate, self.channels):
                raise DataError(
                    f"{self._extent} changes its rate or channels on the way, as when files are "
                    "joined. Encode it again, as one file."
                )
            yield frame

    def _stated_seconds(self) -> float:
        """The duration in the header, or 0 where FFmpeg would guess or would give the video's."""
        stream, container = self._stream, self._container
        if self._format == "mov" and stream.duration:
            return float(stream.duration * stream.time_base)
        if self._format == "matroska" and len(container.streams) == 1 and container.duration:
            return float(container.duration / 1e6 - (self._first[0].time or 0))
        return 0


@contextlib.contextmanager
def opened(
    extent: Extent, format: str, encoding: int, frames: int, share: float
) -> Iterator[Sound]:
    try:
        av = import_extra("av", "ffmpeg")
    except MissingExtraError as error:
        raise MissingExtraError(f"{extent} is AAC, MP4, WebM or the like. {error}") from None
    # Before release 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
    options = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with as_source(extent, share) as source:
        file = f"/dev/fd/{source}" if isinstance(source, int) else source
        try:
            with av.open(file, "r", format=format, **options) as container:
                yield Sound(extent, container, format, encoding == kinds.SEEKS_BY_TIME, frames)
        except av.FFmpegError as error:
            if error.errno != errno.EIO:  # FFmpeg calls a damaged file an input/output error.
                raise_if_machine_fault(error, extent)
            raise DataError(
                f"{extent} is cut short or damaged ({printable(error.strerror)})."
            ) from None


def _floats(frame: Any) -> Array:
    values: Array = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        return values
    half = 2 ** (8 * values.itemsize - 1)
    zero = half if values.dtype.kind == "u" else 0
    scaled: Array = (values.astype(np.float32) - zero) / half
    return scaled
