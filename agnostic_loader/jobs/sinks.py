"""Where one stream's finished records go. Every file appears whole or not at all."""

import contextlib
import io
import os
from pathlib import Path

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.formats.audio.encoding import encode_flac, encode_wav
from agnostic_loader.formats.audio.kinds import SNDFILE_SUFFIXES
from agnostic_loader.formats.htk import encode_htk
from agnostic_loader.formats.kaldi.archives import append_array
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.sources.layouts.streams import Stream
from agnostic_loader.storage.writing import (
    opened_whole,
    refuse_existing,
    write_lines,
    written_whole,
)


class Files:
    """One file for each record."""

    unusable_id = r"^/|(^|/)\.\.(/|$)|\x00|^$"
    why_unusable = "its id would name a file outside the output folder"

    def __init__(self, name: str, stream: Stream, rate: float | None, overwrite: bool) -> None:
        if stream.format == "text":
            raise UsageError(f"The stream {name!r} is text, but a Writer writes arrays.")
        suffix = os.path.splitext("name" + stream.suffix)[1].lower()
        if stream.format == "audio" and suffix in SNDFILE_SUFFIXES - {".wav", ".wave", ".flac"}:
            raise UsageError(f"A Writer writes audio as .wav or .flac, not as {suffix}.")
        if stream.format in ("htk", "audio") and rate is None:
            raise UsageError(f"The stream {name!r} needs rate=, which its files must state.")
        self._stream, self._rate, self._overwrite = stream, rate or 0, overwrite
        self._written: set[Path] = set()

    def add(self, id_: str, values: Array) -> None:
        stream = self._stream
        path = Path(stream.directory, id_ + stream.suffix)
        if path in self._written:
            raise DataError(f"record {id_!r}: another id has already written {printable(path)}.")
        refuse_existing(path, self._overwrite)
        with opened_whole(path) as file:
            if stream.format == "npy":
                np.save(file, values)
            elif stream.format == "htk":
                file.write(encode_htk(values[:, None] if values.ndim == 1 else values, self._rate))
            elif stream.format == "raw":
                file.write(cast(values, np.dtype(stream.dtype)).tobytes())
            else:
                file.write(self._encode_audio(values))
        self._written.add(path)

    def close(self, *, keep: bool) -> None:
        pass

    def _encode_audio(self, values: Array) -> bytes:
        scale = 2.0**15 if values.dtype.kind == "f" else 1
        samples = np.clip(np.round(values * scale), -(2**15), 2**15 - 1).astype(np.int16)
        if not self._stream.suffix.lower().endswith(".flac"):
            return encode_wav(samples, round(self._rate))
        if (content := encode_flac(samples, round(self._rate))) is None:
            raise UsageError(
                f"FLAC cannot hold audio of shape {samples.shape} at {self._rate:g} Hz. Write .wav."
            )
        return content


class Archive:
    """One Kaldi archive and its scp file, which appear when the writer is closed."""

    unusable_id = r"[\x00-\x20]|^$"
    why_unusable = "its id has white space, which a Kaldi key cannot"

    def __init__(self, name: str, stream: Stream, rate: float | None, overwrite: bool) -> None:
        import_extra("kaldiio", "kaldi")
        self._path = Path(stream.directory, name + stream.suffix)
        self._script = self._path.with_suffix(".scp")
        for path in (self._path, self._script):
            refuse_existing(path, overwrite)
        self._lines: list[str] = []
        self._stack = contextlib.ExitStack()
        self._file: io.FileIO | None = None
        self._size = 0
        """The bytes of complete entries. The next starts here, overwriting any failed write."""

    def add(self, id_: str, values: Array) -> None:
        offset = self._size + append_array(entry := io.BytesIO(), id_, values)
        try:
            if self._file is None:
                partial = self._stack.enter_context(written_whole(self._path))
                self._file = self._stack.enter_context(io.FileIO(partial, "w"))
            self._file.seek(self._size)
            rest = memoryview(entry.getvalue())
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise LoaderError(f"{printable(self._path)} cannot be written: {error}.") from error
        self._size = self._file.tell()
        self._lines.append(f"{id_} {self._path}:{offset}")

    def close(self, *, keep: bool) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(_Discard), self._stack:
            if not (keep and file):
                raise _Discard
            file.truncate(self._size)
            # An old scp must never point into the new archive.
            self._script.unlink(missing_ok=True)
        if keep and file:
            write_lines(self._script, sorted(self._lines))


class _Discard(Exception):
    pass
