"""Resolving the paths in a user's manifests to paths on this machine."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import require_mapping
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.storage.urls import QUERY, URL_START, absolute, is_url, split_query

_BLOCK_BYTES = 2**18
_HOW_TO_REWRITE = Message(
    " ", Option("rewrite", {"/old/prefix": "/new"}), " mends paths from another machine."
)


@dataclasses.dataclass(frozen=True)
class PathRule:
    root: str
    rewrites: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, root: PathLike, rewrite: Mapping[str, PathLike] | None) -> "PathRule":
        given = require_mapping("rewrite", rewrite, "{'/old': '/new'}")
        pairs = [(os.fspath(old), os.fspath(new)) for old, new in given.items()]
        longest_first = sorted(pairs, key=lambda pair: -len(pair[0]))
        return cls(absolute(root), tuple(longest_first))

    def resolve(self, written: pa.Array) -> pa.Array:
        """Absolute paths for a column of strings."""
        paths = written
        # Shorter prefixes go first, so that the longest match has the last word.
        for old, new in reversed(self.rewrites):
            old = old.rstrip("/\\")
            rest = pc.utf8_slice_codeunits(written, len(old))
            # A prefix is whole folder names: /data/a does not match /data/ab.
            at_boundary = pc.match_substring_regex(rest, r"^($|[/\\])")
            if "\\" in old or old.endswith(":"):
                rest = pc.replace_substring(rest, "\\", "/")
            if not new:
                rest = pc.utf8_ltrim(rest, "/")
            matches = pc.and_(pc.starts_with(written, old), at_boundary)
            paths = pc.if_else(matches, _prefixed(new.rstrip("/"), rest), paths)
        is_absolute = pc.starts_with(paths, "/")
        if pc.all(is_absolute).as_py():
            return paths
        if has_urls(paths):
            is_absolute = pc.or_(is_absolute, pc.match_substring_regex(paths, URL_START))
        root, query = split_query(self.root)
        below_root = _prefixed(root.rstrip("/") + "/", paths)
        if query:
            query, nothing = (pa.scalar(text, paths.type) for text in (query, ""))
            below_root = pc.binary_join_element_wise(below_root, query, nothing)
        return pc.if_else(is_absolute, paths, below_root)

    def advice(self, missing: str, listing: str | None) -> str:
        """Advice for the error about a missing path. Folders above `listing` are tried as roots."""
        if not missing.startswith(start := split_query(self.root)[0].rstrip("/") + "/"):
            return _HOW_TO_REWRITE
        written = missing.removeprefix(start)
        if re.match(r"[A-Za-z]:[/\\]|\\\\", written):  # An absolute path from Windows.
            return _HOW_TO_REWRITE
        if listing and not is_url(listing):
            for folder in (Path.cwd(), *Path(absolute(listing)).parents):
                if os.path.isfile(folder / written):
                    return Message(" It is found with ", Option("root", str(folder)), ".")
        return Message(
            f" Relative paths start from {self.root}; ", Option("root"), " changes that."
        )

    def hint(self) -> str:
        """General advice about missing paths, for when `advice` has no path to go by."""
        return Message(
            f" Relative paths start from {self.root}; ",
            Option("root"),
            " changes that, and ",
            Option("rewrite", {"/old/prefix": "/new"}),
            " mends paths from another machine.",
        )


def has_urls(paths: pa.Array) -> bool:
    """Whether any path is a URL. It first looks for a colon, since the regex is slow."""
    paths = paths.cast(pa.large_string())
    if not len(paths) or (buffers := paths.buffers())[2] is None:
        return False
    first, last = np.frombuffer(buffers[1], np.int64)[[paths.offset, paths.offset + len(paths)]]
    characters = np.frombuffer(buffers[2], np.uint8)[first:last]
    blocks = (characters[at : at + _BLOCK_BYTES] for at in range(0, len(characters), _BLOCK_BYTES))
    if not any((block == ord(":")).any() for block in blocks):
        return False
    starts = pc.binary_slice(paths.cast(pa.large_binary()), 0, 16)
    likely = paths.filter(pc.match_substring(starts, "://"))
    return bool(pc.any(pc.match_substring_regex(likely, URL_START)).as_py())


def have_suffix(paths: pa.Array, suffix: str, *, ignore_case: bool = False) -> pa.Array:
    """Whether each path ends with `suffix`, ignoring the query of a URL."""
    if has_urls(paths):
        paths = pc.replace_substring_regex(paths, QUERY, r"\1\2")
    return pc.ends_with(paths, suffix, ignore_case=ignore_case)


def _prefixed(prefix: str, strings: pa.Array) -> pa.Array:
    return pc.utf8_replace_slice(strings, 0, 0, prefix)
