"""One Kaldi object at an offset: its header, where it ends, and its values."""

import math
import struct
from typing import Any, Literal, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.dense import Dense, format_shape
from agnostic_loader.formats.kaldi import posteriors, text_objects
from agnostic_loader.formats.kaldi.compressed import Compressed
from agnostic_loader.formats.kaldi.posteriors import Posterior
from agnostic_loader.storage.files import File

Kind = Literal["matrix", "vector", "ints", "posterior"]
KINDS: tuple[Kind, ...] = ("matrix", "vector", "ints", "posterior")

MATRIX_SIZES = struct.Struct("<bibi")
"""What follows the token FM or DM: rows and columns, each after its size in bytes, which is 4."""
COMPRESSED_HEADER = np.dtype([("scales", "<f4", 2), ("rows", "<i4"), ("columns", "<i4")])
"""What follows the token CM, CM2 or CM3. The scales are the minimum and range of the values."""

_VECTOR_SIZE = struct.Struct("<bi")
HEAD_BYTES = 22
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
_STORED_TYPES: dict[bytes, np.dtype[Any]] = {
    b"F": np.dtype("<f4"),
    b"D": np.dtype("<f8"),
    b"": _SIZED_INT,
}
_COMPRESSED = (b"CM", b"CM2", b"CM3")
_FOREIGN = {
    b"PKL": "a Python pickle (PKL), which is never loaded",
    b"NPY": "kaldiio's NPY extension, which is not read; save the arrays as Kaldi matrices",
    b"AUDIO": "kaldiio's AUDIO extension; name the archive in a wav.scp to read it as audio",
    b"RIFF": "audio; name the archive in a wav.scp to read it",
    b"\0B<Nnet3": "an nnet3 training example (egs), which is not read; use the features instead",
}


class KaldiObject(NamedTuple):
    shape: tuple[int, ...]
    end: int
    content: Dense | Compressed | Array | Posterior
    """The values, if they had to be parsed to find the end. Otherwise, where they lie."""
    token: bytes = b""
    """Kaldi's name for a binary matrix's or vector's encoding, such as FM or CM."""

    def read(self, file: File, start: int, stop: int, out: Array | None = None) -> Array:
        """Reads rows `start` to `stop`. For a posterior, they are each frame's best id."""
        content = self.content
        if isinstance(content, Dense) and content.dtype == _SIZED_INT:
            cells = content.read(file, start, stop)
            if (cells["size"] != 4).any():
                raise DataError(
                    f"{file}, offset {content.offset - 7:,}: this is not a vector of integers. "
                    "If it is a posterior, pass kind='posterior'."
                )
            return np.array(cells["value"])
        if isinstance(content, Dense | Compressed):
            return content.read(file, start, stop, out)
        if isinstance(content, list):
            return posteriors.best_ids(content[start:stop])
        return content[start:stop]


def locate(file: File, offset: int, kind: Kind) -> KaldiObject:
    """The object at `offset`, once it is certain that the file holds all of it."""
    head = file.peek(offset, HEAD_BYTES) if offset < file.size else b""
    try:
        if head.startswith(b"\0B") and head[2:3] != b"<":
            return _locate_binary(file, offset, head, kind)
        if not head:
            raise ValueError(f"the file ends at byte {file.size:,}, so it is cut short")
        for tag, description in _FOREIGN.items():
            if head.startswith(tag):
                raise ValueError(f"the entry is {description}")
        content, end = text_objects.parse(file, offset, kind)
    except struct.error:
        raise DataError(f"{file}, offset {offset:,}: the file is cut short in a header.") from None
    except (ValueError, OverflowError) as error:
        raise DataError(f"{file}, offset {offset:,}: {error}.") from None
    shape = (len(content),) if isinstance(content, list) else content.shape
    return KaldiObject(shape, end, content)


def guess_kind(file: File, offset: int) -> Kind | None:
    """The kind of the object, or None for binary integers and posteriors, which begin alike."""
    head = file.peek(offset, HEAD_BYTES) if offset < file.size else b""
    if head.startswith(b"\0B"):
        return None if head[2:3] == b"\4" else "vector" if head[3:4] == b"V" else "matrix"
    return text_objects.guess_kind(file, offset)


def _locate_binary(file: File, offset: int, head: bytes, kind: Kind) -> KaldiObject:
    token = b"" if head[2:3] == b"\4" else head[2:].partition(b" ")[0]
    if token in _COMPRESSED or token in (b"FM", b"DM"):
        fitting: tuple[Kind, ...] = ("matrix",)
    elif token in (b"FV", b"DV"):
        fitting = ("vector",)
    elif not token:
        fitting = ("ints", "posterior")
    else:
        raise ValueError(f"{token[:8]!r} is no Kaldi type, so the archive is damaged or cut short")
    if kind not in fitting:
        choices = " or ".join(f"kind={name!r}" for name in fitting)
        raise ValueError(f"the object is not of kind {kind!r}; read it with {choices}")

    position = len(b"\0B" + token + b" ") if token else len(b"\0B")
    content: Dense | Compressed
    if token in _COMPRESSED:
        (header,) = struct.unpack_from(f"{COMPRESSED_HEADER.itemsize}s", head, position)
        fields = np.frombuffer(header, COMPRESSED_HEADER)[0]
        minimum, value_range = fields["scales"].tolist()
        rows, columns = int(fields["rows"]), int(fields["columns"])
        if not math.isfinite(minimum + value_range):
            raise ValueError("the compressed matrix has a damaged header")
        shape: tuple[int, ...] = (rows, columns)
        content = Compressed(token, offset + position + 16, rows, columns, minimum, value_range)
        size = content.size
    else:
        numbers = (MATRIX_SIZES if kind == "matrix" else _VECTOR_SIZE).unpack_from(head, position)
        if set(numbers[::2]) != {4}:
            raise ValueError("the header is damaged, or was written on a big-endian machine")
        shape = numbers[1::2]
        dtype = _STORED_TYPES[token[:1]]
        content = Dense(offset + position + 5 * len(shape), shape, dtype)
        size = math.prod(shape) * dtype.itemsize
    if min(shape) < 0 or (shape[0] and not shape[-1]):
        raise ValueError(f"the header states a size of {format_shape(shape)}, so it is damaged")
    if content.offset + size > file.size:
        raise ValueError(
            f"the file ends at byte {file.size:,}, but the {format_shape(shape)} {kind} needs "
            f"{size:,} bytes. The archive is cut short or damaged"
        )
    if kind == "posterior":
        frames, end = posteriors.parse_binary(file, content.offset, shape[0])
        return KaldiObject(shape, end, frames)
    end = content.offset + size
    # Kaldi writes an empty compressed matrix with four more header bytes than it reads.
    if token in _COMPRESSED and not size and file.peek(end, 4) == bytes(4):
        end += 4
    return KaldiObject(shape, end, content, token)
