"""Blocks of samples to mel features. Kaldi's steps include those of the other front ends."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch
from agnostic_loader.basics.randomness import normals
from agnostic_loader.dsp.kaldi_mel import cepstral_matrix
from agnostic_loader.dsp.spectrum import SINGLE_THREAD_PRODUCT, MelSpectrum

MAX_FRAME_SAMPLES = 2**14
KALDI_FLOOR = float(np.finfo(np.float32).eps)

# Fewer frames would stay in the CPU's cache, but threads would hand over the GIL more often.
_FRAMES_AT_ONCE = 1296


class Options(NamedTuple):
    """Options, by Kaldi's names. The defaults only window, filter and take the log."""

    dither: float = 0
    remove_dc_offset: bool = False
    preemphasis_coefficient: float = 0
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0
    htk_compat: bool = False
    scale: float = 1
    use_log_fbank: bool = True
    use_power: bool = True
    ceps: int = 0
    cepstral_lifter: float = 0
    power_offset: float = 0
    """Added to the power before its square root is taken."""
    log_offset: float = 0
    log_floor: float = KALDI_FLOOR
    """The log is of `max(energy + log_offset, log_floor)`."""


class Extractor:
    def __init__(self, window: Array, shift: int, filters: Array, options: Options) -> None:
        """`filters` is (mel bins, half the size of the DFT)."""
        self.length, self.shift, self.options = len(window), shift, options
        self.window, self.filters, bins = window.astype(np.float32), filters, len(filters)
        self._spectrum = MelSpectrum(window * options.scale, 2 * filters.shape[1], filters)

        self.most_block_frames = self._spectrum.block_frames
        self.width = options.ceps or (bins + 1 if options.use_energy else bins)
        self.cosines = np.empty((0, bins), np.float32)
        if options.ceps:
            cosines = cepstral_matrix(options.ceps, bins, options.cepstral_lifter)
            if options.htk_compat:
                cosines = np.concatenate([cosines[1:], cosines[:1] * np.sqrt(2)])
            self.cosines = cosines.astype(np.float32)

    def frame_count(self, samples: Any) -> Any:
        """The number of frames that lie wholly within that many samples."""
        return (samples >= self.length) * ((samples - self.length) // self.shift + 1)

    def samples_covered(self, frames: Any) -> Any:
        return (frames > 0) * ((frames - 1) * self.shift + self.length)

    def noise(self, key: int, first: int, count: int) -> Array:
        """The dither of `count` frames from frame `first` on, end to end."""
        scale = np.float32(self.options.dither / self.options.scale)
        return normals(key, count * self.length, first * self.length) * scale

    def block_samples(self, frames: Any) -> Any:
        """The samples that `frames` frames cover, rounded up to whole shifts."""
        return (frames - 1 - -self.length // self.shift) * self.shift

    def compute(self, blocks: Array, count: int, keys: Array, firsts: Array) -> Array:
        """(blocks, block_samples(count)) samples to (blocks, count, width) features, in scratch.

        Each block gets matrix products of its own, so no bit depends on the other blocks.
        For dither, `keys` has each block's random key, and `firsts` the number of its first frame.
        """
        options, length, shift = self.options, self.length, self.shift
        if options.dither:  # Each frame has its own noise, so they no longer overlap.
            blocks_at = zip(keys.tolist(), firsts.tolist(), strict=True)
            noise = np.stack([self.noise(key, first, count) for key, first in blocks_at])
            noise += _windows(blocks, count, length, shift).reshape(noise.shape)
            blocks, shift = noise, length
        means = np.zeros((len(blocks), count), np.float32)
        if options.remove_dc_offset:
            piece = math.gcd(length, shift)
            sums = np.einsum("bij->bi", blocks.reshape(len(blocks), -1, piece))
            means = np.einsum("bij->bi", _windows(sums, count, length // piece, shift // piece))
            means /= np.float32(length)
        spectra, energy = self._spectra(blocks, means, shift)
        if not options.use_power:
            if options.power_offset:
                spectra += np.float32(options.power_offset)
            np.sqrt(spectra, out=spectra)
        mels = self._spectrum.filter(spectra)
        if options.log_offset:
            mels += np.float32(options.log_offset)
        if options.use_log_fbank and options.log_floor:
            # NumPy's maximum is three times faster against an array than against a number.
            floor = np.full(mels.shape[1:], options.log_floor, np.float32)
            np.maximum(mels, floor, out=mels)
        if options.use_log_fbank:
            np.log(mels, out=mels)
        values = (self._cepstra(mels) if options.ceps else mels).transpose(0, 2, 1)
        if not options.use_energy:
            return values
        if options.raw_energy:
            centred = _windows(blocks, count, length, shift) - means[..., None]
            energy = np.einsum("bij,bij->bi", centred, centred)
        least = max(options.log_floor, options.energy_floor)
        energy = np.log(np.maximum(energy * options.scale**2, least))
        if options.ceps:
            values[..., -1 if options.htk_compat else 0] = energy
            return values
        return np.insert(values, len(self.filters) if options.htk_compat else 0, energy, axis=2)

    def _spectra(self, blocks: Array, means: Array, shift: int) -> tuple[Array, Array]:
        """(blocks, frequencies, frames) power, and the windowed energy if the options use it."""
        options, length, count = self.options, self.length, means.shape[1]
        coefficient = np.float32(options.preemphasis_coefficient)
        # Frames overlap, so pre-emphasis and the transpose that puts time on the last axis are
        # done once, on the signal.
        emphasised = blocks
        if coefficient:
            emphasised = scratch("emphasised", *blocks.shape)
            emphasised[:, 0] = 0
            np.multiply(blocks[:, :-1], coefficient, out=emphasised[:, 1:])
            np.subtract(blocks, emphasised, out=emphasised)
        by_shift = emphasised.reshape(len(blocks), -1, shift).transpose(0, 2, 1)
        offsets = np.zeros((len(blocks), 1, by_shift.shape[2]), np.float32)
        offsets[:, 0, :count] = means - means * coefficient
        spectra = scratch("spectra", len(blocks), self._spectrum.frequencies, count)
        energy = np.empty_like(means)
        together = _FRAMES_AT_ONCE // count
        for first in range(0, len(blocks), together):
            some = slice(first, first + together)
            padded = self._frames(by_shift[some], offsets[some], count)
            frames = padded[:, :length]
            if self.window[0]:  # A frame's first sample is emphasised against itself.
                firsts = blocks[some, : count * shift : shift]
                frames[:, 0] = (firsts - means[some]) * (1 - coefficient)
            if options.use_energy and not options.raw_energy:
                energy[some] = np.square(frames * self.window[:, None]).sum(axis=1)
            self._spectrum.power(padded, spectra[some])
        return spectra, energy

    def _frames(self, by_shift: Array, offsets: Array, count: int) -> Array:
        """(blocks, padded_length, count) frames less their offsets, from (blocks, shift, shifts).

        All three arrays get rows of one width, so that NumPy subtracts whole blocks in one loop.
        """
        blocks, shift, width = by_shift.shape
        padded = scratch("frames", blocks, self._spectrum.padded_length, width)
        padded[:, self.length :] = 0
        turned, repeated = scratch("halfway", 2, blocks, shift, width)
        turned[...] = by_shift
        if has_offsets := self.options.remove_dc_offset:
            repeated[...] = offsets
        turned, repeated, out = (each.reshape(blocks, -1) for each in (turned, repeated, padded))
        for later, row in enumerate(range(0, self.length, shift)):
            size = (min(shift, self.length - row) - 1) * width + count
            samples, target = turned[:, later : later + size], out[:, row * width :][:, :size]
            if has_offsets:
                np.subtract(samples, repeated[:, :size], out=target)
            else:
                target[...] = samples
        return padded[..., :count]

    def _cepstra(self, mels: Array) -> Array:
        cepstra = scratch("cepstra", len(mels), self.width, mels.shape[2])
        step = max(1, SINGLE_THREAD_PRODUCT // self.cosines.size)
        for at in range(0, mels.shape[2], step):
            np.matmul(self.cosines, mels[..., at : at + step], out=cepstra[..., at : at + step])
        return cepstra


def _windows(signals: Array, count: int, length: int, shift: int) -> Array:
    strides = (signals.strides[0], 4 * shift, 4)
    return as_strided(signals, (len(signals), count, length), strides, writeable=False)
