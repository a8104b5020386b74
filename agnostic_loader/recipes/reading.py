"""`from_recipe`: the sections of a recipe's file."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.corpus.corpus import Corpus, concat
from agnostic_loader.loader.loader import Loader
from agnostic_loader.planning.plan import Policy
from agnostic_loader.recipes import nemo
from agnostic_loader.recipes.arguments import NOT_DATA, Arguments
from agnostic_loader.recipes.nodes import Node, read_yaml
from agnostic_loader.recipes.recipe import Recipe, Source, Step
from agnostic_loader.sources import detect, known
from agnostic_loader.sources.records import from_records
from agnostic_loader.storage import urls
from agnostic_loader.tables.options import Columns, Options

_OF_CONCAT = ("prefixes", "missing")
_SECTIONS = ("sources", "tags", "filter", "transforms", *_OF_CONCAT, "batching", "loader")
_CONTENTS = ("path", "records", "sources")
_OF_SOURCES = ("weight", "tags", "filter", "transforms")
_OF_OPEN = sorted(known.OPTIONS - set(NOT_DATA))


def from_recipe(path: PathLike, /, **functions: Any) -> Loader:
    """Makes the loader that a YAML file describes, with the names that Python would use.

    The file has `sources` and `batching`, and may have `filter`, `transforms` and `loader`. Paths
    start from its folder. A recipe is data: it can call only this library and what you pass here.

    Args:
        path: The recipe's file, or a URL.
        **functions: Your own functions, transforms and tokenizers, under the names that the recipe
            uses for them.

    Examples:
        >>> import pathlib
        >>> text = "{sources: train.csv, transforms: [Fbank: 80, Cmvn], batching: {Batches: 4}}"
        >>> _ = pathlib.Path("train.yaml").write_text(text)
        >>> al.from_recipe("train.yaml").batch(0)["features"].shape[::2]
        (4, 80)
    """
    return read_recipe(path, functions, {}).loader


def read_recipe(path: PathLike, functions: Mapping[str, Any], options: Mapping[str, Any]) -> Recipe:
    """`options`, such as an executor, are passed to every `open`."""
    return _Reader(functions, options).recipe(read_yaml(urls.absolute(path)))


class _Reader:
    def __init__(self, functions: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._arguments, self._options = Arguments(functions, self._corpus), options

    def recipe(self, node: Node) -> Recipe:
        sections = node.entries(_SECTIONS, "A recipe")
        if "sources" not in sections:
            raise node.error("A recipe needs 'sources'.")
        source = self._sources(sections["sources"])
        source = dataclasses.replace(source, tags=self._tags(sections) | source.tags)
        of_concat = [(key, value) for key, value in node.pairs() if key.value in _OF_CONCAT]
        joined = self._arguments.bound(
            concat, "concat", sections["sources"].like(of_concat, is_mapping=True), 1
        )
        options = sections.get("loader", node.like(""))
        make = self._arguments.bound(
            Loader, "loader", options.like(options.pairs(), is_mapping=True), 2
        )
        policy = (
            self._arguments.call(sections["batching"], Policy) if "batching" in sections else None
        )
        if source.has_weights and (other := options.get("weights") or options.get("temperature")):
            raise other.error("The sources have weights of their own. Give either those or this.")

        def make_loader(corpus: Corpus, **weights: Any) -> Loader:
            if policy is None:
                raise node.error(
                    "A recipe needs 'batching', as in {Buckets: {count: 8, seconds: 600}}."
                )
            return make(corpus, policy(), **weights)  # type: ignore[no-any-return]

        weigh = (options.get("weigh") or node.like("records")).text()
        return Recipe(source, self._steps(sections), joined, make_loader, weigh)

    def _sources(self, node: Node) -> Source:
        """One source, or a group of them: by name, in a list, or as NeMo lists them."""
        if nemo.recognises(node):
            node = nemo.as_sources(node)
        content = next(filter(None, map(node.get, _CONTENTS[:2])), None)
        if node.is_text or (content and not content.is_mapping):
            return self._source(node)
        if node.is_mapping:
            named = {key.text(): value for key, value in node.pairs()}
        else:
            named = {_name_of(each) or str(n): each for n, each in enumerate(node.items())}
        if not named or "" in named or (not node.is_mapping and len(named) < len(node.items())):
            raise node.error("A group needs one or more sources, each with a name of its own.")
        for name in named.keys() & set(_OF_SOURCES):
            raise named[name].error(f"{name!r} stands among the sources. Indent it under one.")
        sources = {name: self._source(each) for name, each in named.items()}
        unweighted = [name for name, each in sources.items() if each.weight is None]
        if 0 < len(unweighted) < len(sources):
            raise named[unweighted[0]].error(
                f"{unweighted[0]!r} needs a weight, as the others have."
            )
        return Source(sources)

    def _source(self, node: Node) -> Source:
        if not node.is_mapping:
            return Source(self._opener(node, {}))
        if nemo.recognises(node):
            return self._sources(node)
        for key, _ in node.pairs():
            if key.value in NOT_DATA:
                raise key.error(
                    f"A recipe is data, so it takes no {key.value}. Open this source in Python."
                )
        names = (
            *_CONTENTS,
            *_OF_SOURCES,
            *(_OF_OPEN if node.get("path") or not any(map(node.get, _CONTENTS)) else ()),
        )
        entries = node.entries(names, "A source")
        if len(entries.keys() & _CONTENTS) != 1:
            raise node.error("A source needs one of 'path', 'sources' and 'records'.")
        if "sources" in entries:
            inner = self._sources(entries["sources"])
        elif "path" in entries:
            inner = Source(self._opener(entries["path"], entries))
        else:
            inner = Source(self._arguments.bound(_in_memory, "records", entries["records"]))
        weight = None
        if given := entries.get("weight"):
            with given.blamed():
                weight = self._arguments.value(given, float)()
            if not 0 <= weight < math.inf:
                raise given.error(f"A weight must be 0 or more, but is {weight}.")
        return Source(
            inner.content,
            weight,
            self._tags(entries) | inner.tags,
            [*inner.steps, *self._steps(entries)],
        )

    def _opener(self, node: Node, entries: dict[str, Node]) -> Callable[[], Corpus]:
        hints = typing.get_type_hints(Options) | {"columns": Columns}
        given = {n: self._arguments.value(v, hints[n]) for n, v in entries.items() if n in _OF_OPEN}
        paths = [node] if node.is_text else node.items()
        # With `data_dir`, the path is the name of a TFDS dataset.
        written = [each.text() if "data_dir" in given else each.path() for each in paths]

        def opened() -> Corpus:
            with node.blamed():
                return detect.open(
                    written, **{n: make() for n, make in given.items()} | dict(self._options)
                )

        return opened

    def _corpus(self, node: Node) -> Callable[[], Corpus]:
        """A corpus that is an argument, such as the noises or a pool of partners."""
        if (source := self._source(node)).has_weights or source.weight is not None:
            raise node.error("Only the sources of the recipe itself can have weights.")
        return functools.cache(lambda: Recipe(source).corpus)

    def _tags(self, entries: dict[str, Node]) -> dict[str, Any]:
        pairs = entries["tags"].pairs() if "tags" in entries else []
        for key in (key for key, _ in pairs if key.value in ("id", "source", "text")):
            raise key.error(f"The records have a column {key.value!r}. Give this tag another name.")
        return {key.text(): "" if value.is_null else value.plain for key, value in pairs}

    def _steps(self, entries: dict[str, Node]) -> list[Step]:
        steps = [self._arguments.method("filter", entries["filter"])] if "filter" in entries else []
        if (listed := entries.get("transforms")) and not listed.is_null:
            steps += map(self._arguments.step, listed.items())
        return steps


def _name_of(source: Node) -> str:
    """In a list, a source is named by its path."""
    return path.text() if (path := source.get("path") or source).is_text else ""


def _in_memory(records: list[dict[str, Any]]) -> Corpus:
    return from_records(records)
