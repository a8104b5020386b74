"""Samples to mel features, by Kaldi's steps, in blocks that stay within the CPU's cache."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.errors import UsageError
from agnostic_loader.formats.base import Array
from agnostic_loader.randomness import normals
from agnostic_loader.records.rows import Rows
from agnostic_loader.transforms import mel
from agnostic_loader.transforms.spectrum import SINGLE_THREAD_PRODUCT, MelSpectrum, scratch

MAX_FRAME_SAMPLES = 2**14

_BLOCKS_A_SPAN = 9
_FLOOR = float(np.finfo(np.float32).eps)


class Options(NamedTuple):
    bins: int
    frame_length_ms: float
    frame_shift_ms: float
    snip_edges: bool
    dither: float
    remove_dc_offset: bool
    preemphasis_coefficient: float
    window_type: str
    blackman_coeff: float
    round_to_power_of_two: bool
    low_freq: float
    high_freq: float
    use_energy: bool
    raw_energy: bool
    energy_floor: float
    htk_compat: bool
    scale: float
    use_log_fbank: bool = True
    use_power: bool = True
    ceps: int = 0
    cepstral_lifter: float = 0


class Extractor:
    def __init__(self, options: Options, rate: float) -> None:
        self.options = options
        # Kaldi holds these options as float32, which decides where the product is truncated.
        self.length = int(rate * 0.001 * float(np.float32(options.frame_length_ms)))
        self.shift = int(rate * 0.001 * float(np.float32(options.frame_shift_ms)))
        if not 2 <= self.length <= MAX_FRAME_SAMPLES or self.shift < 1:
            raise UsageError(
                f"frame_length_ms={options.frame_length_ms:g} and frame_shift_ms="
                f"{options.frame_shift_ms:g} give frames of {self.length:,} samples every "
                f"{self.shift:,} at {rate:g} Hz; a frame has from 2 to {MAX_FRAME_SAMPLES:,}."
            )
        size = 2 ** (self.length - 1).bit_length() if options.round_to_power_of_two else self.length
        if size % 2:
            raise UsageError(
                f"round_to_power_of_two=False needs an even frame, not {size} samples."
            )
        window = mel.window(options.window_type, self.length, options.blackman_coeff)
        filters = mel.mel_filters(options.bins, size, rate, options.low_freq, options.high_freq)
        self._window = window.astype(np.float32)
        self._spectrum = MelSpectrum(window * options.scale, size, filters)

        self.width = options.ceps or options.bins + options.use_energy
        if options.ceps:
            cosines = mel.cepstral_matrix(options.ceps, options.bins, options.cepstral_lifter)
            if options.htk_compat:
                cosines = np.concatenate([cosines[1:], cosines[:1] * np.sqrt(2)])
            self._cosines = cosines.T.astype(np.float32, order="C")

    def frame_count(self, samples: Any) -> Any:
        if self.options.snip_edges:
            return np.maximum(0, (samples - self.length) // self.shift + 1)
        return (samples + self.shift // 2) // self.shift

    def features(self, audio: Rows, dither_key: int) -> Rows:
        total, block = int(self.frame_count(audio.length)), self._spectrum.block_frames

        def read(start: int, stop: int, out: Array | None) -> Array:
            if out is None:
                out = np.empty((stop - start, self.width), np.float32)
            if stop == start:
                return out
            # BLAS rounds a frame by its position in a block. Blocks therefore lie where they do
            # in the whole record, and a chunk is its slice to the last bit.
            first, last = start - start % block, min(stop + -stop % block, total)
            samples = np.ascontiguousarray(self._samples(audio, first, last), np.float32)
            for at in range(first, last, _BLOCKS_A_SPAN * block):
                count = min(_BLOCKS_A_SPAN * block, last - at)
                span = samples[(at - first) * self.shift :][
                    : (count - 1) * self.shift + self.length
                ]
                values = self._compute(span, at, count, dither_key)
                out[max(at - start, 0) : at + count - start] = values[
                    max(start - at, 0) : stop - at
                ]
            return out

        return Rows(read, total, (self.width,))

    def _samples(self, audio: Rows, start: int, stop: int) -> Array:
        """What frames `start` to `stop` cover, mirrored where they pass an end of the audio."""
        first = start * self.shift
        if not self.options.snip_edges:
            first += self.shift // 2 - self.length // 2
        last = first + (stop - start - 1) * self.shift + self.length
        if first >= 0 and last <= audio.length:
            return audio.cut(first, last).read()
        origin = max(0, first - self.length)
        before, after = max(0, -first), max(0, last - audio.length)
        wide = np.pad(audio.cut(origin, last + self.length).read(), (before, after), "symmetric")
        return wide[first - origin + before : last - origin + before]

    def _compute(self, samples: Array, first_frame: int, count: int, dither_key: int) -> Array:
        """(count, width) features. What frames share is done once, on the signal."""
        options, length, shift = self.options, self.length, self.shift
        if options.dither:  # Each frame has its own noise, so they no longer overlap.
            noise = normals(dither_key, count * length, first_frame * length).reshape(count, length)
            noise *= np.float32(options.dither / options.scale)
            samples, shift = (noise + _frames(samples, count, length, shift)).reshape(-1), length
        means = np.zeros(count, np.float32)
        if options.remove_dc_offset:
            piece = math.gcd(length, shift)
            sums = np.einsum("ij->i", samples.reshape(-1, piece))
            means = np.einsum("ij->i", _frames(sums, count, length // piece, shift // piece))
            means /= np.float32(length)

        coefficient = np.float32(options.preemphasis_coefficient)
        emphasised = scratch("emphasised", len(samples))
        emphasised[0] = 0
        np.multiply(samples[:-1], coefficient, out=emphasised[1:])
        np.subtract(samples, emphasised, out=emphasised)
        source, offsets = _frames(emphasised, count, length, shift).T, means - means * coefficient

        mels = scratch("mels", options.bins, count)
        energy = np.empty(count, np.float32)
        size = self._spectrum.block_frames
        whole = count - count % size
        for first, last, width in ((0, whole, size), (whole, count, count - whole)):
            if first == last:
                continue
            spectra = scratch("spectra", (last - first) // width, self._spectrum.frequencies, width)
            padded = scratch("frames", self._spectrum.padded_length, width)
            frames = padded[:length]
            for at, spectrum in zip(range(first, last, width), spectra, strict=True):
                block = slice(at, at + width)
                padded[length:] = 0
                frames[...] = source[:, block]
                frames -= offsets[block]
                if self._window[0]:  # A frame's first sample is emphasised against itself.
                    frames[0] = (samples[::shift][block] - means[block]) * (1 - coefficient)
                if options.use_energy and not options.raw_energy:
                    energy[block] = np.square(frames * self._window[:, None]).sum(axis=0)
                self._spectrum.power(padded, spectrum)
            if not options.use_power:
                np.sqrt(spectra, out=spectra)
            self._spectrum.filter(spectra, mels[:, first:last])

        if options.use_log_fbank:
            # NumPy's maximum is three times faster against an array than against a number.
            np.log(np.maximum(mels, np.full(count, _FLOOR, np.float32), out=mels), out=mels)
        values = self._cepstra(mels.T) if options.ceps else mels.T
        if not options.use_energy:
            return values
        if options.raw_energy:
            centred = _frames(samples, count, length, shift) - means[:, None]
            energy = np.einsum("ij,ij->i", centred, centred)
        energy = np.log(np.maximum(energy * options.scale**2, max(_FLOOR, options.energy_floor)))
        if options.ceps:
            values[:, -1 if options.htk_compat else 0] = energy
            return values
        return np.insert(values, options.bins if options.htk_compat else 0, energy, axis=1)

    def _cepstra(self, mels: Array) -> Array:
        cepstra = scratch("cepstra", len(mels), self.width)
        # Steps divide the block, so that each frame has the same position in every read.
        block = self._spectrum.block_frames
        most = min(block, max(1, SINGLE_THREAD_PRODUCT // self._cosines.size))
        step = next(n for n in range(most, 0, -1) if block % n == 0)
        for at in range(0, len(mels), step):
            np.matmul(mels[at : at + step], self._cosines, out=cepstra[at : at + step])
        return cepstra


def _frames(signal: Array, count: int, length: int, shift: int) -> Array:
    return np.ndarray((count, length), np.float32, signal, strides=(4 * shift, 4))


extractor = functools.lru_cache(32)(Extractor)
