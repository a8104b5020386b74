"""Lines of text, plain or gzipped, within stated limits."""

import gzip
import itertools
import os
import zlib
from collections.abc import Iterator
from typing import Any

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.errors import DataError, UsageError, printable, raise_if_machine_fault
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.storage.files import File
from agnostic_loader.storage.urls import name_of

MAX_LINE_CHARACTERS = 2**24
MAX_UNPACKED_RATIO = 200
_ALWAYS_UNPACKED = 2**26
_BLOCK_CHARACTERS = 2**22
_STRAY_CHARACTERS = {
    "\0": "there is a NUL byte, so the file is damaged, or is not all text.",
    "\r": "a carriage return stands without a newline. Save the file with LF or CRLF line ends.",
}
_NO_TEXT = {
    b"PK\3\4": "a workbook or another zip archive. Save the sheet as CSV, or unpack the archive.",
    b"\xd0\xcf\x11\xe0": "an Excel workbook or a Word document. Save it as CSV or as text.",
    b"PAR1": "a Parquet file, which al.open reads.",
}


def line_blocks(path: PathLike, encoding: str | None = None) -> Iterator[list[str]]:
    """The file's lines, without their ends, a few megabytes at a time.

    Only a newline ends a line, so U+2028 and its like stay inside transcripts. `encoding` is the
    user's option of that name. Callers that have none read UTF-8.
    """
    file = File(os.fspath(path))
    opener = gzip.open if name_of(file.path).endswith(".gz") else open
    lines_read = characters_read = 0
    try:
        with opener(file.local, "rt", encoding=encoding or "utf-8", newline="\n") as stream:
            while block := stream.read(_BLOCK_CHARACTERS):
                block += stream.readline(MAX_LINE_CHARACTERS)
                characters_read += len(block)
                check_unpacked_size(file, characters_read)
                if "\r" in block:  # Searching for one character is several times faster.
                    block = block.replace("\r\n", "\n")
                if not (lines := block.split("\n"))[-1]:
                    lines.pop()
                if len(lines[-1]) >= MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{file}:{lines_read + len(lines)}: the line reaches the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters."
                    )
                if "\0" in lines[0] and not lines_read:
                    raise _no_text(file, encoding, "it has NUL bytes")
                for character, cause in _STRAY_CHARACTERS.items():
                    if (position := block.find(character)) >= 0:
                        line = lines_read + block.count("\n", 0, position) + 1
                        raise DataError(f"{file}:{line}: {cause}")
                if "\ufeff" in block:  # Files joined with `cat` keep their byte-order marks.
                    lines = [line.removeprefix("\ufeff") for line in lines]
                lines_read += len(lines)
                yield lines
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise _no_text(file, encoding, f"near {near!r}") from None
    except UnicodeError as error:  # UTF-16 without a byte-order mark.
        raise _no_text(file, encoding, str(error)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise_if_machine_fault(error, file)
        raise DataError(f"{file} cannot be read: {printable(error)}.") from None


def _no_text(file: File, encoding: str | None, evidence: str) -> DataError:
    for start, cause in _NO_TEXT.items():
        if file.peek(0, len(start)) == start:
            return DataError(f"{file} is no text file, but {cause}")
    # Only UTF-16 is suggested, since most encodings decode any bytes, but to the wrong letters.
    is_wide = b"\0" in file.peek(0, 64)
    remedy = Message(
        "Say how it is encoded, with ", Option("encoding", "utf-16" if is_wide else None), "."
    )
    fault = f"{file} is not {(encoding or 'utf-8').upper()} text ({evidence}). "
    return DataError(Message(fault, remedy if encoding else "Save it as UTF-8."))


def require_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise UsageError(f"encoding must be a name such as 'cp949', not {encoding!r}.") from None


def lines(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    return itertools.chain.from_iterable(line_blocks(path, encoding))


def whole_text(path: PathLike, encoding: str | None = None) -> str:
    """The text of a transcript file, with its lines joined by spaces."""
    return " ".join(filter(None, (line.strip(" \t") for line in lines(path, encoding))))


def parse_yaml(text: str, path: str) -> Any:
    """Parses YAML with all scalars as strings, so the language `no` does not become False."""
    import yaml  # Few programs need it, and it takes time to import.

    try:
        return yaml.load(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        cause = getattr(error, "problem", None) or type(error).__name__
        raise DataError(f"{printable(path)} is not valid YAML: {printable(cause)}.") from None


def check_unpacked_size(packed: File, unpacked_size: int) -> None:
    if unpacked_size > max(_ALWAYS_UNPACKED, MAX_UNPACKED_RATIO * packed.size):
        raise DataError(
            f"{packed} unpacks to over {MAX_UNPACKED_RATIO} times its size, which is the limit. "
            "If it is sound, unpack it with gunzip first."
        )
