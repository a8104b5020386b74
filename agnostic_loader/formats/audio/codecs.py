"""Samples as they come back from a lossy codec, through libsndfile."""

import os
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import LoaderError
from agnostic_loader.formats.audio.sndfile import SoundFile
from agnostic_loader.storage.memory_files import memory_file

_MP3_DELAY = 576 + 529
"""LAME's and the decoder's. The decoder removes it only if a frame has room for LAME's tag."""
_HIGHEST_SAMPLE = 32767 / 32768
_SAMPLES_WRITTEN = 2**18


class Kind(NamedTuple):
    format: str
    subtype: str
    rates: tuple[int, ...] = ()

    def rate_for(self, rate: float) -> float:
        """The lowest rate of this codec that loses nothing, or else its highest."""
        return next((own for own in self.rates if own >= rate), max(self.rates, default=rate))


CODECS = {
    "mp3": Kind(
        "MP3", "MPEG_LAYER_III", (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
    ),
    "opus": Kind("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
    "gsm": Kind("WAV", "GSM610", (8000,)),
    "mulaw": Kind("WAV", "ULAW"),
}


def round_trip(samples: Array, rate: float, name: str, bitrate: float) -> Array:
    """Mono samples after encoding and decoding. Loud ones are scaled down, not clipped."""
    kind, scale = CODECS[name], max(1.0, float(np.abs(samples).max(initial=0)) / _HIGHEST_SAMPLE)
    if not len(samples):
        return samples
    layout, options = (round(rate), 1, kind.subtype), _options(name, rate, bitrate)
    with memory_file() as file:
        with SoundFile(file, "w", *layout, format=kind.format, closefd=False, **options) as sound:
            for first in range(0, len(samples), _SAMPLES_WRITTEN):
                sound.write(samples[first : first + _SAMPLES_WRITTEN] / np.float32(scale))
        os.lseek(file, 0, os.SEEK_SET)
        with SoundFile(file, closefd=False) as sound:
            decoded: Array = sound.read(sound.frames, "float32")
    if name == "mp3" and len(decoded) != len(samples):
        decoded = decoded[_MP3_DELAY:]
    if len(decoded) < len(samples):
        raise LoaderError(f"The {name} codec gave {len(decoded):,} of {len(samples):,} samples.")
    return decoded[: len(samples)] * np.float32(scale)


def _options(name: str, rate: float, bitrate: float) -> dict[str, Any]:
    """libsndfile takes a level, from 0 for the codec's highest bitrate to 1 for its lowest."""
    if name == "opus":
        return {"compression_level": max(0, (256_000 - bitrate) / 250_000)}
    if name != "mp3":
        return {}
    low, high = (32, 320) if rate >= 32000 else (8, 160) if rate >= 16000 else (8, 64)
    level = (high - bitrate / 1000) / (high - low)
    return {"compression_level": min(max(0, level), 0.999), "bitrate_mode": "CONSTANT"}
