"""Samples to mel features, by Kaldi's steps, in blocks that stay within the CPU's cache."""

import functools
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.errors import UsageError
from agnostic_loader.formats.base import Array
from agnostic_loader.randomness import normals
from agnostic_loader.records.rows import Rows
from agnostic_loader.transforms import mel
from agnostic_loader.transforms.spectrum import SINGLE_THREAD_PRODUCT, MelSpectrum, scratch

MAX_FRAME_SAMPLES = 2**14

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
        self._window = window.astype(np.float32)[:, None]
        self._spectrum = MelSpectrum(window * options.scale, size, filters)

        self.width = options.ceps or options.bins + options.use_energy
        self._energy_column = -1 if options.htk_compat else 0
        first = int(options.use_energy and not options.htk_compat)
        self._mel_columns = slice(first, first + options.bins)
        if options.ceps:
            cosines = mel.cepstral_matrix(options.ceps, options.bins, options.cepstral_lifter)
            if options.htk_compat:
                cosines = np.concatenate([cosines[1:], cosines[:1] * np.sqrt(2)])
            self._cosines = cosines.astype(np.float32)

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
            shape, strides = (self.length, last - first), (4, 4 * self.shift)
            frames = np.ndarray(shape, np.float32, samples, strides=strides)
            for at in range(first, last, block):
                wanted = slice(max(start - at, 0), stop - at)
                target = out[max(at - start, 0) : at + block - start]
                self._compute(frames[:, at - first :][:, :block], wanted, target, dither_key, at)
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

    def _compute(
        self, source: Array, wanted: slice, out: Array, dither_key: int, first_frame: int
    ) -> None:
        options, count = self.options, source.shape[1]
        padded = scratch("frames", self._spectrum.padded_length, count)
        padded[self.length :] = 0
        frames = padded[: self.length]
        frames[...] = source
        if options.dither:
            noise = normals(dither_key, source.size, first_frame * self.length)
            frames += noise.reshape(count, -1).T * (options.dither / options.scale)
        if options.remove_dc_offset:
            frames -= np.add.reduce(frames) / np.float32(self.length)
        if options.use_energy and options.raw_energy:
            energy = self._log_energy(frames)
        if options.preemphasis_coefficient:
            earlier = scratch("parts", *frames.shape)
            np.multiply(frames, np.float32(options.preemphasis_coefficient), out=earlier)
            frames[1:] -= earlier[:-1]
            frames[0] -= earlier[0]
        if options.use_energy and not options.raw_energy:
            energy = self._log_energy(frames * self._window)

        values = self._spectrum(padded, power=options.use_power)
        if options.use_log_fbank:
            np.log(np.maximum(values, _FLOOR, out=values), out=values)
        if options.ceps:
            step = max(2, SINGLE_THREAD_PRODUCT // values.size)
            for first in range(0, options.ceps, step):
                columns = slice(first, first + step)
                out[:, columns] = (self._cosines[columns] @ values)[:, wanted].T
        else:
            out[:, self._mel_columns] = values[:, wanted].T
        if options.use_energy:
            out[:, self._energy_column] = energy[wanted]

    def _log_energy(self, frames: Array) -> Array:
        energy = np.add.reduce(np.square(frames)) * np.float32(self.options.scale**2)
        logarithm: Array = np.log(np.maximum(energy, max(_FLOOR, self.options.energy_floor)))
        return logarithm


extractor = functools.lru_cache(32)(Extractor)
