"""The description of a loader, which a recipe's file and the command line's flags both give."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from agnostic_loader.corpus.corpus import Corpus, concat
from agnostic_loader.corpus.description import lengths_of
from agnostic_loader.errors import DataError
from agnostic_loader.loader.loader import Loader
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.strings import Strings

Step = Callable[[Corpus], Corpus]


@dataclasses.dataclass(frozen=True)
class Source:
    """A corpus, or a group of sources by name. A group's tags and steps go to each of its own."""

    content: "Callable[[], Corpus] | dict[str, Source]"
    weight: float | None = None
    tags: dict[str, Any] = dataclasses.field(default_factory=dict)
    steps: Sequence[Step] = ()

    def opened(self, name: str, tags: dict[str, Any]) -> Iterator[tuple[str, Corpus]]:
        """Each corpus in it, named as in "english/books"."""
        tags = tags | self.tags
        if isinstance(self.content, dict):
            inner = (each.opened(_joined(name, own), tags) for own, each in self.content.items())
            found = [pair for pairs in inner for pair in pairs]
        else:
            found = [(name, _tagged(self.content(), tags))]
        return ((own, _after(self.steps, corpus)) for own, corpus in found)

    @property
    def has_weights(self) -> bool:
        inner = self.content.values() if isinstance(self.content, dict) else ()
        return any(each.weight is not None or each.has_weights for each in inner)

    def shares(self, name: str, sizes: dict[str, Fraction]) -> dict[str, Fraction]:
        """Each corpus's share of this source. Sources without weights go by their `sizes`."""
        if not isinstance(self.content, dict):
            return {name: Fraction(1)}
        parts = []
        for own, each in self.content.items():
            shares = each.shares(_joined(name, own), sizes)
            size = sum(sizes.get(leaf, 0) for leaf in shares)
            parts.append((size if each.weight is None else Fraction(str(each.weight)), shares))
        total = sum(weight for weight, _ in parts) or 1
        return {n: share * weight / total for weight, own in parts for n, share in own.items()}


@dataclasses.dataclass(frozen=True)
class Recipe:
    source: Source
    steps: Sequence[Step] = ()
    """These come after the sources have been put end to end."""
    joined: Callable[[dict[str, Corpus]], Corpus] = concat
    make_loader: Callable[..., Loader] | None = None
    """It takes the corpus, and the sources' `weights` if they have any."""
    weigh: str = "records"

    @functools.cached_property
    def corpus(self) -> Corpus:
        corpora = dict(self.source.opened("", {}))
        return _after(self.steps, corpora[""] if "" in corpora else self.joined(corpora))

    @functools.cached_property
    def loader(self) -> Loader:
        assert self.make_loader
        if not self.source.has_weights:
            return self.make_loader(self.corpus)
        names, codes = group_codes(self.corpus.column("source"))
        amounts = lengths_of(self.corpus.schema)[1] if self.weigh == "seconds" else None
        sizes = dict(zip(names, map(Fraction, np.bincount(codes, amounts).tolist()), strict=True))
        shares = self.source.shares("", sizes)
        for name in (name for name, share in shares.items() if share and name not in sizes):
            causes = "; ".join(entry.reason for entry in self.corpus.dropped if entry.count)
            raise DataError(f"The source {name!r} has a weight, but no record is left by {causes}.")
        return self.make_loader(self.corpus, weights={n: float(shares[n]) for n in sizes})


def _joined(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name


def _after(steps: Sequence[Step], corpus: Corpus) -> Corpus:
    return functools.reduce(lambda before, step: step(before), steps, corpus)


def _tagged(corpus: Corpus, tags: dict[str, Any]) -> Corpus:
    for name, value in tags.items():
        one: Any = Strings.of([value]) if isinstance(value, str) else np.array([value])
        corpus = corpus.with_column(name, one[np.zeros(len(corpus), np.int8)])
    return corpus
