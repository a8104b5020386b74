"""The windows and mel filters of librosa and torchaudio, in float64."""

import numpy as np

from agnostic_loader.basics.aliases import Array

WINDOWS = {
    "hann": (0.5, 0.5),
    "hamming": (0.54, 0.46),
    "blackman": (0.42, 0.5, 0.08),
    "boxcar": (1,),
}
"""Each window is a sum of cosines with these weights and alternating signs."""

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


def window(name: str, length: int, *, periodic: bool) -> Array:
    phase = np.linspace(0, 2 * np.pi, length, endpoint=not periodic)
    terms = [(-1) ** n * weight * np.cos(n * phase) for n, weight in enumerate(WINDOWS[name])]
    summed: Array = np.sum(terms, axis=0)
    return summed


def mel_filters(
    count: int, size: int, rate: float, low: float, high: float, *, htk: bool, equal_areas: bool
) -> Array:
    """(count, size // 2) triangles that are straight in hertz, unlike Kaldi's.

    The spectrum's last frequency is left out, since no triangle reaches above `high`.
    """
    lowest, highest = _mels(np.array([low, high], float), htk)
    corners = _hertz(np.linspace(lowest, highest, count + 2), htk)
    hertz = np.arange(size // 2) * rate / size
    triangles = [np.interp(hertz, corners[n : n + 3], [0, 1, 0]) for n in range(count)]
    heights = 2 / (corners[2:] - corners[:-2]) if equal_areas else np.ones(count)
    filters: Array = np.array(triangles) * heights[:, None]
    return filters


def _mels(hertz: Array, htk: bool) -> Array:
    if htk:
        return np.asarray(np.log1p(hertz / 700))  # Only the spacing matters, not the unit.
    above = _KNEE_MELS + np.log(np.maximum(hertz / _KNEE_HERTZ, 1)) / _LOG_STEP
    return np.where(hertz < _KNEE_HERTZ, hertz * _KNEE_MELS / _KNEE_HERTZ, above)


def _hertz(mels: Array, htk: bool) -> Array:
    if htk:
        return np.asarray(700 * np.expm1(mels))
    above = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)
