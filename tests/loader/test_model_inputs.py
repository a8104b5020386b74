"""`masks=`, `filler="drop"` and `Loader.map`."""

import threading

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, jax, to_jax, to_torch, varied_corpus

import agnostic_loader as al

CORPUS = varied_corpus(41, width=64).map(al.Tokenize(lambda text: list(text.encode())))
POLICIES = [al.Buckets(3, frames=900), al.Batches(8), al.Packed(4, frames=300)]


def failing_on(*ids):
    def check(record):
        if record["id"] in ids:
            raise al.DataError("it is bad.")
        return record

    return check


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_a_mask_is_true_on_real_values_only(policy):
    pad = {"features": np.nan, "tokens": -1}
    corpus = CORPUS.map(failing_on("u007"))
    loader = al.Loader(corpus, policy, masks=True, pad=pad, on_error="skip")
    for batch in loader.shard(1, 2):
        np.testing.assert_array_equal(batch["features_mask"], ~np.isnan(batch["features"][..., 0]))
        np.testing.assert_array_equal(batch["tokens_mask"], batch["tokens"] >= 0)
    assert loader.shapes[0]["tokens_mask"] == (loader.shapes[0]["tokens"][0], bool)


def test_a_token_stream_has_masks_too():
    loader = al.Loader(CORPUS, al.TokenStream(3, 50), masks=True, pad={"inputs": -1, "targets": -1})
    *_, last = loader.iterate(1)
    assert 0 < last["targets_mask"].sum() < 150
    for name in ("inputs", "targets"):
        np.testing.assert_array_equal(last[f"{name}_mask"], last[name] >= 0)


def test_a_field_may_be_named_as_a_mask_unless_masks_are_asked_for():
    corpus = corpus_of([3, 4], features_mask=[5, 6])
    assert sorted(al.Loader(corpus, al.Batches(2)).batch(0)["features_mask"]) == [5, 6]
    with pytest.raises(al.UsageError, match="its own 'features_mask'"):
        al.Loader(corpus, al.Batches(2), masks=True)


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize("world_size", [1, 3, 11])
@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_dropping_filler_leaves_the_valid_rows_or_one_stand_in(policy, world_size):
    corpus = CORPUS.map(failing_on("u003", "u020", "u021"))
    kept, dropped = (al.Loader(corpus, policy, on_error="skip", filler=f) for f in ("keep", "drop"))
    stand_ins = 0
    for rank in range(world_size):
        ours, theirs = (each.shard(rank, world_size).iterate(1) for each in (dropped, kept))
        for batch, full in zip(ours, theirs, strict=True):
            has_record = full["valid"].reshape(len(full["valid"]), -1).any(axis=1)
            if has_record.any():
                assert_same_batches([batch], [{n: v[has_record] for n, v in full.items()}])
                continue
            stand_ins += 1
            assert not (batch["valid"].any() or batch["weight"].any() or dropped.ids(batch))
            (length,) = batch["features_lengths"][batch["features_lengths"] > 0]
            (values,) = batch["features"][:, :length]
            assert any(np.array_equal(values, record["features"]) for record in CORPUS)
        assert (ours.skipped, ours.get_state()) == (theirs.skipped, theirs.get_state())
    assert stand_ins or world_size < 11
    assert {shape[0] for shapes in dropped.shapes for shape, _ in shapes.values()} == {None}


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1, "processes": True}])
def test_a_step_with_no_readable_record_borrows_one_from_the_next(options):
    corpus = corpus_of([3, 4, 5]).map(failing_on("u0", "u1"))
    loader = al.Loader(
        corpus,
        al.Batches(1),
        shuffle=False,
        on_error="skip",
        max_skipped=2,
        filler="drop",
        **options,
    )
    found = [(b["features"][0, 0, 0], b["valid"].tolist()) for b in loader]
    assert found == [(3, [False]), (3, [False]), (3, [True])]
    with pytest.raises(al.DataError, match="no readable record.*'u1'.*it is bad"):
        al.Loader(corpus[:2], al.Batches(2), shuffle=False, on_error="skip", filler="drop").batch(0)


