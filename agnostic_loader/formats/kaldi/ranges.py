"""The `[rows]` and `[rows,columns]` that may end an scp line. Both ends are inclusive."""

import re

from agnostic_loader.errors import DataError
from agnostic_loader.formats.dense import format_shape

_RANGE = re.compile(r"(\d{1,10}):(\d{1,10})|:", re.ASCII)
# Kaldi forgives this many rows past the end, since frame counts come from rounded times.
_ROW_SLACK = 3


def select(text: str, shape: tuple[int, ...]) -> tuple[range, ...]:
    """The indices that `text`, without its brackets, takes from each axis."""
    parts = text.split(",")
    matches = [match for part in parts if (match := _RANGE.fullmatch(part.strip()))]
    if len(matches) != len(parts) or len(parts) > len(shape):
        raise DataError(
            f"{'[' + text + ']'!r} is no range for a {format_shape(shape)} object. "
            "Write [first:last], or [first:last,first:last] for a matrix."
        )
    chosen = [range(size) for size in shape]
    for axis, match in enumerate(matches):
        if match[1]:
            first, last, size = int(match[1]), int(match[2]), shape[axis]
            if first > last or first >= size or last >= size + (0 if axis else _ROW_SLACK):
                raise DataError(
                    f"the range [{text}] does not fit the {format_shape(shape)} object. "
                    "Both ends are inclusive."
                )
            chosen[axis] = range(first, min(last + 1, size))
    return tuple(chosen)
