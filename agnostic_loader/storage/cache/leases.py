"""Which files of the cache are in use by running programs, so that none of those is removed.

A lock on each file would take a descriptor for each. So each process keeps one locked lease, in
which it notes the names that it takes and gives up. A lease that nobody locks has ended.

Hold a file before checking that it exists. It is then either gone already, or will stay.
"""

import collections
import contextlib
import fcntl
import os
import random
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.storage.cache.folder import cache_directory, locked

_SWEPT_AT_EACH_START = 4

_current: "_Lease | None" = None
_forks = 0


class _Lease:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        others = list(folder.iterdir())
        # Each new lease removes a few ended ones, which keeps them from piling up.
        for other in random.Random().sample(others, min(len(others), _SWEPT_AT_EACH_START)):
            with contextlib.suppress(OSError):
                _held(other)
        self.path, self.held_for_good = folder / uuid.uuid4().hex, set[str]()
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError:
            self.path.unlink()
            raise

    def note(self, sign: str, names: Iterable[str]) -> None:
        os.write(self._descriptor, "".join(f"{sign}{name}\n" for name in names).encode())


def hold(files: Iterable[PathLike], owner: object = None) -> None:
    """Protects `files` from pruning until `owner` is collected, or else until the program ends."""
    global _current
    folder, names = cache_directory() / "leases", set(map(os.path.basename, files))
    if _current and _current.path.parent == folder and names <= _current.held_for_good:
        return
    # A program that cannot write to the cache still runs, without protection.
    with contextlib.suppress(OSError), locked(folder):
        if not (_current and _current.path.parent == folder and _current.path.exists()):
            _current = _Lease(folder)
        _current.note("+", names := names - _current.held_for_good)
        if owner is None:
            _current.held_for_good |= names
        else:
            weakref.finalize(owner, _release, _current, names, _forks).atexit = False


class Hold:
    """Holds `files` for as long as this object lives, when there is no other owner yet."""

    def __init__(self, files: Iterable[PathLike]) -> None:
        hold(files, self)


@contextlib.contextmanager
def holding(files: Iterable[PathLike]) -> Iterator[None]:
    own = Hold(files)
    yield
    del own


@contextlib.contextmanager
def names_in_use() -> Iterator[set[str]]:
    """Yields the names of all held files. New holds wait until the block ends."""
    with locked(folder := cache_directory() / "leases"):
        _Lease(folder).path.unlink()  # Raises if locks fail, as all leases would look ended.
        yield {name for lease in folder.glob("*") for name in _held(lease)}


def remove_unused(files: set[Path]) -> None:
    """Removes those of `files` that no running program holds. In doubt, it keeps them."""
    with contextlib.suppress(OSError), names_in_use() as held:
        for file in files:
            if file.name not in held:
                file.unlink(missing_ok=True)


def _release(lease: _Lease, names: set[str], forks_then: int) -> None:
    # After a fork, parent and child share the lease, so neither may release the files.
    if _forks == forks_then:
        with contextlib.suppress(OSError):
            lease.note("-", names)


def _held(lease: Path) -> list[str]:
    """The names that a lease holds. An ended lease holds none, and is deleted."""
    if len(lease.name) != len(uuid.uuid4().hex):
        return []
    with lease.open("r", encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            counts = collections.Counter[str]()
            for line in file:
                counts[line[1:-1]] += 1 if line[0] == "+" else -1
            return list(+counts)
    with contextlib.suppress(OSError):
        lease.unlink()
    return []


def _count_a_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_a_fork)
