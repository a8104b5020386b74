"""The Parquet files in which indexes are kept beside users' data."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.storage.files import File

INDEX_KEY = b"agnostic-loader"


@contextlib.contextmanager
def opened_index(path: str, way_out: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The `ParquetFile`, and what its metadata says."""
    from pyarrow import parquet  # Few programs need it, and it takes time to import.

    file = File(path)
    # By default Arrow reads ahead, and keeps what it has read until the file is closed.
    options = {"pre_buffer": False, "buffer_size": 2**20, "page_checksum_verification": True}
    try:
        with parquet.ParquetFile(file.local, **options) as opened:
            yield opened, json.loads(opened.metadata.metadata[INDEX_KEY])
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise_if_machine_fault(error, file)
        raise DataError(f"{file} is cut short or damaged ({printable(error)}). {way_out}") from None
