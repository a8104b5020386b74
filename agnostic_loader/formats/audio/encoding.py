"""Samples of shape (N,) or (N, channels) as the bytes of a WAV or FLAC file."""

import contextlib
import math
import struct

import soundfile

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, LoaderError
from agnostic_loader.formats.audio.flac import SAMPLE_COUNT
from agnostic_loader.formats.audio.sndfile import SoundFile
from agnostic_loader.storage.memory_files import memory_file

WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
INTEGERS, FLOATS = 1, 3


def wav_header(encoding: int, channels: int, rate: int, sample_bytes: int, size: int) -> bytes:
    """`size` is the bytes of all samples."""
    frame = channels * sample_bytes
    layout = 16, encoding, channels, rate, rate * frame, frame, 8 * sample_bytes
    return WAV_HEADER.pack(b"RIFF", 36 + size, b"WAVEfmt ", *layout, b"data", size)


def encode_wav(samples: Array, rate: int) -> bytes:
    """Encodes int16 or float32 samples. libsndfile would put a timestamp into a float file."""
    if WAV_HEADER.size + samples.nbytes >= 2**32:
        raise DataError(f"A WAV file holds 4 GiB at most, not {samples.nbytes:,} bytes of audio.")
    code, channels = INTEGERS if samples.dtype.kind == "i" else FLOATS, math.prod(samples.shape[1:])
    head = wav_header(code, channels, rate, samples.itemsize, samples.nbytes)
    return head + samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()


def encode_flac(samples: Array, rate: int) -> bytes | None:
    """Encodes int16, or the top 24 bits of int32. Returns None if FLAC cannot hold them."""
    if not samples.size or (rate >= 2**16 and rate % 10):  # A frame cannot state such a rate.
        return None
    layout = rate, math.prod(samples.shape[1:]), "PCM_16" if samples.itemsize == 2 else "PCM_24"
    with memory_file() as file:
        try:
            sound = SoundFile(file, "w", *layout, format="FLAC", closefd=False)
        except soundfile.LibsndfileError:
            return None
        # soundfile asserts that all was written, and ignores a write that fails when it closes.
        with contextlib.suppress(AssertionError, soundfile.LibsndfileError), sound:
            sound.write(samples)
        with open(file, "rb", buffering=0, closefd=False) as written:
            written.seek(0)
            content = written.readall()
    # The encoder writes the sample count last, and only if all went well.
    if int.from_bytes(content[SAMPLE_COUNT], "big") % 2**36 != len(samples):
        raise LoaderError("FLAC cannot be encoded, since there is no room for a temporary file.")
    return content
