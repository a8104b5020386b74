"""An index that is built in blocks and temporary files is the one that is built in memory."""

import json
import os
import shutil
import tempfile
import warnings

import numpy as np
import pyarrow as pa
import pytest
from support import corpus_of, write_wav

import agnostic_loader as al
from agnostic_loader.index.index import Index
from agnostic_loader.schema import long_columns
from agnostic_loader.storage.cache import spill
from agnostic_loader.tables import delimited, json_rows

COUNT = 45


def lower_thresholds(monkeypatch):
    monkeypatch.setattr(long_columns, "ROWS", 8)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 16)
    for module in (delimited, json_rows):
        monkeypatch.setattr(module, "BLOCK_ROWS", 5)


def cached(cache):
    (path,) = cache.rglob("*.arrow")
    return Index.load(str(path))


def outcome(cache, path, **options):
    shutil.rmtree(cache)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            corpus = al.open(path, **options)
        except al.DataError as error:
            return str(error)
    index = cached(cache)
    index.batch.validate(full=True)
    state = len(corpus) and al.Loader(corpus, al.Batches(2)).iterate(1).get_state()
    files = [stored.paths.indices for stored in index.storages.values()]
    columns = repr(index.batch.to_pydict())  # As text, in which NaN equals itself.
    return (
        index.batch.schema,
        columns,
        index.metadata,
        files,
        state,
        [str(w.message) for w in caught],
    )


def clip(n):
    return f"{'test' if n % 9 > 6 else 'train'}/{n % 9}"


def seconds(n):
    return 1 + n % 9 / 4


ROWS = {
    "features": lambda n: {
        "id": f"u{n * 7 % COUNT}",
        "path": f"{clip(n)}.npy",
        "frames": 5 + n % 9,
    },
    "ranges": lambda n: {"path": f"{clip(n)}.npy" + f"[0:{n % 4}]" * (n > 20), "frame_shift": 0.02},
    "repeated ids": lambda n: {"id": f"u{n % 20}", "path": f"{clip(n)}.wav", "label": n % 3},
    "durations": lambda n: {"id": n, "path": f"{clip(n)}.wav", "duration": seconds(n)},
    "segments": lambda n: {"path": f"{clip(n)}.wav", "offset": n / 100, "duration": 0.25},
    "already cut": lambda n: {"path": f"{clip(n)}.wav", "start": n, "end": n + seconds(n)},
    "first segments": lambda n: {
        "path": f"{clip(n)}.wav",
        "offset": n / 100 if n > 8 else None,
        "duration": 0.25,
    },
    "unused times": lambda n: {"id": n, "path": f"{clip(n)}.wav", "t_begin": n, "t_end": n + 9},
    "late columns": lambda n: (
        {"id": n, "path": f"{clip(n)}.wav", "score": 1.5 if n == 44 else 1}
        | ({"text": "é" * n} if 12 < n < 30 else {})
    ),
    "faults": lambda n: {
        "id": n,
        "path": "gone.wav" if n == 11 else f"{clip(n)}.wav",
        "duration": {20: 9, 33: "x"}.get(n, seconds(n)),
    },
    "no sound record": lambda n: {"id": n, "path": f"gone{n}.wav"},
}


def write_manifest(folder, kind, suffix="csv"):
    for n in range(9):
        (folder / clip(n)).parent.mkdir(exist_ok=True)
        write_wav(folder / f"{clip(n)}.wav", int(16000 * seconds(n)))
        np.save(folder / f"{clip(n)}.npy", np.zeros((5 + n, 2), "f4"))
    rows = list(map(ROWS[kind], range(COUNT)))
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, *(["" if r.get(n) is None else str(r[n]) for n in names] for r in rows)]
    lines = map(json.dumps, rows) if suffix == "jsonl" else map(",".join, cells)
    (folder / f"m.{suffix}").write_text("\n".join(lines), "utf-8")
    return folder / f"m.{suffix}"


