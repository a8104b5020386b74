"""Lanes, over seeded random shards, policies and world sizes."""

import collections
import functools
import json
import pickle
from itertools import islice

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, in_shards, order, to_jax, to_torch

import agnostic_loader as al
from agnostic_loader.planning.lanes import rounds
from agnostic_loader.schema import long_columns

pytestmark = pytest.mark.filterwarnings("ignore:Batches of", "ignore:.*divide")


def rows_of(batch):
    return batch["index"][batch["valid"]].tolist()


class Case:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.lanes, self.window = int(rng.choice([1, 2, 4, 6])), int(rng.integers(1, 3))
        sizes = rng.integers(1, [12, 40][seed % 2], self.lanes + rng.integers(0, 20)) + 2
        self.shard_of = np.repeat(np.arange(len(sizes)), sizes)
        if seed % 5 == 0:
            rng.shuffle(self.shard_of)
        lengths = np.clip(rng.lognormal(2.5, rng.uniform(0, 1.2), sizes.sum()).astype(int), 1, 90)
        records = [
            {"features": rng.normal(size=(n, 3)), "tokens": rng.integers(1, 9, rng.integers(0, 12))}
            for n in lengths
        ]
        self.corpus = in_shards(al.from_records(records), self.shard_of).map(al.Crop(50))
        self.budget, rows = self.lanes * int(rng.integers(130, 300)), int(rng.integers(1, 4))
        self.policy = [
            al.Buckets(int(rng.integers(1, 7)), frames=self.budget),
            al.Buckets(3, frames=self.budget, row_multiple=2, length_multiple=8),
            al.Buckets(6, by=("features", "tokens"), frames=self.budget),
            al.Batches(self.lanes * rows),
            al.Batches(self.lanes * rows, by_length=True),
            al.Packed(self.lanes * rows, frames=self.budget // self.lanes // rows + 20),
            al.Packed(self.lanes, frames=60),
        ][seed % 7]
        self.options = {"seed": seed, "shuffle": bool(rng.integers(5))}
        self.options |= {"shard_window": self.window, "lanes": self.lanes}
        if not isinstance(self.policy, al.Packed):
            self.options["shortest_first"] = int(rng.integers(2))
        self.whole = list(self.loader(workers=0).iterate(2))
        steps = self.loader().steps()
        self.epochs = self.whole[:steps], self.whole[steps:]
        self.world_size = int(rng.choice([2, 3, 5, 8]))
        self.stop = int(rng.integers(len(self.whole)))

    def loader(self, **options):
        return al.Loader(self.corpus, self.policy, **self.options, **options)


case_of = functools.cache(Case)


@pytest.fixture(params=range(42))
def case(request, monkeypatch):
    if request.param % 3 == 0:
        monkeypatch.setattr(rounds, "_ROUNDS_OF_A_STRETCH", 3)
        monkeypatch.setattr(long_columns, "ROWS", 16)
    return case_of(request.param)


def test_every_record_comes_once_with_its_own_values(case):
    lengths = case.corpus.lengths()
    for batches in case.epochs:
        assert sorted(row for b in batches for row in rows_of(b)) == list(range(len(lengths)))
        for batch in batches:
            assert batch["weight"].sum() == pytest.approx(1)
            assert batch["features_lengths"][batch["valid"]].tolist() == list(
                lengths[rows_of(batch)]
            )
            assert np.count_nonzero(batch["features"][..., 0]) == batch["features_lengths"].sum()


def test_shapes_are_known_in_advance_and_within_the_budget(case):
    shapes = case.loader().shapes
    for batch in case.whole:
        rows, length, _ = batch["features"].shape
        assert rows % case.lanes == 0
        if isinstance(case.policy, al.Batches):
            assert (rows, length) == (case.policy.size, batch["features_lengths"].max())
            assert [each["features"][0][0] for each in shapes] == [rows]
        else:
            assert {name: (v.shape, v.dtype) for name, v in batch.items()} in shapes
            assert isinstance(case.policy, al.Packed) or rows * length <= case.budget


def test_each_shard_goes_to_one_lane_and_so_to_one_rank(case):
    for batches in case.epochs:
        lanes_of = collections.defaultdict(set)
        for batch in batches:
            for lane, part in enumerate(np.split(batch["index"], case.lanes)):
                for shard in case.shard_of[part[part >= 0]]:
                    lanes_of[shard].add(lane)
        assert set(map(len, lanes_of.values())) == {1}
    world_size = max(1, case.lanes // 2)
    read = [
        {case.shard_of[row] for b in case.loader().shard(rank, world_size) for row in rows_of(b)}
        for rank in range(world_size)
    ]
    assert sum(map(len, read)) == case.shard_of.max() + 1


def test_any_world_size_gives_the_same_global_batches(case):
    world_size = case.world_size
    shards = [case.loader(workers=0).shard(rank, world_size) for rank in range(world_size)]
    for whole, *parts in zip(case.whole, *(shard.iterate(2) for shard in shards), strict=True):
        assert len({str([values.shape for values in part.values()]) for part in parts}) == 1
        joined, rows = (
            {n: np.concatenate([p[n] for p in parts]) for n in whole},
            len(whole["index"]),
        )
        assert_same_batches([{name: values[:rows] for name, values in joined.items()}], [whole])
        assert not joined["valid"][rows:].any()


def test_workers_adapters_and_pickling_change_no_value(case):
    assert_same_batches(pickle.loads(pickle.dumps(case.loader(workers=3))).iterate(2), case.whole)
    assert_same_batches(to_jax(case.loader(), epochs=2), case.whole)
    tensors = to_torch(case.loader())
    assert_same_batches([*tensors, *tensors], case.whole)


def test_a_run_that_is_saved_on_four_ranks_goes_on_with_two_and_with_three(case):
    stop = case.stop
    with case.loader().shard(3, 4).iterate(2) as batches:
        collections.deque(islice(batches, stop), 0)
        state = json.loads(json.dumps(batches.get_state()))
    for world_size in (2, 3):
        ranks = [case.loader().shard(n, world_size).iterate(2, state) for n in range(world_size)]
        found = [
            [row for part in parts for row in rows_of(part)] for parts in zip(*ranks, strict=True)
        ]
        assert found == list(map(rows_of, case.whole[stop:]))


def test_a_warmup_and_a_description_agree_with_the_batches(case):
    loader = case.loader()
    found = [{name: (v.shape, v.dtype) for name, v in batch.items()} for batch in loader.warmup()]
    assert len(found) == len(loader.shapes)
    assert isinstance(case.policy, al.Batches) or all(each in found for each in loader.shapes)
    figures, batches = loader.describe().figures, case.epochs[0]
    room = sum(batch["features"][..., 0].size for batch in batches)
    assert figures["padding"] == pytest.approx(1 - case.corpus.lengths().sum() / room)
    assert (figures["steps"], figures["records_left_out"]) == (len(batches), 0)


def test_dropped_filler_leaves_the_same_records(case):
    ranks = [case.loader(filler="drop").shard(rank, 2) for rank in range(2)]
    for whole, *parts in zip(case.epochs[0], *ranks, strict=True):
        assert [row for part in parts for row in rows_of(part)] == rows_of(whole)
        assert all(len(part["index"]) for part in parts)


def even(shards, size=20, seed=0):
    lengths = np.random.default_rng(seed).integers(5, 100, shards * size)
    return in_shards(corpus_of(lengths, width=1), np.arange(shards * size) // size)


POLICIES = [al.Buckets(4, frames=1600), al.Batches(12), al.Packed(4, frames=300)]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("window", [1, 2])
def test_a_lane_has_few_shards_in_use_and_epochs_differ(policy, window):
    loader, company = al.Loader(even(97), policy, shard_window=window, lanes=4), []
    for epoch in range(2):
        batches = list(loader.iterate(range(epoch, epoch + 1)))
        in_use = np.zeros((97, len(batches)), bool)
        for step, batch in enumerate(batches):
            in_use[np.array(rows_of(batch)) // 20, step] = True
        in_use = in_use.cumsum(axis=1).astype(bool) & in_use[:, ::-1].cumsum(axis=1)[
            :, ::-1
        ].astype(bool)
        assert in_use.sum(axis=0).max() <= 4 * 4 * window
        company.append({frozenset(rows_of(batch)) for batch in batches})
    assert not company[0] & company[1]


def test_rows_are_packed_afresh_in_each_epoch():
    loader = al.Loader(even(8, 300), al.Packed(4, frames=300), shard_window=1, lanes=4)
    first, second = (
        {frozenset(row) for b in loader.iterate(range(n, n + 1)) for row in b["index"].tolist()}
        for n in range(2)
    )
    assert len(first & second) < len(first) / 3


def test_only_full_batches_are_left_by_drop_remainder():
    loader = al.Loader(even(9), al.Batches(12, drop_remainder=True), shard_window=1, lanes=4)
    batches = list(loader)
    assert len(batches) == 40 // 3 and all(batch["valid"].all() for batch in batches)
    assert len({row for batch in batches for row in rows_of(batch)}) == 12 * 13
    assert loader.describe().figures["records_left_out"] == 180 - 12 * 13


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("are_shards_mixed", [False, True])
def test_weights_hold_and_each_source_goes_on_where_it_stopped(policy, are_shards_mixed):
    corpus = al.concat([even(38), even(2, seed=1)], prefixes=["a", "b"])
    if are_shards_mixed:
        corpus = in_shards(corpus, np.arange(800) % 40)
    loader = al.Loader(corpus, policy, weights=[1, 1], shard_window=1, lanes=4)
    epochs = [
        [row for b in loader.iterate(range(n, n + 1)) for row in rows_of(b)] for n in range(2)
    ]
    for rows in epochs:
        assert np.bincount(rows, minlength=800)[760:].tolist() == [10] * 40
        assert len(rows) == 800
    assert np.bincount(epochs[0] + epochs[1])[:760].min() == 1
    if not are_shards_mixed:  # Half of the large source is in half of its shards, not in all.
        assert len({row // 20 for row in epochs[0] if row < 760}) == 20
        assert loader.describe().figures["padding"] < 0.55


def test_each_copy_of_a_record_has_its_own_draws():
    ramps = al.from_records([{"features": np.arange(10_000.0)[:, None]}] * 24)
    halves = [in_shards(ramps, np.arange(24) // 4), in_shards(ramps.select([0, 1, 2]), [0] * 3)]
    corpus = al.concat(halves, prefixes=["a", "b"]).map(al.Crop(1))
    options = {"weights": [1, 2], "steps_per_epoch": 20, "shard_window": 1, "lanes": 2}
    batches = list(al.Loader(corpus, al.Batches(4), **options))
    drawn = [(r, x) for b in batches for r, x in zip(b["index"], b["features"].flat, strict=True)]
    drawn = [pair for pair in drawn if pair[0] >= 0]
    assert len(batches) == 20 and len(set(drawn)) == len(drawn) > 60


def test_steps_per_epoch_cuts_a_pass_short():
    options = {"shard_window": 1, "lanes": 4}
    whole = order(al.Loader(even(16), al.Batches(8), **options))
    assert order(al.Loader(even(16), al.Batches(8), steps_per_epoch=13, **options)) == whole[:13]


def test_a_state_belongs_to_its_lanes():
    state = al.Loader(even(8), al.Batches(8), shard_window=1, lanes=4).iterate(1).get_state()
    with pytest.raises(al.StateError, match="lanes=4.*lanes=2"):
        al.Loader(even(8), al.Batches(8), shard_window=1, lanes=2).iterate(1, state)


@pytest.mark.filterwarnings("error")
def test_extra_traffic_and_uneven_lanes_give_warnings():
    loader = al.Loader(even(8), al.Batches(24), shard_window=1, lanes=4)
    for world_size in (1, 2, 4):
        loader.shard(0, world_size)
    for world_size in (3, 8):
        with pytest.warns(UserWarning, match=f"lanes=4 does not divide among {world_size} ranks"):
            loader.shard(0, world_size)
    with pytest.warns(UserWarning, match="5 shards do not divide evenly.*38% of the rows"):
        al.Loader(even(5), al.Batches(24), shard_window=1, lanes=4)


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        (al.Batches(8), {"shard_window": None}, "lanes= needs shard_window="),
        (al.Batches(8), {"lanes": 0}, "lanes must be"),
        (al.Batches(9), {"lanes": 9}, "needs a shard for each lane.*lie in 8"),
        (al.Batches(6), {}, "size=6 must be a multiple of lanes=4"),
        (al.Packed(6, frames=200), {}, "rows=6 must be a multiple of lanes=4"),
        (al.Buckets(2, max_rows=3), {}, "max_rows=3 is too few for lanes=4"),
        (al.Buckets(2, frames=300), {}, "times lanes=4, exceeds the budget"),
        (al.Batches(8, group="id", per_group=1), {}, "cannot be combined with group="),
        (al.Batches(200, drop_remainder=True), {}, "leaves no batch"),
        (al.Batches(150, drop_remainder=True), {"lanes": 3}, "leaves no batch"),
    ],
)
def test_what_cannot_work_is_refused(policy, options, cause):
    with pytest.raises(al.LoaderError, match=cause):
        al.Loader(even(8), policy, **{"shard_window": 1, "lanes": 4} | options)


def test_carried_records_keep_the_padding_of_small_windows_low(data):
    seconds = np.loadtxt(data / "lengths/librispeech_train-clean-100.txt")
    frames = np.round(100 * np.random.default_rng(0).choice(seconds, 2 * len(seconds))).astype(int)
    shard_of = (frames.cumsum() - frames) // int(2.2 * 360_000)
    corpus = al.from_records([{"features": np.empty((n, 0))} for n in frames[shard_of < 88]])
    corpus = in_shards(corpus, shard_of[shard_of < 88])
    alone = al.Loader(corpus, al.Buckets(8, seconds=600), shard_window=1)
    in_lanes = al.Loader(corpus, al.Buckets(8, seconds=2400), shard_window=1, lanes=8)
    assert in_lanes.describe().figures["padding"] < 0.08 < alone.describe().figures["padding"]
