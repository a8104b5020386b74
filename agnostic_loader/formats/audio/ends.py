"""Whether an audio file ends where it should.

libsndfile reads a cut file as a shorter one, and of files that were joined it reads the first.
"""

import re

import soundfile

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.extent import Extent

_SIZE_COMPLAINT = re.compile(
    r"^\s*(?:data|SSND|Data Size|Riff size|riff)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)
USUAL_SAMPLES_A_BYTE, USUAL_LOSSY_SAMPLES_A_BYTE = 4, 24
"""Files that hold more samples in a byte are mostly silence, or of a very low bit rate."""
_CHUNK_NAME = re.compile(rb"[ -~]{4}|TAG|ID3")
_BYTES_OF_JUNK = 4096
_BYTES_MISCOUNTED = 64
"""The tolerance for writers that count part of a WAV file's header as samples."""


def check_container(extent: Extent, head: bytes) -> None:
    """Raises if a second WAV or AIFF file starts where the first one's stated size ends."""
    if head[:4] not in (b"RIFF", b"FORM"):
        return
    size = 8 + int.from_bytes(head[4:8], "little" if head[:4] == b"RIFF" else "big")
    if size < extent.size and head[:4] in extent.peek(size, 5):
        raise joined(extent, "WAV" if head[:4] == b"RIFF" else "AIFF")


def check_end(extent: Extent, sound: soundfile.SoundFile, format: str, head: bytes) -> None:
    if format == "NIST":
        count = re.search(rb"sample_count -i (\d+)", head)
        if count and int(count[1]) > sound.frames:
            raise cut_short(extent)
    else:
        slack = _BYTES_MISCOUNTED if head.startswith(b"RIFF") else 1
        for complaint in _SIZE_COMPLAINT.finditer(sound.extra_info):
            stated, present = int(complaint[1]), int(complaint[2])
            if stated > present + slack and not _is_placeholder(stated):
                raise cut_short(extent)
        if head.startswith(b"RIFF"):
            _check_after_samples(extent, sound.frames * sound.channels)


def _is_placeholder(size: int) -> bool:
    """Whether `size` is the round gigabytes that programs state when they write to a pipe."""
    return size > 10**9 - 2**16 and any(
        min(size % unit, -size % unit) <= slack for unit, slack in ((2**30, 2**16), (10**9, 2**10))
    )


def wav_data(extent: Extent) -> Extent:
    """The content of a whole WAV file's data chunk."""
    start, size = _data_chunk(extent)
    present = extent.size - start
    if not size or _is_placeholder(size):
        size = present
    if size > present + _BYTES_MISCOUNTED:
        raise cut_short(extent)
    if size < present:
        _check_after_samples(extent, 0)
    return extent.part(start, start + size)


def _data_chunk(extent: Extent) -> tuple[int, int]:
    """The offset of the data chunk's content, and its stated size."""
    at = 12
    while len(chunk := extent.peek(at, 8)) == 8 and chunk[:4] != b"data":
        size = int.from_bytes(chunk[4:], "little")
        at += 8 + size + size % 2
    return at + 8, int.from_bytes(chunk[4:], "little")


def _check_after_samples(extent: Extent, samples_found: int) -> None:
    """Raises if audio follows the data chunk's stated end, as when a recorder was killed."""
    start, size = _data_chunk(extent)
    end = start + size
    if extent.size - end <= _BYTES_OF_JUNK or samples_found > 8 * size:
        return
    after = extent.peek(end + size % 2, _BYTES_OF_JUNK)
    is_chunk = _CHUNK_NAME.match(after) and (
        after[:3] in (b"TAG", b"ID3") or end + int.from_bytes(after[4:8], "little") <= extent.size
    )
    if not is_chunk and any(after):
        raise DataError(
            f"{extent} has {extent.size - end:,} bytes of more audio after the {size:,} that its "
            "header states, which may be a placeholder. `sox --ignore-length` repairs such a file."
        )


def cut_short(extent: Extent) -> DataError:
    return DataError(f"{extent} is cut short: it ends before the audio that its header states.")


def overstated(extent: Extent, seconds: float) -> DataError:
    return DataError(
        f"{extent} is cut short or damaged: its header states {seconds:,.1f} s of audio, which its "
        f"{extent.size:,} bytes do not hold."
    )


def joined(extent: Extent, kind: str) -> DataError:
    return DataError(
        f"{extent} is several {kind} streams, joined or chained, of which a decoder reads only the "
        "first. Keep them as separate files, or encode them as one."
    )
