"""Serialised `tf.train.Example`s in ArrayRecord and TFRecord files, read without TensorFlow."""

import struct
from collections.abc import Iterator

from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import DataError, printable, raise_if_machine_fault
from agnostic_loader.storage.files import File

_RECORDS_A_READ = 64


def read_array_record(path: str) -> Iterator[bytes]:
    module = import_extra("array_record.python.array_record_module", "tfds")
    file = File(path)
    reader = module.ArrayRecordReader(file.local)
    try:
        if not reader.ok():
            reader.close()  # This raises the cause.
        for start in range(0, count := reader.num_records(), _RECORDS_A_READ):
            yield from reader.read(start, min(start + _RECORDS_A_READ, count))
        reader.close()
    except RuntimeError as error:
        raise_if_machine_fault(error, path)
        raise DataError(f"{printable(path)} is cut short or damaged: {printable(error)}") from None


def read_tfrecord(path: str) -> Iterator[bytes]:
    """Yields each record. It is stored as its length and its bytes, each with a checksum."""
    crc32c = import_extra("google_crc32c", "tfds").value
    file, offset = File(path), 0

    def checked(size: int) -> bytes:
        nonlocal offset
        file.require(offset, size + 4, "a record")
        content, stored = file.peek(offset, size), file.peek(offset + size, 4)
        checksum = crc32c(content)
        if struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32) != stored:
            raise DataError(f"{file} is damaged: the checksum at offset {offset:,} is wrong.")
        offset += size + 4
        return content

    while offset < file.size:
        yield checked(int.from_bytes(checked(8), "little"))
