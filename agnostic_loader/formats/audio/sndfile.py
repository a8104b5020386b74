"""Decoding with libsndfile: WAV, FLAC, Ogg, MP3, SPHERE, AIFF and others."""

import contextlib
from collections.abc import Iterator
from typing import Literal

import soundfile

from agnostic_loader.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, printable
from agnostic_loader.formats.audio import ends, kinds, mp3
from agnostic_loader.formats.audio.extent import Extent
from agnostic_loader.formats.base import Header

_LOSSY = frozenset({"VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"})
_FLOATS = ("FLOAT", "DOUBLE")
_LOUDEST_FLOAT = 32
_SAMPLES_LOOKED_AT = 4096
_UNKNOWN_FRAMES = 2**62
_SYSTEM_ERROR = 2  # SF_ERR_SYSTEM


class Sound:
    """An open file, whose header agrees with its size."""

    def __init__(self, extent: Extent, sound: soundfile.SoundFile) -> None:
        self._extent, self._sound = extent, sound
        self.frames: int = sound.frames
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels

    def header(self) -> Header:
        sound = self._sound
        if self.frames >= _UNKNOWN_FRAMES:
            raise DataError(
                f"{self._extent} does not state its length, so it was cut short or written to a "
                "pipe. Encode it again, to a file."
            )
        if sound.subtype in _FLOATS:  # A wrong scale then shows when the corpus is opened.
            self.read(self.frames // 2, min(self.frames, self.frames // 2 + _SAMPLES_LOOKED_AT))
        # An MP3's header counts frames that the decoder drops.
        shortfall = (sound.format == "MP3") * round(kinds.LENGTH_TOLERANCE_SECONDS * self.rate)
        encoding = kinds.OPUS if sound.subtype == "OPUS" else kinds.OTHER
        return Header(self.frames, (), "float32", self.rate, self.channels, shortfall, encoding)

    def read(self, start: int, stop: int) -> Array:
        """(samples, channels), as float32 or int16."""
        extent, sound = self._extent, self._sound
        subtype = sound.subtype
        # A lossy decoder needs a run-up after a seek to give the samples of an unbroken read.
        run_up = self.rate if subtype in _LOSSY else 0
        first = max(0, start - run_up) if sound.seekable() else 0
        # NumPy converts 16-bit samples several times faster than libsndfile does.
        dtype: Literal["int16", "float32"] = "int16" if subtype == "PCM_16" else "float32"
        try:
            if first:
                sound.seek(first)
            samples: Array = sound.read(stop - first, dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            _raise_if_unreadable(extent, error)
            raise DataError(f"{extent} is cut short or damaged ({error.error_string})") from None
        extent.raise_any_fault()
        if stop == self.frames and sound.format == "FLAC":
            ends.check_after_flac(extent)
        if subtype in _FLOATS and (peak := abs(samples).max(initial=0)) > _LOUDEST_FLOAT:
            raise DataError(
                f"{extent} has float samples up to {peak:,.0f}, far outside the range from -1 to "
                "1. If they are on the 16-bit scale, divide them by 32,768 and save them again."
            )
        return samples[start - first :]


@contextlib.contextmanager
def opened(extent: Extent, head: bytes) -> Iterator[Sound]:
    """`head` is the file's first kilobyte."""
    ends.check_container(extent, head)
    sound = _open(extent, head)
    try:
        extent.raise_any_fault()
        if (mended := _mended(extent, sound)) is not extent:
            sound.close()
            extent, sound = mended, _open(mended, head)
        ends.check_end(extent, sound, head)
        yield Sound(extent, sound)
    finally:
        sound.close()
        extent.raise_any_fault()  # It is the cause of whatever else has gone wrong.


def _mended(extent: Extent, sound: soundfile.SoundFile) -> Extent:
    """With the length that a writer could not put into the header, since it could not seek."""
    if sound.subtype == "MPEG_LAYER_III" and sound.format == "MP3":
        return mp3.with_true_length(extent, sound.frames)
    if not sound.frames and sound.format in ("WAV", "WAVEX"):
        start = extent.peek(0, 2**16)
        to_the_end = start.replace(b"data\0\0\0\0", b"data\xff\xff\xff\xff", 1)
        return extent.with_start(to_the_end, len(start))
    return extent


def _open(extent: Extent, head: bytes) -> soundfile.SoundFile:
    try:
        source = extent if extent.descriptor is None else extent.descriptor
        return soundfile.SoundFile(source, closefd=False)
    except soundfile.LibsndfileError as error:
        _raise_if_unreadable(extent, error)
        if not head:
            raise DataError(f"{extent} is empty.") from None
        if head.startswith(b"NIST_1A") and b"shorten" in head:
            raise DataError(
                f"{extent} is shorten-compressed SPHERE, which is not read. "
                "Convert it with `sph2pipe -f wav`."
            ) from None
        raise DataError(
            f"{extent} is not audio that can be read ({printable(error.error_string)} It starts "
            f"with {head[:12]!r}). If it is sound, convert it to WAV or FLAC."
        ) from None


def _raise_if_unreadable(extent: Extent, error: soundfile.LibsndfileError) -> None:
    """libsndfile takes a read that fails for the file's end, or reports it in words of its own."""
    extent.raise_any_fault()
    if error.code == _SYSTEM_ERROR or "malloc" in error.error_string:
        raise LoaderError(
            f"{extent} cannot be read, by a fault of the machine: {error.error_string}"
        )
