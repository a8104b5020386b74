"""Tables and audio that cannot seek (commands, standard input, gzip), spooled into the cache."""

import gzip
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
import zlib
from pathlib import Path
from typing import IO

from agnostic_loader.errors import (
    LACKS_AND_OUTAGES,
    DataError,
    LoaderError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.errors.messages import Option
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import SPOOL, cache_directory, cache_path, spool_path
from agnostic_loader.storage.files import File, signature
from agnostic_loader.storage.text import check_unpacked_size
from agnostic_loader.storage.urls import name_of
from agnostic_loader.storage.writing import opened_whole

_BLOCK_BYTES = 2**20
_STDERR_BYTES = 2000
# These signals come from a scheduler, a limit or a person. A crash may be the data's fault.
_SIGNALS = [signal.Signals[f"SIG{n}"] for n in "HUP INT QUIT KILL TERM USR1 USR2 XCPU XFSZ".split()]
_NOT_INSTALLED = (126, 127)
_MACHINE_STATUSES = (*_NOT_INSTALLED, *(-n for n in _SIGNALS), *(128 + n for n in _SIGNALS))
# ffmpeg catches signals. It also calls a damaged file an input/output error, so that is not here.
_MACHINE_WORDS = re.compile("|".join(["received signal", *map(os.strerror, LACKS_AND_OUTAGES)]))

unpacked_from: dict[str, str] = {}
"""For the name of each copy that this process has asked for, the gzipped file."""


def spool_command(command: str, directory: str, *, allowed: bool) -> str:
    """Runs a command, given with its closing `|`, and returns the path of what it printed."""
    if not allowed:
        raise DataError(
            f"{command!r} is a shell command. If you trust it, pass ",
            Option("allow_commands", True),
            ".",
        )
    with tempfile.TemporaryFile() as stderr:
        # With pipefail, a failure early in a pipeline cannot pass for an empty table.
        shell = ["bash", "-o", "pipefail", "-c", command.removesuffix("|")]
        try:
            process = subprocess.Popen(
                shell,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except OSError as error:
            raise_if_machine_fault(error, f"The output of {command!r}")
            raise DataError(f"the command {command!r} cannot be started: {error}.") from None
        with process:
            assert process.stdout is not None
            draft, digest = _spool(process.stdout)
        if process.returncode:
            draft.unlink()
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_BYTES))
            said = printable(stderr.read().decode(errors="replace").strip())
            is_machine_fault = process.returncode in _MACHINE_STATUSES or _MACHINE_WORDS.search(
                said
            )
            raise (LoaderError if is_machine_fault else DataError)(
                f"the command {command!r} failed with status {process.returncode}: "
                f"{said or 'it printed no error'}"
            )
    return _keep(draft, digest)


def spool_standard_input() -> str:
    return _keep(*_spool(sys.stdin.buffer))


def unpacked(path: str) -> str:
    """`path` itself, or for a `.gz` file the path of its content."""
    if not name_of(path).endswith((".gz", ".tgz")):
        return path
    packed = File(path)
    leases.hold([target := cache_path(SPOOL, (path, signature(path)))])
    unpacked_from[target.name] = path
    if not target.exists():
        with opened_whole(target) as out, gzip.open(packed.local) as stream:
            try:
                while block := stream.read(_BLOCK_BYTES):
                    check_unpacked_size(packed, out.tell() + len(block))
                    out.write(block)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise DataError(f"{packed} cannot be unpacked: {printable(error)}.") from None
    return str(target)


def _spool(stream: IO[bytes]) -> tuple[Path, str]:
    draft = cache_directory() / SPOOL / f".{uuid.uuid4().hex}"
    with opened_whole(draft) as out:
        shutil.copyfileobj(stream, out, _BLOCK_BYTES)
        out.seek(0)
        digest = hashlib.file_digest(out, "sha256").hexdigest()
    return draft, digest


def _keep(draft: Path, digest: str) -> str:
    """Names a spooled file by its content, so a rerun takes no more room and disturbs no reader."""
    leases.hold([target := spool_path(digest[:32])])
    if target.exists():
        draft.unlink()
    else:
        draft.replace(target)
    return str(target)
