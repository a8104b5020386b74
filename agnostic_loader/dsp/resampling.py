"""Changing a signal's sample rate, through soxr."""

from fractions import Fraction
from typing import Any

import numpy as np
import soxr

from agnostic_loader.aliases import Array


def resample(samples: Array, old_rate: float, new_rate: float) -> Array:
    length = int(resampled_length(len(samples), old_rate, new_rate))
    # soxr has a faster, exact path for a ratio of small integers.
    ratio = Fraction(old_rate / new_rate).limit_denominator(10**6)
    result: Array = soxr.resample(samples, ratio.numerator, ratio.denominator)
    if len(result) < length:  # soxr may round a half the other way.
        result = np.concatenate([result, np.zeros((length - len(result), *result.shape[1:]), "f4")])
    return np.ascontiguousarray(result[:length])


def resampled_length(length: Any, old_rate: Any, new_rate: Any) -> Any:
    return np.floor(length * new_rate / old_rate + 0.5).astype(np.int64)
