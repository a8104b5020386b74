"""A tar's index, saved beside it, so that other hosts need not download the tar to open it."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.errors import DataError, LoaderError, UsageError, printable
from agnostic_loader.index.index import Index
from agnostic_loader.index.parquet import index_writer, opened_index
from agnostic_loader.storage import urls
from agnostic_loader.storage.files import signature
from agnostic_loader.tables.columns import ALWAYS_TEXT, typed
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.suffixes import TAR_INDEX

TAR_INDEX_VERSION = 1
_WAY_OUT = "`agnostic-loader index` writes it anew."


def save_index(index: Index, tar: str, options: Options) -> None:
    """Saves a tar's index beside it, without the tar's path, which may differ on other hosts."""
    files = {path for each in index.storages.values() for path in each.paths.dictionary.to_pylist()}
    if {*files, *index.metadata["inputs"]} - {""} != {tar}:
        raise UsageError(
            f"The records of {printable(tar)} do not lie in place in it, as when it is compressed, "
            "so a saved index would spare no download."
        )
    metadata = {k: v for k, v in index.metadata.items() if k not in ("origin", "inputs")}
    metadata["layouts"] = {name: own | {"hint": ""} for name, own in metadata["layouts"].items()}
    about = {"version": TAR_INDEX_VERSION, "tar": index.metadata["inputs"][tar]}
    about |= {"options": _settings(options), "index": metadata, "is_typed": True}
    table = pa.table(index.batch).drop_columns([f"{name}/path" for name in index.storages])
    with index_writer(_path_beside(tar), table.schema.remove_metadata(), about) as writer:
        writer.write_table(table)


def saved_index(tar: str, options: Options) -> Index | None:
    """A tar's saved index, or None if there is none to be seen. Raises if it does not fit."""
    path = _path_beside(tar)
    try:
        if signature(path)[0] < 0:
            return None
    except LoaderError:  # A signed URL covers only the tar, and S3 may refuse missing keys.
        return None
    with opened_index(path, _WAY_OUT) as (file, about):
        version, table = about["version"], file.read()
    if version != TAR_INDEX_VERSION:
        raise UsageError(
            f"{printable(path)} has format version {version!r}, but this release reads version "
            f"{TAR_INDEX_VERSION}. Upgrade agnostic-loader."
        )
    if about["tar"] != list(signature(tar)):
        raise DataError(f"{printable(path)} is of an earlier or another tar. {_WAY_OUT}")
    if about["options"] != _settings(options):
        raise DataError(
            f"{printable(path)} was made with other options, {about['options']}. {_WAY_OUT}"
        )
    metadata = about["index"] | {"origin": tar, "inputs": {tar: about["tar"]}}
    if metadata["dropped"] and options.on_error == "raise":
        return None  # Indexing it again names the fault.
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    codes, files = np.zeros(len(table), np.int32), pa.array([tar], pa.large_string())
    paths = pa.DictionaryArray.from_arrays(codes, files)
    columns |= {f"{name}/path": paths for name in metadata["layouts"]}
    if not about.get("is_typed"):
        _give_types(columns, metadata)
    return Index(pa.record_batch(columns, metadata={"index": json.dumps(metadata)}))


def _give_types(columns: dict[str, pa.Array], metadata: dict[str, Any]) -> None:
    """Converts the booleans, and numbers with gaps, that the first release saved as text."""
    for name in set(metadata["columns"]) - {*ALWAYS_TEXT, "label", *metadata["number_lists"]}:
        texts = columns.get(key := f"column/{name}")
        if texts is not None and pa.types.is_large_string(texts.type):
            values, is_json = typed(texts, None)
            if is_json:
                metadata["number_lists"].append(name)
            if isinstance(values, np.ndarray) and values.dtype == bool:
                values = values.view(np.uint8)
                metadata["booleans"].append(key)
            columns[key] = pa.array(values)


def _path_beside(tar: str) -> str:
    name, query = urls.split_query(tar)
    return name + TAR_INDEX + query


def _settings(options: Options) -> dict[str, Any]:
    found = {"columns": dict(options.columns), "channel": options.channel}
    return found if options.encoding == "utf-8" else found | {"encoding": options.encoding}
