"""Concatenations of concatenations, as `corpus = al.concat([corpus, more])` makes in a loop.

Each such call only adds a node to a tree, and checks the new part against a summary of the others.
The tree is flattened once, when its records are first needed. So a loop takes linear time, and a
read goes through one level.
"""

import dataclasses
from typing import NamedTuple, Union

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.view import View
from agnostic_loader.schema.chaining import field_kinds
from agnostic_loader.schema.schema import Schema


class Part(NamedTuple):
    content: Union[View, "Node"]
    prefixes: tuple[str, ...]
    """Those that its ids get, from the outermost concatenation in."""


class Node(NamedTuple):
    parts: list[Part]
    has_identities: bool
    """Whether any transform below it is named in states."""
    identity: str | None = None
    """Its text in states, if `parts` have been flattened and no longer show the nesting."""


def flattened(node: Node) -> tuple[list[tuple[View, tuple[str, ...]]], str]:
    """The views with their prefixes, in order; and the transforms, as in `[[a | b] | c]`."""
    views, texts = [], []
    # Entries are text to add, or a part and whether its transforms are still to be named.
    stack: list[str | tuple[Part, bool]] = [(Part(node, ()), True)]
    while stack:
        if isinstance(entry := stack.pop(), str):
            texts.append(entry)
            continue
        (content, prefixes), is_named = entry
        if isinstance(content, View):
            views.append((content, prefixes))
            texts += [" ".join(content.applied.identities)] * is_named
            continue
        if is_named and content.identity is not None:
            texts.append(content.identity)
        is_named = is_named and content.has_identities and content.identity is None
        entries: list[str | tuple[Part, bool]] = []
        for part in content.parts:
            entries += [" | " if entries else "["] * is_named
            entries.append((Part(part.content, prefixes + part.prefixes), is_named))
        stack += reversed(entries + ["]"] * is_named)
    return views, "".join(texts)


@dataclasses.dataclass(frozen=True)
class Summary:
    """Enough of some records to tell that others can be chained to them."""

    kinds: dict[str, tuple[object, ...]] | None
    """Of their fields. None if there are no records."""
    id_hashes: tuple[Array, ...]
    """Sorted runs, each over twice as long as the next, so that adding one is cheap."""

    @classmethod
    def of(cls, schema: Schema, prefix: str) -> "Summary":
        if not len(schema):
            return cls(None, ())
        hashes = np.fromiter((hash(prefix + id_) for id_ in schema.ids), np.int64, len(schema))
        return cls(field_kinds(schema), (np.sort(hashes),))

    def fits(self, other: "Summary") -> bool:
        """False if fields differ or ids may collide."""
        if self.kinds is None or other.kinds is None:
            return True
        pairs = (sorted((a, b), key=len) for a in self.id_hashes for b in other.id_hashes)
        return self.kinds == other.kinds and not any(
            (long.take(long.searchsorted(short), mode="clip") == short).any()
            for short, long in pairs
        )

    def __add__(self, other: "Summary") -> "Summary":
        runs: list[Array] = []
        for run in sorted(self.id_hashes + other.id_hashes, key=len, reverse=True):
            while runs and len(runs[-1]) <= 2 * len(run):
                run = np.sort(np.concatenate([runs.pop(), run]))
            runs.append(run)
        return Summary(other.kinds if self.kinds is None else self.kinds, tuple(runs))
