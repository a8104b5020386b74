"""The folder that `al.export` writes: its marks, and its shards as a corpus."""

import dataclasses
import itertools
import os
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.intervals.durations import RATE, SumsToFrames
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import (
    DataError,
    MissingFileError,
    printable,
)
from agnostic_loader.execution.history import UNINDEXED, Dropped
from agnostic_loader.execution.view import Annotated, View
from agnostic_loader.formats.entries import WAY_OUT
from agnostic_loader.index.cache import cached_index
from agnostic_loader.index.findings import Findings
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import EmptyListingError, Inputs, OnError
from agnostic_loader.index.parquet import opened_index
from agnostic_loader.index.stored_field import NUMBERS, FieldLayout, StoredField
from agnostic_loader.schema import long_columns
from agnostic_loader.schema.equal_values import has_repeats
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import Paths, expand, open_each
from agnostic_loader.storage import stores, urls
from agnostic_loader.storage.cache.downloads import distrust
from agnostic_loader.storage.documents import load_document
from agnostic_loader.storage.files import File, signatures
from agnostic_loader.tables.options import Options

EXPORT_VERSION = 2
MARK = "export.json"
"""The file that is written first. It names the file that is written last."""
INDEX = "index.parquet"


def from_shards(path: Paths, *, on_error: OnError = "raise") -> Corpus:
    """Opens a folder that `export` wrote, with the same records in the same order.

    Only the export's index is read now.

    Args:
        path: The export's folder, or with the `cloud` extra a URL such as "s3://speech/train". A
            list or glob of exports gives their records end to end.
        on_error: "drop" leaves out the records of shards that are missing or cut short, and counts
            them in `corpus.dropped`. With "raise", they fail when they are read.

    Examples:
        >>> _ = al.export(al.synthetic_corpus()[:8].map(al.Fbank(80)), "exports/train")
        >>> corpus = al.from_shards("exports/train")
        >>> len(corpus), corpus[0]["features"].shape
        (8, (140, 80))
    """
    return open_exports(expand(path), Options(on_error=on_error))


def recognises(candidate: Candidate) -> list[str]:
    """The export's folder, if the path is one. A finished Kaldi export is left to `from_kaldi`."""
    path = candidate.path
    if candidate.is_folder:
        return [path] if is_export(path) and finished_mark(path)["last"] == INDEX else []
    if candidate.name in (INDEX, MARK) and is_export(folder := urls.folder_of(path) or "."):
        return [folder]
    return [path] if candidate.may_be_remote_folder and is_export(path) else []


def open_exports(paths: list[str], options: Options) -> Corpus:
    def open_one(written: str) -> View:
        folder = urls.join(urls.absolute(written), "")
        distrust(folder)
        index = cached_index(("export", folder), lambda: _index(folder))
        view = index if options.on_error == "raise" else _without_lost_shards(index, folder)
        return with_rules(view)

    return open_each(paths, open_one, options.marks, renames=False)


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
    with opened_index(path, WAY_OUT) as (file, about):
        return file.read(), about


def _columns(file: Any) -> dict[str, Any]:
    """The columns of a Parquet file that has rows, read a block at a time."""

    def column(values: pa.Array) -> Any:
        is_text = pa.types.is_large_string(values.type)
        return values if is_text else values.to_numpy(zero_copy_only=False)

    batches = file.iter_batches(long_columns.ROWS, use_threads=False)
    blocks = (tuple(map(column, batch.columns)) for batch in batches)
    if (first := next(blocks, None)) is None:
        raise ValueError("its rows are missing")
    columns = long_columns.joined(itertools.chain([first], blocks))
    if len(columns[0]) != file.metadata.num_rows:
        raise ValueError("some of its rows are missing")
    return dict(zip(file.schema_arrow.names, columns, strict=True))


def _index(folder: str) -> Index:
    inputs, path = Inputs(), urls.join(folder, INDEX)
    inputs.watch(urls.join(folder, MARK), path)
    mark = finished_mark(folder)
    if mark["last"] != INDEX:
        raise DataError(f"{printable(folder)} was exported for Kaldi. Open it with al.from_kaldi.")
    with opened_index(path, WAY_OUT) as (file, about):
        if about.get("export") != mark.get("export"):
            raise DataError(f"{printable(path)} belongs to another export.")
        if not file.metadata.num_rows:
            raise EmptyListingError(f"{printable(path)} lists no records.")
        # The first release wrote no checksum, so damage may show here, as a missing key.
        return _index_of(_columns(file), about, folder, inputs)


def _index_of(table: dict[str, Any], about: dict[str, Any], folder: str, inputs: Inputs) -> Index:
    path = urls.join(folder, INDEX)
    if outside := [name for name in about["shards"] if os.path.basename(name) != name]:
        raise DataError(f"{printable(path)} names a shard outside its folder: {outside[0]!r}.")

    shards = pa.array([urls.join(folder, name) for name in about["shards"]], pa.large_string())
    paths = long_columns.dictionary_array(table["shard"].astype(np.int32, copy=False), shards)
    storages = {}
    for name, field in about["arrays"].items():
        options = {"export": about["export"], "is_audio": field["is_audio"]}
        checksums = table.get(f"{name}/checksum")  # ArrayRecord files hold their own checksums.
        format = "shard" if checksums is None else "tar"
        layout = FieldLayout(
            format, options, field["row_shape"], field["dtype"], fixed=field["fixed"]
        )
        layout.timeline, layout.unpadded = field.get("timeline", 0), field.get("unpadded")
        layout.may_be_absent = field.get("may_be_absent", False)
        numbers = {key: table[f"{name}/{key}"] for key in NUMBERS if f"{name}/{key}" in table}
        if checksums is not None:
            numbers["encoding"] = checksums
        storages[name] = StoredField(layout, paths, **numbers)
    columns = {name: table[f"column/{name}"] for name in about["columns"]}
    metadata = {
        "origin": folder,
        "inputs": inputs,
        "findings": dataclasses.asdict(Findings("an export")),
        "number_lists": about.get("number_lists", []),
        "ids_repeat": has_repeats(table["id"]),
        "sizes": list(about["shards"].values()),
        **{key: about[key] for key in ("dropped", "whole_only", "scalars", "history")},
    }
    lines = np.broadcast_to(0, len(paths))
    return Index.build(table["id"], lines, columns, storages, metadata)


def _without_lost_shards(index: Index, folder: str) -> View:
    record_files = index.schema.record_files
    assert record_files is not None
    paths = list(record_files.paths)
    if folder.startswith(("http://", "https://")):  # A web server's listing has no sizes.
        sizes = np.array([size for size, *_ in signatures(paths)])
    else:
        listed = stores.sizes_in(folder)
        sizes = np.array([listed.get(urls.name_of(path), -1) for path in paths])
    differs = sizes != record_files.sizes
    if not differs.any() or not (is_lost := differs[record_files.codes]).any():
        return index
    faults = tuple(
        f"{index.schema.where(row)}: its shard is missing, or not of the size that was written."
        for row in np.flatnonzero(is_lost).tolist()
    )
    dropped = Dropped(UNINDEXED, len(faults), len(is_lost), faults)
    return Selected(index, np.flatnonzero(~is_lost), dropped)


def with_rules(view: View) -> View:
    """Restores the corpus's `Structure.rules`, which an export stores as names in `whole_only`."""
    names = sorted(view.structure.whole_only)
    rules: list[Any] = [SumsToFrames(n.removesuffix(RATE)) for n in names if n.endswith(RATE)]
    if rules:
        view = Annotated(view)
        view.structure = dataclasses.replace(view.structure, rules=tuple(rules))
    return view
