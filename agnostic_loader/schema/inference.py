"""The schema of records that come as plain dicts."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.schema.dtypes import are_finite, batch_dtype, cast
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE, FRAME_TOLERANCE, Column, Field, Schema
from agnostic_loader.schema.strings import Strings

_ALWAYS_VARYING = ("audio", "features", "tokens")
_MOST_CHANNELS = 32
_ALWAYS_STRINGS = ("id", "text", "speaker")


def standard_record(record: object) -> Record:
    """A user's dict with arrays for lists, `str` for bytes, and plain numbers for scalars."""
    if not isinstance(record, Mapping):
        raise DataError(f"a record must be a dict, but this is a {type(record).__name__}.")
    result: Record = {}
    for name, value in record.items():
        try:
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if not isinstance(value, str | bytes):
                value = np.asarray(value)
                if not value.ndim:
                    value = value.item()
            if isinstance(value, bytes):
                value = value.decode()
        except (ValueError, TypeError, RuntimeError) as error:
            if "Tracer" in type(error).__name__:
                raise UsageError(
                    f"{name!r} is a JAX tracer. Transforms compute with NumPy, so they cannot run "
                    "under jit, grad or vmap. Give them to corpus.map()."
                ) from None
            raise DataError(f"{name!r} is neither UTF-8 text nor an array ({error}).") from None
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "fiubc"
        if not is_array and not isinstance(value, str | int | float):
            if name not in (*_ALWAYS_VARYING, *_ALWAYS_STRINGS, "label"):
                continue  # Such as a list of words, which is neither a field nor a column.
            raise DataError(f"{name!r} is {value!r:.60}, not a string, number or numeric array.")
        result[name] = str(value) if name in _ALWAYS_STRINGS and not is_array else value
    return result


def standard_values(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    if name == "audio" and values.dtype.kind in "iu":
        is_narrow = values.dtype.kind == "u" or values.itemsize == 1
        if is_narrow or not -(2**15) <= values.min(initial=0) <= values.max(initial=0) < 2**15:
            raise DataError("integer audio must be 16-bit. Pass floats from -1 to 1 instead.")
        return values.astype(np.float32) / np.float32(2**15)
    values = cast(values, dtype)
    if must_be_finite(name, values.shape[1:]) and not are_finite(values):
        raise DataError(f"its {name!r} holds NaN or infinity.")
    return values


def must_be_finite(name: str, row_shape: tuple[int, ...]) -> bool:
    """True for audio and feature frames. In a vector or an F0 track, NaN may mean "none"."""
    return name == "audio" or math.prod(row_shape) > 1


def outline(record: Record) -> Record:
    """`record` with each array's shape and type in place of its values."""
    return {
        name: (value.shape, value.dtype) if isinstance(value, np.ndarray) else value
        for name, value in record.items()
    }


def disagreement(first: Record, other: Record) -> str | None:
    """Says how the outline `other` is faulty or differs in kind from `first`, or gives None."""
    if isinstance(other.get("audio"), tuple):
        if not isinstance(rate := other.get("sample_rate"), int | float) or not rate > 0:
            return "it has 'audio' but no 'sample_rate' above 0."
        samples, *channels = other["audio"][0]
        if channels and 0 < samples <= _MOST_CHANNELS < channels[0]:
            return f"its audio is {other['audio'][0]}, but time must be the first axis."
    if first.keys() != other.keys():
        return f"it has the keys {sorted(other)}, but others have {sorted(first)}."
    for name, value in other.items():
        if _kind(value) != _kind(first[name]):
            return f"{name!r} is {_kind(value)}, but in others {_kind(first[name])}."
    return None


def kinds(outline: Record) -> frozenset[tuple[str, str]]:
    return frozenset((name, _kind(value)) for name, value in outline.items())


def infer_schema(outlines: Iterable[Record], rates: Mapping[str, float | None]) -> Schema:
    gathered: dict[str, list[Any]] = {}
    for record in outlines:
        for name, value in record.items():
            gathered.setdefault(name, []).append(value)
    ids = Strings.of(gathered.pop("id", []))
    fields: dict[str, Field] = {}
    columns: dict[str, Column] = {}
    # Standard fields come first, so that others can be matched to their lengths.
    for name in sorted(gathered, key=lambda name: name not in _ALWAYS_VARYING):
        values = gathered[name]
        if isinstance(values[0], str):
            columns[name] = Strings.of(values)
        elif not isinstance(values[0], tuple):
            columns[name] = np.array(values)
            if name != "sample_rate":
                fields[name] = Field((), batch_dtype(np.array(values).dtype))
        else:
            known = {"audio": gathered.get("sample_rate"), "features": DEFAULT_FRAME_RATE, **rates}
            fields[name] = _array_field(name, values, known, fields)
    return Schema(ids, fields, columns, Strings.of([""]).take(np.zeros(len(ids), np.int8)))


def _array_field(
    name: str, values: list[Any], rates: Mapping[str, Any], earlier: Mapping[str, Field]
) -> Field:
    shape = values[0][0]
    lengths = np.array([shape[0] for shape, _ in values])
    # An empty list has NumPy's default type, which says nothing of the field.
    dtypes = {dtype for shape, dtype in values if shape[0]} or {values[0][1]}
    dtype = batch_dtype(np.result_type(*dtypes))
    if name in _ALWAYS_VARYING:
        dtype = np.dtype(np.int32 if name == "tokens" else np.float32)
    rate = rates.get(name)
    if name not in rates and name != "tokens":
        for other in earlier.values():
            slack = FRAME_TOLERANCE if np.ptp(lengths) else 1
            if other.rate is not None and (np.abs(other.upper - lengths) < slack).all():
                rate = other.rate
    if rate is None and name not in _ALWAYS_VARYING and (lengths == lengths[0]).all():
        return Field(shape, dtype)
    return Field(shape[1:], dtype, lengths, rate=rate)


def _kind(value: object) -> str:
    if isinstance(value, tuple):
        return f"an array of shape ({', '.join(['T', *map(str, value[0][1:])])})"
    return "a string" if isinstance(value, str) else "a number"
