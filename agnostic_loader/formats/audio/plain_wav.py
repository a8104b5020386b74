"""Mono 16-bit WAV files with a known header. libsndfile takes longer to open than to read one."""

import contextlib
import functools
import struct

import numpy as np

from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.encoding import INTEGERS, WAV_HEADER, wav_header
from agnostic_loader.formats.base import Places
from agnostic_loader.formats.dense import read_with_headers
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.storage.files import File
from agnostic_loader.storage.urls import is_url

_FORMAT_END, _LONGEST_LIST = WAV_HEADER.size - 8, 256


def are_as_stated(places: Places, tried: list[bool]) -> list[bool]:
    """Whether each file that is `tried` has the expected header and a last sample."""
    zeros = np.zeros_like(places.rows)
    nothing = Ragged(np.empty(0, np.float32), zeros, Spans(zeros, zeros, zeros))
    return _read(places, tried, nothing)


def read_many(places: Places, tried: list[bool], out: Ragged) -> tuple[list[bool], dict[int, int]]:
    """Returns which spans were read, and the rows found for those that pass their file's end."""
    spans = out.spans
    if not (short := (spans.stops > places.rows).nonzero()[0].tolist()):
        return _read(places, tried, out), {}
    stops = np.maximum(spans.starts, np.minimum(spans.stops, places.rows))
    is_read = _read(places, tried, out := out.holding(Spans(spans.records, spans.starts, stops)))
    return is_read, {n: out.spans.lengths.item(n) for n in short if is_read[n]}


def _read(places: Places, tried: list[bool], out: Ragged) -> list[bool]:
    """Tries the shortest header, and then one with the LIST chunk of the first other file.

    FFmpeg writes such a chunk, which names its own version. So a corpus's files usually share it.
    """
    is_read = _read_after(b"", places, tried, out)
    if is_read == tried:
        return is_read
    left = [is_tried and not done for is_tried, done in zip(tried, is_read, strict=True)]
    if chunk := _list_chunk(places.paths[first := left.index(True)], places.offset.item(first)):
        return list(map(max, is_read, _read_after(chunk, places, left, out)))
    return is_read


def _read_after(chunk: bytes, places: Places, tried: list[bool], out: Ragged) -> list[bool]:
    if not any(tried):
        return tried
    numbers = (n.tolist() for n in (places.rate, places.rows, places.size, places.part))
    headers = list(map(_header, [chunk] * len(tried), tried, *numbers))
    return read_with_headers(places, headers, out, is_pcm=True)


@functools.lru_cache(2**14)
def _header(chunk: bytes, is_tried: bool, rate: float, rows: int, stored: int, part: int) -> bytes:
    """The bytes before mono 16-bit samples, or none if the file cannot be of that kind."""
    rate, size = int(rate), WAV_HEADER.size + len(chunk) + 2 * rows
    if (
        not (is_tried and rows >= 0 and max(size, rate) < 2**31 and stored in (-1, size))
        or part > 0
    ):
        return b""
    plain = wav_header(INTEGERS, 1, rate, 2, 2 * rows)
    return (
        struct.pack("<4sI", b"RIFF", size - 8) + plain[8:_FORMAT_END] + chunk + plain[_FORMAT_END:]
    )


def _list_chunk(path: str, offset: int) -> bytes:
    with contextlib.suppress(DataError):  # The decoder reports it.
        head = b"" if is_url(path) else File(path).peek(offset + _FORMAT_END, _LONGEST_LIST)
        size = 8 + int.from_bytes(head[4:8], "little")
        if head.startswith(b"LIST") and size <= len(head):
            return head[: size + size % 2]
    return b""
