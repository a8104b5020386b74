"""FLAC (RFC 9639), decoded by miniaudio's dr_flac from bytes in memory.

The decoder passes over a frame whose checksum fails, and ignores the frames' numbers. So it gets
only the bytes between two frames, and must find as many samples there as their numbers say.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from miniaudio import ffi, lib

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio import ends
from agnostic_loader.formats.audio.extent import Extent, remembered
from agnostic_loader.formats.audio.kinds import ID3V1_BYTES
from agnostic_loader.formats.base import Header

SAMPLE_COUNT = slice(21, 26)
"""The bytes of a FLAC file whose lowest 36 bits are its number of samples."""
_START, _INFO_END = re.compile(rb"fLaC[\0\x80]\0\0\x22"), 42
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_BLOCK_SIZES = (0, 192, *(576 << n for n in range(4)), 0, 0, *(256 << n for n in range(8)))
_RATE_BYTES = {12: 1, 13: 2, 14: 2}
_LONGEST_HEADER = 16
_BYTES_SEARCHED, _BYTES_AT_ONCE, _SAMPLES_AT_ONCE = 2**14, 2**20, 2**22
_LARGEST_UTTERANCE = 2**23
_FRAMES_TRIED, _INTERPOLATIONS = 3, 5


def _crc_table(polynomial: int, bits: int) -> list[int]:
    table = [byte << bits - 8 for byte in range(256)]
    for _ in range(8):
        table = [(crc << 1) ^ (polynomial if crc >> bits - 1 else 0) for crc in table]
    return table


_CRC_8, _CRC_16 = _crc_table(0x107, 8), _crc_table(0x18005, 16)


class _Border(NamedTuple):
    """Where a frame starts, or the last one ends."""

    byte: int
    sample: int


class Sound:
    """A FLAC stream from byte `start` on. `head` is its first bytes, as many as are at hand."""

    def __init__(self, extent: Extent, start: int, head: bytes) -> None:
        self._extent, self._start, self._head = extent, start, head
        fields = int.from_bytes(head[18:26], "big")
        self.rate, self.channels = fields >> 44, 1 + (fields >> 41 & 7)
        bits, self._block = 1 + (fields >> 36 & 31), int.from_bytes(head[10:12], "big")
        if not (len(head) >= _INFO_END and _START.match(head) and self.rate and self._block):
            raise DataError(f"{extent} is cut short or damaged in its FLAC header.")
        if bits not in (8, 16, 24):
            raise DataError(f"{extent} is {bits}-bit FLAC, which is not read. Convert it to WAV.")
        uncompressed = self._block * self.channels * (bits + 1) // 8 + 2**10
        self._longest_frame = int.from_bytes(head[15:18], "big") or uncompressed
        self.frames = fields % 2**36
        if not self.frames:  # It was written to a pipe.
            self._refuse_if_joined()
            self.frames = remembered(extent, "FLAC length", self._last_sample)
        if not self.frames:
            raise DataError(f"{extent} is cut short: it states no length, and ends within a frame.")

    def header(self) -> Header:
        is_usual = self.frames <= ends.USUAL_SAMPLES_A_BYTE * self._extent.size
        if not (is_usual or self._fill(np.empty((1, self.channels), np.float32), self.frames - 1)):
            raise ends.overstated(self._extent, self.frames / self.rate)
        return Header(self.frames, (), "float32", self.rate, self.channels)

    def read(self, start: int, stop: int, out: Array | None = None) -> Array:
        """Decodes samples `start` to `stop` as (samples, channels) float32, in `out` if it fits."""
        size = (count := stop - start) * self.channels
        if out is None or out.size != size or out.dtype != np.float32 or not out.flags.carray:
            out = np.empty(size, np.float32)
        samples, extent = out.reshape(count, self.channels), self._extent
        # An intact utterance needs no search for frames, which takes as long as a second of audio.
        is_utterance = count == self.frames and extent.size <= _LARGEST_UTTERANCE
        if is_utterance and self._decodes(extent.peek(self._start, extent.size), 0, samples, 0):
            return samples
        for done in range(0, count, _SAMPLES_AT_ONCE):
            stop_if_cancelled()
            if not self._fill(some := samples[done : done + _SAMPLES_AT_ONCE], start + done):
                self._refuse_if_joined()
                raise DataError(
                    f"{self._extent} is cut short or damaged: a frame is missing, is repeated or "
                    f"fails its checksum, around {(start + done) / self.rate:.1f} to "
                    f"{(start + done + len(some)) / self.rate:.1f} s."
                )
        return samples

    def _fill(self, out: Array, start: int) -> bool:
        """Decodes from sample `start` on. Returns whether all frames for `out` were intact."""
        first, end = self._ends()
        start, stop = first.sample + start, first.sample + start + len(out)
        low = self._around(start, first, end)[0]
        high = self._around(stop, low, end)[1]
        if high.sample < stop:
            return False
        info = b"fLaC\x80" + self._head[5:_INFO_END]  # Marked as the last block of metadata.
        content = info + self._extent.peek(low.byte, high.byte - low.byte)
        return self._decodes(content, start - low.sample, out, high.sample - stop)

    def _decodes(self, content: bytes, before: int, out: Array, after: int) -> bool:
        """Fills `out`. Returns whether `content` has exactly so many samples before and after."""
        if not (decoder := lib.ma_dr_flac_open_memory(content, len(content), ffi.NULL)):
            return False
        try:
            return (
                (not before or self._skip(decoder, before) == before)
                and _decode(decoder, out) == len(out)
                and self._skip(decoder, after + 1) == after
            )
        finally:
            lib.ma_dr_flac_close(decoder)

    def _skip(self, decoder: Any, count: int) -> int:
        """Decodes up to `count` samples only to count them."""
        done, scratch = 0, np.empty((min(count, self._block), self.channels), np.float32)
        while done < count and (found := _decode(decoder, scratch[: count - done])):
            done += found
        return done

    def _ends(self) -> tuple[_Border, _Border]:
        """The start of the first frame, and the end of the last."""
        extent, at, is_last = self._extent, 4, False
        while not is_last:  # Each block of metadata starts with that flag, its type and its size.
            block = self._head[at : at + 4]
            if len(block) < 4 and len(block := extent.peek(self._start + at, 4)) < 4:
                raise ends.cut_short(extent)
            at, is_last = at + 4 + int.from_bytes(block[1:], "big"), block[0] > 127
        first = _Border(self._start + at, 0)
        end = _Border(extent.size, (last := self._last_sample()) or self.frames)
        # Joined files number their frames alike, so a search could end in the wrong one.
        most_frames = 1 + self.frames // max(1, int.from_bytes(self._head[8:10], "big"))
        if last != self.frames or end.byte - first.byte > most_frames * self._longest_frame:
            self._refuse_if_joined()
        if last > self.frames:  # Frames that were copied out of a longer file keep their numbers.
            found = next(self._borders(first.byte, end.byte), first)
            first = found if last - found.sample == self.frames else first
        return first, end

    def _around(self, sample: int, low: _Border, end: _Border) -> tuple[_Border, _Border]:
        """The nearest borders at or before `sample`, and at or after it."""
        if sample == low.sample or sample >= end.sample:
            return low, low if sample == low.sample else end
        high, steps = end, 0
        while sample - low.sample > 3 * self._block and high.byte - low.byte > 1:
            share = (sample - 2 * self._block - low.sample) / (high.sample - low.sample)
            share = share if (steps := steps + 1) <= _INTERPOLATIONS else 0.5
            at = low.byte + max(1, int(share * (high.byte - low.byte)))
            found = next(self._borders(at, high.byte), high)
            low, high = (
                (found, high) if found.sample <= sample else (low, _Border(at, found.sample))
            )
        for border in self._borders(low.byte, end.byte):
            low = border if border.sample <= sample else low
            if border.sample >= sample:
                return low, border
        return low, end

    def _borders(self, start: int, stop: int) -> Iterator[_Border]:
        """The frames between those bytes that the next one confirms. A header occurs by chance."""
        expected: dict[int, _Border] = {}
        for at in range(start, self._extent.size, _BYTES_SEARCHED):
            block = self._extent.peek(at, _BYTES_SEARCHED + _LONGEST_HEADER)
            for sync in _SYNC.finditer(block, 0, _BYTES_SEARCHED + 1):
                if header := _number_and_size(block, sync.start()):
                    (number, size), byte = header, at + sync.start()
                    if border := expected.get(number):
                        if border.byte >= stop:
                            return
                        yield border
                        expected.clear()
                    # A frame states its own number, or else that of its first sample.
                    expected[number + size] = _Border(byte, number)
                    expected[number + 1] = _Border(byte, number * size)

    def _last_sample(self) -> int:
        """The sample at which the last frame ends, or 0 if the file ends otherwise."""
        count = self._longest_frame + ID3V1_BYTES
        tail, tried = self._extent.peek(max(0, self._extent.size - count), count), 0
        if tail[-ID3V1_BYTES:].startswith(b"TAG"):
            tail = tail[:-ID3V1_BYTES]
        for sync in reversed(list(_SYNC.finditer(tail))):
            if header := _number_and_size(tail, at := sync.start()):
                end = header[0] * (1 if tail[at + 1] & 1 else self._block) + header[1]
                if end == self.frames or (end < 2**36 and not _crc_16(tail[at:])):
                    return end
                if (tried := tried + 1) == _FRAMES_TRIED:
                    break
        return 0

    def _refuse_if_joined(self) -> None:
        def is_joined() -> bool:
            starts = range(self._start + 1, self._extent.size, _BYTES_AT_ONCE)
            return any(_START.search(self._extent.peek(at, _BYTES_AT_ONCE + 8)) for at in starts)

        if remembered(self._extent, "FLAC joined", is_joined):
            raise ends.joined(self._extent, "FLAC")


def _decode(decoder: Any, out: Array) -> int:
    floats = ffi.from_buffer("float[]", out)
    return int(lib.ma_dr_flac_read_pcm_frames_f32(decoder, len(out), floats))


def _number_and_size(block: bytes, at: int) -> tuple[int, int] | None:
    """What the frame header at `at` states, or None if these bytes are no header."""
    header = block[at : at + _LONGEST_HEADER].ljust(_LONGEST_HEADER, b"\0")
    size_code, rate_code = divmod(header[2], 16)
    # The number has a variable-length code like UTF-8's.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, at = header[4] & 0x7F >> ones, 4 + max(1, ones)
    for byte in header[5:at]:
        number = number << 6 | byte & 0x3F
    size = _BLOCK_SIZES[size_code]
    if size_code in (6, 7):
        size = 1 + int.from_bytes(header[at : at + size_code - 5], "big")
        at += size_code - 5
    crc = 0
    for byte in header[: at + _RATE_BYTES.get(rate_code, 0) + 1]:
        crc = _CRC_8[crc ^ byte]
    return None if crc or ones in (1, 8) or not size else (number, size)


def _crc_16(frame: bytes) -> int:
    crc = 0
    for byte in frame:
        crc = (crc << 8 & 0xFFFF) ^ _CRC_16[crc >> 8 ^ byte]
    return crc
