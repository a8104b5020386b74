"""Copies in the cache of values that cannot be read in part from their container."""

import contextlib
import gc
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO

from agnostic_loader.basics.aliases import Array
from agnostic_loader.formats.audio.encoding import encode_wav
from agnostic_loader.formats.entries import encode_array
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import Inputs
from agnostic_loader.storage import urls
from agnostic_loader.storage.cache import leases
from agnostic_loader.storage.cache.folder import spool_path
from agnostic_loader.storage.writing import opened_whole
from agnostic_loader.tables.indexing import index_table
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.table import Member, Table


class Spool(contextlib.ExitStack):
    """A file in the cache. It is created by the first `add`, and appears when the block ends."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: IO[bytes] | None = None

    def add(self, content: bytes | memoryview, format: str = "audio") -> Member:
        if self._file is None:
            self._file = self.enter_context(opened_whole(self._path))
        return Member(format, str(self._path), self._file.tell(), self._file.write(content))

    def add_samples(self, samples: Array, rate: int) -> Member:
        return self.add(encode_wav(samples, rate))

    def add_array(self, values: Array) -> Member:
        return self.add(encode_array(values), "npy")


def spooled_index(
    path: str, key: tuple[object, ...], read: Callable[[Spool], Table], options: Options
) -> Index:
    """The cached index of a container. `read` lists its records, and may copy some to a spool.

    `key` starts with the container's kind.
    """
    inputs = Inputs()
    inputs.watch(path)
    names = (hashlib.sha256(ascii(part).encode()).hexdigest()[:24] for part in (key, inputs))
    target = spool_path("-".join(names))

    def build() -> Index:
        with Spool(target) as spool:
            table = read(spool)
        if outdated := set(target.parent.glob(f"{target.name[:24]}-*")) - {target}:
            gc.collect()  # Indexes have reference cycles, so an unused one may still hold a lease.
            leases.remove_unused(outdated)
        index = index_table(path, table, options, inputs, options.rule(urls.folder_of(path)))
        chosen = {name: getattr(options, name) for name in ("columns", "channel", "sample_rate")}
        how, copies = {"kind": key[0], "options": chosen}, {target.name: urls.absolute(path)}
        # With these, a saved corpus can have the copy made again.
        text = json.dumps(index.metadata | {"copy": how, "copies": copies})
        return Index(index.batch.replace_schema_metadata({"index": text}))

    with leases.holding([target]):
        return cached_index((*key, options), build)