def test_dropped_filler_is_not_counted_as_padding():
    loader = al.Loader(corpus_of([10, 10, 5]), al.Buckets(1, frames=20), filler="drop")
    assert loader.describe().figures["padding"] == pytest.approx(1 - 25 / 30)
    assert "since filler is dropped" in loader.describe()
    packed = al.Loader(corpus_of([5] * 11), al.Packed(4, frames=10), filler="drop")
    assert packed.describe().figures["padding"] == pytest.approx(1 - 55 / 60)


def for_a_model(batch):
    batch["features"] *= 2
    return {
        "inputs": batch["features"].swapaxes(1, 2),
        "reversed": batch["features"][:, ::-1],
        "labels": np.where(batch["valid"][:, None], batch["tokens"][:, 1:], -100).astype("i8"),
        "first": batch["features"][:, :5],
    }


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "processes": True}]
)
def test_a_mapped_loader_gives_the_functions_batches_and_the_same_states(options):
    plain = al.Loader(CORPUS, al.Buckets(3, frames=2000, row_multiple=2), **options)
    mapped = plain.map(for_a_model).map(lambda batch: batch | {"last": batch["labels"][:, -1]})
    expected = [
        b | {"last": b["labels"][:, -1]} for b in map(for_a_model, plain.shard(1, 2).iterate(2))
    ]
    with plain.iterate(2) as batches:
        next(batches)
        state = batches.get_state()
    with mapped.shard(1, 2).iterate(2, state) as batches:
        assert batches.get_state() == state
        assert_same_batches(batches, expected[1:])
    assert "features" in plain.batch(0) and "for_a_model" in mapped.explain()


def test_the_function_runs_on_the_workers():
    threads = set()
    loader = al.Loader(CORPUS, al.Batches(8), workers=2)
    list(loader.map(lambda batch: threads.add(threading.current_thread()) or batch))
    assert threads and threading.main_thread() not in threads


def test_shapes_are_those_of_the_mapped_batches():
    loader = al.Loader(CORPUS, al.Buckets(3, frames=900)).map(for_a_model)
    found = [{name: (v.shape, v.dtype) for name, v in batch.items()} for batch in loader]
    assert all(each in found for each in loader.shapes) and all(e in loader.shapes for e in found)
    (shapes,) = al.Loader(CORPUS, al.Batches(41), filler="drop").map(for_a_model).shapes
    assert (shapes["inputs"][0], shapes["first"][0]) == ((None, 64, None), (None, 5, 64))


def test_both_adapters_take_a_mapped_loader():
    loader = al.Loader(CORPUS, al.Buckets(3, frames=2000, row_multiple=4)).map(for_a_model)
    assert_same_batches(to_torch(loader), loader.iterate(1))
    rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
    for sharding in (None, rows):
        batches = list(iterator := to_jax(loader, sharding, epochs=2))
        assert_same_batches(batches, loader.iterate(2))
        assert {n: (v.shape, v.dtype) for n, v in batches[0].items()} in iterator.shapes
    time_first = loader.map(lambda batch: {"inputs": batch["inputs"].T})
    with pytest.raises(al.UsageError, match="divides the first axis.*'inputs'"):
        next(to_jax(time_first, rows, epochs=2))
    with pytest.raises(al.UsageError, match="so it needs filler"):
        to_jax(al.Loader(CORPUS, al.Batches(8), filler="drop"), rows, epochs=2)


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1, "processes": True}])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: None, "must return a dict"),
        (lambda batch: {"text": ["a", "b"]}, "arrays of numbers, but 'text'"),
        (
            lambda batch: batch["audio"],
            r"failed with KeyError\('audio'\), on a batch of .'features'",
        ),
    ],
)
def test_a_functions_faults_are_named(function, message, options):
    with pytest.raises(al.LoaderError, match=message):
        next(iter(al.Loader(CORPUS, al.Batches(2), **options).map(function)))


def test_a_transform_is_sent_to_the_corpus():
    with pytest.raises(al.UsageError, match="corpus's map"):
        al.Loader(CORPUS, al.Batches(2)).map(al.Cmvn())
