"""Kaldi's rspecifiers, such as `ark,s,cs:gunzip -c ali.1.gz |`, and plain paths."""

import os
import re
from typing import NamedTuple

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError
from agnostic_loader.storage.urls import name_of

# These say how Kaldi may buffer a table, which an indexed reader has no use for.
_HINTS = frozenset("o s cs no ns ncs bg b t".split())
_PREFIX = re.compile(r"([a-z, ]+):(.*)", re.DOTALL)
_OFFSET = re.compile(r"(.+):(\d{1,18})", re.ASCII | re.DOTALL)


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
    """A plain path is a script if its name says `.scp`, and else an archive."""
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
