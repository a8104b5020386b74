"""Writes that appear whole or not at all."""

import contextlib
import errno
import functools
import io
import os
import re
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.basics.randomness import derive
from agnostic_loader.errors import LoaderError, UsageError, printable
from agnostic_loader.errors.messages import Option
from agnostic_loader.storage.stores import ask, exists
from agnostic_loader.storage.urls import is_url

Existing = Literal["replace", "keep", "raise"]
PARTIAL = ".partial"
_WRITER = re.compile(r"\.([0-9a-f]{16})-(\d{1,9})-")
_SECONDS_UNTIL_ABANDONED = 24 * 3600


@contextlib.contextmanager
def written_whole(path: PathLike, existing: Existing = "replace") -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` if the block ends without an error.

    Unless an `existing` file is to be replaced, the first of several writers wins.
    """
    folder = Path(tempfile.gettempdir()) if is_url(path) else Path(path).parent
    partial = folder / f".{_host()}-{os.getpid()}-{uuid.uuid4().hex}{PARTIAL}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder)
        yield partial
        if is_url(path):
            upload = functools.partial(_upload, str(partial), existing == "replace")
            is_written = ask(str(path), upload, "written")
        else:
            is_written = _move(partial, path, existing == "replace")
        if not is_written and existing == "raise":
            raise _exists(path)
    except OSError as error:
        cause = error.strerror or error
        where = ""
        if is_url(path):
            where = f" It is first written to {printable(folder)}, which TMPDIR sets."
        raise LoaderError(f"{printable(path)} cannot be written: {cause}.{where}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _move(partial: Path, path: PathLike, replace: bool) -> bool:
    with partial.open("rb") as written:
        os.fsync(written.fileno())
    try:
        (os.replace if replace else os.link)(partial, path)
    except FileExistsError:
        return False
    except OSError:
        if replace:
            raise
        try:  # Without hard links, an empty file reserves the name for a moment.
            open(path, "x").close()
        except FileExistsError:
            for _ in range(100):
                if os.path.getsize(path):
                    return False
                time.sleep(0.05)
        partial.replace(path)
    return True


def _upload(partial: str, replace: bool, store: Any, name: str) -> bool:
    if not replace and store.exists(name):  # Some stores ignore mode="create".
        return False
    try:
        store.put_file(partial, name, **({} if replace else {"mode": "create"}))
    except OSError as error:  # Each store has its own error for a condition that fails.
        store.invalidate_cache()
        if not replace and store.exists(name):
            return False
        if replace or error.errno != errno.ENOSYS:
            raise
        store.put_file(partial, name)  # This store does not support mode="create".
    return True


@functools.cache
def _host() -> str:
    """A hash of this host and PID namespace, within which process ids can be looked up."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{derive(socket.gethostname(), namespace):016x}"


@functools.lru_cache(2**16)  # Once for each folder.
def _remove_abandoned(folder: Path) -> None:
    """Removes the temporary files of writers that were killed."""
    for partial in folder.glob(f".*{PARTIAL}"):
        with contextlib.suppress(OSError):
            if (writer := _WRITER.match(partial.name)) and _has_ended(partial, *writer.groups()):
                partial.unlink()


def is_being_written(partial: str) -> bool:
    """Whether the writer of this temporary file may still be running."""
    with contextlib.suppress(FileNotFoundError):
        writer = _WRITER.match(os.path.basename(partial))
        return writer is not None and not _has_ended(Path(partial), *writer.groups())
    return False


def _has_ended(partial: Path, host: str, process: str) -> bool:
    if host != _host():
        return time.time() - partial.stat().st_mtime > _SECONDS_UNTIL_ABANDONED
    try:
        os.kill(int(process), 0)  # This sends no signal.
    except OSError as error:  # Another user's process gives a PermissionError.
        return isinstance(error, ProcessLookupError)
    return False


@contextlib.contextmanager
def opened_whole(path: PathLike) -> Iterator[io.BufferedRandom]:
    """As `written_whole`, with the temporary file open for writing and reading."""
    with written_whole(path) as partial, partial.open("w+b") as file:
        yield file


def write_lines(path: PathLike, lines: Iterable[str]) -> None:
    with opened_whole(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def refuse_existing(path: PathLike | None, overwrite: bool) -> None:
    if path and not overwrite and (exists(str(path)) if is_url(path) else os.path.lexists(path)):
        raise _exists(path)


def _exists(path: PathLike) -> UsageError:
    option = Option("overwrite", True)
    return UsageError(f"{printable(path)} exists. Pass ", option, " to replace it.")


def remove(path: str) -> None:
    if is_url(path):
        ask(path, lambda store, name: store.rm_file(name), "removed")
        return
    try:
        Path(path).unlink(missing_ok=True)
    except OSError as error:
        raise LoaderError(f"{printable(path)} cannot be removed: {error.strerror}.") from error
