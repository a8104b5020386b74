"""An id of its own for each row."""

import collections
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.index.secrets import unsigned
from agnostic_loader.schema.equal_values import has_repeats
from agnostic_loader.schema.long_columns import blockwise, without_nulls, zeros
from agnostic_loader.schema.strings import repeats
from agnostic_loader.sources.rows.table import FALLBACK_ID, Table, strings

_LOCATING_ROLES = ("offset", "end", "duration", "start_sample", "stop_sample", "channel")


def unique_ids(table: Table, roles: Mapping[str, str], file_column: str) -> tuple[pa.Array, bool]:
    """The ids, and whether any may still repeat: a record that is listed twice keeps one id."""
    ids = _given_ids(table, roles, file_column)
    later, first = repeats(ids)
    if not len(later):
        return ids, False
    is_shared = zeros(len(ids), bool)
    is_shared[later] = is_shared[first] = True
    numbers: dict[str, dict[str, int]] = collections.defaultdict(dict)
    count, example = 0, ""

    def numbered(ids: pa.Array, is_shared: Array, *locations: pa.Array) -> pa.Array:
        nonlocal count, example
        rows, renamed = np.flatnonzero(is_shared), []
        places = zip(*(column.take(rows).to_pylist() for column in locations), strict=True)
        for id_, place in zip(ids.take(rows).to_pylist(), places, strict=True):
            number = numbers[id_].setdefault(repr(place), len(numbers[id_]) + 1)
            renamed.append(id_ if number == 1 else f"{id_}#{number}")
            if number > 1:
                count, example = count + 1, example or renamed[-1]
        return pc.replace_with_mask(ids, pa.array(is_shared), strings(renamed))

    names = [file_column, *(roles[role] for role in _LOCATING_ROLES if role in roles)]
    ids = blockwise(numbered, ids, is_shared, *(table.columns[name] for name in names))
    if count:
        table.findings.notes.append(
            f"{count:,} record(s) have the id of an earlier one, and so get a number, "
            f"as in {example!r}"
        )
    return ids, True


def _given_ids(table: Table, roles: Mapping[str, str], file_column: str) -> pa.Array:
    """The stated id, else the path; segments of one file add their start, as in `a.wav@1.5`."""
    stated = unsigned(table.columns[roles["id"]]) if "id" in roles else None
    if stated is not None and pc.all(pc.not_equal(stated, ""), skip_nulls=False).as_py():
        return stated
    if FALLBACK_ID in table.columns:
        fallback = unsigned(table.columns[FALLBACK_ID])
    else:
        fallback = unsigned(without_nulls(table.columns[file_column]))
        start = roles.get("offset", roles.get("start_sample"))
        if start is not None and has_repeats(fallback):
            fallback = blockwise(_with_start, fallback, table.columns[start])
    return fallback if stated is None else blockwise(_or_else, stated, fallback)


def _with_start(paths: pa.Array, starts: pa.Array) -> pa.Array:
    mark = pa.scalar("@", pa.large_string())
    return pc.binary_join_element_wise(paths, starts, mark, null_handling="skip")


def _or_else(stated: pa.Array, fallback: pa.Array) -> pa.Array:
    return pc.if_else(pc.not_equal(stated, "").fill_null(False), stated, fallback)
