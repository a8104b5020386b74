"""An Arrow table's columns, as the strings that a manifest would hold, each with its kind."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError, printable
from agnostic_loader.index import secrets
from agnostic_loader.schema.schema import Column
from agnostic_loader.schema.strings import JsonValues, Strings
from agnostic_loader.tables.roles import normalised
from agnostic_loader.tables.table import Kind, Table, strings

_KINDS: dict[Kind, tuple[str, ...]] = {
    "text": ("string", "large_string", "string_view"),
    "number": ("integer", "floating"),
    "json": ("boolean", "null"),
}


def kind_of(arrow: pa.DataType) -> Kind | None:
    """The kind of column for an Arrow type, or None if it is not read, as for bytes and dates."""
    if pa.types.is_dictionary(arrow):
        return kind_of(arrow.value_type)
    if arrow.num_fields and not pa.types.is_union(arrow):  # Lists, structs and maps.
        inner = (kind_of(arrow.field(number).type) for number in range(arrow.num_fields))
        return "json" if all(inner) else None
    for kind, names in _KINDS.items():
        if any(getattr(pa.types, f"is_{name}")(arrow) for name in names):
            return kind
    return None


def tabulate_arrow(origin: str, arrow: pa.Table) -> Table:
    table = Table({}, np.arange(1, arrow.num_rows + 1))
    for given, column in zip(arrow.column_names, arrow.columns, strict=True):
        if not (name := normalised(given)):
            continue
        if name in table.columns:
            raise DataError(f"{origin} has two columns named {name!r}. Rename one.")
        if kind := kind_of(column.type):
            table.columns[name], table.kinds[name] = _text(column), kind
        else:
            table.findings.unread.append(f"the column {given!r}, which holds {column.type}")
    table.positions = list(map(normalised, arrow.column_names))
    add_class_names(table, class_names(arrow.schema))
    return table


def add_class_names(table: Table, classes: Mapping[str, list[str]]) -> None:
    """Adds a column of names for each `ClassLabel`, as `label_name` for `label`. -1 gets none."""
    for given, names in classes.items():
        name = normalised(given)
        if name in table.columns and (own := f"{name}_name") not in table.columns:
            codes = pc.index_in(table.columns[name], strings(list(map(str, range(len(names))))))
            table.columns[own], table.kinds[own] = strings(names).take(codes), "text"


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column's classes, from Hugging Face's metadata."""
    try:
        features: dict[str, Any] = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: list(map(str, feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (LookupError, TypeError, ValueError, AttributeError):  # Other programs write none.
        return {}


def _text(column: pa.ChunkedArray) -> pa.Array:
    if column.type.num_fields:
        values = (value for chunk in column.chunks for value in chunk.to_pylist())
        return strings([None if v is None else json.dumps(v, ensure_ascii=False) for v in values])
    if pa.types.is_dictionary(column.type):
        chunks = [
            chunk.dictionary.cast(pa.large_string()).take(chunk.indices) for chunk in column.chunks
        ]
        return pa.chunked_array(chunks, pa.large_string()).combine_chunks()
    text = column.cast(pa.large_string()).combine_chunks()
    if pa.types.is_floating(column.type):  # Add ".0", or whole floats would become integers.
        whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")).fill_null(False)
        pointed = pc.replace_substring_regex(text.filter(whole), "(.)$", r"\1.0")
        text = pc.replace_with_mask(text, whole, pointed)
        return pc.if_else(pc.equal(text, "nan"), None, text)
    return text


def as_column(values: pa.ChunkedArray) -> Column | None:
    """A column of a corpus with Arrow's types, or None for a type such as bytes."""
    kind, shape = values.type, [len(values)]
    if pa.types.is_dictionary(kind) or pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        plain = pa.float64() if pa.types.is_decimal(kind) else pa.large_string()
        return as_column(values.cast(getattr(kind, "value_type", plain)))
    flat = values
    while pa.types.is_fixed_size_list(flat.type) and not flat.null_count:
        shape, flat = [*shape, flat.type.list_size], pc.list_flatten(flat)
    if kind_of(flat.type) == "number" or (flat.type == pa.bool_() and not flat.null_count):
        numbers: Array = flat.to_numpy().reshape(shape)
        return numbers
    if not (found := kind_of(kind)):
        return None
    return (Strings if found == "text" else JsonValues).of(_text(values))


def as_arrow(table: Any) -> pa.Table:
    if isinstance(table, Mapping) and any(hasattr(each, "features") for each in table.values()):
        raise UsageError(f"This dataset has the splits {list(table)}. Give one of them.")
    if hasattr(table, "with_transform") and getattr(table, "format", {}).get("type") == "custom":
        raise UsageError(
            "This dataset's transform would not be applied. Apply it with dataset.map(), or to "
            "the corpus with map() or with_column(); then pass dataset.with_format(None)."
        )
    try:
        if hasattr(table, "with_format") and hasattr(table, "__len__"):  # A Hugging Face Dataset.
            return table.with_format("arrow")[:]
        return table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(
            "A table is an Arrow table, a pandas or Polars frame or a Hugging Face Dataset, "
            f"whose paths are strings. This {type(table).__name__} is none: {printable(error)}"
        ) from None


def from_column(column: Column, rows: Array) -> pa.Array:
    """Some rows of a column, without the signatures of any URLs."""
    if isinstance(column, Strings):
        return secrets.unsigned(column.fetch(rows))
    values = pa.array(column[rows].reshape(-1))
    for size in column.shape[:0:-1]:
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values
