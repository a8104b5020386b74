"""Buckets over several lengths, and the budgets on cells and rows."""

import csv
import itertools

import numpy as np
import pytest
from support import corpus_of, jax, to_jax, to_torch

import agnostic_loader as al

BOTH = ("features", "tokens")


def pairs(frames, tokens):
    lengths = zip(frames, tokens, strict=True)
    return al.from_records(
        [{"features": np.empty((t, 0)), "tokens": np.ones(u, int)} for t, u in lengths]
    )


def sizes(batches):
    return np.array([(*b["features"].shape[:2], b["tokens"].shape[1]) for b in batches])


@pytest.fixture(scope="module")
def librispeech(data):
    with open(data / "lengths/librispeech_test-clean_with_text.tsv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return pairs([int(r["samples"]) // 160 for r in rows], [len(r["text"]) for r in rows])


def test_padding_on_librispeech_as_batches_show_it_and_as_it_is_described(librispeech):
    loader = al.Loader(librispeech, al.Buckets(30, by=BOTH, seconds=300), workers=0)
    found, figures = sizes(loader), loader.describe().figures
    for axis, name, most in ((1, "features", 0.13), (2, "tokens", 0.14)):
        padding = 1 - librispeech.lengths(name).sum() / (found[:, 0] @ found[:, axis])
        assert figures["padding_by_field"][name] == pytest.approx(padding) and padding <= most
    cells = found.prod(axis=1)
    assert figures["cells"] == {"of": list(BOTH), "largest": cells.max(), "mean": cells.mean()}
    assert "of tokens, filler included" in loader.describe()


def test_a_budget_on_cells_evens_out_the_batches(librispeech):
    cells = sizes(al.Loader(librispeech, al.Buckets(30, by=BOTH, cells=5e6), workers=0)).prod(
        axis=1
    )
    assert cells.max() <= min(5e6, 1.3 * cells.mean())


@pytest.mark.parametrize("seed", range(12))
def test_corners_cost_nearly_as_little_as_the_best_by_exhaustion(seed):
    frames, tokens = lengths = np.random.default_rng(seed).integers(1, 7, (2, 25)) * [[10], [3]]

    def cost(corners):
        own = [[t * u for t, u in corners if t >= a and u >= b] for a, b in lengths.T]
        return sum(min(each, default=np.inf) for each in own)

    grid = itertools.product(set(frames), set(tokens))
    best = min(map(cost, itertools.combinations(grid, 3)))
    policy = al.Buckets(3, by=BOTH, cells=10**6, max_rows=1)
    assert sizes(al.Loader(pairs(frames, tokens), policy)).prod(axis=1).sum() <= 1.05 * best


def test_the_square_of_one_length_is_minimised_exactly():
    lengths = np.random.default_rng(0).integers(1, 40, 60)
    policy = al.Buckets(3, by=("features", "features"), cells=1600, max_rows=1)
    found = sum(batch["features"].shape[1] ** 2 for batch in al.Loader(corpus_of(lengths), policy))
    choices = ([*two, lengths.max()] for two in itertools.combinations(np.unique(lengths), 2))
    assert found == min((np.take(e, np.searchsorted(e, lengths)) ** 2).sum() for e in choices)


def test_other_fields_fit_and_all_budgets_hold_under_weights_and_windows(tmp_path):
    rng = np.random.default_rng(0)
    records = [
        {"features": np.ones((t, 1)), "tokens": np.ones(u, int), "other": np.ones(v, int)}
        for t, u, v in rng.integers(1, 60, (300, 3))
    ]
    corpus = al.from_records(records, rates={"other": None})
    al.export(al.concat([corpus[:250], corpus[250:]]), tmp_path, shard_megabytes=0.02)
    policy = al.Buckets(9, by=BOTH, seconds=3, frames=400, cells=9000, max_rows=16, row_multiple=2)
    loader = al.Loader(al.open(tmp_path), policy, weights=[1, 1], shard_window=2)
    for batch in loader.iterate(3):
        ((rows, frames, tokens),) = sizes([batch])
        assert rows * frames <= 300 and rows * frames * tokens <= 9000 and rows in range(2, 17, 2)
        assert {name: (v.shape, v.dtype) for name, v in batch.items()} in loader.shapes
        for name in (*BOTH, "other"):
            expected = corpus.lengths(name)[batch["index"][batch["valid"]]]
            np.testing.assert_array_equal(
                batch[name].reshape(rows, -1).sum(1)[batch["valid"]], expected
            )


def test_a_warmup_starts_with_the_largest_and_moves_no_state(librispeech):
    loader = al.Loader(librispeech, al.Buckets(6, by=BOTH, seconds=300, row_multiple=4))
    expected = sizes(loader.warmup())
    assert len(expected) == 6 and (np.diff(expected.prod(axis=1)) <= 0).all()
    rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
    with to_jax(loader, rows, epochs=2) as batches:
        warm = list(batches.warmup())
        assert warm[0]["tokens"].sharding.is_equivalent_to(rows, 2)
        np.testing.assert_array_equal(sizes(warm), expected)
        np.testing.assert_array_equal(next(batches)["index"], loader.batch(0)["index"])
    tensors = to_torch(loader)
    np.testing.assert_array_equal(sizes(tensors.warmup()), expected)
    assert next(tensors.warmup())["tokens"].is_cpu and tensors.state_dict()["step"] == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("filler", ["keep", "drop"])
def test_a_warmup_takes_a_shapes_fullest_batch(filler, seed):
    loader = al.Loader(corpus_of([10] * 9), al.Buckets(1, max_rows=8), filler=filler, seed=seed)
    assert [batch["valid"].sum() for batch in loader.warmup()] == [8]


def test_a_warmup_also_has_the_shapes_that_only_later_epochs_have():
    corpus = al.concat([corpus_of([5] * 8), corpus_of([50, 49])], prefixes=["a", "b"])
    options = {"weights": [1, 0], "weight_schedule": {3: [0, 1]}}
    first, second = al.Loader(corpus, al.Buckets(2, frames=150), **options).warmup()
    assert first["features_lengths"].tolist() == [50, 49, 5] and second["features"].shape[1] == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": BOTH, "cells": 599}, r"record '0' has 30 rows .* '1' has 20 .* Raise it to 600"),
        ({"by": ("features", "text"), "frames": 99}, "no field 'text'"),
        ({"by": {"features"}, "frames": 99}, "a tuple of 1 to 4"),
        ({"max_rows": 3, "row_multiple": 4}, "below row_multiple=4"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(al.UsageError, match=message):
        al.Loader(pairs([30, 5], [2, 20]), al.Buckets(2, **options))
