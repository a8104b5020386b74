"""Finding and adding the entries of a Kaldi archive, which has no index of its own."""

import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.formats.audio.encoding import encode_wav
from agnostic_loader.formats.kaldi.objects import Kind, locate
from agnostic_loader.storage.files import File

MAX_KEY_BYTES = 2048

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_KEY = re.compile(rb"([^\x00-\x20\x7f]+)(?:[ \t]|(?=\r?\n))")
_MOST_AXES = {"float32": 2, "int32": 1}


def first_object(file: File, offset: int = 0) -> tuple[str | None, int] | None:
    """The next key and its object's offset. The key is None for a file of one bare object."""
    if not offset and file.peek(0, 3) == _BYTE_ORDER_MARK:
        offset = 3
    at_start = offset <= 3
    while True:
        head = file.peek(offset, MAX_KEY_BYTES + 1) if offset < file.size else b""
        if not head:
            return None
        if not head[:1].isspace():
            break
        offset += len(head) - len(head.lstrip())
    if at_start and (head.startswith(b"\0B") or re.match(rb"\[[\s\]]", head)):
        return None, offset
    if match := _KEY.match(head):
        try:
            return match[1].decode(), offset + match.end()
        except UnicodeDecodeError:
            pass
    raise DataError(
        f"{file}, offset {offset:,}: {head[:20]!r} is not a UTF-8 key and a space. The file is "
        "cut short, is no Kaldi archive, or holds another kind of object than was asked for."
    )


def scan(file: File, kind: Kind | None, offset: int = 0) -> Iterator[tuple[str | None, int]]:
    """Each entry's key and offset. With `kind` None the entries are audio."""
    while entry := first_object(file, offset):
        key, start = entry
        try:
            offset = (
                sum(audio_extent(file, start)) if kind is None else locate(file, start, kind).end
            )
        except DataError as error:
            raise DataError(f"key {key!r}: {error}" if key else str(error)) from None
        yield entry


def holds_audio(file: File, offset: int) -> bool:
    return offset < file.size and file.peek(offset, 5).startswith((b"RIFF", b"RIFX", b"AUDIO"))


def audio_extent(file: File, offset: int) -> tuple[int, int]:
    """The offset and size of the audio file that an archive holds at `offset`."""
    head = file.peek(offset, 14) if offset < file.size else b""
    if head.startswith((b"RIFF", b"RIFX")) and len(head) >= 8:
        size = 8 + struct.unpack_from("<I" if head[3:4] == b"F" else ">I", head, 4)[0]
    elif head.startswith(b"AUDIO") and len(head) > 6 and head[5] <= 8:
        # kaldiio's extension: the length's own length, the length, then any audio file.
        offset, size = offset + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    else:
        raise DataError(
            f"{file}, offset {offset:,}: no audio starts with {head[:8]!r}. "
            "The offset is wrong, or the archive is cut short."
        )
    file.require(offset, size, "the audio")
    return offset, size


def is_storable(dtype: np.dtype, axes: int) -> bool:
    """Whether Kaldi can store this: it has float matrices, float vectors and int vectors."""
    return axes <= _MOST_AXES.get(dtype.name, 0)


def append_array(archive: IO[bytes], key: str, values: Array) -> int:
    """Appends an entry, and returns the offset of its object, for an scp file."""
    if not is_storable(values.dtype, values.ndim):
        raise UsageError(
            f"record {key!r}: a Kaldi archive holds floats of one or two axes, or integers of one, "
            f"not {values.dtype} of shape {values.shape}."
        )
    # Kaldi refuses a matrix of which only one size is 0.
    is_empty_matrix = values.ndim == 2 and not values.size
    offset = archive.tell() + len(key.encode()) + 1
    entry = {key: values.reshape(0, 0) if is_empty_matrix else values}
    import_extra("kaldiio", "kaldi").save_ark(archive, entry)
    return offset


def append_audio(archive: IO[bytes], key: str, samples: Array, rate: float) -> int:
    """As `append_array`, for samples from -1 to 1 that 16 bits hold exactly."""
    # kaldiio would use the wave module, whose finalizer can swallow a KeyboardInterrupt.
    archive.write(f"{key} ".encode())
    offset = archive.tell()
    archive.write(encode_wav((samples * 2**15).astype(np.int16), round(rate)))
    return offset
