"""MP3 frames, counted to find a file's length and the bytes of a chunk.

libsndfile reads only as many frames as a Xing tag states. Without a tag, it guesses their number
from the size of the first. And to seek, it reads every frame from the start.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.ends import cut_short
from agnostic_loader.formats.audio.extent import Extent, seek_table
from agnostic_loader.formats.audio.kinds import ID3V1_BYTES, LENGTH_TOLERANCE_SECONDS, id3_bytes

_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATE_DIVISORS = {0xFA: 1, 0xF2: 2, 0xE2: 4}  # By the second byte of MPEG 1, 2 and 2.5, layer III.
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_XING = re.compile(rb"(?s)(?:Xing|Info)\0\0\0(.)(....)(....)")
_VBRI = re.compile(rb"(?s)VBRI......(....)(....)")
_HAS_FRAMES, _HAS_BYTES = 1, 2
_BYTES_OF_TAGS = 512
_BLOCK_BYTES, _LONGEST_FRAME = 2**20, 1441
_FRAMES_A_MARK = 64
_LONGEST_DELAY = 4095 + 529  # The most that a tag can state, and the decoder's own.
_FRAMES_OF_OVERLAP = 3
_FRAMES_A_CYCLE = 8
"""The synthesis filter sums in an order that repeats after so many frames."""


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
    frames: int
    clean_frames: int
    """Those before the first damage. After it, a decoder may find other frames than these."""
    smallest: int
    samples: int
    rate: int
    """0 if the frames have different rates."""
    is_variable: int
    marks: Array
    """The offset of one in every `_FRAMES_A_MARK` clean frames, and of the end of the last."""


def with_true_length(extent: Extent, believed_samples: int) -> Extent:
    """`extent`, with a Xing tag put before its frames if libsndfile guessed a wrong length."""
    start = id3_bytes(extent.peek(0, 10))
    stated_frames, stated_bytes = _stated(extent.peek(start, 64))
    # Some encoders count the ID3 tag too, so this compares with the whole file's size.
    if stated_bytes > extent.size:
        raise cut_short(extent)
    if stated_frames and extent.size - start <= stated_bytes + _BYTES_OF_TAGS:
        return extent
    if not (count := _counted(extent)).frames:
        return extent
    if not count.rate:
        raise DataError(f"{extent} is MP3 files of different rates, joined. Encode it again.")
    tolerance = LENGTH_TOLERANCE_SECONDS * count.rate
    if stated_frames:
        if (count.frames - 1 - stated_frames) * count.samples > tolerance:
            raise DataError(
                f"{extent} has {count.frames:,} frames, but its Xing tag states {stated_frames:,}, "
                "as when MP3 files are joined with cat. Encode it again, as one file."
            )
        return extent
    missed = count.frames * count.samples - believed_samples
    if abs(missed) <= tolerance and not (count.is_variable and missed > 0):
        return extent
    first = count.marks.item(0)
    return extent.with_start(_xing_frame(extent.peek(first, 4), count.frames), first)


def excerpt(extent: Extent, length: int, start: int, stop: int) -> tuple[bytes, int] | None:
    """A short MP3 that decodes to samples `start` to `stop` of this one, and to some around them.

    It comes with the sample at which its stated length ends. None if the frames are not known.
    """
    if not (count := _counted(extent)).frames:
        return None
    head = extent.peek(count.marks.item(0), _LONGEST_FRAME)
    stated_frames, stated_bytes = _stated(head[:64])
    lost = stated_frames - count.frames if stated_bytes else 0
    if lost * count.samples > LENGTH_TOLERANCE_SECONDS * count.rate:  # All later ones would shift.
        raise DataError(
            f"{extent} is damaged: it has {count.frames:,} frames, but its Xing tag states "
            f"{stated_frames:,}."
        )
    side_end = 4 + _side_bytes(head)
    is_tag = head.startswith((b"Xing", b"Info"), side_end) and not any(head[6:side_end])
    # A frame's data may start in earlier frames, up to the size of the bit reservoir.
    reservoir, room = 256 * count.samples // 576, max(1, count.smallest - side_end - 2)
    skipped = max(0, start // count.samples - _FRAMES_OF_OVERLAP + reservoir // -room)
    skipped -= skipped % _FRAMES_A_CYCLE
    last = min(count.frames, is_tag + (stop + _LONGEST_DELAY) // count.samples + 2)
    if not skipped + is_tag < last <= count.clean_frames:
        return None
    mark, after_mark = divmod(skipped + is_tag, _FRAMES_A_MARK)
    low, high = count.marks[[mark, -(-last // _FRAMES_A_MARK)]].tolist()
    part = Extent(extent.file, 0, 0, extent.peek(low, high - low))
    frames = itertools.islice(_frames(part, True), after_mark, None)
    if not (found := next(frames, None)):
        raise cut_short(extent)
    content = bytearray(part.prefix)
    _silence_run_up(content, itertools.chain([found], frames) if skipped else ())
    del content[: found[0]]
    if not (is_tag and stated_frames):
        return _xing_frame(head, last - is_tag - skipped) + content, (last - is_tag) * count.samples
    # With the file's own tag, the decoder drops the same delay.
    tag = bytearray(head[: _FRAMES[head[:3]].size])
    if stated_bytes:  # Or it would print a warning.
        tag[side_end + 12 : side_end + 16] = (len(tag) + len(content)).to_bytes(4, "big")
    return bytes(tag + content), skipped * count.samples + length


def _silence_run_up(content: bytearray, frames: Iterable[tuple[int, _Frame]]) -> None:
    """Empties frames whose data starts before the first, of which the decoder would complain."""
    held = 0
    for at, frame in frames:
        start = at + (4 if content[at + 1] & 1 else 6)  # A checksum may follow the header.
        stop = start + (size := _side_bytes(bytes(content[at : at + 4])))
        # The side information starts with how many bytes earlier the frame's data does.
        shift = 8 * size - (9 if frame.samples == 1152 else 8)
        if int.from_bytes(content[start:stop], "big") >> shift <= held:
            break
        content[start:stop] = (held << shift).to_bytes(size, "big")
        held += at + frame.size - stop


def _stated(first_frame: bytes) -> tuple[int, int]:
    """The frames and bytes that an encoder has noted in the first frame, or 0."""
    if xing := _XING.search(first_frame):
        flags, numbers = xing[1][0], [int.from_bytes(xing[n], "big") for n in (2, 3)]
        frames = numbers.pop(0) if flags & _HAS_FRAMES else 0
        return frames, numbers[0] if flags & _HAS_BYTES else 0
    # libsndfile does not use the count of frames in a VBRI tag.
    return 0, int.from_bytes(vbri[1], "big") if (vbri := _VBRI.search(first_frame)) else 0


def _counted(extent: Extent) -> _Count:
    table = seek_table(extent, "MP3 frames", lambda: _scan(extent))
    return _Count._make([*table[:6].tolist(), table[6:]])


def _scan(extent: Extent) -> Array:
    """The fields of a `_Count`, in one array."""
    frames = clean_frames = end = 0
    kinds, marks = set(), []
    for at, frame in _frames(extent, False):
        if frames == clean_frames and (at == end or _is_harmless(extent, end, at)):
            if not frames % _FRAMES_A_MARK:
                marks.append(at)
            clean_frames, end = frames + 1, at + frame.size
        elif not frames:
            marks.append(at)
        frames += 1
        kinds.add(frame)
    size, samples, rate, kilobits = min(kinds, default=(0, 0, 0, 0))
    rate *= all(kind.rate == rate for kind in kinds)
    is_variable = any(kind.kilobits != kilobits for kind in kinds)
    return np.array([frames, clean_frames, size, samples, rate, is_variable, *marks, end], np.int64)


def _is_harmless(extent: Extent, start: int, stop: int) -> bool:
    """Whether these bytes are tags, and then nothing that a decoder could take for a frame."""
    while start < stop:
        tag = extent.peek(start, 10)
        if not (size := ID3V1_BYTES if tag.startswith(b"TAG") else id3_bytes(tag)):
            return stop - start < _BLOCK_BYTES and b"\xff" not in extent.peek(start, stop - start)
        start += size
    return start == stop


def _frames(extent: Extent, is_in_step: bool) -> Iterator[tuple[int, _Frame]]:
    """Yields each frame's offset and properties. `is_in_step` says that one starts at byte 0."""
    position = 0
    while position < extent.size:
        stop_if_cancelled()
        block, at = extent.peek(position, _BLOCK_BYTES + 3 * _LONGEST_FRAME), 0
        end = min(len(block), _BLOCK_BYTES)
        while at < end:
            frame = _FRAMES.get(block[at : at + 3])
            if frame and (is_in_step or _starts_three_frames(block, at)):
                yield position + at, frame
                at, is_in_step = at + frame.size, True
            elif tag := id3_bytes(block[at : at + 10]):
                at, is_in_step = at + tag, False
            else:
                sync = _SYNC.search(block, at + 1)
                at, is_in_step = sync.start() if sync else end, False
        position += max(at, 1)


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
    tag = b"Xing" + _HAS_FRAMES.to_bytes(4, "big") + frames.to_bytes(4, "big")
    return (own + bytes(_side_bytes(own)) + tag).ljust(_FRAMES[own[:3]].size, b"\0")


def _side_bytes(header: bytes) -> int:
    """The size of the side information, which follows a frame's header."""
    is_mpeg_1, is_mono = header[1] >> 3 & 1, header[3] >> 6 == 3
    return ((17, 9), (32, 17))[is_mpeg_1][is_mono]
