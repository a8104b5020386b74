"""Kaldi objects in text mode. Faults are `ValueError`s, to which the caller adds the place."""

import re
from typing import Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.formats.kaldi.posteriors import Posterior
from agnostic_loader.storage.files import File

MAX_TEXT_OBJECT_BYTES = 2**29

_FOREIGN_BYTE = re.compile(rb"[^-+.\d\s;\[\]eEinfatyINFATY]")
_FRAME = re.compile(rb"\[([^\[\]]*)\]")


def parse(file: File, offset: int, kind: str) -> tuple[Array | Posterior, int]:
    """The object at `offset`, and where it ends."""
    by_line = kind in ("ints", "posterior")
    text = _read_through(file, offset, b"\n" if by_line else b"]")
    end = offset + len(text)
    text = text.strip()
    if kind == "posterior":
        return _posterior(text), end
    if kind == "ints":
        if b"[" in text:
            raise ValueError("integer vectors have no brackets; try kind='vector' or 'posterior'")
        return np.array([int(word) for word in text.split()], np.int32), end
    if not text.startswith(b"["):
        raise ValueError(
            f"a {kind} starts with '[' or a binary mark, not {text[:12]!r}. "
            "The offset is wrong, or these are integers (kind='ints')"
        )
    if not text.endswith(b"]"):
        raise ValueError("the file is cut short before the closing ']'")
    rows = [words for line in re.split(rb"[\n;]", text[1:-1]) if (words := line.split())]
    if kind == "vector":
        if len(rows) > 1:
            raise ValueError("the object has several rows; read it with kind='matrix'")
        return np.array(rows, np.float32).reshape(-1), end
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"the matrix is ragged: row {number} has {len(row)} values, "
                f"and row 0 has {len(rows[0])}"
            )
    return np.array(rows, np.float32) if rows else np.empty((0, 0), np.float32), end


def guess_kind(file: File, offset: int) -> Literal["matrix", "vector", "ints", "posterior"]:
    line = file.peek(min(offset, file.size), 2**16).partition(b"\n")[0].strip()
    if not line.startswith(b"["):
        return "ints" if re.fullmatch(rb"[-\d\s]+", line) else "matrix"
    if line.count(b"[") > 1:
        return "posterior"
    one_row = line.endswith(b"]") or len(line) > 2**15
    return "vector" if one_row and b";" not in line and line[1:-1].strip() else "matrix"


def _read_through(file: File, offset: int, terminator: bytes) -> bytes:
    text = b""
    while block := file.peek(offset + len(text), max(len(text), 2**13)):
        before, found, _ = block.partition(terminator)
        if foreign := _FOREIGN_BYTE.search(before):
            raise ValueError(
                f"byte {offset + len(text) + foreign.start():,} starts "
                f"{block[foreign.start() :][:12]!r}, which is no Kaldi object or number. "
                "The offset is wrong, or the file is damaged or of another format"
            )
        text += before + found
        if found:
            break
        if len(text) >= MAX_TEXT_OBJECT_BYTES:
            raise ValueError(f"the text object reaches the limit of {len(text):,} bytes")
    return text


def _posterior(text: bytes) -> Posterior:
    frames = [frame.split() for frame in _FRAME.findall(text)]
    if _FRAME.sub(b"", text).strip() or any(len(frame) % 2 for frame in frames):
        raise ValueError("a text posterior is one line of '[ id weight ... ]' groups")
    return [
        [
            (int(np.int32(int(id_))), float(weight))
            for id_, weight in zip(frame[::2], frame[1::2], strict=True)
        ]
        for frame in frames
    ]
