"""The columns that a table's records keep, each with its type."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.index.listing import Listing
from agnostic_loader.schema.long_columns import blockwise, without_nulls
from agnostic_loader.tables import numbers
from agnostic_loader.tables.table import Kind, Table, strings

ALWAYS_TEXT = ("text", "speaker", "split")


def add_columns(listing: Listing, table: Table, roles: Mapping[str, str], taken: set[str]) -> None:
    """Adds the table's columns: text, speaker and label by their role, others by their name."""

    def add(name: str, column: str) -> None:
        kind = "text" if name == "original_id" else table.kinds.get(column)
        listing.columns[name], is_json = typed(table.columns[column], kind)
        if is_json:
            listing.json_columns.append(name)

    # Split and millisecond columns also keep their own names, which may say more than the role.
    kept = {n for role, n in roles.items() if role == "split" or numbers.without_milliseconds(n)}
    used = {*roles, *(set(roles.values()) - kept), *taken, *table.members, "sample_rate"}
    for name in table.names:
        if name not in used:
            add(name, name)
    for role in filter(roles.__contains__, ALWAYS_TEXT):
        listing.columns[role] = table.columns[roles[role]]
    if table.kinds.get(name := roles.get("text", "text")) == "json":
        if "text" in roles and (texts := _only_texts(table.columns[name])) is not None:
            listing.columns["text"] = texts
        elif "text" in (*roles, *taken):
            listing.columns.pop("text", None)
            add(own := f"{name}_list" if name == "text" else name, name)
            if "text" in roles:
                _warn_of_lists(listing, name, own)
    if label := roles.get("label"):
        texts = table.columns[label]
        if table.kinds.get(label) == "json" or numbers.booleans(texts) is not None:
            add("label", label)
        else:
            listing.columns["label"] = _labels(listing, without_nulls(texts))
    if duration := roles.get("duration"):
        listing.columns["duration"] = _durations(duration, table.columns[duration])
    if "frames" in roles:
        listing.columns["frames"], _ = typed(table.columns[roles["frames"]], None)


def typed(texts: pa.Array, kind: Kind | None) -> tuple[pa.Array | Array, bool]:
    """A column as an array or as strings, and whether those strings are JSON."""
    if kind == "text":
        return texts, False
    if kind == "number" and len(texts) and (found := numbers.known_numbers(texts)) is not None:
        return found, False
    if (found := numbers.numbers_if_plain(texts)) is not None:
        return found, False
    if (flags := numbers.booleans(texts)) is not None:
        return flags, isinstance(flags, pa.Array)
    if kind != "json" and (found := numbers.numbers_with_gaps(texts)) is not None:
        return found, False
    return texts, kind == "json"


def _durations(name: str, texts: pa.Array) -> pa.Array | Array:
    values, _ = typed(texts, None)
    if isinstance(values, np.ndarray) and not numbers.without_milliseconds(name):
        return values
    seconds, is_faulty = numbers.as_seconds(name, texts)
    return values if is_faulty.any() else seconds


def _only_texts(lists: pa.Array) -> pa.Array | None:
    """Unwraps a column of lists that each hold one string. None if any holds something else."""

    def only(text: str | None) -> str | None:
        values = json.loads(text) if text else None
        return values[0] if type(values) is list and list(map(type, values)) == [str] else None

    texts = blockwise(lambda block: strings(list(map(only, block.to_pylist()))), lists)
    return texts if texts.null_count == lists.null_count else None


def _warn_of_lists(listing: Listing, name: str, kept_as: str) -> None:
    del listing.findings.roles["text"]
    listing.findings.warn(
        f"{printable(listing.origin)}: {name!r} holds lists of several values, or objects, so the "
        f"records have no text. with_column() can make one from the column {kept_as!r}. ",
        Option("columns", {"text": None}),
        " ends this warning.",
    )


def _labels(listing: Listing, texts: pa.Array) -> pa.Array | Array:
    """The labels as numbers for the batch, if all are numbers below 2**31, or else as text."""
    empty = pc.equal(texts, "")
    filled = blockwise(lambda block: pc.if_else(pc.equal(block, ""), "0", block), texts)
    if (labels := numbers.numbers_if_plain(filled)) is None or pc.all(empty).as_py():
        return texts
    if max(-labels.min(), labels.max()) >= 2**31:
        return texts
    listing.fail_where(empty, lambda _: "its label is empty, and the others are numbers.")
    return labels
