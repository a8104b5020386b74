"""Decoding with libsndfile: WAV, Ogg, MP3, SPHERE, AIFF and others."""

import contextlib
import math
from collections.abc import Iterator
from typing import Literal

import soundfile

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError, printable
from agnostic_loader.formats.audio import ends, kinds, mp3, ogg
from agnostic_loader.formats.audio.extent import Extent, Source, as_source, bytes_consumed
from agnostic_loader.formats.base import Header
from agnostic_loader.storage.memory_files import memory_file

_LOSSY = frozenset({"VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III"})
_FLOATS = ("FLOAT", "DOUBLE")
_LOUDEST_FLOAT = 32
_SAMPLES_LOOKED_AT = 4096
_UNKNOWN_FRAMES = 2**62
_SYSTEM_ERROR = 2  # SF_ERR_SYSTEM


class SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    """A `SoundFile` that only `with` closes. The parent's finalizer would swallow a
    KeyboardInterrupt, and would free the decoder twice if one came during `close`."""

    __del__ = object.__init__  # A no-op in C, so it cannot swallow an interrupt.


class Sound:
    """An open file, whose header agrees with its size."""

    def __init__(self, extent: Extent, source: Source, sound: SoundFile) -> None:
        self._extent, self._source, self._sound = extent, source, sound
        self.frames: int = sound.frames
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.format: str = sound.format  # soundfile takes long to look these two up.
        self.subtype: str = sound.subtype
        self._ogg: ogg.Stream | None = None

    def check_ends(self, head: bytes) -> None:
        if self.format == "OGG":
            self._ogg = ogg.Stream(self._extent, self.frames, self.rate, self.subtype == "OPUS")
        else:
            ends.check_end(self._extent, self._sound, self.format, head)

    def header(self) -> Header:
        if self.frames >= _UNKNOWN_FRAMES:
            raise DataError(
                f"{self._extent} does not state its length, so it was cut short or written to a "
                "pipe. Encode it again, to a file."
            )
        # An MP3's header counts frames that the decoder drops.
        tolerance = round(kinds.LENGTH_TOLERANCE_SECONDS * self.rate)
        shortfall = tolerance if self.format == "MP3" else 0
        if not self._holds(self.frames - shortfall):
            raise ends.overstated(self._extent, self.frames / self.rate)
        if self.subtype in _FLOATS:  # Reading a few samples shows a wrong scale at indexing.
            self.read(self.frames // 2, min(self.frames, self.frames // 2 + _SAMPLES_LOOKED_AT))
        encoding = kinds.OPUS if self.subtype == "OPUS" else kinds.OTHER
        return Header(self.frames, (), "float32", self.rate, self.channels, shortfall, encoding)

    def _holds(self, frames: int) -> bool:
        """Whether the file has `frames` samples. It checks only if that is many for its size."""
        extent, sound = self._extent, self._sound
        is_lossy = self.subtype in _LOSSY
        usual = ends.USUAL_LOSSY_SAMPLES_A_BYTE if is_lossy else ends.USUAL_SAMPLES_A_BYTE
        # Where libsndfile cannot seek, as in GSM, it takes the length from the file's size.
        if frames <= usual * extent.size or not sound.seekable():
            return True
        if self._ogg:  # Ogg decoders trust the pages' times, so a seek would prove nothing.
            return self._ogg.holds_its_length()
        try:
            return bool(sound.seek(frames - 1) == frames - 1 and len(sound.read(1)))
        except soundfile.LibsndfileError as error:
            _raise_if_unreadable(extent, error)
            return False

    def read(self, start: int, stop: int) -> Array:
        """Decodes samples `start` to `stop`, as (samples, channels) float32 or int16."""
        extent, sound, subtype = self._extent, self._sound, self.subtype
        # A lossy decoder needs a run-up after a seek to give the samples of an unbroken read.
        run_up = self.rate if subtype in _LOSSY else 0
        first = max(0, start - run_up) if sound.seekable() else 0
        # NumPy converts 16-bit samples several times faster than libsndfile does.
        dtype: Literal["int16", "float32"] = "int16" if subtype == "PCM_16" else "float32"
        is_mp3 = first and self.format == "MP3"
        try:
            if is_mp3 and (excerpt := mp3.excerpt(extent, self.frames, start, stop)):
                return _read_excerpt(*excerpt, start, stop)
            if first and sound.seek(first) != first:
                raise DataError(f"{extent} is cut short or damaged at {first / self.rate:.1f} s.")
            samples: Array = sound.read(stop - first, dtype, always_2d=True)
        except soundfile.LibsndfileError as error:
            _raise_if_unreadable(extent, error)
            raise DataError(f"{extent} is cut short or damaged ({error.error_string})") from None
        if self._ogg:
            self._ogg.check(first, stop, bytes_consumed(self._source))
        if subtype in _FLOATS and not (peak := abs(samples).max(initial=0)) <= _LOUDEST_FLOAT:
            if not math.isfinite(peak):
                raise DataError(f"{extent} holds NaN or infinity.")
            raise DataError(
                f"{extent} has float samples up to {peak:,.0f}, far outside the range from -1 to "
                "1. If they are on the 16-bit scale, divide them by 32,768 and save them again."
            )
        return samples[start - first :]


def _read_excerpt(excerpt: bytes, end: int, start: int, stop: int) -> Array:
    with memory_file(excerpt) as copy, SoundFile(copy, closefd=False) as sound:
        first = end - sound.frames
        samples: Array = sound.read(stop - first, "float32", always_2d=True)
    return samples[start - first :]


@contextlib.contextmanager
def opened(extent: Extent, head: bytes, share: float) -> Iterator[Sound]:
    """Opens a file. `head` is its first kilobyte, and about `share` of it will be read."""
    ends.check_container(extent, head)
    if head.startswith(b"OggS"):
        extent = ogg.with_opus_rate(extent, head)
    # libsndfile reads a WAV file inside a larger one, as far as its header says.
    is_whole_wav = head[:8] == b"RIFF" + ((extent.size - 8) % 2**32).to_bytes(4, "little")
    with (
        as_source(extent, share, is_whole_wav and extent.size < 2**31) as source,
        _open(extent, source, head) as sound,
    ):
        found = Sound(extent, source, sound)
        is_wrapped = found.subtype == "MPEG_LAYER_III" and head.startswith(b"RIFF")
        if not is_wrapped and (mended := _mended(extent, found)) is extent:
            found.check_ends(head)
            yield found
            return
    if is_wrapped:  # Taken out of its WAV file, an MP3 gets the checks of any other.
        inner = ends.wav_data(extent)
        with opened(inner, inner.peek(0, len(head)), share) as found:
            yield found
        return
    with as_source(mended, share) as source, _open(mended, source, head) as sound:
        (found := Sound(mended, source, sound)).check_ends(head)
        yield found


def _mended(extent: Extent, sound: Sound) -> Extent:
    """`extent`, with the length filled in if its writer could not seek back to the header."""
    if sound.subtype == "MPEG_LAYER_III" and sound.format == "MP3":
        return mp3.with_true_length(extent, sound.frames)
    if not sound.frames and sound.format in ("WAV", "WAVEX"):
        start = extent.peek(0, 2**16)
        to_the_end = start.replace(b"data\0\0\0\0", b"data\xff\xff\xff\xff", 1)
        return extent.with_start(to_the_end, len(start))
    return extent


def _open(extent: Extent, source: Source, head: bytes) -> SoundFile:
    try:
        return SoundFile(source, closefd=False)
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


def _raise_if_unreadable(subject: object, error: soundfile.LibsndfileError) -> None:
    """Raises a `LoaderError` if libsndfile's error is a failed system call or allocation."""
    if error.code == _SYSTEM_ERROR or "malloc" in error.error_string:
        raise LoaderError(
            f"{subject} cannot be read, by a fault of the machine: {error.error_string}"
        )
