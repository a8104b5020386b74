"""Changing a signal's sample rate, through soxr."""

import functools
from fractions import Fraction
from typing import Any

import numpy as np
import soxr

from agnostic_loader.basics.aliases import Array

_MARGIN = 512
"""How far soxr's filter reaches, with room to spare, in samples of the lower rate."""
_LARGEST_EXACT_TERM = 1280


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    length = int(resampled_length(len(samples), old_rate, new_rate))
    out = np.empty((length, *samples.shape[1:]), samples.dtype)
    resample_stretch(samples, 0, old_rate, new_rate, 0, out)
    return out


def stretch_for(start: int, stop: int, old_rate: float, new_rate: float) -> tuple[int, int]:
    """The input range that gives output samples `start` to `stop`, up to rounding.

    It starts at an instant at which both rates have a sample. With odd ratios soxr's clock drifts,
    so only a stretch from the beginning equals its slice of the whole.
    """
    old, new = _ratio(old_rate / new_rate)
    margin = _MARGIN * -(-old // new)
    first = max(0, start * old // new - margin) if max(old, new) <= _LARGEST_EXACT_TERM else 0
    return first - first % old, stop * old // new + margin


def resample_stretch(
    samples: Array, first: int, old_rate: float, new_rate: float, start: int, out: Array
) -> None:
    """Fills `out` with the output from sample `start` on. `samples` are the input from `first`."""
    old, new = _ratio(old_rate / new_rate)
    result = soxr.resample(samples, old, new)[start - first * new // old :][: len(out)]
    out[: len(result)], out[len(result) :] = result, 0  # soxr may round a half the other way.


@functools.lru_cache(256)
def _ratio(value: float) -> tuple[int, int]:
    """`value` as a ratio of small integers, for which soxr has a faster, exact path."""
    return Fraction(value).limit_denominator(10**6).as_integer_ratio()


def resampled_length(length: Any, old_rate: Any, new_rate: Any) -> Any:
    return np.floor(length * new_rate / old_rate + 0.5).astype(np.int64)
