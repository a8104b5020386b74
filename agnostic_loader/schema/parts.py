"""The column `parts`: a record's utterances, each with its times, text and speaker."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema.schema import Schema
from agnostic_loader.schema.strings import JsonValues

Parts = list[dict[str, Any]]


class TimedParts(JsonValues):
    """A column of `Parts`. Its type tells it from a user's column, since cuts make it wrong."""

    @classmethod
    def computed(cls, function: Callable[[Array], Iterable[Any]], count: int) -> "TimedParts":
        """`function` gives the parts of some rows."""
        return cls(functools.partial(_as_json, function), count)


def parts_at(start: float, seconds: float, own: Parts | None, text: Any, speaker: Any) -> Parts:
    """The parts of a record that is placed at `start`: its `own`, or else all of it."""
    whole = {"start": 0, "end": seconds, "text": text, "speaker": speaker}
    return moved([whole] if own is None else own, later=start) or []


def moved(parts: Parts | None, *, speed: float = 1, later: float = 0) -> Parts | None:
    # Rounding removes the float error of sums.
    return parts and [
        each | {key: round(each[key] / speed + later, 9) for key in ("start", "end")}
        for each in parts
    ]


def prefix_of(schema: Schema, field: str) -> str | None:
    """What the names of the columns about that field's recording start with, if there are any."""
    attached = (name.removesuffix("id") for name in schema.columns if name.endswith("_id"))
    if own := [prefix for prefix in attached if field.startswith(prefix)]:
        return max(own, key=len)
    return "" if field in schema.aligned_with(schema.primary) else None


def parts_column(schema: Schema, field: str) -> str | None:
    """The name of the column whose times are on that field's timeline, if there is one."""
    name = f"{prefix_of(schema, field)}parts"
    return name if isinstance(schema.columns.get(name), TimedParts) else None


def _as_json(function: Callable[[Array], Iterable[Any]], rows: Array) -> pa.Array:
    texts = [None if each is None else json.dumps(each) for each in function(rows)]
    return pa.array(texts, pa.large_string())
