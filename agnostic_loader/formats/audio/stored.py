"""Audio as a format from which an index reads samples. A file is recognised by its content."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.formats import snappy
from agnostic_loader.formats.audio import (
    channels,
    ffmpeg,
    flac,
    headerless,
    levels,
    plain_wav,
    sndfile,
)
from agnostic_loader.formats.audio.encoding import WAV_HEADER
from agnostic_loader.formats.audio.extent import (
    Extent,
    NeedsThreadError,
    off_main_thread,
    remembered,
)
from agnostic_loader.formats.audio.kinds import (
    FFMPEG_SUFFIXES,
    LENGTH_TOLERANCE_SECONDS,
    Channel,
    ffmpeg_format,
    id3_bytes,
)
from agnostic_loader.formats.base import Format, Header, Place, Places, ReadResult
from agnostic_loader.schema.ragged import Ragged
from agnostic_loader.storage.files import File
from agnostic_loader.storage.remote.pieces import Range

T = TypeVar("T")
Sound = flac.Sound | sndfile.Sound | ffmpeg.Sound | ffmpeg.SeekingSound

_PCM_16 = np.dtype("<i2")
_COMPRESSED_SUFFIXES = (".flac", ".ogg", ".opus", ".mp3", *FFMPEG_SUFFIXES)
_SAMPLES_HEARD_AT_ONCE = 2**22
_HEAD_BYTES, _LARGEST_FETCHED_WHOLE = 1024, 2**22


@dataclasses.dataclass(frozen=True)
class Audio(Format):
    channel: Channel = 0
    """What to take from a file of several channels, unless its place names one."""
    in_snappy: bool = False
    """Whether offsets are the virtual ones of `formats/snappy.py`."""
    bare_dtype: str = ""
    """The type of the samples, if all files are known to have no header."""
    has_text: bool = False
    """Whether the records have transcripts, in which case a silent channel is the wrong one."""

    @property
    def has_ranges(self) -> bool:  # type: ignore[override]
        return not self.in_snappy

    def byte_ranges(self, place: Place, start: int, stop: int) -> list[Range]:
        size = place.size if place.size >= 0 else _HEAD_BYTES + 2 * place.rows
        if size <= _LARGEST_FETCHED_WHOLE or 2 * (stop - start) >= place.rows:
            return [(place.offset, place.offset + size)]
        head, first = (place.offset, place.offset + _HEAD_BYTES), place.offset + WAV_HEADER.size
        if size != WAV_HEADER.size + 2 * place.rows:
            return [head]  # Unless the file is a plain WAV, only its decoder can find the rows.
        return [head, (first + 2 * start, first + 2 * stop)]

    def probe(self, place: Place) -> Header:
        header = _decode(*self._extent(place), place, 0, lambda sound: sound.header())
        if not header.rows:
            raise DataError(f"{printable(place.path)} holds no samples.")
        channels.chosen(place, self.channel, header.channels)
        return header._replace(row_shape=(header.channels,)) if self.channel == "all" else header

    def check_lengths(self, places: Places) -> tuple[Array, Array, dict[int, DataError]]:
        """Checks stated lengths against the headers. Returns the rows, shortfalls and faults."""
        rows, shortfalls, faults = places.rows.copy(), np.zeros_like(places.rows), {}
        is_as_stated = plain_wav.are_as_stated(places, self._may_be_plain(places))
        for number, place in enumerate(() if all(is_as_stated) else places):
            try:
                if not is_as_stated[number]:
                    header = self.probe(place)
                    _check_against_index(place, header.rows, int(header.rate))
                    rows[number], shortfalls[number] = header.rows, header.shortfall
            except DataError as error:
                faults[number] = error
        return rows, shortfalls, faults

    def read_many(self, places: Places, out: Ragged) -> ReadResult:
        is_read, short = plain_wav.read_many(places, self._may_be_plain(places), out)
        result = self._read_singly(places, out, is_read)
        result.short.update(short)
        return result._replace(are_finite=True)  # The decoders check what is stored as floats.

    def _read_rows(self, place: Place, start: int, out: Array) -> Array:
        """Decodes rows from `start` on. It may give fewer, since some lengths are estimates."""
        stop = start + len(out)

        def read(sound: Sound) -> "tuple[Array, Channel | list[int]]":
            rate, frames = sound.rate, sound.frames
            _check_against_index(place, frames, rate)
            channel = channels.chosen(place, self.channel, sound.channels)
            first, last = min(start, frames), min(stop, frames)
            if isinstance(sound, flac.Sound) and sound.channels == 1:
                return sound.read(first, last, out), channel
            samples = sound.read(first, last)
            if len(samples) < last - start - LENGTH_TOLERANCE_SECONDS * rate:
                raise _length_mismatch(place, start + len(samples), frames, rate)
            return samples, channel

        extent, head = self._extent(place)
        samples, channel = _decode(extent, head, place, len(out) / max(place.rows, 1), read)
        if np.may_share_memory(samples, out):
            return out
        if samples.shape[1] > 1 and isinstance(channel, int):
            channel = self._with_the_speech(_Listener(extent, head, place), channel, samples)
        stored_type = samples.dtype
        if channel == "mean":
            samples = samples.mean(axis=1, dtype=np.float32)
        elif channel != "all":
            samples = samples[:, channel]
        return _scaled(samples, stored_type, out)

    def exact_header(self, place: Place) -> Header:
        """As `probe`. If the header only estimates the length, the file's end is decoded."""
        if not (header := self.probe(place)).shortfall:
            return header
        file, sure = _Listener(*self._extent(place), place), max(0, header.rows - header.shortfall)
        return header._replace(rows=sure + len(file.read(sure, header.rows)), shortfall=0)

    def channel_read(self, place: Place, start: int, stop: int, count: int) -> Channel | list[int]:
        """What reading those rows takes from a file of that many channels."""
        channel = channels.chosen(place, self.channel, count)
        if count == 1 or not isinstance(channel, int):
            return channel
        file = _Listener(*self._extent(place), place)
        return self._with_the_speech(file, channel, file.read(start, stop))

    def _with_the_speech(self, file: "_Listener", channel: int, samples: Array) -> Channel:
        """The channel to use. It depends on the whole file, so all chunks of a record agree."""
        part = file.place.part
        is_default = not channel and not channels.is_named(part)
        if is_default and (solo := channels.Solo.of(part)):
            if solo.is_whole_record:
                may_be_elsewhere = levels.is_silent(samples[:, 0])
            else:
                may_be_elsewhere = not levels.are_alike(samples)
            if may_be_elsewhere and (side := file.side(solo)) is not None:
                return "mean" if solo.is_mixed else side
        must_sound = is_default or self.has_text or channels.unless_mono(part) == channel
        if not (must_sound and levels.is_silent(samples[:, channel])):
            return channel
        if (other := file.with_sound(channel)) != channel and not is_default:
            raise DataError(
                f"Channel {channel} of {file.extent}, numbered from 0, is silent throughout, and "
                f"the sound is on channel {other}. Correct the channel that ",
                "the manifest or annotation" if channels.is_named(part) else Option("channel"),
                " names.",
            )
        return other

    def _may_be_plain(self, places: Places) -> list[bool]:
        if self.channel != 0 or self.in_snappy or self.bare_dtype:
            return [False] * len(places.paths)
        return [not path.endswith(_COMPRESSED_SUFFIXES) for path in places.paths]

    def _extent(self, place: Place) -> tuple[Extent, bytes]:
        """The extent that a decoder reads, and its first bytes."""
        file = place.file or File(place.path)
        offset, skip = snappy.split_offset(place.offset) if self.in_snappy else (place.offset, None)
        if skip is None:
            size = file.size - offset if place.size < 0 else place.size
            file.require(offset, max(size, 0), "the audio")
            extent = Extent(file, offset, size)
        else:
            extent = Extent(file, 0, 0, snappy.read(file, offset, skip, place.size))
        head = extent.peek(0, _HEAD_BYTES)
        if self.bare_dtype or headerless.is_headerless(place.path, head):
            extent = headerless.with_header(extent, self.bare_dtype or _PCM_16.str, place.rate)
            head = extent.prefix
        return extent, head


