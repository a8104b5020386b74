"""An export as ArrayRecord shards or WebDataset tars, with a Parquet index."""

import contextlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.formats.base import Format, Place
from agnostic_loader.formats.entries import encode_array, encode_audio, suffix_of
from agnostic_loader.formats.shards import Shard, TarShard, add_member, end_tar, shard_writer
from agnostic_loader.index.parquet import index_writer
from agnostic_loader.jobs.export.job import is_audio
from agnostic_loader.jobs.export.parts import Add, Numbers, Part, Read, Target, index_schema
from agnostic_loader.schema.strings import JsonValues
from agnostic_loader.sources.containers.exports import INDEX

_ROWS_OF_A_GROUP = 2**16
"""Rows in a Parquet row group. Each group costs a reader 8 kB, so small shards share one."""

# WebDataset takes a dot for the end of the key, and `tar` takes a slash for a folder.
_NOT_IN_A_NAME = re.compile(r"[%./\\\x00-\x1f]")


class ToShards(Target):
    last, suffix, writes_wav = INDEX, "array_record", False
    format: Callable[[str, bool], Format] = Shard

    def files(self, shard: int) -> list[str]:
        return [f"shard-{shard:05}-of-{len(self.job):05}.{self.suffix}"]

    @contextlib.contextmanager
    def writer(self, partials: dict[str, Path]) -> Iterator[Add]:
        job, ((name, partial),) = self.job, partials.items()
        with shard_writer(partial, job.fingerprint, name) as write:
            yield lambda row, record: {
                name: (write(self._encoded(name, row, record)),) for name in job.arrays
            }

    def reader(self, shard: int) -> Read:
        job, path = self.job, self.job.path(self.files(shard)[0])
        formats = {n: self.format(job.fingerprint, is_audio(n, f)) for n, f in job.arrays.items()}

        def read(name: str, listed: dict[str, Any]) -> Array:
            keys, field = ("offset", "size", "rows", "checksum"), job.arrays[name]
            offset, size, rows, checksum = (listed.get(f"{name}/{key}", -1) for key in keys)
            place = Place(path, offset, size, rows, field.row_shape, encoding=checksum)
            return formats[name].read_whole(place, field.dtype)

        return read

    def _encoded(self, name: str, row: int, record: Record) -> bytes:
        if not is_audio(name, self.job.arrays[name]):
            return encode_array(record[name])
        flac = self.job.options.audio == "flac"
        return encode_audio(record[name], self.job.rate(name, row), flac=flac, wav=self.writes_wav)

    def finish(self, parts: Iterable[Part]) -> None:
        job, sizes, faults = self.job, dict[str, int](), list[str]()
        applied, structure = job.view.applied, job.view.structure
        arrays: dict[str, dict[str, Any]] = {}
        for name, field in job.arrays.items():
            arrays[name] = {
                "row_shape": field.row_shape,
                "dtype": np.dtype(field.dtype).name,
                "fixed": field.lengths is None,
                "is_audio": is_audio(name, field),
            }
            if field.timeline:
                arrays[name]["timeline"] = field.timeline
            if field.lengths is not None and field.absent.any():
                arrays[name]["may_be_absent"] = True
            if field.length_column in job.scalars:
                arrays[name]["unpadded"] = (field.length_column, field.duration.rate)
        summary: dict[str, Any] = {}
        with index_writer(job.path(INDEX), index_schema(self), summary) as writer:
            group: list[pa.Table] = []
            for number, (table, about) in enumerate(parts, 1):
                group.append(table)
                if sum(map(len, group)) >= _ROWS_OF_A_GROUP or number == len(job):
                    writer.write_table(pa.concat_tables(group))
                    group = []
                sizes |= about["sizes"]
                faults += about["faults"]
            dropped = ["could not be exported", len(faults), len(job.view.schema), faults[:100]]
            summary |= {
                "export": job.fingerprint,
                "shards": sizes,
                "arrays": arrays,
                "scalars": {name: np.dtype(f.dtype).name for name, f in job.scalars.items()},
                "columns": list(job.columns),
                "whole_only": sorted(structure.whole_only),
                "history": {
                    "are_pieces": structure.are_pieces,
                    "moved_in_time": applied.moved_in_time,
                    "transform_count": applied.transform_count,
                    "sources": structure.sources,
                    **({"prefixes": structure.prefixes} if structure.prefixes else {}),
                    **({"labels": structure.labels} if structure.labels else {}),
                },
                "dropped": [dropped] if faults else [],
            }
            if job.json_columns:
                summary["number_lists"] = job.json_columns


class ToTars(ToShards):
    suffix, version, numbers, writes_wav = "tar", 2, ("offset", "size", "checksum"), True
    format = TarShard

    @contextlib.contextmanager
    def writer(self, partials: dict[str, Path]) -> Iterator[Add]:
        job, (partial,) = self.job, partials.values()

        def add(row: int, record: Record) -> Numbers:
            key, numbers = _escaped(record["id"]) or "%", Numbers()
            if job.view.structure.ids_may_repeat:  # WebDataset merges records with one key.
                key += f"-{row}"
            for name in job.arrays:
                content = self._encoded(name, row, record)
                kind = suffix_of(content)
                suffix = f"{_escaped(name)}.npy" if kind == "npy" else kind
                offset = add_member(tar, f"{key}.{suffix}", content)
                numbers[name] = offset, len(content), zlib.crc32(content)
            if isinstance(text := record.get("text"), str):
                add_member(tar, f"{key}.txt", text.encode())
            columns = {name: record[name] for name in ("id", *job.columns)}
            columns |= {name: JsonValues.value_of(columns[name]) for name in job.json_columns}
            # JSON has no NaN or infinity.
            columns |= {n: None for n, v in columns.items() if type(v) is float and not isfinite(v)}
            add_member(tar, f"{key}.json", json.dumps(columns, ensure_ascii=False).encode())
            return numbers

        with partial.open("wb") as tar:
            yield add
            end_tar(tar)


def _escaped(name: str) -> str:
    return _NOT_IN_A_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name)
