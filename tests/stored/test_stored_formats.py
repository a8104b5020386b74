"""What users keep from a release must work in every later one.

The files under stored/ pin plan version 1 and version 1 of each format. Never rewrite them: a
change that fails here needs a new version beside the old one.
"""

import json

import numpy as np
import pytest
import web
from support import ROOT, contents, corpus_of, in_shards, order

import agnostic_loader as al
from agnostic_loader.basics import randomness
from agnostic_loader.sources.containers import tar_index
from agnostic_loader.sources.containers.exports import read_parquet
from agnostic_loader.tables.options import Options

STORED = ROOT / "tests/stored"


def loaders():
    lengths = [5 + n * 37 % 41 for n in range(24)]
    parts = [
        corpus_of(some, tokens=[[1] * (n % 5) for n in some])
        for some in (lengths[:18], lengths[18:])
    ]
    corpus = al.concat(parts, prefixes=["a", "b"]).map(al.Stack(2))
    speakers = corpus.with_column("speaker", [f"s{n * n % 7}" for n in range(24)])
    both, scheduled = ("features", "tokens"), {"weight_schedule": {0: [1, 1], 1: [3, 1]}}
    # What split(0.5, seed=1) gave when it shuffled. Selecting those ids is how such a run goes on.
    half = "au0 au1 au2 au3 au6 au8 au14 au15 bu0 bu2 bu4 bu5".split()
    return {
        "buckets": al.Loader(corpus, al.Buckets(3, seconds=1.6), seed=7),
        "batches": al.Loader(corpus, al.Batches(5)),
        "by_length": al.Loader(corpus, al.Batches(5, by_length=True)),
        "balanced": al.Loader(corpus, al.Batches(4, balance="source")),
        "packed": al.Loader(corpus, al.Packed(2, frames=40)),
        "mixed": al.Loader(corpus, al.Buckets(2, frames=90), temperature=3),
        "corners": al.Loader(corpus, al.Buckets(4, by=both, frames=70)),
        "cells": al.Loader(corpus, al.Buckets(4, by=both, cells=200, max_rows=6), shortest_first=1),
        "hours": al.Loader(corpus, al.Batches(5), weigh="seconds", **scheduled),
        "groups": al.Loader(speakers, al.Batches(4, group="speaker", per_group=2)),
        "long": al.Loader(corpus.select(half), al.Batches(5), steps_per_epoch=4),
    }


def draws():
    ramp = al.from_records(
        [{"id": f"r{n}", "features": np.arange(1, 301).reshape(50, 6)} for n in range(3)]
    )
    masked = al.Loader(ramp.map(al.Crop(20), al.SpecAugment()), al.Batches(3), seed=2).batch(0, 1)
    clips = al.from_records([{"audio": np.zeros(99), "sample_rate": 8000}] * 9)
    return [
        masked["features"].sum(axis=(1, 2)).tolist(),
        [len(r["audio"]) for r in clips.map(al.Speed(0.9, 1, 1.1))],
    ]


def exported_records():
    """What stored/export-1 and export-2 were written from, with float16 features, in two shards."""
    return [
        {
            "id": f"é{n}",
            "audio": np.arange(-80 * n, 160) / 1024 + (n == 2) / 3,
            "sample_rate": 8000,
            "features": np.arange(2 * n + 4).reshape(-1, 2) / 4,
            "tokens": np.arange(n),
            "ivector": np.array([n, 0.5]),
            "label": n % 2,
            "text": f"text {n}",
        }
        for n in range(8)
    ]


def read(name):
    return json.loads((STORED / name).read_text(encoding="utf-8"))


def test_the_hash_is_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    one_by_one = randomness.Draws(0)
    assert randomness.words(0, 3).tolist() == [one_by_one.word() for _ in range(3)] == published


@pytest.mark.parametrize("name", loaders())
def test_plan_version_1_and_its_states(name):
    loader, pinned = loaders()[name], read("plan-1.json")[name]
    assert order(loader.iterate(2)) == pinned["order"]
    assert order(loader.iterate(2, pinned["state"])) == pinned["order"][2:]


def test_the_random_choices_of_plan_version_1():
    assert draws() == read("plan-1.json")["draws"]


