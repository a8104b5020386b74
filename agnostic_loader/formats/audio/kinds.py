"""The kinds of audio file, by name and by first bytes."""

import re
from typing import Literal

SNDFILE_SUFFIXES = frozenset(
    ".wav .wave .flac .ogg .oga .opus .mp3 .sph .nist .aif .aiff .au .caf .w64 .rf64".split()
)
FFMPEG_SUFFIXES = frozenset(".m4a .aac .mp4 .webm .wma .amr".split())
AUDIO_SUFFIXES = SNDFILE_SUFFIXES | FFMPEG_SUFFIXES
VIDEO_SUFFIXES = frozenset(".mkv .mka .mov .m4v .m4b .3gp .avi .flv .wmv .mpg .mpeg".split())
"""FFmpeg reads these too. In a folder or a tar they count only where there is no other audio."""
HEADERLESS_SUFFIXES = frozenset({".pcm"})
"""Headerless 16-bit mono. In a folder these too count only where there is no other audio."""
MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES | HEADERLESS_SUFFIXES

ID3V1_BYTES = 128

LENGTH_TOLERANCE_SECONDS = 0.1
"""How far a file's true length may lie from its planned one."""

Channel = int | Literal["mean", "all"]

OTHER, OPUS, SEEKS_BY_TIME, SEEKS_BY_MP4_TABLES, SEEKS_BY_MARKS = range(5)
"""Values of `Header.encoding`. The last three say how `packets.py` finds a chunk in the file."""

# FFmpeg is told the format. Left to guess, it would also follow playlists to other files and URLs.
_FFMPEG_FORMATS = {
    "mov": rb"....(?:ftyp|moov|mdat)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "asf": rb"\x30\x26\xb2\x75",
    "amr": rb"#!AMR",
    "avi": rb"RIFF....AVI ",
    "flv": rb"FLV\x01",
    "mpeg": rb"\0\0\x01\xba",
}
_FFMPEG_START = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _FFMPEG_FORMATS.items()),
    re.DOTALL,
)
_SNDFILE_START = re.compile(
    rb"(?:RIFF|RIFX|RF64)....WAVE|fLaC|OggS|NIST_1A|FORM....AIF|ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    re.DOTALL,
)


def ffmpeg_format(start: bytes) -> str | None:
    """FFmpeg's format for a file with these first bytes. None if it is left to libsndfile."""
    match = _FFMPEG_START.match(start)
    return match.lastgroup if match else None


def starts_as_audio(start: bytes) -> bool:
    return bool(_SNDFILE_START.match(start) or ffmpeg_format(start))


def id3_bytes(start: bytes) -> int:
    """The size of the ID3v2 tag with which `start` begins, or 0."""
    if not start.startswith(b"ID3"):
        return 0
    # After 6 bytes of its header, 4 more give the size of the rest, with seven bits in each.
    return 10 + sum(byte << 7 * n for n, byte in enumerate(reversed(start[6:10])))
