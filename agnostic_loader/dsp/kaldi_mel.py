"""Kaldi's windows, mel filters and cosine transform, in float64."""

from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError

WINDOWS: dict[str, Callable[[Array, float], Array]] = {
    "povey": lambda phase, _: (0.5 - 0.5 * np.cos(phase)) ** 0.85,
    "hanning": lambda phase, _: 0.5 - 0.5 * np.cos(phase),
    "hamming": lambda phase, _: 0.54 - 0.46 * np.cos(phase),
    "sine": lambda phase, _: np.sin(phase / 2),
    "rectangular": lambda phase, _: np.ones_like(phase),
    "blackman": lambda phase, a: a - 0.5 * np.cos(phase) + (0.5 - a) * np.cos(2 * phase),
}


def window(name: str, length: int, blackman_coeff: float) -> Array:
    return WINDOWS[name](np.linspace(0, 2 * np.pi, length), blackman_coeff)


def mel_filters(count: int, size: int, rate: float, low: float, high: float) -> Array:
    """(count, size // 2) triangles that are straight on the mel scale."""
    top = high if high > 0 else rate / 2 + high
    if not 0 <= low < top <= rate / 2:
        raise UsageError(
            f"low_freq={low:g} and high_freq={high:g} must give a band between 0 and "
            f"{rate / 2:g} Hz, which is half the sample rate."
        )
    if count <= size:
        corners = np.linspace(_mel(low), _mel(top), count + 2)
        mels = _mel(np.arange(size // 2) * rate / size)
        distance = np.abs(mels - corners[1:-1, None]) / (corners[1] - corners[0])
        filters: Array = np.maximum(0, 1 - distance)
        if filters.any(axis=1).all():
            return filters
    raise UsageError(
        f"{count} mel bins are too many for a {size}-point spectrum at {rate:g} Hz: one would be "
        "empty. Use fewer bins, a longer frame_length_ms or a higher low_freq."
    )


def cepstral_matrix(ceps: int, bins: int, lifter: float) -> Array:
    """The first `ceps` rows of the orthonormal DCT-II, liftered."""
    orders = np.arange(ceps)[:, None]
    matrix: Array = np.sqrt(2 / bins) * np.cos(np.pi / bins * (np.arange(bins) + 0.5) * orders)
    matrix[0] /= np.sqrt(2)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    return matrix


def _mel(hertz: float | Array) -> Array:
    mels: Array = 1127 * np.log1p(np.asarray(hertz) / 700)
    return mels
