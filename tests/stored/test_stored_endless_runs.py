"""The order and the states of endless runs. Never rewrite stored/endless-1.json."""

import json
import zlib

import pytest
from support import ROOT, corpus_of, in_shards, planned_ids

import agnostic_loader as al

PINNED = json.loads((ROOT / "tests/stored/endless-1.json").read_text(encoding="utf-8"))
RUNS = {
    "buckets": (al.Buckets(5, frames=400), {"weights": [2, 1]}),
    "marks for each bucket": (al.Buckets(12, frames=60_000), {"temperature": 2}),
    "given shapes": (al.Buckets(shapes={30: 9, 70: 4}), {"weights": [1, 1], "weigh": "seconds"}),
    "shards": (al.Buckets(3, frames=300), {"shard_window": 2}),
    "by length": (al.Batches(6, by_length=True), {}),
    "balanced": (al.Batches(6, balance="source"), {}),
    "groups": (al.Batches(6, group="speaker", per_group=2), {}),
    "packed": (al.Packed(2, frames=200, length_multiple=4), {}),
    "drawn lengths": (al.Buckets(4, seconds=1), {"seed": 5}),
}


def loader_of(name, removed=0):
    count = 12_000 if name == "marks for each bucket" else 90
    lengths, speakers = zip(*((5 + n * 37 % 61, f"s{n % 7}") for n in range(count)), strict=True)
    corpus = corpus_of(lengths, 1, speaker=speakers)
    if name == "drawn lengths":
        records = [{"audio": [0.0] * 50 * n, "sample_rate": 16000} for n in lengths]
        corpus = al.from_records(records).map(al.Speed(0.8, 1, 1.3))
    corpus = in_shards(corpus, [n // 6 for n in range(count)])
    sources = al.concat({"a": corpus[removed : count // 3], "b": corpus[count // 3 :]})
    policy, options = RUNS[name]
    return al.Loader(sources, policy, endless=True, on_change="continue", **options)


def outlines(loader, state=None):
    batches = planned_ids(loader, 30, state)[0]
    return [[ids[0], len(ids), zlib.crc32(" ".join(ids).encode())] for ids in batches]


@pytest.mark.parametrize("name", RUNS)
def test_the_order_a_resume_and_a_change(name):
    pinned = PINNED[name]
    assert bool(pinned["state"]["position"]["edges"]) == (name == "marks for each bucket")
    assert outlines(loader_of(name)) == pinned["start"]
    assert outlines(loader_of(name), pinned["state"])[:10] == pinned["start"][20:]
    assert outlines(loader_of(name, removed=4), pinned["state"]) == pinned["changed"]
    unchanged = al.Loader(loader_of(name).corpus, RUNS[name][0], endless=True, **RUNS[name][1])
    assert unchanged.iterate(None, pinned["state"]).step == 20
