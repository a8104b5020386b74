"""Numbers, times and booleans that a user's file spells as text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.index.listing import Listing
from agnostic_loader.schema.long_columns import blockwise, count_where, each_block
from agnostic_loader.tables.table import strings

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PLAIN_INTEGER = r"^-?(0|[1-9]\d{0,17})$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?$"
_INFINITY = r"^-?(inf|Inf|Infinity)$"
_MISSING = ("", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None")
_TRUE, _FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
_CLOCK = r"^(?:(?:(?P<hours>\d+):)?(?P<minutes>\d+):)?(?P<seconds>\d+(?:\.\d+)?)$"
_THOUSANDS = r"^[1-9]\d{0,2},\d{3}$"
_MILLISECONDS = re.compile(
    r"(.*?(?:_|start|begin|onset|offset|end|stop|time|duration))"
    r"(?:ms|msecs?|millis|millisecs?|milliseconds?)"
)
_LARGEST = 1e12


def parse_numbers(
    listing: Listing, name: str, texts: pa.Array, *, whole: bool = False, minimum: float = 0
) -> Array:
    """Parses strings as float64, with NaN for empty ones. A record with other text fails."""
    numbers, is_faulty = blockwise(lambda block: _parsed(block, whole, minimum), texts)
    wanted = "a whole number" if whole else "a number, with a point for decimals,"
    listing.fail_where(
        is_faulty,
        lambda row: f"{name} must be {wanted} of at least {minimum:g}, not {texts[row].as_py()!r}.",
    )
    return np.asarray(numbers)


def without_milliseconds(name: str) -> str | None:
    """A name without its unit, such as "start" for `start_ms`. None if the unit is not ms."""
    return match[1].removesuffix("_") if (match := _MILLISECONDS.fullmatch(name)) else None


def parse_seconds(listing: Listing, name: str, texts: pa.Array) -> Array:
    """Parses the column `name` of times as seconds. A record with anything else fails."""
    seconds, is_faulty = as_seconds(name, texts)

    def cause(row: int) -> str:
        if re.match(_THOUSANDS, text := texts[row].as_py()):
            return (
                f"in {text!r} of {name!r}, the comma may mark decimals or thousands. Write a point "
                "for decimals, and nothing for thousands."
            )
        forms = "1500" if without_milliseconds(name) else "90.5, 90,5 or 1:30.5"
        return f"{name!r} must be a time of at least 0, written as in {forms}, not {text!r}."

    listing.fail_where(is_faulty, cause)
    return seconds


def as_seconds(name: str, texts: pa.Array) -> tuple[Array, Array]:
    """The times in seconds, with NaN for an empty value, and a mask of the invalid values."""
    seconds, is_faulty = blockwise(_parsed, texts)
    if without_milliseconds(name):
        return blockwise(lambda block: block / 1000, seconds), is_faulty
    if is_faulty.any():
        # Beside 750, the comma in 1,500 may mark thousands, unless another value has a decimal one.
        shows_decimals = _any(texts, r"^(0,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+)$")
        may_group = not shows_decimals and _any(texts, r"^\d{1,3}(\.\d+)?$")
        seconds, is_faulty = blockwise(lambda block: _clock_times(block, may_group), texts)
    return seconds, is_faulty


def _clock_times(texts: pa.Array, may_group: bool) -> tuple[Array, Array]:
    numbers, is_faulty = _parsed(texts)
    texts = pc.utf8_trim_whitespace(texts)
    if may_group:
        texts = pc.if_else(pc.match_substring_regex(texts, _THOUSANDS), None, texts)
    parts = pc.extract_regex(pc.replace_substring(texts, ",", "."), _CLOCK).flatten()
    hours, minutes, seconds = (_parsed(part)[0] for part in parts)
    is_clock = ~((minutes >= 0) & (seconds >= 60)) & ~((hours >= 0) & (minutes >= 60))
    times = np.nan_to_num(hours) * 3600 + np.nan_to_num(minutes) * 60 + seconds
    numbers = np.where(is_faulty & is_clock, times, numbers)
    return numbers, is_faulty & np.isnan(numbers)


def _parsed(texts: pa.Array, whole: bool = False, minimum: float = 0) -> tuple[Array, Array]:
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


def numbers_if_plain(texts: pa.Array) -> Array | None:
    """A column as numbers, if every value is a plain number, unlike `007` and `nan`."""
    for pattern, dtype in ((_PLAIN_INTEGER, pa.int64()), (_PLAIN_NUMBER, pa.float64())):
        if not texts.null_count and _all(texts, pattern):
            return np.asarray(blockwise(lambda b, dtype=dtype: b.cast(dtype).to_numpy(), texts))
    return None


def known_numbers(texts: pa.Array) -> Array | None:
    """Parses numbers that Arrow or Python has formatted. None for long integers, which are ids."""
    if not texts.null_count and texts[0].as_py().lstrip("-").isdecimal():
        return numbers_if_plain(texts)
    numbers = np.asarray(blockwise(lambda block: np.asarray(block.cast(pa.float64())), texts))
    may_be_rounded = count_where(lambda block: np.abs(block) > 2**53, numbers)
    return None if may_be_rounded and _any(texts, r"^-?\d{16,}$") else numbers


def numbers_with_gaps(texts: pa.Array) -> Array | None:
    """A column as floats with NaN for missing values, if it has numbers and nothing else."""
    pattern = f"{_PLAIN_NUMBER}|{_INFINITY}"
    if not _all(_present(texts[:100]), pattern):
        return None
    if not _all(present := blockwise(_present, texts), pattern):
        return None
    if not _any(present, _PLAIN_NUMBER):
        return None
    return np.asarray(blockwise(lambda block: np.asarray(block.cast(pa.float64())), present))


def booleans(texts: pa.Array) -> Array | pa.Array | None:
    """A column as booleans, or None. With gaps it is JSON, since NaN would be true in a mask."""
    known = {*_TRUE, *_FALSE, *_MISSING, None}
    if not known.issuperset(texts[:100].to_pylist()):
        return None
    found = set[str | None]()
    for values in each_block(pc.unique, texts):
        if not known.issuperset(found := found | set(values.to_pylist())):
            return None
    if found <= {*_TRUE, *_FALSE}:
        return blockwise(lambda block: np.asarray(pc.is_in(block, strings(_TRUE))), texts)
    if found.isdisjoint((*_TRUE, *_FALSE)):
        return None
    return blockwise(lambda block: pc.ascii_lower(_present(block)), texts)


def _present(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(texts, strings(_MISSING)), None, texts)


def _all(texts: pa.Array, pattern: str) -> bool:
    """Whether all non-null values match. The first 100 are tried first, to reject quickly."""
    parts = texts[:100], texts
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def _any(texts: pa.Array, pattern: str) -> bool:
    return any(each_block(lambda b: pc.any(pc.match_substring_regex(b, pattern)).as_py(), texts))
