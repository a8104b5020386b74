"""The schema of several corpora end to end."""

import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.schema.record_files import RecordFiles
from agnostic_loader.schema.schema import Column, Field, Schema
from agnostic_loader.schema.strings import JsonValues, Strings, repeats
from agnostic_loader.storage.cache.entries import cached_array


class IdCollisionError(DataError):
    are_of_other_files = False
    """Whether the records that share an id are known not to be the same."""


def chained(schemas: list[Schema]) -> Schema:
    """The schemas end to end. Raises if their fields differ or their ids collide."""
    schema = Schema(
        Strings.chained([schema.ids for schema in schemas]),
        _fields(schemas),
        _columns(schemas),
        Strings.chained([schema.origins for schema in schemas]),
        RecordFiles.chained([schema.record_files for schema in schemas], list(map(len, schemas))),
        starts=max(schema.starts for schema in schemas),
        drawn=drawn_in_any(schemas),
    )
    # A part may repeat a record of its own by select(); only other parts collide with it.
    key = schema.ids.cache_key("repeats")
    later, first = cached_array(key, lambda: np.array(repeats(schema.ids.arrow())))
    ends = np.cumsum(list(map(len, schemas)))
    across = np.searchsorted(ends, later, "right") != np.searchsorted(ends, first, "right")
    if across.any():
        collision = IdCollisionError(
            f"{schema.where(later[across][0])} has the id of {schema.where(first[across][0])}; "
            f"{across.sum():,} id(s) collide. Open the corpora one by one, and join them with "
            "al.concat(..., prefixes=['a-', 'b-']); a recipe takes `prefixes` too."
        )
        if files := schema.record_files:
            pair = (files.paths.take(files.codes[rows[across]]).arrow() for rows in (later, first))
            collision.are_of_other_files = not pc.any(pc.equal(*pair)).as_py()
        raise collision
    return schema


def drawn_in_any(schemas: list[Schema]) -> dict[str, Any]:
    """Each column that some schema draws. "values" sorts after "times", and so prevails."""
    return dict(sorted(pair for schema in schemas for pair in schema.drawn.items()))


def field_kinds(schema: Schema) -> dict[str, tuple[object, ...]]:
    """What must be equal in schemas that are chained."""
    return {
        name: (f.shape, f.dtype, f.lengths is None, f.rate is None, f.timeline, f.length_column)
        for name, f in schema.fields.items()
    }


def _columns(schemas: list[Schema]) -> dict[str, Column]:
    """The columns end to end. If a part lacks one, strings get None, and numbers are left out."""
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.columns):
        present = [schema.columns[name] for schema in schemas if name in schema.columns]
        numbers = [column for column in present if not isinstance(column, Strings)]
        if numbers and all(column.dtype != bool and column.ndim == 1 for column in numbers):
            # A numeric column that is empty in one file is read as strings there.
            present = [np.full(len(each), np.nan) if _is_empty(each) else each for each in present]
        if any(isinstance(column, Strings) for column in present):
            is_json = any(isinstance(each, JsonValues) for each in present)
            is_json |= any(each.dtype == bool for each in numbers)
            parts = [_strings_or_none(schema, name, is_json) for schema in schemas]
            columns[name] = Strings.chained(parts)
        elif len(present) == len(schemas):
            columns[name] = np.concatenate(present)
    return columns


def _is_empty(column: Column) -> bool:
    if not isinstance(column, Strings):
        return False
    return not any(pc.any(pc.not_equal(block, "")).as_py() for block in column.blocks())


def _strings_or_none(schema: Schema, name: str, is_json: bool) -> Strings:
    column = schema.columns.get(name)
    if column is None or (is_json and _is_empty(column)):
        # Null JsonValues can be chained with Strings or JsonValues without changing their type.
        return JsonValues.of(pa.nulls(1, pa.large_string())).take(np.broadcast_to(0, len(schema)))
    if isinstance(column, Strings):
        return column
    if column.dtype == bool:
        return JsonValues.of(map(json.dumps, column.tolist()))
    return Strings.of(map(str, column.tolist()))  # Numbers here, but strings in another part.


def _fields(schemas: list[Schema]) -> dict[str, Field]:
    for schema in schemas[1:]:
        if field_kinds(schema) != field_kinds(schemas[0]):
            first, other = (
                f"{s.where(0)} has " + ", ".join(map(_described, s.fields.items()))
                for s in (schemas[0], schema)
            )
            raise UsageError(
                f"Corpora must have the same fields to be joined: {first}, but {other}. "
                "concat(missing='empty') gives a length of 0 to those that a corpus lacks."
            )
    return {name: _field([each.fields[name] for each in schemas]) for name in schemas[0].fields}


def _field(parts: list[Field]) -> Field:
    if (first := parts[0]).lengths is None:
        return first
    exact = all(part.min_lengths is None for part in parts)
    rates = [np.broadcast_to(part.rate, len(part.upper)) for part in parts]
    has_gaps = any(part._absent is not None for part in parts)
    field = dataclasses.replace(
        first,
        lengths=np.concatenate([part.upper for part in parts]),
        min_lengths=None if exact else np.concatenate([part.lower for part in parts]),
        rate=None if first.rate is None else np.concatenate(rates),
        _absent=np.concatenate([part.absent for part in parts]) if has_gaps else None,
    )
    if first.length_column:
        return field.padded_from(_field([part.duration for part in parts]), first.length_column)
    return field


def _described(named: tuple[str, Field]) -> str:
    name, field = named
    return f"{name}: {field} (not aligned)" if field.timeline else f"{name}: {field}"
