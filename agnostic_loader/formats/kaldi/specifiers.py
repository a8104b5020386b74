"""Kaldi's rspecifiers, such as `ark:gunzip -c ali.1.gz |`, plain paths, and scp lines' ranges."""

import os
import re
from typing import NamedTuple

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError
from agnostic_loader.formats.dense import format_shape
from agnostic_loader.storage.urls import name_of

# These say how Kaldi may buffer a table, which an indexed reader has no use for.
_HINTS = frozenset("o s cs no ns ncs bg b t".split())
_PREFIX = re.compile(r"([a-z, ]+):(.*)", re.DOTALL)
_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII | re.DOTALL)
_RANGE = re.compile(r"(\d{1,10}):(\d{1,10})|:", re.ASCII)
# Kaldi forgives this many rows past the end, since frame counts come from rounded times.
_ROW_SLACK = 3


class Specifier(NamedTuple):
    is_script: bool
    source: str
    """A file, `-` for standard input, or a command that ends with `|`."""
    offset: int = 0
    permissive: bool = False

    @property
    def is_stream(self) -> bool:
        return self.source == "-" or self.source.endswith("|")


def is_rspecifier(text: str) -> bool:
    match = _PREFIX.fullmatch(text)
    return match is not None and not {"ark", "scp"}.isdisjoint(re.split("[, ]", match[1]))


def parse_specifier(table: PathLike) -> Specifier:
    """Parses an rspecifier or a path. A path is a script if it ends in `.scp`, else an archive."""
    text = os.fspath(table)
    if not is_rspecifier(text):
        return Specifier(name_of(text).lower().removesuffix(".gz").endswith(".scp"), text)
    prefix, _, source = text.partition(":")
    words = prefix.split(",")
    types = [word for word in words if word in ("ark", "scp")]
    if unknown := [word for word in words if word not in {*_HINTS, "ark", "scp", "p", "np"}]:
        raise DataError(f"The rspecifier {text!r} has the unknown option {unknown[0]!r}.")
    if len(types) != 1:
        raise DataError(f"The rspecifier {text!r} must name exactly one of 'ark' and 'scp'.")
    if source != source.strip() or source.startswith("|") or is_rspecifier(source):
        raise DataError(
            f"The rspecifier {text!r} must end with a file or a command and '|', "
            "with no white space around it."
        )
    permissive = [word for word in words if word in ("p", "np")][-1:] == ["p"]
    offset = 0
    if at_offset := _OFFSET.fullmatch(source):
        source, offset = at_offset[1], int(at_offset[2])
    return Specifier(types == ["scp"], source or "-", offset, permissive)


def select_range(text: str, shape: tuple[int, ...]) -> tuple[range, ...]:
    """The indices on each axis for an scp line's `[rows,columns]`, given without its brackets."""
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
