"""The usual 44 bytes before a WAV file's samples."""

import struct

WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
INTEGERS, FLOATS = 1, 3


def wav_header(encoding: int, channels: int, rate: int, sample_bytes: int, size: int) -> bytes:
    """`size` is the bytes of all samples."""
    frame = channels * sample_bytes
    layout = 16, encoding, channels, rate, rate * frame, frame, 8 * sample_bytes
    return WAV_HEADER.pack(b"RIFF", 36 + size, b"WAVEfmt ", *layout, b"data", size)
