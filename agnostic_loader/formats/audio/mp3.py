"""MP3 frames, counted where a file's first frame does not say how many follow, or is wrong.

libsndfile reads only as many frames as a Xing tag states. Without a tag, it guesses their number
from the size of the first.
"""

import re
from typing import NamedTuple

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.ends import cut_short
from agnostic_loader.formats.audio.extent import Extent, remembered
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS, id3_bytes

_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATE_DIVISORS = {0xFA: 1, 0xF2: 2, 0xE2: 4}  # By the second byte of MPEG 1, 2 and 2.5, layer III.
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_XING = re.compile(rb"(?s)(?:Xing|Info)\0\0\0(.)(....)(....)")
_VBRI = re.compile(rb"(?s)VBRI......(....)(....)")
_HAS_FRAMES, _HAS_BYTES = 1, 2
_BYTES_OF_TAGS = 512
_BLOCK_BYTES, _LONGEST_FRAME = 2**20, 1441


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    kilobits: int


_FRAMES = {
    bytes([0xFF, version | no_checksum, third]): _Frame(
        samples * kilobits * 125 // rate + (third >> 1 & 1), samples, rate, kilobits
    )
    for version, divisor in _RATE_DIVISORS.items()
    for no_checksum in (0, 1)
    for third in range(256)
    if (rate := (44100, 48000, 32000, 0)[third >> 2 & 3] // divisor)
    and (kilobits := (_MPEG_1_KILOBITS if divisor == 1 else _MPEG_2_KILOBITS)[third >> 4])
    and (samples := 1152 if divisor == 1 else 576)
}
"""The properties of a frame, by the first three bytes of its header."""


class _Count(NamedTuple):
    start: int
    frames: int
    kinds: frozenset[_Frame]


def with_true_length(extent: Extent, believed_samples: int) -> Extent:
    """`extent`, with a Xing tag put before its frames if libsndfile guessed a wrong length."""
    start = id3_bytes(extent.peek(0, 10))
    stated_frames, stated_bytes = _stated(extent.peek(start, 64))
    # Some encoders count the ID3 tag too, so this compares with the whole file's size.
    if stated_bytes > extent.size:
        raise cut_short(extent)
    if stated_frames and extent.size - start <= stated_bytes + _BYTES_OF_TAGS:
        return extent
    if not (count := _counted(extent, start)).frames:
        return extent
    frame = min(count.kinds)
    if any(kind.rate != frame.rate for kind in count.kinds):
        raise DataError(f"{extent} is MP3 files of different rates, joined. Encode it again.")
    tolerance = LENGTH_TOLERANCE_SECONDS * frame.rate
    if stated_frames:
        if (count.frames - 1 - stated_frames) * frame.samples > tolerance:
            raise DataError(
                f"{extent} has {count.frames:,} frames, but its Xing tag states {stated_frames:,}, "
                "as when MP3 files are joined with cat. Encode it again, as one file."
            )
        return extent
    missed = count.frames * frame.samples - believed_samples
    is_variable = any(kind.kilobits != frame.kilobits for kind in count.kinds)
    if abs(missed) <= tolerance and not (is_variable and missed > 0):
        return extent
    return extent.with_start(_xing_frame(extent.peek(count.start, 4), count.frames), count.start)


def check_no_frames_are_lost(extent: Extent) -> None:
    """Raises if frames are missing. A decoder skips damage, so a seek would land late."""
    start = id3_bytes(extent.peek(0, 10))
    stated_frames, stated_bytes = _stated(extent.peek(start, 64))
    if stated_frames and stated_bytes and (count := _counted(extent, start)).frames:
        frame = min(count.kinds)
        if (stated_frames - count.frames) * frame.samples > LENGTH_TOLERANCE_SECONDS * frame.rate:
            raise DataError(
                f"{extent} is damaged: it has {count.frames:,} frames, but its Xing tag states "
                f"{stated_frames:,}."
            )


def _stated(first_frame: bytes) -> tuple[int, int]:
    """The frames and bytes that an encoder has noted in the first frame, or 0."""
    if xing := _XING.search(first_frame):
        flags, numbers = xing[1][0], [int.from_bytes(xing[n], "big") for n in (2, 3)]
        frames = numbers.pop(0) if flags & _HAS_FRAMES else 0
        return frames, numbers[0] if flags & _HAS_BYTES else 0
    # libsndfile does not use the count of frames in a VBRI tag.
    return 0, int.from_bytes(vbri[1], "big") if (vbri := _VBRI.search(first_frame)) else 0


def _counted(extent: Extent, start: int) -> _Count:
    return remembered(extent, "MP3", lambda: _count(extent, start))


def _count(extent: Extent, position: int) -> _Count:
    first, frames, kinds, is_in_step = 0, 0, set(), False
    while position < extent.size:
        block, at = extent.peek(position, _BLOCK_BYTES + 3 * _LONGEST_FRAME), 0
        end = min(len(block), _BLOCK_BYTES)
        while at < end:
            frame = _FRAMES.get(block[at : at + 3])
            if frame and (is_in_step or _starts_three_frames(block, at)):
                first = first if frames else position + at
                frames, at, is_in_step = frames + 1, at + frame.size, True
                kinds.add(frame)
            elif tag := id3_bytes(block[at : at + 10]):
                at, is_in_step = at + tag, False
            else:
                sync = _SYNC.search(block, at + 1)
                at, is_in_step = sync.start() if sync else end, False
        position += max(at, 1)
    return _Count(first, frames, frozenset(kinds))


def _starts_three_frames(block: bytes, at: int) -> bool:
    """Whether three frames of one rate start at `at`. A single header can occur by chance."""
    rates = set()
    for _ in range(3):
        if not (frame := _FRAMES.get(block[at : at + 3])):
            return False
        rates.add(frame.rate)
        at += frame.size
    return len(rates) == 1


def _xing_frame(header: bytes, frames: int) -> bytes:
    """A frame without sound, of the kind of `header`, which states that `frames` follow."""
    # It has no checksum or padding, and a bit rate at which the tag has room.
    own = bytes([0xFF, header[1] | 1, 0x90 | header[2] & 0x0C, header[3]])
    frame, is_mono = _FRAMES[own[:3]], header[3] >> 6 == 3
    side_bytes = ((17, 9), (32, 17))[frame.samples == 1152][is_mono]
    tag = b"Xing" + _HAS_FRAMES.to_bytes(4, "big") + frames.to_bytes(4, "big")
    return (own + bytes(side_bytes) + tag).ljust(frame.size, b"\0")
