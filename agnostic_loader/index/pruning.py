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
from agnostic_loader.index.index import spooled_files, stored_batch
from agnostic_loader.storage.cache import downloads, leases
from agnostic_loader.storage.cache.entries import is_intact
from agnostic_loader.storage.cache.folder import SPOOL, SPOOL_NAME, cache_directory, lock_of
from agnostic_loader.storage.files import signatures
from agnostic_loader.storage.urls import is_url

_DAY = 24 * 3600
# Only names of these forms are touched, since the folder may also hold a user's own files.
_HASH = "[0-9a-f]{32}"
_ENTRIES = {
    "index": ("index", rf"{_HASH}\.arrow"),
    SPOOL: ("copy", SPOOL_NAME),
    "arrays": ("array", rf"{_HASH}\.npy"),
    downloads.FOLDER: ("download", _HASH),
    "": ("temporary", rf"agnostic-loader-{_HASH}-\w+"),  # A pipeline for other processes.
}
"""For each folder, the kind of its entries and the form of their names."""
_TEMPORARY = rf"{_HASH}\.lock|\.{_HASH}|.*{_HASH}(\.\d+)?\.partial"
KINDS = tuple(kind for kind, _ in _ENTRIES.values())


@dataclasses.dataclass
class Entry:
    path: Path
    kind: str
    size: int
    written: int
    idle_days: float
    in_use: bool = False
    prune_reason: str = ""
    # Only an index that can be read has the rest.
    source: str = ""
    records: int = 0
    inputs: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    copies: set[str] = dataclasses.field(default_factory=set)
    """The names of the copies that it reads."""


def contents(days: float) -> list[Entry]:
    """The cache's entries, marked for pruning if they are stale or unused for `days`."""
    if not cache_directory().is_dir():
        return []
    held: set[str] = set()
    with contextlib.suppress(OSError), leases.names_in_use() as names:
        held = names
    with _explained():
        return _judged(held, _stale_indexes(), days)


def prune(days: float) -> list[Entry]:
    """As `contents`, and removes the marked entries."""
    if not cache_directory().is_dir():
        return []
    with _explained():
        stale = _stale_indexes()  # Outside the lock, since a slow mount would block new jobs.
        with leases.names_in_use() as held:
            entries = _judged(held, stale, days)
            _remove([entry for entry in entries if entry.prune_reason])
    return entries


def _remove(entries: list[Entry]) -> None:
    for entry in entries:  # Indexes come first, so none is ever left without its copies.
        entry.path.unlink(missing_ok=True)
        if entry.kind in ("index", "array"):
            lock_of(entry.path).unlink(missing_ok=True)
    if any(entry.path.parent.name == downloads.FOLDER for entry in entries):
        downloads.forget_total()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoaderError(
            f"The cache {printable(cache_directory())} cannot be read, locked or changed: "
            f"{printable(error)}."
        ) from error


def _stale_indexes() -> set[tuple[Path, int]]:
    """The path and mtime of each index whose local sources have changed. URLs are not checked."""
    stale = set()
    for entry in _listed("index"):
        inputs = {path: then for path, then in entry.inputs.items() if not is_url(path)}
        if signatures(list(inputs)) != list(inputs.values()):
            stale.add((entry.path, entry.written))
    return stale


def _judged(held: set[str], stale: set[tuple[Path, int]], days: float) -> list[Entry]:
    entries, wanted_copies = [e for folder in _ENTRIES for e in _listed(folder)], set[str]()
    for entry in entries:
        is_download = entry.path.parent.name == downloads.FOLDER
        entry.in_use = entry.path.name in held or (is_download and downloads.FOLDER in held)
        if not entry.in_use:
            entry.prune_reason = _prune_reason(entry, stale, wanted_copies, days)
        if not entry.prune_reason:
            wanted_copies |= entry.copies
    return entries


def _prune_reason(
    entry: Entry, stale: set[tuple[Path, int]], wanted_copies: set[str], days: float
) -> str:
    if entry.kind == "copy":
        return "" if entry.path.name in wanted_copies else "no index reads it"
    if entry.kind == "temporary":  # A file that is being written has no lease.
        return "left by a program that has ended" if entry.idle_days > 1 else ""
    if entry.kind == "index" and not entry.source:
        return "damaged"
    if (entry.path, entry.written) in stale:
        return "its source has changed"
    return "not used lately" if entry.idle_days >= days else ""


def _listed(folder: str) -> Iterator[Entry]:
    (kind, pattern), top, now = _ENTRIES[folder], cache_directory() / folder, time.time()
    names = set(os.listdir(top)) if top.is_dir() else set()
    locks = {lock_of(Path(name)).name for name in names if re.fullmatch(pattern, name)}
    for name in sorted(names - locks):
        is_entry = re.fullmatch(pattern, name)
        if not (is_entry or re.fullmatch(_TEMPORARY, name)) or not (path := top / name).is_file():
            continue
        with contextlib.suppress(FileNotFoundError):
            used = (status := path.stat()).st_mtime
            if lock_of(path).name in names:
                used = max(used, lock_of(path).stat().st_mtime)
            facts = status.st_size, status.st_mtime_ns, max(0, now - used) / _DAY
            entry = Entry(path, kind if is_entry else "temporary", *facts)
            yield _with_index(entry) if entry.kind == "index" else entry


def _with_index(entry: Entry) -> Entry:
    """Adds an index's details. `Index.load` would lease its copies, and fail on old versions."""
    try:
        if is_intact(entry.path):
            batch = stored_batch(str(entry.path))
        else:  # A job of a release without checksums may still read it, and its copies.
            with pa.memory_map(str(entry.path)) as file:
                (batch := pa.ipc.open_file(file).get_batch(0)).validate(full=True)
        about, copies = json.loads(batch.schema.metadata[b"index"]), set(spooled_files(batch))
        source, inputs = about["origin"] or entry.path.name, dict(about["inputs"])
    except (ValueError, LookupError, TypeError, pa.ArrowException):
        return entry
    return dataclasses.replace(
        entry, source=source, records=len(batch), inputs=inputs, copies=copies
    )
