"""A recipe's values as the arguments of Python calls, going by those calls' own annotations.

Reading a node only checks it, and gives a function that builds its value. So every name is checked
before the first corpus is opened.
"""

import contextlib
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.basics.imports import import_late
from agnostic_loader.basics.settings import NAMES_ELSEWHERE, Settings
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.ctc import ctc_feasible
from agnostic_loader.errors import UsageError, printable
from agnostic_loader.execution.view import HasView
from agnostic_loader.formats.intervals.reading import read_intervals
from agnostic_loader.planning.plan import Policy
from agnostic_loader.recipes.nodes import Node
from agnostic_loader.storage.files import File
from agnostic_loader.transforms.base import Transform
from agnostic_loader.transforms.stats import Stats
from agnostic_loader.transforms.text.vocabulary import Vocabulary

Make = Callable[[], Any]
NOT_DATA = ("allow_commands", "executor", "save_index")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PLAIN = {bool: "true or false", int: "an integer", float: "a number", str: "text", type(None): ""}
_HOW_TO_PASS = (
    " Pass one of your own to from_recipe, as a keyword argument of that name; for a command, do so"
    " in a function that --loader names."
)


def sentencepiece(path: PathLike) -> Any:
    file = File(os.fspath(path))
    return _from_library("sentencepiece", lambda module: module.SentencePieceProcessor(file.local))


def huggingface(name: str) -> Any:
    return _from_library(
        "transformers", lambda m: m.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    )


