"""Manifests and exports of millions of records, with LibriSpeech-like texts and exact lengths."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import agnostic_loader as al
from agnostic_loader.index.parquet import index_writer
from agnostic_loader.sources.containers.exports import read_parquet

_FRAMES = range(200, 1700, 3)
_LINKS = 150
_RECORDS_A_SHARD, _SHARDS_OF_A_GROUP = 1000, 66
_WORDS = "THE OF AND TO THAT HE WAS THROUGH HIS WITH BEFORE HAD LITTLE YOU HER NOT ALWAYS".split()


def write_manifest(folder: Path, count: int) -> Path:
    """Ids are unsorted, and all paths differ, though by links they lead to a few real files."""
    rng = np.random.default_rng(0)
    rows = []
    for frames in _FRAMES:
        np.save(folder / f"{frames}.npy", np.zeros((frames, 8), np.float32))
        rows.append(f"{frames}.npy,{frames},{' '.join(rng.choice(_WORDS, frames // 32))}\n")
    for link in range(_LINKS):
        (folder / f"part{link}").symlink_to(".")
    numbers = rng.permutation(max(count, len(rows) * _LINKS**2))[:count]
    with (folder / "manifest.csv").open("w") as file:
        file.write("id,path,frames,text\n")
        for number in map(int, numbers):
            place, row = divmod(number, len(rows))
            first, second = place % _LINKS, place // _LINKS % _LINKS
            file.write(f"utterance-{number:09},part{first}/part{second}/{rows[row]}")
    return folder / "manifest.csv"


def write_export(folder: Path, count: int) -> Path:
    """A synthetic index with unsorted ids. All its tars are links to one real one."""
    rng, export = np.random.default_rng(0), folder / "export"
    records = [
        {"features": np.zeros((frames, 1), "f4"), "text": " ".join(rng.choice(_WORDS, 8))}
        for frames in rng.choice(_FRAMES, _RECORDS_A_SHARD)
    ]
    al.export(al.from_records(records), export, format="tar")
    part, about = read_parquet(index := str(export / "index.parquet"))
    ((name, size),), group = about["shards"].items(), []
    with index_writer(index, part.schema.remove_metadata(), about) as writer:
        for shard, start in enumerate(range(0, count, len(part))):
            numbers = np.arange(start, min(start + len(part), count)) * 2_654_435_761 % 2**32
            ids = pc.utf8_replace_slice(pa.array(numbers).cast("large_string"), 0, 0, "utterance-")
            rows = part[: len(ids)].set_column(0, "id", ids)
            group.append(rows.set_column(1, "shard", [np.full(len(ids), shard, np.int32)]))
            if len(group) == _SHARDS_OF_A_GROUP or start + len(part) >= count:
                writer.write_table(pa.concat_tables(group))
                group = []
            if shard:
                (export / f"shard-{shard:05}.tar").symlink_to(name)
                about["shards"][f"shard-{shard:05}.tar"] = size
    return export
