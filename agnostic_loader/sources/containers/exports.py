"""The folder that `al.export` writes: its marks, and its shards as a corpus."""

import dataclasses
import json
import os
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import (
    DataError,
    MissingFileError,
    printable,
    raise_if_machine_fault,
    require_choice,
)
from agnostic_loader.execution.history import UNINDEXED, Dropped
from agnostic_loader.execution.view import View
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.findings import Findings
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import EmptyListingError, Inputs, OnError
from agnostic_loader.index.stored_field import Layout, StoredField
from agnostic_loader.schema.strings import repeats
from agnostic_loader.sources.several import Paths, open_each
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.documents import load_document
from agnostic_loader.storage.downloads import distrust
from agnostic_loader.storage.files import File, signatures

EXPORT_VERSION = 1
MARK = "export.json"
"""Written first. It names the file that is written last."""
INDEX = "index.parquet"
INDEX_KEY = b"agnostic-loader"


def from_shards(path: Paths, *, on_error: OnError = "raise") -> Corpus:
    """The corpus that `al.export` wrote, with the same records in the same order.

        al.from_shards("exports/train")
        al.from_shards("s3://speech/train")  # the cloud extra

    Only the index is read. A list or glob of exports gives them end to end.

    Args:
        on_error: "drop" leaves out, and counts, the records of shards that are missing or cut.
    """
    require_choice("on_error", on_error, ("raise", "drop"))

    def open_one(written: str) -> View:
        folder = urls.join(urls.absolute(written), "")
        distrust(folder)
        index = cached_index(("export", folder), lambda: _index(folder))
        return index if on_error == "raise" else _without_lost_shards(index, folder)

    return open_each(path, open_one, renames=False)


def read_mark(folder: str) -> dict[str, Any]:
    return load_document(urls.join(folder, MARK), "export", EXPORT_VERSION, dict)


def is_export(folder: str) -> bool:
    if not stores.exists(mark := urls.join(folder, MARK)):
        return False
    return b'"agnostic-loader export"' in File(mark).peek(0, 2**16)


def finished_mark(folder: str) -> dict[str, Any]:
    try:
        mark = read_mark(folder)
    except MissingFileError:
        raise DataError(f"{printable(folder)} is no export: it has no {MARK}.") from None
    if not stores.exists(urls.join(folder, last := str(mark.get("last")))):
        raise DataError(
            f"{printable(folder)} is an unfinished export: it has no {printable(last)} yet. "
            "Run the same export again, which writes only what is missing."
        )
    return mark


def read_parquet(path: str) -> tuple[pa.Table, dict[str, Any]]:
    """The index, or one shard's part of it, and its metadata."""
    from pyarrow import parquet  # Few programs need it, and it takes time to import.

    file = File(path)
    try:
        with parquet.ParquetFile(file.local, page_checksum_verification=True) as opened:
            return opened.read(), json.loads(opened.metadata.metadata[INDEX_KEY])
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise_if_machine_fault(error, file)
        raise DataError(
            f"{file} is cut short or damaged ({printable(error)}). "
            "Delete it and run the export again, which writes only what is missing."
        ) from None


def _index(folder: str) -> Index:
    inputs, path = Inputs(), urls.join(folder, INDEX)
    inputs.watch(urls.join(folder, MARK), path)
    mark = finished_mark(folder)
    if mark["last"] != INDEX:
        raise DataError(f"{printable(folder)} was exported for Kaldi. Open it with al.from_kaldi.")
    table, about = read_parquet(path)
    if about.get("export") != mark.get("export"):
        raise DataError(f"{printable(path)} belongs to another export.")
    if not len(table):
        raise EmptyListingError(f"{printable(path)} lists no records.")
    if outside := [name for name in about["shards"] if os.path.basename(name) != name]:
        raise DataError(f"{printable(path)} names a shard outside its folder: {outside[0]!r}.")

    def column(name: str) -> Any:
        values = table[name].combine_chunks()
        is_text = pa.types.is_large_string(values.type)
        return values if is_text else values.to_numpy(zero_copy_only=False)

    shards = pa.array([urls.join(folder, name) for name in about["shards"]], pa.large_string())
    paths = pa.DictionaryArray.from_arrays(column("shard").astype(np.int32), shards)
    storages = {}
    for name, field in about["arrays"].items():
        options = {"export": about["export"], "is_audio": field["is_audio"]}
        layout = Layout("shard", options, field["row_shape"], field["dtype"], fixed=field["fixed"])
        layout.timeline, layout.unpadded = field.get("timeline", 0), field.get("unpadded")
        numbers = {
            key: column(f"{name}/{key}") for key in ("offset", "rows", "length", "least", "rate")
        }
        storages[name] = StoredField(layout, paths, **numbers)
    columns = {name: column(f"column/{name}") for name in about["columns"]}
    metadata = {
        "origin": folder,
        "inputs": inputs,
        "findings": dataclasses.asdict(Findings("an export")),
        "number_lists": about.get("number_lists", []),
        "ids_repeat": bool(len(repeats(column("id"))[0])),
        "sizes": list(about["shards"].values()),
        **{key: about[key] for key in ("dropped", "whole_only", "scalars", "history")},
    }
    return Index.build(column("id"), np.zeros(len(table), np.int64), columns, storages, metadata)


def _without_lost_shards(index: Index, folder: str) -> View:
    record_files = index.schema.record_files
    assert record_files is not None
    paths = list(record_files.paths)
    if folder.startswith(("http://", "https://")):  # A web server lists no sizes, if anything.
        sizes = np.array([size for size, *_ in signatures(paths)])
    else:
        listed = stores.sizes_in(folder)
        sizes = np.array([listed.get(urls.name_of(path), -1) for path in paths])
    is_lost = (sizes != record_files.sizes)[record_files.codes]
    if not is_lost.any():
        return index
    faults = tuple(
        f"{index.schema.where(row)}: its shard is missing, or not of the size that was written."
        for row in np.flatnonzero(is_lost).tolist()
    )
    dropped = Dropped(UNINDEXED, len(faults), len(is_lost), faults)
    return Selected(index, np.flatnonzero(~is_lost), dropped)
