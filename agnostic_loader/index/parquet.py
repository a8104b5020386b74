"""The Parquet files in which indexes are kept beside users' data.

Parquet's own checksums leave out the pages' headers and the footer. So the metadata ends with a
CRC-32 of all the file's other bytes. Files of the first release have none.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from agnostic_loader.basics.imports import import_late
from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.files import File, crc32
from agnostic_loader.storage.writing import Existing, written_whole

_KEY, _CHECKSUM, _DIGITS = b"agnostic-loader", "file_crc32", 8
_STATED_CHECKSUM = re.compile(rb'"%b": "' % _CHECKSUM.encode())


@contextlib.contextmanager
def index_writer(
    path: str, schema: pa.Schema, about: dict[str, Any], existing: Existing = "replace"
) -> Iterator[Any]:
    """Yields a `ParquetWriter`. `about` becomes the file's metadata when the block ends."""
    parquet = import_late("pyarrow.parquet")
    options = {"compression": "zstd", "write_page_checksum": True}
    with written_whole(path, existing) as partial:
        with parquet.ParquetWriter(partial, schema, **options) as writer:
            yield writer
            writer.add_key_value_metadata({_KEY: json.dumps(about | {_CHECKSUM: "0" * _DIGITS})})
        at = _place_of_checksum(file := File(str(partial)))
        with partial.open("r+b") as written:
            written.seek(at)
            written.write(_checksum(file, at))


@contextlib.contextmanager
def opened_index(path: str, way_out: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields the `ParquetFile` and its metadata. `way_out` is the advice if it is damaged."""
    parquet = import_late("pyarrow.parquet")
    file = File(path)
    local = file.local
    # By default Arrow reads ahead, and keeps what it has read until the file is closed.
    options = {"pre_buffer": False, "buffer_size": 2**20, "page_checksum_verification": True}
    try:
        if (at := _place_of_checksum(file)) and file.peek(at, _DIGITS) != _checksum(file, at):
            raise ValueError("its checksum is wrong")
        with parquet.ParquetFile(local, **options) as opened:
            about = json.loads(opened.metadata.metadata[_KEY])
            about.pop(_CHECKSUM, None)
            yield opened, about
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise_if_machine_fault(error, file)
        downloads.discard(path)  # The fault may lie in the cache's copy alone.
        raise DataError(f"{file} is cut short or damaged ({printable(error)}). {way_out}") from None


def _place_of_checksum(file: File) -> int:
    """The offset of the checksum's digits in the footer, or 0 if there is no checksum."""
    # A Parquet file ends with its footer, the footer's size in 4 bytes, and "PAR1".
    end = max(0, file.size - 8)
    start = max(0, end - int.from_bytes(file.peek(end, 4), "little"))
    found = _STATED_CHECKSUM.finditer(file.peek(start, end - start))
    return max((start + each.end() for each in found), default=0)


def _checksum(file: File, at: int) -> bytes:
    return b"%08x" % crc32(file, at + _DIGITS, file.size, crc32(file, 0, at))
