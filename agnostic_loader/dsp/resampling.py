"""Changing a signal's sample rate, through soxr."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np
import soxr

from agnostic_loader.basics.aliases import Array

_MARGIN = 512
"""How far soxr's filter reaches, with room to spare, in samples of the lower rate."""


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    length = int(resampled_length(len(samples), old_rate, new_rate))
    result: Array = soxr.resample(samples, *_ratio(old_rate / new_rate))
    if len(result) < length:  # soxr may round a half the other way.
        result = np.concatenate([result, np.zeros((length - len(result), *result.shape[1:]), "f4")])
    return np.ascontiguousarray(result[:length])


def stretch_for(start: int, stop: int, old_rate: int, new_rate: int) -> tuple[int, int]:
    """The input range that gives output samples `start` to `stop`, up to rounding.

    It starts at an instant at which both rates have a sample.
    """
    step = old_rate // math.gcd(old_rate, new_rate)
    margin = _MARGIN * -(-old_rate // new_rate)
    first = max(0, start * old_rate // new_rate - margin)
    return first - first % step, stop * old_rate // new_rate + margin


@functools.lru_cache(256)
def _ratio(value: float) -> tuple[int, int]:
    """`value` as a ratio of small integers, for which soxr has a faster, exact path."""
    return Fraction(value).limit_denominator(10**6).as_integer_ratio()


def resampled_length(length: Any, old_rate: Any, new_rate: Any) -> Any:
    return np.floor(length * new_rate / old_rate + 0.5).astype(np.int64)
