"""Mono 16-bit WAV files with the usual header. libsndfile takes longer to open than to read one."""

import functools

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.formats.audio.encoding import INTEGERS, WAV_HEADER, wav_header
from agnostic_loader.formats.base import Places
from agnostic_loader.formats.dense import read_files_with_headers
from agnostic_loader.schema.ragged import Ragged, Spans

_PCM_16, _SCALE = np.dtype("<i2"), np.float32(2**-15)
_SAMPLES_COPIED = 2**18


def are_as_stated(places: Places, tried: list[bool]) -> list[bool]:
    """Whether each file that is `tried` has the expected header and a last sample."""
    numbers, rows = np.arange(len(tried)), places.rows
    last = Ragged(np.empty(len(rows), _PCM_16), numbers, Spans(numbers, rows - 1, rows))
    return read_files_with_headers(places, _headers(places, tried), last)


def read_many(places: Places, tried: list[bool], out: Ragged) -> tuple[list[bool], dict[int, int]]:
    """Returns which spans were read, and the rows found for those that pass their file's end."""
    spans = out.spans
    stops = np.maximum(spans.starts, np.minimum(spans.stops, places.rows))
    if not any(headers := _headers(places, tried)):
        return [False] * len(headers), {}
    # The 16-bit samples go into the second half of the floats' own memory.
    if out.stride:
        first, size = out.offsets.item(0), len(headers) * out.stride
        regions, offsets = [out.values[first : first + size]], out.offsets + (first + size)
    else:
        regions, offsets = out.arrays(), 2 * out.offsets + spans.lengths
    memory = out.values.reshape(-1).view(_PCM_16)
    samples = Ragged(memory, offsets, Spans(spans.records, spans.starts, stops))
    is_read = read_files_with_headers(places, headers, samples)
    for region in regions if any(is_read) else ():
        _widen(region)
    short = (stops < spans.stops).nonzero()[0].tolist()
    return is_read, {n: samples.spans.lengths.item(n) for n in short if is_read[n]}


def _headers(places: Places, tried: list[bool]) -> list[bytes]:
    numbers = (n.tolist() for n in (places.rate, places.rows, places.size, places.part > 0))
    pairs = zip(tried, map(_header, *numbers), strict=True)
    return [header if is_tried else b"" for is_tried, header in pairs]


@functools.lru_cache(2**14)
def _header(rate: float, rows: int, stored_size: int, is_later_channel: bool) -> bytes:
    """The usual 44 bytes before mono 16-bit samples, or none if the file cannot be of that kind."""
    rate, size = int(rate), 2 * rows
    fits = 0 <= size < 2**31 and rate < 2**31 and stored_size in (-1, WAV_HEADER.size + size)
    if not fits or is_later_channel:
        return b""
    return wav_header(INTEGERS, 1, rate, 2, size)


def _widen(floats: Array) -> None:
    """Converts int16 samples in the second half of `floats` to floats that fill all of it."""
    samples, done = floats.view(_PCM_16)[len(floats) :], 0
    # Half of what is left can always be converted without overwriting samples.
    while (left := len(floats) - done) > _SAMPLES_COPIED:
        np.multiply(samples[done : done + left // 2], _SCALE, out=floats[done : done + left // 2])
        done += left // 2
    np.multiply(samples[done:].copy(), _SCALE, out=floats[done:])
