"""One array of an export as the bytes of a FLAC, WAV or .npy file, and back, without loss."""

import io

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.audio.encoding import (
    FLOATS,
    INTEGERS,
    WAV_HEADER,
    encode_flac,
    encode_wav,
)
from agnostic_loader.formats.audio.extent import Extent
from agnostic_loader.formats.audio.flac import Sound
from agnostic_loader.formats.base import Place
from agnostic_loader.formats.dense import Dense, shape_mismatch
from agnostic_loader.formats.npy import layout_in

WAY_OUT = "Delete it and run the export again, which writes only what is missing."
_MOST_FLAC_CHANNELS, _HIGHEST_FLAC_RATE = 8, 655_350
_WAV_TYPES = {INTEGERS: "<i2", FLOATS: "<f4"}
_HEAD_BYTES = 1024
_SUFFIXES = {b"fLaC": "flac", b"RIFF": "wav"}


def encode_array(values: Array) -> bytes:
    np.save(npy := io.BytesIO(), np.ascontiguousarray(values), allow_pickle=False)
    return npy.getvalue()


def encode_audio(samples: Array, rate: float, *, flac: bool, wav: bool = False) -> bytes:
    """Encodes samples as 16 bits, or 24 in FLAC, if that is lossless, and else as float32.

    Without FLAC the result is a .npy file, or with `wav` a WAV file if that can hold it.
    """
    channels = samples.shape[1:] or (1,)
    is_usual = len(channels) == 1 and 0 < channels[0] <= _MOST_FLAC_CHANNELS
    is_usual = is_usual and 1 <= rate <= _HIGHEST_FLAC_RATE
    flac = flac and is_usual and samples.size > 0
    for bits in (16, 24) if flac else (16,):
        scaled = samples * np.float32(2 ** (bits - 1))
        if not np.array_equal(scaled, scaled.round().clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)):
            continue
        whole = scaled.astype(np.int16) if bits == 16 else scaled.astype(np.int32) << 8
        if not flac:
            samples = whole
            break
        if content := encode_flac(whole, round(rate)):
            return content
    if wav and is_usual and samples.nbytes < 2**31:
        return encode_wav(samples, round(rate))
    return encode_array(samples)


def suffix_of(content: bytes) -> str:
    return _SUFFIXES.get(content[:4], "npy")


def decode(entry: Extent, place: Place, start: int, out: Array, is_audio: bool) -> Array:
    """Decodes `len(out)` rows from `start` on, or fewer if the array ends earlier."""
    expected, kind = (place.rows, *place.row_shape), suffix_of(head := entry.peek(0, _HEAD_BYTES))
    start, stop = min(start, place.rows), min(start + len(out), place.rows)
    if kind == "flac":
        shape, values = _decode_flac(entry, head, start, stop, out)
    else:
        dense = (
            _wav_layout(head, entry.size) if kind == "wav" else layout_in(head, entry.size, entry)
        )
        shape, values = dense.shape, _rows(entry, dense, start, stop)
    if kind != "npy" and not place.row_shape:
        shape, values = shape[:1], values[:, 0]
    if shape != expected:
        raise shape_mismatch(entry, shape, expected)
    if out.shape != values.shape:
        out = out[: len(values)]
    if is_audio and values.dtype.kind == "i":
        np.multiply(values, np.float32(2.0 ** (1 - 8 * values.itemsize)), out=out)
    else:
        out[...] = values
    return out


def _wav_layout(head: bytes, size: int) -> Dense:
    """That of a file that `encode_wav` wrote. Its checksum has been verified."""
    code, channels = WAV_HEADER.unpack_from(head)[4:6]
    dtype = np.dtype(_WAV_TYPES[code])
    rows = (size - WAV_HEADER.size) // (channels * dtype.itemsize)
    return Dense(WAV_HEADER.size, (rows, channels), dtype)


def _rows(entry: Extent, dense: Dense, start: int, stop: int) -> Array:
    start, stop = min(start, dense.shape[0]), min(stop, dense.shape[0])
    if entry.count:
        return dense._replace(offset=entry.offset + dense.offset).read(entry.file, start, stop)
    return np.ndarray(dense.shape, dense.dtype, entry.prefix, dense.offset)[start:stop]


def _decode_flac(
    entry: Extent, head: bytes, start: int, stop: int, out: Array
) -> tuple[tuple[int, ...], Array]:
    try:
        sound = Sound(entry, 0, head)
        values = sound.read(min(start, sound.frames), min(stop, sound.frames), out)
    except DataError as error:
        raise DataError(f"{error} {WAY_OUT}") from None
    return (sound.frames, sound.channels), values
