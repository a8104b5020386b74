"""An export as WebDataset tars with a Parquet index."""

import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from math import isfinite
from pathlib import Path

from agnostic_loader.basics.aliases import Record
from agnostic_loader.formats.entries import suffix_of
from agnostic_loader.formats.tar_shards import TarShard, add_member, end_tar
from agnostic_loader.jobs.export.parts import Add, Numbers
from agnostic_loader.jobs.export.to_shards import ToShards
from agnostic_loader.schema.strings import JsonValues

# A reader takes a dot for the end of the key, and `tar` would take a slash for a folder.
_NOT_IN_A_NAME = re.compile(r"[%./\\\x00-\x1f]")


class ToTars(ToShards):
    suffix, version, numbers, writes_wav = "tar", 2, ("offset", "size", "checksum"), True
    format = TarShard

    @contextlib.contextmanager
    def writer(self, partials: dict[str, Path]) -> Iterator[Add]:
        job, (partial,) = self.job, partials.values()

        def add(row: int, record: Record) -> Numbers:
            key, numbers = _escaped(record["id"]) or "%", Numbers()
            if job.view.structure.ids_may_repeat:  # Or a reader would take two records for one.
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
