"""Hugging Face's audio folders: a `metadata` file beside the audio, or in each split's folder.

Such a file also opens by itself, as a manifest. Here it describes the files of a whole tree.
"""

import os

import numpy as np
import pyarrow as pa

from agnostic_loader.errors import DataError, printable
from agnostic_loader.schema.strings import positions_in, repeats
from agnostic_loader.sources.containers.parquet import read_whole
from agnostic_loader.sources.layouts import plain_folder
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.storage.spellings import Spellings
from agnostic_loader.tables.arrow_rows import tabulate_arrow
from agnostic_loader.tables.options import Options
from agnostic_loader.tables.roles import SPELLINGS
from agnostic_loader.tables.table import Kind, Table, TableBuilder, strings

NAME = "a Hugging Face audio folder"
_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def recognises(candidate: Candidate) -> bool:
    paths = _metadata_files(candidate)
    if not paths or paths[0].endswith(".parquet"):
        return bool(paths) and "file_name" in read_whole(paths[0]).column_names
    return "file_name" in _opened(candidate, paths[0]).names


def read(candidate: Candidate) -> Table:
    tree, builder, kinds = candidate.tree, TableBuilder(), dict[str, Kind]()
    tree.use(paths := _metadata_files(candidate))
    for path in paths:
        if path.endswith(".parquet"):
            one = tabulate_arrow(printable(path), read_whole(path))
        else:
            one = _opened(candidate, path).plain_table()
        if len(one) and "file_name" not in one.columns:
            raise DataError(f"{printable(path)} has no column 'file_name'.")
        names = one.columns["file_name"].fill_null("").to_pylist() if len(one) else []
        files = [os.path.join(os.path.dirname(path), n.replace("\\", "/")) for n in names]
        files = Spellings(candidate.inputs.watch).all_found(files)
        builder.add(one.columns | {"file_name": list(map(_stem, files))}, one.lines.tolist())
        kinds |= one.kinds
    listed = builder.finish().columns
    stems = listed.pop("file_name")
    if len(again := repeats(stems)[0]):
        raise DataError(
            f"The metadata in {printable(candidate.path)} lists {stems[again[0]].as_py()!r} twice. "
            "If its rows are segments, open the metadata file itself."
        )
    rows, table = positions_in(strings(tree.stems), stems), tree.table
    table.guessed_roles = "text", "speaker", "label", "split"
    for name, values in listed.items():
        # The files keep the ids that they have in any folder.
        own_name = f"metadata_{name}" if name in ("id", "path", "folder") else name
        table.columns[own_name] = values.take(pa.array(rows, mask=rows < 0))
        if name in kinds:
            table.kinds[own_name] = kinds[name]
    if not listed.keys() & {"text", *SPELLINGS["text"]}:
        plain_folder.put_texts(tree, plain_folder.texts_beside(tree))
    if (rows < 0).any():
        tree.report_missing(np.flatnonzero(rows < 0).tolist(), "row in a metadata file")
    if unused := len(stems) - np.count_nonzero(rows >= 0):
        table.findings.warn(f"{unused:,} row(s) of {printable(paths[0])} name no audio file there.")
    return tree.finish(needs_text=False)


def _metadata_files(candidate: Candidate) -> list[str]:
    tree = candidate.tree
    return [os.path.join(tree.top, n) for n in tree.names if n.rpartition("/")[2] in _NAMES]


def _opened(candidate: Candidate, path: str) -> Candidate:
    candidate.inputs.watch(path)
    return Candidate(path, Options(encoding=candidate.options.encoding), candidate.inputs)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.normpath(path))[0]
