"""Changing a signal's sample rate, through soxr."""

import functools
from fractions import Fraction
from typing import Any

import numpy as np
import soxr

from agnostic_loader.aliases import Array


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    length = int(resampled_length(len(samples), old_rate, new_rate))
    result: Array = soxr.resample(samples, *_ratio(old_rate / new_rate))
    if len(result) < length:  # soxr may round a half the other way.
        result = np.concatenate([result, np.zeros((length - len(result), *result.shape[1:]), "f4")])
    return np.ascontiguousarray(result[:length])


@functools.lru_cache(256)
def _ratio(value: float) -> tuple[int, int]:
    """soxr has a faster, exact path for a ratio of small integers."""
    return Fraction(value).limit_denominator(10**6).as_integer_ratio()


def resampled_length(length: Any, old_rate: Any, new_rate: Any) -> Any:
    return np.floor(length * new_rate / old_rate + 0.5).astype(np.int64)
