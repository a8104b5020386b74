"""An index under construction: the records that a file lists, and what is wrong with them."""

import base64
import dataclasses
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.errors import DataError, MissingFileError, printable, require_choice
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.execution.history import UNINDEXED
from agnostic_loader.index.findings import Findings
from agnostic_loader.index.index import Index, format_origin
from agnostic_loader.index.stored_field import StoredField
from agnostic_loader.schema.long_columns import each_block, rows_where, slices, take, zeros
from agnostic_loader.schema.strings import repeats
from agnostic_loader.storage.files import signature, signatures
from agnostic_loader.storage.paths import PathRule, has_urls
from agnostic_loader.storage.spellings import Spellings
from agnostic_loader.storage.urls import absolute, is_url

OnError = Literal["raise", "drop"]

MOST_WATCHED_FILES = 20_000
"""With more audio or array files than this, each opening checks only a sample for changes."""
_MOST_WATCHED_URLS = 64
_HOW_TO_DROP = Message(
    " With ", Option("on_error", "drop"), ", bad records are left out and counted."
)


class Inputs(dict[str, list[int]]):
    """The files that an index is made from, with their signatures from before they were read."""

    def __init__(self) -> None:
        self.groups: list[tuple[str, str]] = []
        """Groups of many local files: their compressed paths, and a digest of their signatures."""

    def watch(self, *paths: PathLike) -> None:
        new = [path for path in map(absolute, paths) if path not in self]
        self.update(zip(new, signatures(new), strict=True))

    def watch_all(self, paths: Iterable[str]) -> None:
        """Watches every path. It is for transcripts, whose changes no later read would notice."""
        names = list(map(absolute, filter(None, paths)))
        self.watch(*filter(is_url, names))
        if local := [name for name in names if not is_url(name)]:
            packed = base64.b64encode(zlib.compress(json.dumps(local).encode())).decode()
            self.groups.append((packed, _digest(local)))

    def watch_sample(self, paths: pa.Array) -> None:
        most = _MOST_WATCHED_URLS if has_urls(paths[:100]) else MOST_WATCHED_FILES
        step = -(-len(paths) // most) or 1
        self.watch(*filter(None, paths.take(np.arange(0, len(paths), step)).to_pylist()))


def are_unchanged(metadata: Mapping[str, Any]) -> bool:
    """Whether the inputs of the index that has this metadata are still as they were."""
    inputs = metadata["inputs"]
    return signatures(list(inputs)) == list(inputs.values()) and all(
        _digest(json.loads(zlib.decompress(base64.b64decode(packed)))) == digest
        for packed, digest in metadata.get("input_groups", ())
    )


def _digest(paths: list[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(b"%d %d %d," % signature(path))
    return digest.hexdigest()


class Listing:
    def __init__(
        self,
        origin: PathLike,
        ids: pa.Array,
        lines: Array | None,
        inputs: Inputs,
        on_error: OnError,
        hint: str = "",
        way_out: str = _HOW_TO_DROP,
        executor: Executor | None = None,
        rule: PathRule | None = None,
        ids_may_repeat: bool = True,
    ) -> None:
        """`hint` is the advice for a missing file. By default it comes from `rule`."""
        require_choice("on_error", on_error, ("raise", "drop"))
        self.origin, self.ids, self.inputs = os.fspath(origin), ids, inputs
        self.lines = np.broadcast_to(0, len(ids)) if lines is None else lines
        self.on_error, self._way_out = on_error, way_out
        self.hint = Message(hint or (rule.hint() if rule else ""))
        self.executor, self._rule = executor, rule
        self.how_to_search = ""
        """Advice to add if no file at all is found by its relative path."""
        self._spellings = Spellings(inputs.watch)
        self._has_respelled: pa.DictionaryArray | None = None
        self.columns: dict[str, pa.Array | Array] = {}
        self.storages: dict[str, StoredField] = {}
        self.findings = Findings()
        self.json_columns: list[str] = []
        """The columns whose strings are JSON. Stored indexes list them under `number_lists`."""
        self.whole_only = ["text", "duration", "frames"]
        self.failed = zeros(len(ids), bool)
        self._faults: dict[int, str] = {}
        for row, first in zip(*repeats(ids), strict=True) if ids_may_repeat else ():
            place = f"on line {self.lines[first]}" if self.lines[first] else "earlier"
            self.fail(row, f"the same id stands {place}. Give each record an id of its own.")

    def __len__(self) -> int:
        return len(self.ids)

    def fail(self, row: int, cause: str | DataError, *, is_general: bool = False) -> None:
        """Raises for this record, or where the user chose so, has it dropped and counted.

        `is_general` says that all records seem to be bad, so that dropping them is no remedy.
        """
        if self.failed[row]:
            return
        where = format_origin(self.origin, self.lines[row])
        message = Message(f"record {self.ids[row].as_py()!r} ({where}): ", cause)
        if isinstance(cause, MissingFileError):
            message = Message(message, self._advice(cause.path, is_general))
        if self.on_error == "raise":
            way_out = "" if is_general or len(self) == 1 else self._way_out
            raise DataError(Message(message, way_out))
        self.failed[row] = True
        self._faults[int(row)] = message.dump()

    def fail_where(self, mask: Array | pa.Array, cause: Callable[[int], str]) -> None:
        is_general = None
        for rows in slices(len(self)):
            new = np.flatnonzero(np.asarray(mask[rows]) & ~self.failed[rows])
            for row in (rows.start + new).tolist():
                is_general = all(each_block(np.all, mask)) if is_general is None else is_general
                self.fail(row, cause(row), is_general=is_general)

    def respelled(self, paths: pa.DictionaryArray, missing: Iterable[str]) -> pa.DictionaryArray:
        """`paths` as they are on disk, if one of the `missing` is there in another spelling."""
        if self._has_respelled is paths or not any(map(self._spellings.find, missing)):
            return paths
        found = self._spellings.all_found(paths.dictionary.to_pylist())
        self._has_respelled = pa.DictionaryArray.from_arrays(
            paths.indices, pa.array(found, pa.large_string())
        )
        return self._has_respelled

    def _advice(self, missing: str, is_general: bool) -> str:
        if not self._rule:
            return self.hint
        advice = self._rule.advice(missing, None if self._faults else self.origin)
        may_search = is_general and Option("root") in Message(advice).parts
        return Message(advice, self.how_to_search if may_search else "")

    def finish(self, lost: Iterable[str] = (), order: Array | None = None) -> Index:
        """Builds the index. `lost` has faults of no listed record, and `order` reorders rows."""
        ids, lines, columns, storages = self.ids, self.lines, self.columns, self.storages
        faults = [*(self._faults[row] for row in sorted(self._faults)), *lost]
        if self._faults or order is not None:
            failed = self.failed
            kept = rows_where(np.logical_not, failed) if order is None else order[~failed[order]]
            ids, lines = take(ids, kept), take(lines, kept)
            columns = {name: take(column, kept) for name, column in columns.items()}
            storages = {name: _taken(storage, kept) for name, storage in storages.items()}
        if not len(self) and not faults:
            raise EmptyListingError(f"{printable(self.origin)} lists no records.")
        if "features" in storages:
            storages["features"].layout.dtype = "float32"
        dropped = [UNINDEXED, len(faults), len(ids) + len(faults), faults]
        scalars = {}
        if isinstance(labels := columns.get("label"), np.ndarray):
            scalars["label"] = "float32" if labels.dtype.kind == "f" else "int32"
        metadata = {
            "origin": self.origin,
            "inputs": self.inputs,
            **({"input_groups": self.inputs.groups} if self.inputs.groups else {}),
            "findings": dataclasses.asdict(self.findings),
            "number_lists": [name for name in self.json_columns if name in columns],
            "scalars": scalars,
            "whole_only": self.whole_only,
            "dropped": [dropped] if faults else [],
        }
        return Index.build(ids, lines, columns, storages, metadata)


def _taken(storage: StoredField, rows: Array) -> StoredField:
    numbers = {
        name: take(values, rows) for name, values in (storage.numbers | storage.extras).items()
    }
    return StoredField(storage.layout, take(storage.paths, rows), **numbers)


class EmptyListingError(DataError):
    """A file lists no records, which is no fault where it is one of several."""