def test_vocabulary_and_statistics_of_version_1():
    vocabulary = al.Vocabulary.load(STORED / "vocabulary-1.json")
    assert vocabulary.encode("я z").tolist() == [2, 1, 3]
    stats = al.Stats.load(STORED / "statistics-1.json")
    assert (stats.mean.tolist(), stats.std.tolist()) == ([2, 20], [1, 10])


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_and_a_state_of_its_shuffle_by_shard(version):
    corpus = al.from_shards(STORED / f"export-{version}")
    for found, expected in zip(corpus, exported_records(), strict=True):
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_array_equal(
                found[name], np.float32(value) if name == "audio" else value
            )
    loader, pinned = (
        al.Loader(corpus, al.Buckets(2, frames=20), shard_window=1),
        read("export-1.json"),
    )
    assert order(loader.iterate(2)) == pinned["order"]
    assert order(loader.iterate(2, pinned["state"])) == pinned["order"][2:]


def loaders_in_lanes():
    lengths = [5 + n * 37 % 41 for n in range(120)]
    corpus = al.concat([corpus_of(lengths[:100]), corpus_of(lengths[100:])], prefixes=["a", "b"])
    corpus = in_shards(corpus, [n * 13 // 120 for n in range(120)])
    policies = {
        "buckets": (al.Buckets(3, frames=300), {"seed": 7}),
        "batches": (al.Batches(12), {"shard_window": 2}),
        "by_length": (al.Batches(12, by_length=True), {"shortest_first": 1}),
        "full": (al.Batches(12, drop_remainder=True), {"steps_per_epoch": 12}),
        "packed": (al.Packed(4, frames=90), {}),
        "mixed": (al.Buckets(2, frames=300), {"weights": [1, 1]}),
    }
    return {
        name: al.Loader(corpus, policy, **{"shard_window": 1, "lanes": 2} | options)
        for name, (policy, options) in policies.items()
    }


@pytest.mark.filterwarnings("ignore:.*do not divide evenly")
def test_plan_version_1_in_lanes():
    loaders = loaders_in_lanes()
    for name, pinned in read("lanes-1.json").items():
        assert order(loaders[name].iterate(2)) == pinned["order"]
        assert order(loaders[name].iterate(2, pinned["state"])) == pinned["order"][2:]
    assert loaders.keys() == read("lanes-1.json").keys()


def test_a_tars_saved_index_of_version_1():
    pytest.importorskip("aiohttp")
    with web.Site() as site:  # Its ETags are hashes of the content, and so are as they were.
        site.files = {f"/{name}": data for name, data in contents(STORED / "tar-index-1").items()}
        corpus = al.from_tar(f"{site.url}/a.tar")
        assert not site.downloads("/a.tar")
        for found, expected in zip(corpus, exported_records()[:2], strict=True):
            assert (found["id"], found["text"]) == (expected["id"], expected["text"])
            np.testing.assert_array_equal(found["audio"], expected["audio"])
            np.testing.assert_array_equal(found["features"], expected["features"])


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    (tmp_path / "v").write_text(json.dumps(read("vocabulary-1.json") | {"version": 2}))
    with pytest.raises(al.DataError, match=r"version 2.*Upgrade"):
        al.Vocabulary.load(tmp_path / "v")
    with pytest.raises(al.DataError, match="not a saved statistics file"):
        al.Stats.load(STORED / "vocabulary-1.json")


def test_a_tars_saved_index_of_version_1_gets_the_types_that_it_lacks(monkeypatch):
    tar = STORED / "tar-index-1-columns/a.tar"
    _, about = read_parquet(f"{tar}.al-index")
    monkeypatch.setattr(tar_index, "signature", lambda _: about["tar"])  # A checkout has new dates.
    columns = tar_index.saved_index(str(tar), Options()).schema.columns
    assert columns["is_gold"].tolist() == [True, False] and columns["is_checked"] == [None, False]
    np.testing.assert_equal(columns["snr"], [9.5, np.nan])
    assert columns["text"] == ["true", "false"]


def saved_records():
    """What `saved-1/` holds: chunks of a FLAC file and of a tar's member, and an ark's rows."""
    samples = np.arange(-3000, 3000, dtype="f4") / 2**15
    return [samples[3000:], -samples[:3000], -samples[3000:]], samples[:40].reshape(10, 4)


def test_a_saved_corpus_and_a_folder_of_columns_of_version_1():
    folder, (audio, features) = STORED / "saved-1", saved_records()
    corpus = al.open(folder / "audio.parquet").with_columns(folder / "scores")
    np.testing.assert_equal([record["audio"] for record in corpus], audio)
    assert corpus.ids == ["a-1", "t-b-0", "t-b-1"] and corpus.column("source") == ["x", "y", "y"]
    assert corpus.column("score").tolist() == [0.5, 1.5, 2.5]
    state = json.loads((folder / "state.json").read_text())
    loader = al.Loader(corpus, al.Batches(1))
    assert order(loader.iterate(1, state)) == order(loader)[1:]
    np.testing.assert_array_equal(al.open(folder / "features.parquet")[0]["features"], features)