def _from_library(library: str, load: Callable[[Any], Any]) -> Any:
    try:
        return load(import_late(library))
    except ImportError:
        raise UsageError(f"This tokenizer needs `pip install {library}`.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"The tokenizer cannot be loaded: {printable(error)}") from None


def _built_in() -> dict[str, tuple[Any, type]]:
    """All that a recipe may call, each with the class of its result. None of it runs a command."""
    package = sys.modules["agnostic_loader"]  # Its `__all__` is the one list of public classes.
    others = ctc_feasible, read_intervals, sentencepiece, huggingface
    found: dict[str, tuple[Any, type]] = {each.__name__: (each, object) for each in others}
    for name in package.__all__:
        kind = getattr(package, name)
        if inspect.isclass(kind) and issubclass(kind, Settings | Policy | Vocabulary | Stats):
            found[name] = kind, kind
            for own in (own for own in dir(kind) if own[0] != "_"):
                if isinstance(inspect.getattr_static(kind, own), classmethod | staticmethod):
                    found[f"{name}.{own}"] = getattr(kind, own), kind
    return found


class Arguments:
    def __init__(self, functions: Mapping[str, Any], read_corpus: Callable[[Node], Make]) -> None:
        self._functions, self._read_corpus, self._built_in = functions, read_corpus, _built_in()
        self._methods = {
            name: method
            for name, method in inspect.getmembers(Corpus, inspect.isfunction)
            if method.__annotations__.get("return") == "Corpus" and name != "map"
        }

    def step(self, node: Node) -> Callable[[Corpus], Corpus]:
        """A transform, a user's function, or a method of `Corpus` such as `chunk`."""
        key, given = _call_in(node)
        if key.value in self._methods and key.value not in self._functions:
            return self.method(key.text(), given)
        make = self.call(node, Transform, self._methods)

        def apply(corpus: Corpus) -> Corpus:
            with key.blamed():
                return corpus.map(make())

        apply.__name__ = key.text()
        return apply

    def method(self, name: str, given: Node) -> Callable[[Corpus], Corpus]:
        call = self.bound(self._methods[name], name, given, skipped=1)
        return call

    def call(self, node: Node, kind: Any = object, also: Mapping[str, Any] = {}) -> Make:
        """`Name`, or `Name: arguments`. Of the built-in names, only those of that kind count."""
        key, given = _call_in(node)
        known = {name: own for name, own in self._built_in.items() if issubclass(own[1], kind)}
        known |= {name: (each, object) for name, each in self._functions.items()}
        name = key.require(
            [*known, *also], "A recipe knows no", "" if kind is Policy else _HOW_TO_PASS
        )
        function, owner = known[name]
        if name in self._functions and given.is_null and not inspect.isclass(function):
            return lambda: function
        if function is huggingface and given.is_text and os.path.isdir(given.path()):
            given = given.like(given.path())
        return self.bound(function, name, given, owner=owner)

    def bound(
        self, function: Any, name: str, given: Node, skipped: int = 0, owner: type = object
    ) -> Callable[..., Any]:
        """`function` with those arguments, still to be given its first `skipped` ones.

        A mapping gives arguments by name. Anything else is the first one, or fills `*args`.
        """
        if not callable(function):
            raise given.error(f"{name} takes no arguments.")
        parameters, hints = _parameters(function, owner)
        parameters = [p for p in parameters[skipped:] if p.name not in NOT_DATA]
        listed = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        if given.is_mapping or given.is_null:
            for key, _ in given.pairs():
                if key.value not in hints and (ours := NAMES_ELSEWHERE.get(key.text())):
                    ours = "max_seconds" if ours == "seconds=" and "max_seconds" in hints else ours
                    raise key.error(f"{name} takes no {key.value!r}. Use {ours}.")
            nodes = given.entries([p.name for p in parameters], name)
        elif parameters:
            nodes = {parameters[0].name: given}
        else:
            raise given.error(f"{name} takes no arguments.")
        for each in parameters:
            if each.default is each.empty and each.name not in (*nodes, listed):
                raise given.error(f"{name} needs {each.name!r}.")
        own = nodes.pop(listed or "", given.like([]))
        items = own.items() if not (own.is_text or own.is_mapping) else [own]
        first = [self.value(item, hints.get(listed or "", Any)) for item in items]
        # `via` is a column's name before it is a file's.
        named = {
            n: self.value(
                v,
                str
                if n == "via" and v.is_text and not os.path.exists(v.path())
                else hints.get(n, Any),
            )
            for n, v in nodes.items()
        }

        def call(*before: Any, **more: Any) -> Any:
            with given.blamed():
                return function(
                    *before, *(m() for m in first), **{n: m() for n, m in named.items()}, **more
                )

        return call

    def value(self, node: Node, hint: Any) -> Make:
        choices = _choices(hint)
        kinds = [typing.get_origin(each) or each for each in choices]
        takes_corpus = any(inspect.isclass(k) and issubclass(k, HasView) for k in kinds)
        takes_object = any(
            k not in (*_PLAIN, Literal, os.PathLike, Mapping, dict, Sequence, tuple, list)
            for k in kinds
        )
        if node.is_text and (takes_object or Mapping in kinds) and node.value in self._functions:
            return self.call(node)
        if takes_corpus and not node.is_null:
            return self._read_corpus(node)
        if node.is_text:
            with contextlib.suppress(LookupError):
                value = _scalar(node, choices, kinds)
                return lambda: value
        elif not node.is_mapping:
            for each, kind in zip(choices, kinds, strict=True):
                if kind in (Sequence, tuple, list, Iterable, Any):
                    makes = [
                        self.value(item, (*typing.get_args(each), Any)[0]) for item in node.items()
                    ]
                    return lambda: (tuple if kind is tuple else list)(make() for make in makes)
        elif not (
            takes_object
            and len(node.pairs()) == 1
            and _call_in(node)[0].value in (*self._built_in, *self._functions)
        ):
            for each, kind in zip(choices, kinds, strict=True):
                if kind in (Mapping, dict, Any):
                    of_keys, of_values = typing.get_args(each) or (Any, Any)
                    pairs = [
                        (self.value(k, of_keys), self.value(v, of_values)) for k, v in node.pairs()
                    ]
                    return lambda: {_hashable(key()): value() for key, value in pairs}
        if takes_object and (node.is_text or node.is_mapping) and not node.is_null:
            if node.is_text and node.value not in self._built_in and os.path.isfile(node.path()):
                raise node.error(
                    f"Say what reads this file, as in {{Vocabulary.load: {node.text():.80}}}."
                )
            return self.call(node)
        if node.is_text and (
            words := [
                w for c in choices if typing.get_origin(c) is Literal for w in typing.get_args(c)
            ]
        ):
            node.require(list(map(str, words)), "This cannot be")
        wanted = " or ".join(
            dict.fromkeys(
                filter(
                    None,
                    (
                        _PLAIN.get(k, "a list" if k in (Sequence, tuple, list) else "")
                        for k in kinds
                    ),
                )
            )
        )
        raise node.error(f"This must be {wanted or 'another kind of value'}.")


def _scalar(node: Node, choices: list[Any], kinds: list[Any]) -> Any:
    """The value of the first type that fits, or a `LookupError`."""
    text, plain = node.text(), node.plain
    words = [
        w for each in choices if typing.get_origin(each) is Literal for w in typing.get_args(each)
    ]
    if Any in kinds or (type(plain) in kinds and not isinstance(plain, str)) or plain in words:
        return plain
    if type(plain) is int and float in kinds:
        return plain
    if bool in kinds and not node.is_quoted and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if plain is not None and os.PathLike in kinds:
        return node.path()
    if plain is not None and str in kinds:
        return text
    raise LookupError


def _choices(hint: Any) -> list[Any]:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [each for part in typing.get_args(hint) for each in _choices(part)]
    return [hint]


def _hashable(key: Any) -> Any:
    return (
        tuple(map(_hashable, key))
        if isinstance(key, list)
        else str(key)
        if isinstance(key, dict)
        else key
    )


def _call_in(node: Node) -> tuple[Node, Node]:
    """The name and the arguments."""
    if node.is_text:
        return node, node.like("")
    if len(pairs := node.pairs()) != 1:
        raise (pairs[1][0] if pairs else node).error(
            "One name belongs here, as in `Fbank: {bins: 80}`. Indent its arguments under it."
        )
    return pairs[0]


def _parameters(
    function: Any, owner: type = object
) -> tuple[list[inspect.Parameter], dict[str, Any]]:
    """The parameters and their types. A preset's `**options` are those of its class, `owner`."""
    plain = function.__init__ if inspect.isclass(function) else function
    parameters = list(inspect.signature(plain).parameters.values())[plain is not function :]
    try:
        hints = typing.get_type_hints(plain)
    except (NameError, TypeError):  # A user's annotations need not be readable.
        hints = {}
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        parameters.pop()
        if owner is not object:
            more, their_hints = _parameters(owner)
            parameters += [p for p in more if p.name not in {own.name for own in parameters}]
            hints = their_hints | hints
    return [p for p in parameters if p.name[0] != "_"], hints
