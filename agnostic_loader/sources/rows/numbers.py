"""Numbers that a user's file spells as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.aliases import Array
from agnostic_loader.index.listing import Listing
from agnostic_loader.schema.long_columns import blockwise

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PLAIN_INTEGER = r"^-?(0|[1-9]\d{0,17})$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?$"
_LARGEST = 1e12


def parse_numbers(
    listing: Listing, name: str, texts: pa.Array, *, whole: bool = False, minimum: float = 0
) -> Array:
    """float64, with NaN for an empty value. A record with anything but a number fails."""
    numbers, is_faulty = blockwise(lambda block: _parsed(block, whole, minimum), texts)
    wanted = "a whole number" if whole else "a number, with a point for decimals,"
    listing.fail_where(
        is_faulty,
        lambda row: f"{name} must be {wanted} of at least {minimum:g}, not {texts[row].as_py()!r}.",
    )
    return np.asarray(numbers)


def _parsed(texts: pa.Array, whole: bool, minimum: float) -> tuple[Array, Array]:
    present = pc.not_equal(texts, "").fill_null(False)
    try:
        values = pc.if_else(present, texts, None).cast(pa.float64())
    except pa.ArrowInvalid:
        trimmed = pc.utf8_trim_whitespace(texts)
        values = pc.if_else(pc.match_substring_regex(trimmed, _NUMBER), trimmed, None)
        values = values.cast(pa.float64())
    numbers: Array = values.to_numpy(zero_copy_only=False)
    usable = (numbers >= minimum) & (numbers < _LARGEST)
    if whole:
        usable &= numbers == np.floor(numbers)
    return np.where(usable, numbers, np.nan), np.asarray(present) & ~usable


def numbers_if_plain(texts: pa.Array) -> pa.Array | Array:
    """A column as numbers if each value is plainly one. `007` and `nan` are not."""
    for pattern, dtype in ((_PLAIN_INTEGER, pa.int64()), (_PLAIN_NUMBER, pa.float64())):
        if all(
            pc.all(pc.match_substring_regex(part, pattern), skip_nulls=False).as_py()
            for part in (texts[:100], texts)
        ):
            return blockwise(lambda block, dtype=dtype: block.cast(dtype).to_numpy(), texts)
    return texts
