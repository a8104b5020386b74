"""Headerless mono samples, which a decoder can read once a header is put before them."""

import os
import struct

import numpy as np

from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Option
from agnostic_loader.formats.audio.extent import Extent
from agnostic_loader.formats.audio.kinds import HEADERLESS_SUFFIXES
from agnostic_loader.storage.urls import name_of

# Sun's AU header serves both byte orders, and files of any size.
AU_ENCODINGS = {"i1": 2, "i2": 3, "i4": 5}
_UNKNOWN_SIZE = 2**32 - 1
_SURE_STARTS = (b"RIFF", b"fLaC", b"OggS", b"NIST_1A", b"FORM")
"""Starts that rule out headerless samples. MP3's and AAC's could occur by chance."""


def is_headerless(path: str, head: bytes) -> bool:
    if head.startswith(_SURE_STARTS):
        return False
    return os.path.splitext(name_of(path))[1].lower() in HEADERLESS_SUFFIXES


def with_header(extent: Extent, dtype: str, rate: float) -> Extent:
    if not 1 <= rate < 2**31:
        raise DataError(
            f"{extent} is bare samples, which do not state their rate. Give it with ",
            Option("sample_rate"),
            ". They are then read as one channel of little-endian 16-bit numbers.",
        )
    stored = np.dtype(dtype).str
    fields = 0x2E736E64, 24, _UNKNOWN_SIZE, AU_ENCODINGS[stored[1:]], int(rate), 1
    return extent.with_start(struct.pack(">6I" if stored[0] == ">" else "<6I", *fields), 0)
