"""NeMo's `input_cfg`, rewritten as the sources of a recipe."""

import os
import re

from agnostic_loader.recipes.nodes import MOST_LEVELS, MOST_VALUES, Node, read_yaml

_PATHS = {
    "nemo": "manifest_filepath",
    "nemo_tarred": "manifest_filepath",
    "lhotse": "cuts_path",
    "lhotse_shar": "shar_path",
    "group": "input_cfg",
}
# The loader's own options settle these.
_IGNORED = ("shuffle", "shard_seed", "max_open_streams", "force_finite", "lang_field")
_OTHERS = ("type", "weight", "tags", "text_field", "tarred_audio_filepaths")


def recognises(node: Node) -> bool:
    if node.is_mapping:
        return bool(node.get("input_cfg"))
    return not node.is_text and any(item.get("type") for item in node.items())


def as_sources(node: Node) -> Node:
    if node.is_mapping:
        node = node.entries(["input_cfg"], "A group in NeMo's form")["input_cfg"]
    return _Rewriter().group(node, [], 0)


class _Rewriter:
    def __init__(self) -> None:
        self._values = 0

    def group(self, node: Node, tags: list[tuple[Node, Node]], level: int) -> Node:
        """`node` is a list of entries, or the path of a file of them."""
        if node.is_text:
            with node.blamed():
                included = read_yaml(node.path())
            self._values += included.size
            if level > MOST_LEVELS or self._values > MOST_VALUES:
                raise node.error("These files include each other too deeply, or too often.")
            return self.group(included.get("input_cfg") or included, tags, level + 1)
        named: dict[str, Node] = {}
        for number, item in enumerate(node.items()):
            name, source = self._entry(item, tags, level + 1)
            named[f"{name or 'group'} {number}" if name in (*named, "") else name] = source
        return _mapping(node, named)

    def _entry(self, node: Node, outer: list[tuple[Node, Node]], level: int) -> tuple[str, Node]:
        """A source is named by its path, so that it keeps its name when others are added."""
        if not (kind := node.get("type")):
            raise node.error("An entry of input_cfg needs a 'type'.")
        key = _PATHS[kind.require(_PATHS, "This reads no input_cfg of the type")]
        entries = node.entries((key, *_OTHERS, *_IGNORED), f"The type {kind.value}")
        if not (content := entries.get(key)):
            raise node.error(f"The type {kind.value} needs {key!r}.")
        # Unlike a recipe's, NeMo's outer tags prevail.
        tags = [*entries.get("tags", node.like("")).pairs(), *outer]
        own = {name: entries[name] for name in ["weight"] if name in entries}
        if kind.value == "group":
            own["sources"] = self.group(content, tags, level)
            return content.text() if content.is_text else "", _mapping(node, own)
        if not content.is_text:
            raise content.error("One path belongs here. Give each of several an entry of its own.")
        own["path"] = content.like(re.sub(r"_OP_(\d+\.\.\d+)_CL_", r"{\1}", content.text()))
        own["tags"] = node.like(tags, is_mapping=True)
        if tars := entries.get("tarred_audio_filepaths"):
            own["root"] = tars.like(os.path.dirname(tars.text()) or ".")
        if (text := entries.get("text_field")) and text.value != "text":
            own["columns"] = _mapping(text, {"text": text})
        return content.text(), _mapping(node, own)


def _mapping(place: Node, entries: dict[str, Node]) -> Node:
    return place.like([(place.like(name), each) for name, each in entries.items()], is_mapping=True)
