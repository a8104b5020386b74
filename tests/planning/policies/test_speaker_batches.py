import collections
import itertools

import numpy as np
import pytest
from support import corpus_of, jax, order, to_jax

import agnostic_loader as al

pytestmark = pytest.mark.filterwarnings("ignore:Batches of")


def speakers(counts):
    names = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    return corpus_of(1 + np.arange(len(names)) % 9, speaker=[f"s{n}" for n in names])


def sets_of(corpus, rows, size):
    names = [corpus.column("speaker")[row] for row in rows if row >= 0]
    assert all(len(set(names[n : n + size])) == 1 for n in range(0, len(names), size))
    return names[::size]


def most_batches(counts, per_batch, size):
    """Taking from the speakers with most left is known to be optimal."""
    left, batches = sorted(count // size for count in counts), 0
    while left[-per_batch]:
        left, batches = sorted(left[:-per_batch] + [n - 1 for n in left[-per_batch:]]), batches + 1
    return batches


@pytest.mark.parametrize("seed", range(30))
def test_batches_are_of_different_speakers_as_many_as_can_be_and_whole_on_each_rank(seed):
    rng = np.random.default_rng(seed)
    size, per_batch, world = (int(n) for n in rng.integers(1, 5, 3))
    counts = [*rng.geometric(0.1, rng.integers(9)), *size + rng.integers(0, 40, per_batch)]
    corpus, policy = speakers(counts), al.Batches(size * per_batch, group="speaker", per_group=size)
    loader = al.Loader(corpus, policy, seed=seed, shuffle=seed % 5 > 0, workers=0)
    batches = order(loader.iterate(range(1, 2)))
    assert len(batches) == most_batches(counts, per_batch, size)
    used = [row for rows in batches for row in rows]
    assert (
        len(set(used)) == len(used) == len(corpus) - loader.describe().figures["records_left_out"]
    )
    shards = [order(loader.shard(n, world).iterate(range(1, 2))) for n in range(world)]
    for rows, *parts in zip(batches, *shards, strict=True):
        assert len(set(sets_of(corpus, rows, size))) == per_batch
        on_ranks = [name for part in parts for name in sets_of(corpus, part, size)]
        assert sorted(on_ranks) == sorted(sets_of(corpus, rows, size))
        assert len(set(map(len, parts))) == 1
        assert sorted(row for part in parts for row in part if row >= 0) == sorted(rows)


def test_speakers_meet_many_others_and_every_record_gets_its_turn():
    corpus = speakers([21] * 40)
    loader = al.Loader(corpus, al.Batches(8, group="speaker", per_group=2), workers=0)
    met = collections.defaultdict(set)
    for rows in order(loader.iterate(1)):
        for one, other in itertools.permutations(sets_of(corpus, rows, 2), 2):
            met[one].add(other)
    assert np.mean(list(map(len, met.values()))) > 15
    assert len({row for rows in order(loader.iterate(5)) for row in rows}) == len(corpus)
    assert "40 left out of this epoch by group" in loader.describe()


def test_weights_never_pair_a_record_with_itself_and_are_not_undone_in_silence():
    policy = al.Batches(8, group="speaker", per_group=2)

    def mixed(counts, **options):
        other = speakers(counts)
        other = other.with_column("speaker", [f"b{name}" for name in other.column("speaker")])
        corpus = al.concat([speakers([10] * 16), other], prefixes=["a", "b"])
        return al.Loader(corpus, policy, **options)

    pairs = np.concatenate(order(mixed([4] * 8 + [1], weights=[1, 1]).iterate(3))).reshape(-1, 2)
    assert (pairs[:, 0] != pairs[:, 1]).all() and (pairs >= 160).mean() > 0.4
    with pytest.warns(UserWarning, match="source 0 gets 7.% .* asks for 25%"):
        mixed([40], weights=[1, 3])
    with pytest.raises(al.UsageError, match="From epoch 2 on, too few records"):
        mixed([40], weight_schedule={2: [0, 1]})


def test_an_idle_rank_stands_in_with_a_whole_group():
    loader = al.Loader(
        speakers([4] * 8), al.Batches(8, group="speaker", per_group=2), filler="drop"
    )
    batch = loader.shard(4, 5).batch(0)
    assert batch["valid"].tolist() == [False, False] and batch["features_lengths"].all()


def test_no_device_gets_part_of_a_speaker():
    corpus = speakers([9] * 7)
    rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
    loader = al.Loader(corpus, al.Batches(18, group="speaker", per_group=3))
    for batch in to_jax(loader, rows, epochs=2):
        parts = [shard.data.tolist() for shard in batch["index"].addressable_shards]
        assert [len(sets_of(corpus, part, 3)) for part in parts] == [2, 2, 2, 0]


def test_with_weights_and_windows_and_in_a_state(tmp_path):
    al.export(
        al.concat([speakers([30] * 8), speakers([9] * 5)], prefixes=["a", "b"]),
        tmp_path,
        shard_megabytes=0.004,
    )
    corpus, policy = al.open(tmp_path), al.Batches(6, group="speaker", per_group=2)
    loader = al.Loader(corpus, policy, weights=[1, 1], shard_window=2, shortest_first=1)
    batches = order(loader.iterate(2))
    assert len(batches) > 60 and all(len(set(sets_of(corpus, rows, 2))) == 3 for rows in batches)
    state = al.Loader(corpus, policy).iterate(1).get_state()
    others = corpus.with_column("speaker", list(corpus.column("speaker"))[::-1])
    with pytest.raises(al.StateError, match="grouped"):
        al.Loader(others, policy).iterate(1, state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 8, "group": "speaker"}, "both group= and per_group="),
        ({"size": 8, "group": "speaker", "per_group": 3}, "multiple of per_group=3"),
        ({"size": 8, "group": "speaker", "per_group": 2}, "needs 4 values .* only 3 of the 4"),
        ({"size": 4, "group": "speaker", "per_group": 2, "by_length": True}, "no by_length"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(al.UsageError, match=message):
        al.Loader(speakers([5, 2, 1, 9]), al.Batches(**options))
