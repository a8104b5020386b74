import numpy as np
import pytest
from pyarrow import parquet
from support import assert_same_batches, corpus_of, order, varied_corpus, write_wav

import agnostic_loader as al

POLICIES = [
    al.Buckets(4, frames=900),
    al.Batches(7),
    al.Batches(7, by_length=True),
    al.Packed(3, frames=400),
]


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.fixture
def corpus(folder):
    return al.export(varied_corpus(300), folder, shard_megabytes=0.1)


def rows_of(batch):
    return batch["index"][batch["valid"]]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("size", [1, 3, 99])
def test_every_record_comes_once_and_few_shards_are_in_use_at_a_time(corpus, folder, policy, size):
    loader = al.Loader(corpus, policy, shard_window=size)
    shard_of = parquet.read_table(folder / "index.parquet")["shard"].to_numpy()
    source, orders = varied_corpus(300), []
    for epoch in range(2):
        batches = list(loader.iterate(range(epoch, epoch + 1)))
        assert sorted(np.concatenate(list(map(rows_of, batches)))) == list(range(300))
        in_use = np.zeros((shard_of.max() + 1, len(batches)), bool)
        for shard, row in enumerate(in_use):
            steps = [n for n, batch in enumerate(batches) if shard in shard_of[rows_of(batch)]]
            row[steps[0] : steps[-1] + 1] = True
        assert in_use.sum(axis=0).max() <= size + isinstance(policy, al.Batches)
        orders.append(in_use.argmax(axis=1).tolist() if size < 99 else order(batches))
        for batch in batches:
            expected = sum(source[row]["features"].sum(dtype=float) for row in rows_of(batch))
            assert batch["features"].sum(dtype=float) == pytest.approx(expected)
            assert batch["weight"].sum() == pytest.approx(1)
        if isinstance(policy, al.Batches):
            assert [len(batch["index"]) for batch in batches] == [7] * 42 + [6]
        else:
            assert all(
                {n: (v.shape, v.dtype) for n, v in b.items()} in loader.shapes for b in batches
            )
    assert orders[0] != orders[1]
    assert loader.shapes == al.Loader(corpus, policy).shapes


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_a_state_resumes_on_another_world_size(corpus, policy):
    loader = al.Loader(corpus, policy, shard_window=2, seed=5)
    unbroken, batches = list(loader.iterate(2)), loader.shard(1, 4).iterate(2)
    for _ in range(11):
        next(batches)
    state = batches.get_state()
    other = al.Loader(corpus, policy, shard_window=2, seed=5, workers=0)
    assert_same_batches(other.iterate(2, state), unbroken[11:])
    ranks = zip(*(other.shard(rank, 3).iterate(2, state) for rank in range(3)), strict=True)
    for parts, whole in zip(ranks, unbroken[11:], strict=True):
        assert sorted(np.concatenate(list(map(rows_of, parts)))) == sorted(rows_of(whole))


def test_a_state_of_another_window_or_other_shards_is_refused(corpus, tmp_path):
    state = al.Loader(corpus, al.Batches(7), shard_window=2).iterate(1).get_state()
    with pytest.raises(al.StateError, match="shard_window=2"):
        al.Loader(corpus, al.Batches(7)).iterate(1, state)
    resharded = al.export(corpus, tmp_path, shard_megabytes=0.2)
    with pytest.raises(al.StateError, match="the shards"):
        al.Loader(resharded, al.Batches(7), shard_window=2).iterate(1, state)


def test_it_follows_records_through_views_and_mixtures(corpus):
    pieces = al.concat([corpus[::2].chunk(50), corpus[1::2].filter(min_frames=150).chunk(50)])
    loader = al.Loader(pieces, al.Batches(5), shard_window=2, weights=[1, 1], steps_per_epoch=200)
    rows = np.concatenate([rows_of(batch) for batch in loader])
    assert (pieces.column("source")[rows[: len(pieces)]] == 0).sum() == (len(pieces) + 1) // 2
    assert "window(s) of 2 shard(s)" in loader.describe()
    in_order = al.Loader(corpus, al.Batches(7), shard_window=2, shuffle=False)
    assert np.concatenate(list(map(rows_of, in_order))).tolist() == list(range(300))


def test_it_is_refused_where_it_means_nothing(corpus, tmp_path):
    for number in range(9):
        write_wav(tmp_path / f"{number}.wav", 500)
    for source, policy, cause in [
        (corpus_of([3, 4]), al.Batches(2), "not in memory"),
        (al.open(tmp_path), al.Batches(2), "9 records lie in 9 files"),
        (corpus, al.Batches(7, balance="speaker"), "balance="),
    ]:
        with pytest.raises(al.UsageError, match=cause):
            al.Loader(source, policy, shard_window=2)
