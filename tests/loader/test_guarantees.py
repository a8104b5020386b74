"""Guarantees 1 to 7, over seeded random lengths, policies, world sizes and stopping points."""

import collections
import json
from itertools import islice

import numpy as np
import pytest
from support import (
    assert_same_batches,
    corpus_of,
    noise,
    run_python,
    to_jax,
    to_torch,
    write_ark,
    write_wav,
)

import agnostic_loader as al

pytestmark = pytest.mark.filterwarnings("ignore:Batches of")


class Case:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        count = int(rng.choice([1, 3, 17, 60, 101]))
        lengths = np.clip(rng.lognormal(2.5, rng.uniform(0, 1.2), count).astype(int), 1, 90)
        records = [
            {
                "features": rng.normal(size=(n, 6)),
                "tokens": rng.integers(1, 9, rng.integers(0, 12)),
                "label": n,
            }
            for n in lengths
        ]
        self.corpus = al.from_records(records).map(al.Crop(50), al.SpecAugment())
        self.budget = int(rng.integers(128, 600))
        self.policy = [
            al.Buckets(int(rng.integers(1, 7)), frames=self.budget),
            al.Buckets(3, frames=self.budget, row_multiple=2, length_multiple=8),
            al.Batches(int(rng.integers(1, 9)), by_length=bool(rng.integers(2))),
            al.Packed(2, frames=self.budget // 2),
        ][seed % 4]
        self.options = {"seed": int(rng.integers(99)), "shuffle": bool(rng.integers(5))}
        if seed >= 48:
            by = [("features", "tokens"), ("features", "features"), ("features", "tokens") * 2]
            budgets = {
                "cells": int(rng.integers(4, 9)) * 550 ** (1 + (seed % 3 > 0)),
                "max_rows": 7,
            }
            self.policy = al.Buckets(
                int(rng.integers(1, 9)),
                by=by[seed % 3],
                frames=self.budget,
                row_multiple=int(rng.integers(1, 3)),
                **{name: value for name, value in budgets.items() if rng.integers(2)},
            )
            self.options["shortest_first"] = int(rng.integers(3))
        self.whole = list(self.loader(workers=0).iterate(2))
        self.world_size, self.stop = int(rng.choice([2, 3, 8])), int(rng.integers(len(self.whole)))

    def loader(self, **options):
        return al.Loader(self.corpus, self.policy, **self.options, **options)


@pytest.fixture(scope="module", params=range(72))
def case(request):
    return Case(request.param)


def test_workers_and_adapters_change_no_value(case):
    assert_same_batches(case.loader(workers=3).iterate(2), case.whole)
    assert_same_batches(to_jax(case.loader(), epochs=2), case.whole)
    tensors = to_torch(case.loader())
    assert_same_batches([*tensors, *tensors], case.whole)


def test_every_record_comes_once_an_epoch(case):
    steps = case.loader().steps()
    for batches in (case.whole[:steps], case.whole[steps:]):
        rows = np.concatenate([batch["index"][batch["valid"]] for batch in batches])
        assert sorted(rows) == list(range(len(case.corpus)))
        for batch in batches:
            assert batch["weight"].sum() == pytest.approx(1)
            assert not batch["features_lengths"][~batch["valid"]].any()
            assert (batch["index"][~batch["valid"]] == -1).all()


def test_shapes_are_known_in_advance_and_within_the_budget(case):
    loader = case.loader()
    for batch in case.whole:
        rows, length, _ = batch["features"].shape
        if isinstance(case.policy, al.Batches):
            assert rows in [shapes["features"][0][0] for shapes in loader.shapes]
            assert length == batch["features_lengths"].max()
        else:
            assert {name: (v.shape, v.dtype) for name, v in batch.items()} in loader.shapes
            assert rows * length <= case.budget
            assert len(loader.shapes) <= getattr(case.policy, "count", 1)
            if isinstance(by := case.policy.by, tuple):
                cells = rows * np.prod([batch[name].shape[1] for name in by])
                assert cells <= (case.policy.cells or cells) and rows <= (
                    case.policy.max_rows or rows
                )


def test_a_warmup_has_each_shape_once_with_real_records(case):
    shard = case.loader().shard(1, 2)
    batches, listed = list(shard.warmup()), shard.shapes
    assert len(batches) == len(listed)
    if not isinstance(case.policy, al.Batches):
        found = [{name: (v.shape, v.dtype) for name, v in batch.items()} for batch in batches]
        assert all(shapes in found for shapes in listed)
    known = {batch["features"].tobytes() for batch in shard.iterate(1)}
    assert all(batch["features"].tobytes() in known for batch in batches)


def test_ranks_stay_in_step_and_share_the_unsharded_batch(case):
    world_size = case.world_size
    shards = [case.loader(workers=0).shard(rank, world_size) for rank in range(world_size)]
    for whole, *parts in zip(case.whole, *(shard.iterate(2) for shard in shards), strict=True):
        assert len({str([values.shape for values in part.values()]) for part in parts}) == 1
        for rank, part in enumerate(parts):
            expected = {name: values[rank::world_size] for name, values in whole.items()}
            rows = len(expected["index"])
            assert_same_batches(
                [{name: values[:rows] for name, values in part.items()}], [expected]
            )
            assert not part["valid"][rows:].any()
            assert not part["features"][rows:].any()


def test_any_stop_resumes_on_any_other_layout(case):
    stop, states = case.stop, []
    for rank in range(4):
        with case.loader(workers=2).shard(rank, 4).iterate(2) as batches:
            collections.deque(islice(batches, stop), 0)
            states.append(json.dumps(batches.get_state()))
    assert len(set(states)) == 1
    for world_size, workers in [(2, 0), (3, 1)]:
        shard = case.loader(workers=workers).shard(1, world_size)
        assert_same_batches(
            shard.iterate(2, json.loads(states[0])), islice(shard.iterate(2), stop, None)
        )
    assert_same_batches(case.loader().iterate(2, json.loads(states[0])), case.whole[stop:])


@pytest.mark.parametrize(("count", "world_size"), [(101, 2), (101, 3), (101, 8), (3, 8)])
def test_a_metric_is_the_same_at_any_world_size(count, world_size):
    lengths = np.random.default_rng(0).geometric(0.05, count)
    loader = al.Loader(corpus_of(lengths, width=1), al.Buckets(4, frames=300))
    total = sum(
        batch["features"].sum()
        for rank in range(world_size)
        for batch in loader.shard(rank, world_size)
    )
    assert total == lengths @ np.arange(1, count + 1)


@pytest.mark.filterwarnings("error")
def test_much_filler_gives_a_warning():
    with pytest.warns(UserWarning, match=r"62% of the rows will be filler.*row_multiple=8"):
        al.Loader(corpus_of([1] * 3), al.Buckets(1, frames=9)).shard(0, 8)


def test_the_budget_holds_when_one_record_is_long():
    for batch in al.Loader(corpus_of([90, 8, 8, 8]), al.Buckets(2, frames=120)).iterate(3):
        assert batch["features"][..., 0].size <= 120


def test_the_parts_of_a_split_never_meet():
    parts = [al.Loader(part, al.Batches(7)) for part in corpus_of([5] * 100).split(0.2)]
    rest, part = ({id_ for b in loader.iterate(5) for id_ in loader.ids(b)} for loader in parts)
    assert (len(rest), len(part), rest & part) == (80, 20, set())


@pytest.mark.parametrize(
    "policy", [al.Buckets(4, frames=600), al.Batches(8), al.Packed(1, frames=600)]
)
def test_epochs_and_seeds_give_other_company(policy):
    corpus = corpus_of(np.random.default_rng(0).integers(5, 100, 200))

    def company(seed, epoch):
        batches = al.Loader(corpus, policy, seed=seed).iterate(range(epoch, epoch + 1))
        return {frozenset(batch["index"].ravel().tolist()) for batch in batches}

    assert not company(0, 0) & company(0, 1)
    assert not company(1, 0) & company(0, 1)


def test_draws_differ_by_record_and_epoch_and_not_by_layout():
    clips = al.from_records([{"audio": noise(400), "sample_rate": 8000}] * 64)
    noisy = clips.map(al.AddNoise([{"audio": noise(9000, 1), "sample_rate": 8000}]))

    def draws(world_size, workers, size):
        loader = al.Loader(noisy, al.Batches(size), workers=workers)
        return {
            (epoch, row): audio.tobytes()
            for epoch in (0, 1)
            for rank in range(world_size)
            for batch in loader.shard(rank, world_size).iterate(range(epoch, epoch + 1))
            for row, audio in zip(batch["index"].tolist(), batch["audio"], strict=True)
        }

    spread = draws(2, 4, 8)
    assert len(set(spread.values())) == 128
    assert spread == draws(1, 0, 5)
    assert spread[0, 9] == noisy.select([9])[0]["audio"].tobytes()


def test_a_state_survives_a_move_but_not_a_deleted_row(tmp_path):
    for number in range(6):
        write_wav(tmp_path / f"old/{number}.wav", 800 + number)
    manifest = tmp_path / "old/m.csv"
    manifest.write_text("path\n" + "".join(f"{number}.wav\n" for number in range(6)))
    with al.Loader(al.open(manifest), al.Batches(2)).iterate(1) as batches:
        next(batches)
        state, rest = batches.get_state(), list(batches)
    manifest = manifest.parent.rename(tmp_path / "new") / "m.csv"
    assert_same_batches(al.Loader(al.open(manifest), al.Batches(2)).iterate(1, state), rest)
    manifest.write_text(manifest.read_text().replace("3.wav\n", ""))
    with pytest.raises(al.StateError, match="records was 6 and is now 5"):
        al.Loader(al.open(manifest), al.Batches(2)).iterate(1, state)


def test_many_archives_need_few_descriptors_and_no_more_memory(tmp_path):
    write_ark(tmp_path / "one", {"u": np.ones((50, 8), "f4")}, "CM")
    for number in range(2000):
        (tmp_path / f"{number}.ark").write_bytes((tmp_path / "one.ark").read_bytes())
    (tmp_path / "all.scp").write_text("".join(f"u{n} {tmp_path}/{n}.ark:2\n" for n in range(2000)))
    code = """
        import gc, resource, sys, tracemalloc
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import agnostic_loader as al
        loader = al.Loader(al.from_kaldi(sys.argv[1]), al.Batches(50), workers=4)
        for epoch in range(3):
            frames = sum(batch["features_lengths"].sum() for batch in loader.iterate(1))
            tracemalloc.start()
            gc.collect()
            print(frames, tracemalloc.get_traced_memory()[0])
    """
    printed = np.array(run_python(tmp_path, code, tmp_path / "all.scp").split(), int).reshape(3, 2)
    assert printed[:, 0].tolist() == [100_000] * 3
    assert printed[2, 1] - printed[1, 1] < 2**19