@pytest.mark.parametrize(
    "options", [{}, {"on_error": "drop"}, {"sample_rate": 16000, "split": "train"}], ids=str
)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", ROWS)
def test_a_manifest_gives_the_same_index(tmp_path, cache, monkeypatch, kind, suffix, options):
    manifest = write_manifest(tmp_path, kind, suffix)
    expected = outcome(cache, manifest, **options)
    lower_thresholds(monkeypatch)
    assert outcome(cache, manifest, **options) == expected


def write_export(folder, repeated=False):
    corpus = corpus_of([3 + n % 5 for n in range(COUNT)])[::-1]
    columns = {
        "text": ["é" * (n % 4) for n in range(COUNT)],
        "same": [7] * COUNT,
        "last_differs": [0.5] * (COUNT - 1) + [1.5],
        "unknown": [np.nan] * COUNT,
        "flag": np.arange(COUNT) % 3 == 0,
    }
    for name, values in columns.items():
        corpus = corpus.with_column(name, values)
    corpus = corpus.select([*range(COUNT), 3]) if repeated else corpus
    al.export(corpus, folder, shard_megabytes=0.001, shuffle=False)
    return corpus


@pytest.mark.parametrize("repeated", [False, True])
def test_an_export_gives_the_same_index(tmp_path, cache, monkeypatch, repeated):
    write_export(tmp_path / "out", repeated)
    expected = outcome(cache, tmp_path / "out")
    lower_thresholds(monkeypatch)
    assert outcome(cache, tmp_path / "out") == expected
    metadata = cached(cache).metadata
    assert (metadata["ids_repeat"], metadata["constants"]["column/same"]) == (repeated, 7)


def test_opening_an_index_copies_no_column(tmp_path):
    corpus = write_export(tmp_path / "out")
    exported = al.from_shards(tmp_path / "out")
    assert exported.column("flag").dtype == bool
    assert exported.column("flag").tolist() == corpus.column("flag").tolist()
    batch = exported._view.batch
    for name in ("flag", "last_differs"):
        stored = np.frombuffer(batch[f"column/{name}"].buffers()[1], np.uint8)
        assert np.shares_memory(exported.schema.columns[name], stored)


def test_an_unusable_cache_folder_still_costs_only_a_warning(tmp_path, monkeypatch):
    manifest = write_manifest(tmp_path, "features")
    expected = al.open(manifest).ids.tolist()
    lower_thresholds(monkeypatch)
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(manifest / "below-a-file"))
    with pytest.warns(UserWarning, match="AGNOSTIC_LOADER_CACHE"):
        assert al.open(manifest).ids.tolist() == expected


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is full")
@pytest.mark.parametrize("name", ["m.csv", "out"])
def test_a_full_disk_is_named_and_is_no_fault_of_the_data(tmp_path, cache, monkeypatch, name):
    write_manifest(tmp_path, "features")
    write_export(tmp_path / "out")
    shutil.rmtree(cache)
    lower_thresholds(monkeypatch)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    with pytest.raises(al.LoaderError, match="No space left.*AGNOSTIC_LOADER_CACHE") as raised:
        al.open(tmp_path / name, on_error="drop")
    assert type(raised.value) is al.LoaderError


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux names a file afterwards")
def test_no_file_has_a_name_while_the_index_is_written(tmp_path, cache, monkeypatch):
    seen, new_file = [], pa.ipc.new_file

    def watched(*arguments):
        seen.extend(path.suffix for path in cache.rglob("*.*") if path.is_file())
        return new_file(*arguments)

    lower_thresholds(monkeypatch)
    monkeypatch.setattr(pa.ipc, "new_file", watched)
    al.open(write_manifest(tmp_path, "features"))
    assert set(seen) == {".lock"}


@pytest.mark.parametrize("lacking", ["O_TMPFILE", "link"])
def test_the_index_is_cached_where_a_file_cannot_be_named_afterwards(
    tmp_path, cache, monkeypatch, lacking
):
    def refuse(*_, **__):
        raise PermissionError

    if lacking == "link":
        monkeypatch.setattr(os, "link", refuse)
    else:
        monkeypatch.delattr(os, lacking, raising=False)
    al.open(write_manifest(tmp_path, "features"))
    assert len(cached(cache).batch) == COUNT
