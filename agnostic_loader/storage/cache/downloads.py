"""Whole copies of remote files, in a cache of limited size that a host's processes share."""

import contextlib
import errno
import math
import os
import threading
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from agnostic_loader.basics import forks
from agnostic_loader.basics.cancellation import abandonable
from agnostic_loader.errors import LoaderError, UsageError, printable
from agnostic_loader.storage import stores
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import cache_directory, cache_path, locked
from agnostic_loader.storage.remote import direct
from agnostic_loader.storage.retries import MOST_TRIES, keeps_changing
from agnostic_loader.storage.urls import split_query
from agnostic_loader.storage.writing import PARTIAL

LIMIT_VARIABLE = "AGNOSTIC_LOADER_CACHE_GB"
PARALLEL_DOWNLOADS = 16
FOLDER = "downloads"
"""A program leases this whole folder, since it may come back to any of its files."""
_DEFAULT_GIGABYTES = "20"
_SECONDS_A_VERSION_IS_TRUSTED = 60
_SMALL_FILE, _SECONDS_OF_A_FRESH_LOOK = 2**22, 0.1
_SECONDS_UNTIL_ABANDONED = 600
_MOST_VERSIONS_KEPT, _MOST_EVICTIONS = 100_000, 20

_versions: dict[str, tuple[float, stores.Version]] = {}
_under_way: dict[str, threading.Thread] = {}
_slots = forks.Lock(PARALLEL_DOWNLOADS)
os.register_at_fork(after_in_child=_under_way.clear)


def cache_limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UsageError(f"{LIMIT_VARIABLE} must be a number of gigabytes above 0, not {text!r}.")


def current_version(url: str) -> stores.Version:
    if len(_versions) > _MOST_VERSIONS_KEPT:
        _versions.clear()
    _versions[url] = (time.monotonic(), found := stores.version(url))
    return found


def version_in_use(url: str) -> stores.Version:
    """The version of the remote file to read. The store is asked at most once a minute."""
    return _trusted_version(url) or current_version(url)


def too_large(url: str, size: int) -> UsageError:
    return UsageError(
        f"{printable(url)} has {size / 1e9:.3g} GB, but the cache for downloads holds "
        f"{cache_limit() / 1e9:.3g} GB. Raise {LIMIT_VARIABLE}."
    )


def distrust(folder: str) -> None:
    """Forgets the versions of the files in `folder`, which may have just been written."""
    inside = f"{split_query(folder)[0]}/"
    for url in [url for url in _versions.copy() if url.startswith(inside)]:
        _versions.pop(url, None)


def open_copy(url: str) -> tuple[int, Path]:
    """A descriptor, which stays readable even if the copy is evicted, and the copy's path."""
    leases.hold([FOLDER])
    versions: list[stores.Version] = []
    while len(versions) < _MOST_EVICTIONS:
        versions.append(version_in_use(url))
        if len(set(versions)) > MOST_TRIES:
            raise keeps_changing(url)
        if _is_copied(url, versions[-1]):
            copy = _copy_of(url, versions[-1])
        else:  # An abandoned download keeps its lock until it has finished writing.
            copy = abandonable(lambda: _fetch(url, None))
        with contextlib.suppress(FileNotFoundError):  # It has changed, or been evicted already.
            return os.open(copy, os.O_RDONLY), copy
    raise LoaderError(
        f"{printable(url)} was fetched {len(versions)} times, but other downloads pushed it out "
        f"of the cache each time. Raise {LIMIT_VARIABLE}."
    )


def discard(url: str) -> bool:
    """Removes the copy that is in use, and says whether there was one."""
    if (known := _versions.get(url)) and (copy := _copy_of(url, known[1])).exists():
        copy.unlink(missing_ok=True)
        return True
    return False


def prefetch(wanted: Iterable[str], keep: Collection[str]) -> None:
    """Starts to download each of `wanted` for which there is room without evicting `keep`."""

    def download(url: str) -> None:
        # Errors are ignored here. Whoever reads the file meets them again and reports them.
        with _slots, contextlib.suppress(LoaderError, OSError):
            _fetch(url, keep)
        del _under_way[url]

    leases.hold([FOLDER])
    for url in wanted:
        if url in _under_way or ((known := _trusted_version(url)) and _is_copied(url, known)):
            continue
        # An executor's threads would hold up the program's exit until all were downloaded.
        thread = threading.Thread(target=download, args=(url,), daemon=True)
        if _under_way.setdefault(url, thread) is thread:
            thread.start()