def _decode(
    extent: Extent, head: bytes, place: Place, share: float, use: Callable[[Sound], T]
) -> T:
    """Opens the file and returns `use(sound)`, which reads about `share` of it."""
    at, untagged = 0, head
    while tag := id3_bytes(untagged):
        untagged = extent.peek(at := at + tag, _HEAD_BYTES)
    if untagged.startswith(b"fLaC"):
        return use(flac.Sound(extent, at, untagged))
    format = ffmpeg_format(untagged)

    def decode() -> T:
        with (
            ffmpeg.opened(extent, format, place, share)
            if format
            else sndfile.opened(extent, head, share)
        ) as sound:
            return use(sound)

    try:
        return decode()
    except NeedsThreadError:
        pass
    return off_main_thread(decode)


class _Listener(NamedTuple):
    """Reads more of a file of several channels, to find out which to take."""

    extent: Extent
    head: bytes
    place: Place

    def side(self, solo: channels.Solo) -> int | None:
        rate = self.place.rate
        if abs(self.place.rows / rate - solo.recording_seconds - 0.5) > 1:
            return None
        start, stop = int(solo.start * rate), int(solo.end * rate)

        def listen() -> int | None:
            samples = self.read(start, stop)
            if solo.is_whole_record:
                return levels.with_sound(0, levels.peaks(samples)) or None
            return levels.side(samples)

        return remembered(self.extent, solo, listen)

    def with_sound(self, channel: int) -> int:
        def listen() -> int:
            heard: Any = 0
            # A channel that is in use usually has sound within the first seconds.
            start, count = 0, int(self.place.rate)
            while start < self.place.rows:
                if not levels.is_silent((samples := self.read(start, start + count))[:, channel]):
                    return channel
                heard = np.maximum(heard, levels.peaks(samples))
                start, count = start + count, min(4 * count, _SAMPLES_HEARD_AT_ONCE)
            return levels.with_sound(channel, heard) if start else channel

        return remembered(self.extent, channel, listen)

    def read(self, start: int, stop: int) -> Array:
        def read(sound: Sound) -> Array:
            return sound.read(min(start, sound.frames), min(stop, sound.frames))

        extent = self.extent
        if extent.count and not extent.file.ranged:  # An earlier decoder has moved the position.
            os.lseek(extent.file.descriptor, 0, os.SEEK_SET)
        return _decode(extent, self.head, self.place, (stop - start) / self.place.rows, read)


def _scaled(samples: Array, stored_type: np.dtype[Any], out: Array) -> Array:
    scale = np.float32(2**-15 if stored_type.kind == "i" else 1)
    fits = out.shape == samples.shape
    scaled: Array = np.multiply(samples, scale, out=out if fits else None)
    return scaled


def _check_against_index(place: Place, frames: int, rate: int) -> None:
    if rate != place.rate:
        raise DataError(
            f"{printable(place.path)} is at {rate} Hz, but the index says {place.rate:g} Hz."
        )
    if place.rows >= 0 and abs(frames - place.rows) > LENGTH_TOLERANCE_SECONDS * rate:
        raise _length_mismatch(place, frames, place.rows, rate)


def _length_mismatch(place: Place, found: int, stated: int, rate: int) -> DataError:
    return DataError(
        f"{printable(place.path)} has {found / rate:.2f} s of audio, but {stated / rate:.2f} s are "
        "stated. The file is cut short or has changed, or the stated length is wrong."
    )
