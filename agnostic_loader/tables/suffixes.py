"""Which file names stand for stored arrays, and which for audio."""

import os
import re
from collections.abc import Iterable

from agnostic_loader.formats.audio.kinds import AUDIO_SUFFIXES
from agnostic_loader.index.stored_field import FieldLayout
from agnostic_loader.storage.urls import name_of

ARRAY_FORMATS = {".npy": "npy", ".htk": "htk", ".mfc": "htk", ".fbk": "htk", ".plp": "htk"}

_ARCHIVE_ENTRY = re.compile(r":\d+(\[[^\[\]]*\])?$")


def has_audio(names: Iterable[str]) -> bool:
    return any(os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES for name in names)


def array_layout(name: str) -> FieldLayout | None:
    if _ARCHIVE_ENTRY.search(name):
        return FieldLayout("kaldi", {"kind": "matrix"})
    file = name_of(re.sub(r"\[[^\[\]]*\]$", "", name))
    format = ARRAY_FORMATS.get(os.path.splitext(file)[1].lower())
    return FieldLayout(format, {}) if format else None


TAR_INDEX = ".al-index"
"""The suffix of a tar's saved index. Other tools use ".index" and ".idx"."""
