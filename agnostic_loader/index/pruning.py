"""What the cache holds, and removing what no source uses any more."""

import contextlib
import dataclasses
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from agnostic_loader.errors import LoaderError, printable
from agnostic_loader.index.index import spooled_files
from agnostic_loader.storage.cache import downloads, leases
from agnostic_loader.storage.cache.folder import cache_directory, lock_of
from agnostic_loader.storage.files import signatures
from agnostic_loader.storage.urls import is_url

_DAY = 24 * 3600
# Only names of these forms are touched, since the folder may also hold a user's own files.
_HASH = "[0-9a-f]{32}"
_ENTRIES = {
    "index": ("index", rf"{_HASH}\.arrow"),
    "spool": ("copy", rf"{_HASH}|[0-9a-f]{{24}}-[0-9a-f]{{24}}"),
    "arrays": ("array", rf"{_HASH}\.npy"),
    "downloads": ("download", _HASH),
}
_TEMPORARY = rf"{_HASH}\.lock|\.{_HASH}|.*{_HASH}(\.\d+)?\.partial"
_SHIPPED = r"agnostic-loader-[a-z0-9_]{8}"
KINDS = (*(kind for kind, _ in _ENTRIES.values()), "temporary")


@dataclasses.dataclass
class Entry:
    path: Path
    kind: str
    size: int
    idle_days: float
    in_use: bool = False
    needless: str = ""
    """Why it can be removed, if it can."""
    source: str = ""
    """For an index, what it was made from."""
    records: int = 0
    copies: frozenset[str] = frozenset()
    """For an index, the names of the copies that it reads."""


def contents(days: float) -> list[Entry]:
    """What has not been used for `days` counts as needless too."""
    if not cache_directory().is_dir():
        return []
    held: set[str] = set()
    with contextlib.suppress(OSError), leases.names_in_use() as names:
        held = names
    with _explained():
        return _judged(held, days)


def prune(days: float) -> list[Entry]:
    """As `contents`, and removes the needless ones. Programs that start meanwhile wait."""
    if not cache_directory().is_dir():
        return []
    with _explained(), leases.names_in_use() as held:
        entries = _judged(held, days)
        for entry in entries:  # Indexes come first, so none is ever left without its copies.
            if entry.needless:
                entry.path.unlink(missing_ok=True)
                if entry.kind in ("index", "array"):
                    lock_of(entry.path).unlink(missing_ok=True)
        if any(entry.needless and entry.path.parent.name == "downloads" for entry in entries):
            downloads.forget_total()
    return entries


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoaderError(
            f"The cache {printable(cache_directory())} cannot be read, locked or changed: "
            f"{printable(error)}."
        ) from error


def _judged(held: set[str], days: float) -> list[Entry]:
    entries, wanted_copies = list(_listed()), set[str]()
    for entry in entries:
        is_download = entry.path.parent.name == "downloads"
        entry.in_use = entry.path.name in held or (is_download and downloads.FOLDER in held)
        fault = _fault_of_index(entry) if entry.kind == "index" else ""
        if entry.in_use:
            pass
        elif entry.kind == "copy":
            entry.needless = "" if entry.path.name in wanted_copies else "no index reads it"
        elif entry.kind == "temporary":  # One that is being written is not held.
            entry.needless = "left by a program that has ended" if entry.idle_days > 1 else ""
        else:
            entry.needless = fault or ("not used lately" if entry.idle_days >= days else "")
        if not entry.needless:
            wanted_copies |= entry.copies
    return entries


def _listed() -> Iterator[Entry]:
    root, now = cache_directory(), time.time()
    for folder, (kind, pattern) in {**_ENTRIES, "": ("temporary", _SHIPPED)}.items():
        names = set(os.listdir(root / folder)) if (root / folder).is_dir() else set()
        locks = {lock_of(Path(name)).name for name in names if re.fullmatch(pattern, name)}
        for name in sorted(names - locks):
            is_entry = re.fullmatch(pattern, name)
            if not (is_entry or re.fullmatch(_TEMPORARY, name)):
                continue
            with contextlib.suppress(FileNotFoundError):
                used = (status := (path := root / folder / name).stat()).st_mtime
                if lock_of(path).name in names:
                    used = max(used, lock_of(path).stat().st_mtime)
                idle_days = max(0, now - used) / _DAY
                yield Entry(path, kind if is_entry else "temporary", status.st_size, idle_days)


def _fault_of_index(entry: Entry) -> str:
    """It also fills in the entry. No store is asked, so a remote source counts as unchanged."""
    try:
        with pa.memory_map(str(entry.path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
            metadata = json.loads(batch.schema.metadata[b"index"])
            entry.source, entry.copies = metadata["origin"], frozenset(spooled_files(batch))
            entry.records = len(batch)
        inputs = {path: then for path, then in metadata["inputs"].items() if not is_url(path)}
    except (FileNotFoundError, ValueError, LookupError, TypeError, pa.ArrowException):
        return "damaged"
    return "" if signatures(list(inputs)) == list(inputs.values()) else "its source has changed"
