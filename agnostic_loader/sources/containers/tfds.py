"""Prepared TensorFlow Datasets, without TensorFlow and without the network."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import PathLike
from agnostic_loader.basics.imports import import_extra
from agnostic_loader.corpus.concatenation import Concatenation
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.corpus.selection import Selected
from agnostic_loader.errors import (
    DataError,
    UsageError,
    printable,
    raise_if_machine_fault,
)
from agnostic_loader.errors.messages import Option
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.kinds import Channel
from agnostic_loader.formats.examples import read_array_record, read_tfrecord
from agnostic_loader.index.index import Index
from agnostic_loader.index.listing import OnError
from agnostic_loader.sources.containers.spool import Spool, spooled_index
from agnostic_loader.sources.containers.tfds_features import (
    FAULTS,
    Feature,
    SampleScales,
    read_features,
    value_of,
)
from agnostic_loader.sources.layouts.candidate import Candidate
from agnostic_loader.sources.several import warn_of_findings
from agnostic_loader.storage.text import lines
from agnostic_loader.tables.arrow_rows import add_class_names
from agnostic_loader.tables.json_rows import tabulate_members
from agnostic_loader.tables.options import Columns, Options
from agnostic_loader.tables.table import DESCRIBING_ROLES, FALLBACK_ID, REFUSAL, Table

_INFO = "dataset_info.json"
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_READERS = {"array_record": read_array_record, "tfrecord": read_tfrecord}


def from_tfds(
    path_or_name: PathLike,
    split: str | None = None,
    *,
    data_dir: PathLike | None = None,
    columns: Columns | None = None,
    on_error: OnError = "raise",
    channel: Channel = 0,
    sample_rate: int | None = None,
) -> Corpus:
    """Opens a prepared TensorFlow Datasets (TFDS) dataset in ArrayRecord or TFRecord files.

    It needs the `tfds` extra, but not TensorFlow, and downloads nothing. Each shard's audio and
    tensors are copied once into the cache, from where they can be read in part. Text, numbers and
    class labels become columns.

    Args:
        path_or_name: The dataset's folder, or its `name[/config][:version]` below `data_dir`.
        split: The split in TFDS's notation, such as `"train_clean100[:10%]"`. It may be left out if
            the dataset has only one.
        data_dir: The folder that holds the datasets. By default it is `$TFDS_DATA_DIR`, or else
            `~/tensorflow_datasets`.
        columns: Says which feature plays a role such as "audio", "text" or "speaker", where its
            name does not tell, as for `from_manifest`.
        on_error: "raise" stops at the first record that cannot be indexed. "drop" leaves such
            records out, and counts them in `corpus.dropped`.
        channel: Which channel to take from audio that has several: a number from 0, "mean" for
            their average, or "all", which gives (N, channels).
        sample_rate: The sample rate in Hz of audio for which the dataset states none.

    Examples:
        >>> corpus = al.from_tfds("samples", "train[:2]", data_dir="tensorflow_datasets")
        >>> len(corpus), corpus[0]["audio"].shape
        (2, (1600,))
    """
    options = Options(
        split=split,
        data_dir=data_dir,
        columns=columns,
        on_error=on_error,
        channel=channel,
        sample_rate=sample_rate,
    )
    return open_tfds([os.fspath(path_or_name)], options)


def recognises(candidate: Candidate) -> list[str]:
    """Accepts a prepared dataset's folder, or a dataset's name if a split is given."""
    if candidate.is_folder:
        patterns = (f"{below}features.json" for below in ("", "*.*.*/", "*/*.*.*/"))
        is_found = any(any(Path(candidate.path).glob(pattern)) for pattern in patterns)
    else:
        is_name = not candidate.is_remote and not os.path.exists(candidate.path)
        is_found = is_name and candidate.options.split is not None
    return [candidate.path] if is_found else []


def open_tfds(paths: list[str], given: Options) -> Corpus:
    if len(paths) > 1:
        raise UsageError("Open TFDS datasets one by one, and join them with al.concat.")
    folder, split = _find(paths[0], given.data_dir), given.split
    format, instructions = _instructions(folder, split)
    parts: list[View] = []
    for instruction, index in zip(
        instructions, _indexes(folder, format, instructions, given), strict=True
    ):
        position = index.lines - 1 - instruction.skip
        wanted = np.flatnonzero((position >= 0) & (position < instruction.take))
        parts.append(index if len(wanted) == len(position) else Selected(index, wanted))
    view = parts[0] if len(parts) == 1 else Concatenation(parts)
    warn_of_findings(view)
    return Corpus(view)


def open_shard(shard: str, options: Options) -> Index:
    format, every = _instructions(folder := Path(shard).parent, "all")
    if not (own := [each for each in every if Path(each.filename).name == Path(shard).name]):
        raise DataError(f"{printable(folder / _INFO)} no longer lists {printable(shard)}.")
    return next(_indexes(folder, format, own, options))


def _indexes(folder: Path, format: str, instructions: list[Any], given: Options) -> Iterator[Index]:
    features = read_features(
        str(folder / "features.json"), given.columns.get("audio"), given.sample_rate
    )
    # The split is left out of the options, so that a shard's index serves every split.
    options = Options(
        columns=given.columns,
        on_error=given.on_error,
        channel=given.channel,
        sample_rate=given.sample_rate,
    )
    for instruction in instructions:
        shard = os.fspath(instruction.filename)
        read = functools.partial(_table, shard, format, instruction.examples_in_shard, features)
        yield spooled_index(shard, ("tfds", shard, features), read, options)


def _find(name: str, data_dir: PathLike | None) -> Path:
    folder = Path(name).expanduser()
    if data_dir is not None or not folder.is_dir():
        base = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
        folder = Path(base, name.replace(":", "/")).expanduser()
    folder = folder.absolute()
    if (folder / _INFO).exists():
        return folder
    versions = [i.parent for i in folder.glob(f"*/{_INFO}") if _VERSION.fullmatch(i.parent.name)]
    if versions:
        return max(versions, key=lambda version: list(map(int, version.name.split("."))))
    name_of_version = folder.name if _VERSION.fullmatch(folder.name) else ""
    dataset = folder.parent if name_of_version else folder
    infos = dataset.glob(f"*/{name_of_version or '*.*.*'}/{_INFO}")
    configs = sorted({info.parts[-3] for info in infos})
    if len(configs) == 1:
        return _find(str(dataset / configs[0] / name_of_version), None)
    if configs:
        raise UsageError(f"{printable(name)} has the configs {configs}; name one, as name/config.")
    raise DataError(f"{printable(folder)} holds no prepared TFDS dataset: it has no {_INFO}.")


def _instructions(folder: Path, split: str | None) -> tuple[str, list[Any]]:
    """The shards' format, and which records of each the split takes."""
    core = import_extra("tensorflow_datasets.core", "tfds")
    try:
        info = core.dataset_info.read_from_json(folder / _INFO)
    except Exception as error:  # Protobuf and TFDS have errors of their own.
        raise_if_machine_fault(error, folder / _INFO)
        raise DataError(f"{printable(folder / _INFO)} cannot be read: {printable(error)}") from None
    formats = [info.file_format or "tfrecord", *info.alternative_file_formats]
    if not (format := next((name for name in _READERS if name in formats), None)):
        raise DataError(
            f"{printable(folder)} is stored as {formats[0]}, which is not read. Convert it: "
            "tfds convert_format --dataset_version_dir=FOLDER --out_file_format=array_record"
        )
    names = [each.name for each in info.splits]
    if split is None and len(names) != 1:
        raise UsageError(
            f"{printable(folder)} has the splits {names}. Say which, with ", Option("split"), "."
        )
    template = core.naming.ShardedFileTemplate(
        data_dir=folder, dataset_name=info.name, filetype_suffix=format
    )
    try:
        chosen = core.splits.SplitDict.from_proto(info.splits, template)[split or names[0]]
        instructions = chosen.file_instructions
    except (ValueError, KeyError, AssertionError) as error:
        raise UsageError(
            f"split={split!r} does not fit the splits {names}: {printable(error)}"
        ) from None
    if not instructions:
        raise DataError(f"split={split!r} of {printable(folder)} has no records.")
    return format, instructions


