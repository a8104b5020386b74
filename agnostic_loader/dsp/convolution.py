"""Convolution with a long response, in blocks that fit the CPU's cache (partitioned overlap-save).

Blocks lie at fixed places in the signal, so a stretch of the result needs only the samples near it.
"""

import itertools
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch
from agnostic_loader.basics.imports import import_late

_SMALLEST_BLOCK, _MOST_PARTITIONS = 2048, 4
_BLOCKS_AT_ONCE = 16
"""SciPy transforms several blocks side by side, which NumPy's FFT does not."""


class Response(NamedTuple):
    spectra: Array
    """(channels, partitions, block size + 1)"""
    peak: int
    """The earliest of the channels' peaks. Removing just that keeps the delays between them."""

    @classmethod
    def of(cls, samples: Array) -> "Response":
        size = max(_SMALLEST_BLOCK, 2 ** ((len(samples) - 1) // _MOST_PARTITIONS).bit_length())
        (whole, rest), channels = divmod(len(samples), size), _by_channel(samples)
        partitions = np.zeros((len(channels), whole + bool(rest), 2 * size), np.float32)
        partitions[:, :whole, :size] = channels[:, : whole * size].reshape(len(channels), -1, size)
        partitions[:, whole:, :rest] = channels[:, None, whole * size :]
        peaks = [(not own[peak := int(np.abs(own).argmax())], peak) for own in channels]
        return cls(import_late("scipy.fft").rfft(partitions), min(peaks)[1])

    def convolve(self, signal: Array, origin: int, start: int, out: Array) -> None:
        """Fills `out` with the result from sample `start` on, less the delay of the peak.

        `signal` is the input from sample `origin` on, as far around those samples as `reach` says.
        A mono response serves all of its channels.
        """
        channels = zip(itertools.cycle(self.spectra), _by_channel(signal), _by_channel(out))
        for spectra, dry, wet in channels:
            self._convolve(spectra, dry, origin, start + self.peak, wet)

    @staticmethod
    def _convolve(spectra: Array, signal: Array, origin: int, start: int, out: Array) -> None:
        fft = import_late("scipy.fft")
        size, later = spectra.shape[1] - 1, len(spectra) - 1
        first, stop = max(0, start // size - later), -(-(start + len(out)) // size)
        sums, terms = scratch("sums", 2, _BLOCKS_AT_ONCE + later, 2 * size + 2).view(np.complex64)
        for block in range(first, stop, _BLOCKS_AT_ONCE):
            sums[:later] = sums[_BLOCKS_AT_ONCE:] if block > first else 0
            count = min(_BLOCKS_AT_ONCE, stop - block)
            samples = scratch("blocks", (count + 1) * size)
            _copy_overlap(signal, origin, samples, (block - 1) * size, elsewhere=0)
            pairs = np.ndarray((count, 2 * size), np.float32, samples, strides=(4 * size, 4))
            dry = fft.rfft(pairs)
            # Each block adds to itself and to the `later` ones. The earliest term comes first.
            np.multiply(dry, spectra[later], out=sums[later : later + count])
            for delay in reversed(range(later)):
                sums[delay : delay + count] += np.multiply(dry, spectra[delay], out=terms[:count])
            _copy_overlap(fft.irfft(sums[:count])[:, size:].reshape(-1), block * size, out, start)


def reach(response_lengths: Array) -> Array:
    """How many samples before and after a stretch its blocks and their partitions may cover."""
    samples: Array = 2 * (response_lengths + _SMALLEST_BLOCK)
    return samples


def _by_channel(samples: Array) -> Array:
    return samples.T if samples.ndim > 1 else samples[None]


def _copy_overlap(
    source: Array, origin: int, target: Array, start: int, elsewhere: float | None = None
) -> None:
    """Copies where two stretches of one timeline overlap. They begin at `origin` and `start`."""
    left, right = (min(max(0, at - start), len(target)) for at in (origin, origin + len(source)))
    target[left:right] = source[max(0, start - origin) :][: right - left]
    if elsewhere is not None:
        target[:left] = target[right:] = elsewhere
