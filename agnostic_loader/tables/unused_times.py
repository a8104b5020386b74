"""Columns that look like a segment's times, though their names are not the usual ones."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS
from agnostic_loader.index.listing import Listing
from agnostic_loader.schema.equal_values import first_rows
from agnostic_loader.schema.long_columns import blockwise, count_where, writable
from agnostic_loader.tables.evidence import Content, content_of, sample
from agnostic_loader.tables.numbers import as_seconds, without_milliseconds
from agnostic_loader.tables.options import Columns
from agnostic_loader.tables.roles import SEGMENT_ROLES, SPELLINGS
from agnostic_loader.tables.table import Table

_NAMES = (
    re.compile(r"start|begin|onset|^(st|beg|from)_?(time|sec)"),
    re.compile(r"(^|_)(end|stop)|(end|stop)(_|$)|^(en|to)_?(time|sec)"),
)
_TIMESTAMP = re.compile(r"\d+:\d\d")


def times_in_milliseconds(
    table: Table, roles: Mapping[str, str], chosen: Columns
) -> dict[str, str]:
    """The roles of columns such as `start_ms` and `end_ms`, if they give both ends of segments."""
    is_open = table.guessed_roles is None and {*roles, *chosen}.isdisjoint(SEGMENT_ROLES)
    if table.members or not is_open:
        return {}
    names = {without_milliseconds(n): n for n in table.columns if n not in roles.values()}
    if {"onset", "offset"} <= names.keys():
        return {"offset": names["onset"], "end": names["offset"]}
    start, end, duration = (
        next((names[each] for each in (role, *SPELLINGS[role]) if each in names), None)
        for role in ("offset", "end", "duration")
    )
    if start and end:
        return {"offset": start, "end": end}
    if start and duration and "duration" not in (*roles, *chosen):
        return {"offset": start, "duration": duration}
    return {}


def unused_times(table: Table, roles: Mapping[str, str], chosen: Columns, files: str) -> list[str]:
    """Unused columns that look like a start and an end, if any. `files` is the audio's column."""
    if table.members or not {*roles, *chosen}.isdisjoint(SEGMENT_ROLES):
        return []
    free = [n for n in table.columns if n not in roles.values() and _holds_times(table, n)]
    start, end = (next(filter(pattern.search, free), None) for pattern in _NAMES)
    if start and end and start != end:
        return [start, end]
    # Records that read the same whole file are likely segments, whatever the columns' names.
    if "channel" in roles or len(free) + ("duration" in roles) < 2:
        return []
    distinct = count_where(np.equal, first_rows(table.columns[files]), range(len(table)))
    return free[:2] if 4 * distinct <= 3 * len(table) else []


def advice(origin: str, times: list[str]) -> Message:
    return Message(
        f"{origin} has the columns {times}, which may be the times of segments, but are not "
        "used. If they are seconds, or are named as milliseconds, pass ",
        Option("columns", dict(zip(("offset", "end"), times, strict=False))),
        ". For whole files, pass ",
        Option("columns", {"offset": None}),
        ".",
    )


def are_already_cut(listing: Listing, times: list[str]) -> bool:
    """Whether most files last from start to end, with the times in seconds, ms or samples."""
    start, end = (listing.columns.get(name) for name in (times[0], times[-1]))
    if isinstance(start, pa.Array) and isinstance(end, pa.Array):  # Such as clock times.
        (start, _), (end, _) = as_seconds(times[0], start), as_seconds(times[-1], end)
    if not (isinstance(start, np.ndarray) and isinstance(end, np.ndarray)):
        return False

    def errors(start: Array, end: Array, rows: Array, rate: Array) -> tuple[Array, ...]:
        rate = np.maximum(rate, 1)
        return tuple(abs((end - start) / unit - rows / rate) for unit in (1, 1000, rate))

    numbers = listing.storages["audio"].numbers
    return any(
        np.median(writable(error), overwrite_input=True) <= LENGTH_TOLERANCE_SECONDS
        for error in blockwise(errors, start, end, numbers["rows"], numbers["rate"])
    )


def _holds_times(table: Table, name: str) -> bool:
    values = sample(table.columns[name])
    return content_of(values) is Content.NUMBERS or any(map(_TIMESTAMP.match, values[:1]))
