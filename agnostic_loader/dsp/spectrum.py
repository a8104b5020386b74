"""Power spectra and mel energies of many frames at once.

The DFT is two stages of small matrix products with the frames on the last axis, which runs on
BLAS's vector code and is several times faster than NumPy's FFT. With sample n = n1 * fine + n2
and frequency k = k1 + coarse * k2, the first stage sums over n1 and the second over n2.
"""

import math

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch

# OpenBLAS starts threads of its own for a product of more multiplications than this. They would
# fight the loader's threads, and the user's BLAS settings are not ours to change.
SINGLE_THREAD_PRODUCT = 2**18

# Narrower bands of filters multiply fewer zeros, but take more calls.
_NARROWER_BANDS = 3


class MelSpectrum:
    def __init__(self, window: Array, size: int, filters: Array) -> None:
        """`size` is the even length of the DFT, and `filters` is (mel bins, size // 2)."""
        fine = max(n for n in range(1, math.isqrt(size) + 1) if size // 2 % n == 0)
        coarse, taps = size // fine, -(-len(window) // fine)
        half = coarse // 2
        self.padded_length, self.frequencies = taps * fine, size // 2
        self._fine, self._half = fine, half

        # The input is real, so k1 and coarse - k1 mirror each other, and make one pair of real
        # and imaginary parts. Pair 0 instead holds the two k1 that are real: 0 and `half`.
        turn = np.exp(-2j * np.pi * np.outer(np.arange(half), np.arange(taps)) / coarse)
        pairs = np.stack([turn.real, turn.imag], axis=1)
        pairs[0, 1] = (-1.0) ** np.arange(taps)
        padded = np.pad(window, (0, self.padded_length - len(window))).reshape(taps, fine)
        self._first = (pairs.reshape(coarse, taps) * padded.T[:, None, :]).astype(np.float32)

        # Each pair yields one frequency of every `half`, in rising order.
        pair, run = np.arange(half)[:, None], np.arange(fine)
        mirrored = run % 2 == 1
        bins = half * run + np.where(mirrored, -pair % half, pair)
        of_first = np.where(pair == 0, ~mirrored, 1)
        of_second = np.where(pair == 0, mirrored, np.where(mirrored, -1j, 1j))
        twiddle = np.exp(-2j * np.pi * bins[:, :, None] * np.arange(fine) / size)
        second = np.concatenate([twiddle * of_first[..., None], twiddle * of_second[..., None]], 2)
        self._second = np.concatenate([second.real, second.imag], axis=1).astype(np.float32)

        largest = max(self._first[0].size, self._second[0].size)
        # Not a power of two, whose strides would fall on the same lines of the CPU's cache.
        self.block_frames = 24 * min(max(SINGLE_THREAD_PRODUCT // largest // 24, 1), 9)
        # The spectrum stays in the order in which it comes, and the filters are put in that order.
        most_weights = SINGLE_THREAD_PRODUCT // self.block_frames // _NARROWER_BANDS
        self._bands = _bands(filters[:, bins.T.reshape(-1)], most_weights)

    def power(self, frames: Array, out: Array) -> None:
        """(blocks, padded_length, F) samples to their (blocks, frequencies, F) power spectra."""
        fine, half, (blocks, _, count) = self._fine, self._half, frames.shape
        halfway = scratch("halfway", blocks, 2 * half, fine, count)
        by_fine = frames.reshape(blocks, -1, fine, count).swapaxes(1, 2)
        np.matmul(self._first, by_fine, out=halfway.swapaxes(1, 2))
        # This overwrites the frames, which are still in the CPU's cache.
        parts = scratch("frames", blocks, 2 * fine, half, count)
        by_pair = halfway.reshape(blocks, half, 2 * fine, count)
        np.matmul(self._second, by_pair, out=parts.swapaxes(1, 2))
        squares = np.square(parts, out=parts).reshape(blocks, 2, -1, count)
        np.add(squares[:, 0], squares[:, 1], out=out)

    def filter(self, spectra: Array) -> Array:
        """(blocks, frequencies, F) spectra to (blocks, mel bins, F) energies.

        It takes all blocks at once, since handing over the GIL outlasts one block's products.
        """
        out = scratch("mels", len(spectra), self._bands[-1][0].stop, spectra.shape[2])
        for mels, frequencies, weights in self._bands:
            np.matmul(weights, spectra[:, frequencies], out=out[:, mels])
        return out


def _bands(filters: Array, most_weights: int) -> list[tuple[slice, slice, Array]]:
    """Runs of neighbouring filters, each with only the frequencies that it weighs."""
    starts = np.argmax(filters > 0, axis=1)
    stops = filters.shape[1] - np.argmax(filters[:, ::-1] > 0, axis=1)
    bands, first = [], 0
    while first < len(filters):
        spans = np.maximum.accumulate(stops[first:]) - np.minimum.accumulate(starts[first:])
        count = max(1, int(np.count_nonzero(np.arange(1, len(spans) + 1) * spans <= most_weights)))
        mels = slice(first, first + count)
        frequencies = slice(starts[mels].min(), stops[mels].max())
        bands.append((mels, frequencies, filters[mels, frequencies].astype(np.float32, order="C")))
        first += count
    return bands