def _trusted_version(url: str) -> stores.Version | None:
    seen, version = _versions.get(url, (-math.inf, None))
    return version if time.monotonic() - seen < _SECONDS_A_VERSION_IS_TRUSTED else None


def _copy_of(url: str, version: stores.Version) -> Path:
    return cache_path(FOLDER, (url, *version))


def _is_copied(url: str, version: stores.Version) -> bool:
    try:
        # The kernel's timestamps are too coarse to tell which copy was used last.
        os.utime(copy := _copy_of(url, version), ns=(time.time_ns(),) * 2)
        return copy.stat().st_size == version.size
    except OSError:
        return False


def _fetch(url: str, keep: Collection[str] | None) -> Path:
    version = version_in_use(url)
    copy = _copy_of(url, version)
    if _is_copied(url, version):
        return copy
    if version.size > cache_limit():
        raise too_large(url, version.size)
    # Files share 4,096 lock files, so millions of downloads do not leave millions of locks.
    with locked(copy.parent.with_name("locks") / copy.name[:3]):
        if _is_copied(url, version):
            return copy
        partial = copy.with_name(f"{copy.name}.{version.size}{PARTIAL}")
        try:
            if _reserve(partial, version.size, keep) and _download(url, version, partial):
                # `_evict` would miss a file that is renamed while it counts, under both names.
                with locked(_ledger()):
                    partial.replace(copy)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            raise LoaderError(
                f"{printable(url)} cannot be copied to {printable(copy.parent)}: {error.strerror}. "
                f"Lower {LIMIT_VARIABLE}, or name another folder in AGNOSTIC_LOADER_CACHE."
            ) from None
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
    return copy


def _download(url: str, version: stores.Version, partial: Path) -> bool:
    """Downloads to `partial`. False if the remote file was replaced in the meantime."""
    if version.size >= _SMALL_FILE and direct.download(url, version, partial):
        return True
    checked, _ = _versions.get(url, (-math.inf, None))
    # A small file takes one request, so a version that was just checked needs no second check.
    is_safe = version.size < _SMALL_FILE and time.monotonic() - checked < _SECONDS_OF_A_FRESH_LOOK

    def get(filesystem: Any, name: str) -> bool:
        filesystem.get_file(name, str(partial), **stores.as_stored(filesystem, url))
        is_whole = partial.stat().st_size == version.size
        if not (is_whole and is_safe) and current_version(url) != version:
            return False
        if not is_whole:
            raise ConnectionError("it arrived cut short")
        return True

    try:
        return stores.ask(url, get, progress=lambda: partial.stat().st_size)
    except LoaderError:
        _versions.pop(url, None)
        raise


def forget_total() -> None:
    """Discards the running total of the folder's bytes. Call it after removing files."""
    with locked(ledger := _ledger()):
        ledger.unlink(missing_ok=True)


def _ledger() -> Path:
    """The file with the running total of the folder's bytes, which saves listing the folder."""
    return cache_directory() / f"{FOLDER}.total"


def _reserve(partial: Path, size: int, keep: Collection[str] | None) -> bool:
    """Makes room for a download, or returns False. With `keep` None, it always succeeds."""
    folder = partial.parent
    with locked(ledger := _ledger()):
        folder.mkdir(parents=True, exist_ok=True)
        room, total = cache_limit() - size, math.inf
        with contextlib.suppress(OSError, ValueError):
            total = int(ledger.read_text("ascii"))
        if total > room:
            known = ((url, _versions.get(url)) for url in keep or ())
            total = _evict(
                folder, room, {_copy_of(url, seen[1]).name for url, seen in known if seen}
            )
        if total > room and keep is not None:
            return False
        partial.touch()
        ledger.write_text(str(total + size), "ascii")
    return True


def _evict(folder: Path, room: int, kept: set[str]) -> int:
    """Removes the least recently used files until the rest fit `room`. Returns their bytes."""
    total, candidates = 0, []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            status, is_partial = os.stat(folder / name), name.endswith(PARTIAL)
            size = int(name.split(".")[1]) if is_partial else status.st_size
            is_growing = is_partial and time.time() - status.st_mtime < _SECONDS_UNTIL_ABANDONED
            total += size
            if not is_growing and name not in kept:
                candidates.append((status.st_mtime_ns, name, size))
    if total <= room or (kept and total - sum(size for _, _, size in candidates) > room):
        return total
    for number, (_, name, size) in enumerate(sorted(candidates)):
        # A twentieth of the files go at once, so that listing them is rare.
        if total <= room and number >= len(candidates) // 20:
            break
        (folder / name).unlink(missing_ok=True)
        total -= size
    return total
