"""The types that values have in records and batches."""

import cmath
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError


def batch_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The type that values have in records and batches. JAX has no 64-bit types by default."""
    return np.dtype({"f": "float32", "b": "bool", "c": "complex64"}.get(stored.kind, "int32"))


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` as `dtype`, refusing to wrap an integer around or to make a float infinite."""
    if values.dtype == dtype:
        return values
    try:
        with np.errstate(over="raise"):
            result = values.astype(dtype)
    except FloatingPointError:
        largest = np.abs(values[np.isfinite(values)]).max()
        raise DataError(f"the value {largest:g} is too large for {dtype}.") from None
    if dtype.kind in "iub" and not np.array_equal(result, values):
        changed = values[result != values].flat[0]
        raise DataError(f"the {values.dtype} value {changed} does not fit the field's {dtype}.")
    return result


def are_finite(values: Array) -> bool:
    # A dot product takes half the time of isfinite, and makes no mask. But it may overflow.
    if values.dtype.kind not in "fc" or cmath.isfinite(np.vdot(values, values)):
        return True
    return bool(np.isfinite(values).all())
