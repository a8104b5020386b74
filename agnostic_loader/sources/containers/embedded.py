"""Audio that an Arrow table holds itself: as a file's bytes, or as samples."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.sources.containers.spool import Spool
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import file_column_names, normalised
from agnostic_loader.tables.table import Member

Locate = Callable[[pa.Buffer], Member]
"""Gives the location of a value's bytes, and copies them first if necessary."""

_BINARY = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
_NAMES_OF_BYTES = ("bytes", "audio_bytes", "audio_data", "flac", "mp3", "opus", "ogg")


def audio_columns(schema: pa.Schema, options: Options) -> list[str]:
    """The columns of Hugging Face's type `Audio`, or else binary ones with a name for audio."""
    names = {*file_column_names(options.columns), *_NAMES_OF_BYTES}
    return [field.name for field in schema if _is_audio(field.type)] or [
        field.name for field in schema if is_binary(field.type) and normalised(field.name) in names
    ]


def is_binary(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _BINARY)


def _is_audio(kind: pa.DataType) -> bool:
    names = {field.name for field in kind} if pa.types.is_struct(kind) else set()
    return "bytes" in names or names >= {"array", "sampling_rate"}


def members_of(
    column: pa.Array, locate: Locate, spool: Spool, root: str
) -> Iterator[tuple[Member | None, str | None]]:
    """Each row's audio, or None if it has none, and the name that its file had."""
    parts: dict[str, Any] = {"bytes": column}
    if pa.types.is_struct(column.type):
        parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    contents = _contents(parts.pop("bytes", pa.nulls(len(column))))
    for row, content in enumerate(contents):
        value = {name: part[row] for name, part in parts.items() if part[row].is_valid}
        path = value["path"].as_py() if "path" in value else None
        rate = value["sampling_rate"].as_py() if "sampling_rate" in value else 0
        if content is not None:
            yield locate(content), path
        elif len(value.get("array", ())) and rate > 0:
            samples = value["array"].values
            is_mono = pa.types.is_floating(samples.type)
            floats = np.asarray(samples, np.float32) if is_mono else None
            yield None if floats is None else spool.add_samples(floats, rate), path
        else:
            yield Member("audio", os.path.join(root, path)) if path else None, path


def _contents(values: pa.Array) -> list[pa.Buffer | None]:
    """Each value as a buffer without a copy, or None if empty. Arrow's scalars would copy."""
    values = values.cast(pa.large_binary())
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1].tolist()
    return [
        data[start:stop] if is_valid and stop > start else None
        for is_valid, start, stop in zip(
            values.is_valid().to_pylist(), bounds, bounds[1:], strict=False
        )
    ]