def _table(shard: str, format: str, count: int, features: list[Feature], spool: Spool) -> Table:
    table = tabulate_members(shard, _rows(shard, format, count, features, spool))
    for name in (feature.name for feature in features if feature.kind == "classLabel"):
        path = os.path.join(os.path.dirname(shard), f"{name.replace('/', '-')}.labels.txt")
        add_class_names(table, {name: list(lines(path))} if os.path.exists(path) else {})
    table.guessed_roles, table.findings.layout = DESCRIBING_ROLES, "a TFDS dataset"
    if unread := [feature.name for feature in features if feature.kind == "other"]:
        table.findings.notes.append(f"the features {unread} are of kinds not read")
    return table


def _rows(
    shard: str, format: str, count: int, features: list[Feature], spool: Spool
) -> Iterator[dict[str, Any]]:
    scales, found = SampleScales(lambda: filter(None, _examples(shard, format))), 0
    for found, stored in enumerate(_examples(shard, format), 1):
        # TFDS's own id for a record.
        row: dict[str, Any] = {FALLBACK_ID: f"{os.path.basename(shard)}__{found - 1}"}
        if stored is None:
            yield row | {REFUSAL: "it is not a serialised tf.train.Example."}
            continue
        for feature in features:
            try:
                if feature.kind != "other":
                    row[feature.name] = value_of(feature, stored, spool, scales)
            except FAULTS as error:
                row[REFUSAL] = f"its {feature.name!r} cannot be read: {printable(error)}."
        yield row
    if found != count:
        raise DataError(f"{printable(shard)} has {found:,} records, but {_INFO} states {count:,}.")


def _examples(shard: str, format: str) -> Iterator[Mapping[str, Any] | None]:
    """Each record's stored features, or None if it cannot be parsed."""
    example = import_extra("tensorflow_datasets.proto", "tfds").tf_example_pb2.Example
    unparsable = import_extra("google.protobuf.message", "tfds").DecodeError
    for serialised in _READERS[format](shard):
        try:
            yield example.FromString(serialised).features.feature
        except unparsable:
            yield None
