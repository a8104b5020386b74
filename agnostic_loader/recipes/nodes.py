"""A YAML file as a tree of nodes that know their place, read within limits."""

import contextlib
import dataclasses
import difflib
import glob
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.errors.messages import Message
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import File

MOST_BYTES, MOST_VALUES, MOST_LEVELS = 2**22, 200_000, 40
_MOST_LISTED = 24
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,40})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9_]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclasses.dataclass
class Node:
    value: "str | list[Node] | list[tuple[Node, Node]]"
    file: str
    line: int
    column: int
    is_mapping: bool = False
    is_quoted: bool = False
    size: int = 1
    """The number of values in it, with aliases expanded."""
    levels: int = 0

    @property
    def is_text(self) -> bool:
        return isinstance(self.value, str)

    @property
    def plain(self) -> Any:
        """What a scalar means where no type is asked for. `no` and `007` stay text."""
        text = self.text()
        if self.is_quoted:
            return text
        if _INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        return (
            float(text.replace("_", ""))
            if _FLOAT.fullmatch(text)
            else _WORDS.get(text.lower(), text)
        )

    @property
    def is_null(self) -> bool:
        return self.is_text and self.plain is None

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error("A single value belongs here.")
        return self.value

    def path(self) -> str:
        """The text as a path from its file's folder. It may be a glob, or have Kaldi's prefix."""
        found = re.fullmatch(r"((?:ark|scp)(?:,\w+)*:)?(.+)", self.text(), re.S)
        if not found or self.is_null:
            raise self.error("A path belongs here.")
        path, folder = os.path.expanduser(found[2]), urls.folder_of(self.file)
        if not (urls.is_url(path) or path.startswith("/")):
            path = urls.join(glob.escape(folder) if re.search(r"[*?]", path) else folder, path)
        return (found[1] or "") + path

    def items(self) -> "list[Node]":
        if self.is_text or self.is_mapping:
            raise self.error("A list belongs here, with a dash before each item.")
        return self.value  # type: ignore[return-value]

    def pairs(self) -> "list[tuple[Node, Node]]":
        if not (self.is_mapping or self.is_null):
            raise self.error("Names with values belong here, as in {name: value}.")
        return self.value if self.is_mapping else []  # type: ignore[return-value]

    def entries(self, names: Collection[str], of: str) -> "dict[str, Node]":
        """The values by name. `of` says whose `names` are allowed."""
        for key, _ in self.pairs():
            key.require(names, f"{of} takes no")
        return {key.text(): value for key, value in self.pairs()}

    def get(self, name: str) -> "Node | None":
        return (
            next((v for k, v in self.pairs() if k.value == name), None) if self.is_mapping else None
        )

    def require(self, names: Collection[str], lead: str, advice: str = "") -> str:
        if (text := self.text()) in names:
            return text
        if ":" in text:
            raise self.error(f"{lead} {text!r:.80}. A colon needs a space after it.")
        by_case = {name.lower(): name for name in names}
        near = difflib.get_close_matches(text.lower()[:80], by_case, 1, 0.5)
        listed = f" It may be one of {', '.join(names)}." if 0 < len(names) <= _MOST_LISTED else ""
        nearest = f" The nearest is {by_case[near[0]]!r}." if near else listed
        raise self.error(f"{lead} {text!r:.80}.{nearest}{advice}")

    def like(self, value: Any, *, is_mapping: bool = False) -> "Node":
        """Another node at the same place."""
        return Node(value, self.file, self.line, self.column, is_mapping)

    def error(self, *parts: Any, kind: type[LoaderError] = UsageError) -> LoaderError:
        error = kind(Message(f"{printable(self.file)}:{self.line}:{self.column}: ", *parts))
        vars(error)["has_place"] = True
        return error

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives this place to the errors of whatever is built from this node."""
        try:
            yield
        except (UsageError, DataError) as error:
            if hasattr(error, "has_place"):
                raise
            raise self.error(
                error, kind=DataError if isinstance(error, DataError) else UsageError
            ) from None


def read_yaml(path: str) -> Node:
    import yaml  # Few programs need it, and it takes time to import.

    file, whole = File(path), Node("", path, 1, 1)
    if file.size > MOST_BYTES:
        raise whole.error(f"A recipe may have at most {MOST_BYTES:,} bytes.")
    try:
        return _composed(yaml.parse(content := file.peek(0, file.size), yaml.CBaseLoader), whole)
    except yaml.YAMLError as error:
        if mark := getattr(error, "problem_mark", None):
            whole = Node("", path, mark.line + 1, mark.column + 1)
        if not (cause := getattr(error, "problem", None)):
            raise whole.error("This is not text in UTF-8. Save it as that.") from None
        has_tab = b"\t" in b"".join(content.splitlines()[whole.line - 1 : whole.line])
        advice = " Indent with spaces, not with tabs." if has_tab else ""
        raise whole.error(f"This is not valid YAML: {printable(cause)}.{advice}") from None


def _composed(events: Iterator[Any], whole: Node) -> Node:
    """Builds the tree without recursion. An alias shares its node, but counts as a copy."""
    open_nodes: list[tuple[Node, list[Node], str | None]] = [(whole, [], None)]
    anchors, total = dict[str, Node](), 0
    for event in events:
        kind, mark = type(event).__name__.removesuffix("Event"), event.start_mark
        node, anchor = (
            Node("", whole.file, mark.line + 1, mark.column + 1),
            getattr(event, "anchor", None),
        )
        if getattr(event, "tag", None):
            raise node.error(
                f"A recipe is plain data, so it takes no tag such as {event.tag!r:.80}."
            )
        if kind.startswith(("Stream", "Document")):
            continue
        place, total = node, total + 1
        if kind == "Scalar":
            node.value, node.is_quoted = event.value, bool(event.style)
        elif kind == "Alias":
            node = anchors[node.like(anchor).require(anchors, "No finished value has the anchor")]
            anchor, total = None, total + node.size
        elif kind.endswith("End"):
            node, children, anchor = open_nodes.pop()
            node.value = _paired(children) if node.is_mapping else children
            node.size += sum(child.size for child in children)
            node.levels = 1 + max((child.levels for child in children), default=0)
        if total > MOST_VALUES:
            raise place.error(
                f"A recipe may have at most {MOST_VALUES:,} values, counting aliases."
            )
        if len(open_nodes) + node.levels > MOST_LEVELS:
            raise place.error(f"A recipe may be nested at most {MOST_LEVELS} levels deep.")
        if kind.endswith("Start"):
            node.is_mapping = kind == "MappingStart"
            open_nodes.append((node, [], anchor))
            continue
        open_nodes[-1][1].append(node)
        if anchor:
            anchors[anchor] = node
    if len(documents := open_nodes[0][1]) > 1:
        raise documents[1].error("A recipe is one YAML document, but a second starts here.")
    return documents[0] if documents else whole


def _paired(children: list[Node]) -> list[tuple[Node, Node]]:
    own, merged = dict[object, tuple[Node, Node]](), dict[object, tuple[Node, Node]]()
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.value if key.is_text else id(key)
        if name == "<<":
            for other in [value] if value.is_mapping else value.items()[::-1]:
                merged |= {k.value if k.is_text else id(k): (k, v) for k, v in other.pairs()}
        elif own.setdefault(name, (key, value))[0] is not key:
            raise key.error(f"{name!r:.80} stands on line {own[name][0].line} already.")
    return list((merged | own).values())
