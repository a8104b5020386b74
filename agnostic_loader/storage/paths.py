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


def relative_to(paths: pa.Array, folder: str) -> pa.Array:
    """Absolute paths as seen from `folder`, where they share more with it than the root."""
    paths = without_dots(paths)
    for above, way in _ways_up(folder):
        if pc.any(is_below := pc.starts_with(paths, above)).as_py():
            paths = pc.if_else(is_below, pc.utf8_replace_slice(paths, 0, len(above), way), paths)
    return paths


def _ways_up(folder: str) -> list[tuple[str, str]]:
    """`folder` and those above it, nearest first, each with the dots that lead to it."""
    ways = []
    for own in [folder] if is_url(folder) else [folder, os.path.realpath(folder)]:
        names = own.rstrip("/").split("/")
        for up in range(len(names) - (2 if is_url(folder) else 1)):
            above = "/".join(names[: len(names) - up]) + "/"
            # Dots lead to the parent of a link's target.
            if is_url(folder) or _are_same(above, f"{folder}/{'../' * up}"):
                ways.append((above, "../" * up))
    return sorted(ways, key=lambda way: len(way[1]))


def without_dots(paths: pa.Array) -> pa.Array:
    """Takes `folder/../` out of local paths, which then hold when that folder is gone."""
    dotted = paths.filter(pc.match_substring(paths, "/../"))
    heads = pc.extract_regex(dotted, r"(?s)^(?P<head>/.*/\.\./)").drop_null().field("head")
    for head in sorted(pc.unique(heads).to_pylist(), key=len, reverse=True):
        plain = os.path.normpath(head)
        plain = (plain if _are_same(plain, head) else os.path.realpath(head)).rstrip("/") + "/"
        changed = pc.utf8_replace_slice(paths, 0, len(head), plain)
        paths = pc.if_else(pc.starts_with(paths, head), changed, paths)
    return paths


def _are_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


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
