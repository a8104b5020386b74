"""Power spectra and mel energies of many frames at once.

The DFT is two stages of small matrix products with the frames on the last axis, which runs on
BLAS's vector code at about three times the speed of NumPy's FFT. With n = n1 * fine + n2 and
k = k1 + coarse * k2, the first stage sums over n1 and the second over n2.
"""

import math
import threading

import numpy as np

from agnostic_loader.formats.base import Array

# OpenBLAS starts threads of its own for a product of more multiplications than this. They would
# fight the loader's threads, and the user's BLAS settings are not ours to change.
SINGLE_THREAD_PRODUCT = 2**18

_scratch = threading.local()


def scratch(name: str, *shape: int) -> Array:
    """This thread's buffer of that name. Fresh ones would cost a page fault every 4 KiB."""
    size = math.prod(shape)
    buffer: Array | None = getattr(_scratch, name, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size, np.float32)
        setattr(_scratch, name, buffer)
    return buffer[:size].reshape(shape)


class MelSpectrum:
    def __init__(self, window: Array, size: int, filters: Array) -> None:
        """`size` is the DFT's, and `filters` is (mel bins, size // 2)."""
        fine = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
        coarse, taps = size // fine, -(-len(window) // fine)
        kept = coarse // 2 + 1  # The input is real, so the other k1 mirror these.
        self.padded_length = taps * fine
        self._fine, self._kept = fine, kept

        padded = np.pad(window, (0, self.padded_length - len(window))).reshape(taps, fine)
        turn = np.exp(-2j * np.pi * np.outer(np.arange(kept), np.arange(taps)) / coarse)
        first = turn * padded.T[:, None, :]  # (n2, k1, n1)
        parts = np.stack([first.real, first.imag], axis=2)
        self._first = parts.reshape(fine, 2 * kept, taps).astype(np.float32)

        bins = np.arange(kept)[:, None] + coarse * np.arange(fine)  # (k1, k2)
        second = np.exp(-2j * np.pi * bins[:, :, None] * np.arange(fine) / size)
        self._second = np.block([[second.real, -second.imag], [second.imag, second.real]]).astype(
            np.float32
        )

        # Where each frequency lies among the second stage's outputs.
        _, position = np.unique(np.minimum(bins, size - bins), return_index=True)
        self._natural_order = position[: size // 2]

        largest = max(self._first[0].size, self._second[0].size)
        self.block_frames = 16 * min(max(SINGLE_THREAD_PRODUCT // largest // 16, 1), 8)
        self._bands = _bands(filters, SINGLE_THREAD_PRODUCT // self.block_frames)
        self._mel_count = len(filters)

    def __call__(self, frames: Array, *, power: bool) -> Array:
        """(padded_length, F) samples to (mel bins, F) energies, valid until the next call."""
        fine, kept, count = self._fine, self._kept, frames.shape[1]
        halfway = scratch("halfway", 2 * kept, fine, count)
        by_fine = frames.reshape(-1, fine, count).transpose(1, 0, 2)
        np.matmul(self._first, by_fine, out=halfway.transpose(1, 0, 2))
        parts = scratch("parts", kept, 2 * fine, count)
        np.matmul(self._second, halfway.reshape(kept, 2 * fine, count), out=parts)

        np.square(parts, out=parts)
        scrambled = scratch("halfway", kept, fine, count)
        np.add(parts[:, :fine], parts[:, fine:], out=scrambled)
        spectrum = scratch("parts", len(self._natural_order), count)
        scrambled.reshape(-1, count).take(self._natural_order, axis=0, out=spectrum, mode="clip")
        if not power:
            np.sqrt(spectrum, out=spectrum)

        energies = scratch("energies", self._mel_count, count)
        for mels, frequencies, weights in self._bands:
            np.matmul(weights, spectrum[frequencies], out=energies[mels])
        return energies


def _bands(filters: Array, most_weights: int) -> list[tuple[slice, slice, Array]]:
    """Runs of neighbouring filters, each with only the frequencies that it weighs."""
    starts = np.argmax(filters > 0, axis=1)
    stops = filters.shape[1] - np.argmax(filters[:, ::-1] > 0, axis=1)
    bands, first = [], 0
    while first < len(filters):
        sizes = np.arange(1, len(filters) - first + 1) * (stops[first:] - starts[first])
        stop = first + max(1, int(np.count_nonzero(sizes <= most_weights)))
        mels, frequencies = slice(first, stop), slice(starts[first], stops[stop - 1])
        bands.append((mels, frequencies, filters[mels, frequencies].astype(np.float32)))
        first = stop
    return bands
