import dataclasses
import itertools

import numpy as np
import pytest
from support import corpus_of, order

import agnostic_loader as al
from agnostic_loader.planning.policies.edges import optimal_edges


@pytest.mark.parametrize("seed", range(60))
def test_edges_are_as_good_as_any_that_exhaustive_search_finds(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice(rng.geometric(0.03, 12), rng.integers(1, 80))
    count, values = int(rng.integers(1, 6)), np.unique(lengths)

    def padded_size(edges):
        return np.array(edges)[np.searchsorted(edges, lengths)].sum()

    best = min(
        padded_size([*inner, values[-1]])
        for size in range(count)
        for inner in itertools.combinations(values[:-1], size)
    )
    edges = optimal_edges(lengths, count)
    assert len(edges) <= count
    assert padded_size(edges) == best


@pytest.mark.parametrize(("count", "limit"), [(8, 0.067), (30, 0.020)])
def test_padding_on_librispeech(data, count, limit):
    frames = np.round(np.loadtxt(data / "lengths/librispeech_train-clean-100.txt") * 100).astype(
        int
    )
    loader = al.Loader(corpus_of(frames, width=1), al.Buckets(count, seconds=600))
    sizes = [(b["features"].shape, int(b["features_lengths"].sum())) for b in loader]
    assert sum(used for _, used in sizes) == frames.sum()
    padding = 1 - frames.sum() / sum(np.prod(shape) for shape, _ in sizes)
    assert padding <= limit
    assert loader.describe().figures["padding"] == pytest.approx(padding)
    assert len({shape for shape, _ in sizes}) == len(loader.shapes) <= count


def test_lengths_in_samples_pad_no_more_than_lengths_in_frames():
    samples = np.random.default_rng(0).integers(16000, 320000, 30000)
    waste = [
        optimal_edges(n, 8)[np.searchsorted(optimal_edges(n, 8), n)].sum() / n.sum()
        for n in (samples, samples // 160)
    ]
    assert waste[0] == pytest.approx(waste[1], abs=1e-3)


def test_a_batch_is_padded_and_completed_with_filler():
    corpus = corpus_of([2, 3, 1], width=1, tokens=[[7], [8, 9], []], label=[5, 6, 7])
    loader = al.Loader(corpus, al.Buckets(1, frames=6), shuffle=False, pad={"tokens": -100})
    first, last = ({name: values.tolist() for name, values in b.items()} for b in loader)
    assert first == {
        "features": [[[1], [1], [0]], [[2], [2], [2]]],
        "features_lengths": [2, 3],
        "tokens": [[7, -100], [8, 9]],
        "tokens_lengths": [1, 2],
        "label": [5, 6],
        "index": [0, 1],
        "valid": [True, True],
        "weight": [0.5, 0.5],
    }
    assert last == {
        "features": [[[3], [0], [0]], [[0], [0], [0]]],
        "features_lengths": [1, 0],
        "tokens": [[-100, -100], [-100, -100]],
        "tokens_lengths": [0, 0],
        "label": [7, 0],
        "index": [2, -1],
        "valid": [True, False],
        "weight": [1, 0],
    }


def test_multiples():
    policy = al.Buckets(4, frames=2000, row_multiple=8, length_multiple=16)
    for shapes in al.Loader(corpus_of(range(1, 200)), policy).shapes:
        rows, length, _ = shapes["features"][0]
        assert (rows % 8, length % 16) == (0, 0)
        assert rows * length <= 2000


def test_a_record_over_the_budget_is_an_error_when_the_loader_is_built():
    with pytest.raises(al.DataError, match=r"'u1'.*1\.21 s.*budget.*filter\(max_seconds=\)"):
        al.Loader(corpus_of([8, 121]), al.Buckets(2, seconds=1.2))


def test_batches_have_a_fixed_size_and_a_short_last_one():
    corpus = corpus_of([1, 2, 3, 4, 5])
    loader = al.Loader(corpus, al.Batches(2), shuffle=False)
    assert order(loader.iterate(1)) == [[0, 1], [2, 3], [4]]
    assert [batch["features"].shape[1] for batch in loader] == [2, 4, 5]
    assert [shapes["features"][0] for shapes in loader.shapes] == [(2, None, 4), (1, None, 4)]
    dropping = al.Loader(corpus, al.Batches(2, drop_remainder=True))
    assert dropping.steps() == 2
    assert "1 left out of this epoch by drop_remainder" in dropping.describe()


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda c: al.Buckets(8), "needs a budget: seconds=, frames="),
        (lambda c: al.Buckets(0, seconds=1), "count must be an integer of at least 1, but is 0"),
        (lambda c: al.Loader(c, 32), "al.Batches"),
        (lambda c: al.Loader([], al.Batches(1)), "from_records"),
        (lambda c: al.Loader(c, al.Batches(1), pad={"tokens": 1}), "the fields are"),
        (lambda c: al.Loader(c, al.Batches(1)).shard(2, 2), "rank must be below"),
        (lambda c: al.Loader(c, al.Batches(1)).batch(2), "no step 2"),
        (lambda c: al.Loader(c.filter(min_frames=9), al.Batches(1)), r"no records.*min_frames=9"),
        (lambda c: al.Loader(c.with_column("valid", [1, 1]), al.Batches(1)), "its own 'valid'"),
    ],
)
def test_mistakes_are_explained(build, cause):
    with pytest.raises(al.LoaderError, match=cause):
        build(corpus_of([1, 2]))


@pytest.mark.parametrize("policy", [al.Buckets(3, seconds=20), al.Batches(16)], ids=repr)
def test_padding_is_given_as_bounds_where_lengths_are_random(policy):
    assert "bounds" not in al.Loader(al.synthetic_corpus(), policy).describe()
    loader = al.Loader(al.synthetic_corpus().map(al.Speed(0.9, 1, 1.1)), policy)
    sizes = np.sum([(batch["audio_lengths"].sum(), batch["audio"].size) for batch in loader], 0)
    figures = loader.describe().figures
    least, most = figures["padding"], figures["padding_at_most"]["audio"]
    assert least + 0.03 < 1 - sizes[0] / sizes[1] < most - 0.03
    assert f"at least {least:.1%} and at most {most:.1%}" in loader.describe()


def test_given_shapes_are_used_as_they_are():
    corpus = corpus_of([5, 40, 41, 80, 12] * 5)
    policy = al.Buckets(shapes={80: 3, 40: 7, 200: 90})
    loader = al.Loader(corpus, policy)
    assert repr(policy) == "Buckets(shapes={40: 7, 80: 3, 200: 90})"
    assert policy == dataclasses.replace(policy) == al.Buckets(shapes={40: 7, 200: 90, 80: 3})
    batches = list(loader.iterate(1))
    assert {batch["features"].shape[:2] for batch in batches} == {(7, 40), (3, 80)}
    assert [shapes["features"][0][:2] for shapes in loader.shapes] == [(7, 40), (3, 80)]
    assert sorted(n for batch in batches for n in batch["index"] if n >= 0) == list(range(25))
    assert al.Loader(corpus[:1], policy).batch(0)["features"].shape[:2] == (7, 40)
    with pytest.raises(al.DataError, match=r"'u3'.*no shape.*80 rows of 'features'"):
        al.Loader(corpus, al.Buckets(shapes={41: 2}))


def test_evaluation_can_use_the_shapes_of_training():
    rng, by = np.random.default_rng(0), ("features", "tokens")
    corpus = corpus_of(rng.integers(5, 80, 300), tokens=[[1] * n for n in rng.integers(1, 30, 300)])
    train = al.Loader(corpus, al.Buckets(6, by=by, cells=9000))
    shapes = {tuple(s[name][0][1] for name in by): s["index"][0][0] for s in train.shapes}
    test = al.Loader(corpus[::3], al.Buckets(shapes=shapes, by=by), shuffle=False)
    assert len(test.shapes) > 2 and all(each in train.shapes for each in test.shapes)
    assert (
        sum(batch["tokens_lengths"].sum() for batch in test) == corpus[::3].lengths("tokens").sum()
    )
    with pytest.raises(al.DataError, match="no shape"):
        al.Loader(corpus, al.Buckets(shapes={(80, 9): 2, (9, 30): 2}, by=by))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a count"),
        ({"shapes": {}}, "must be a dict"),
        ({"shapes": [(4, 5)]}, "must be a dict"),
        ({"shapes": {4: 0}}, "rows of the shape 4"),
        ({"shapes": {"4": 2}}, "A length in shapes"),
        ({"shapes": {(4, 5): 2}}, "one length for each field"),
        ({"shapes": {4: 2}, "count": 3}, "takes no count"),
        ({"shapes": {4: 2}, "seconds": 3}, "takes no seconds"),
        ({"shapes": {4: 2}, "row_multiple": 2}, "takes no row_multiple"),
    ],
)
def test_bad_shapes(options, cause):
    with pytest.raises(al.UsageError, match=cause):
        al.Buckets(**options)


@pytest.mark.parametrize("multiple", [1, 1000])
def test_a_declared_field_of_another_rate_is_as_wide_as_the_models_frames(multiple):
    def frames(samples):
        return (samples - 400) // 320 + 1

    class Targets(al.Transform):
        def declare(self, schema):
            return schema.with_field("targets", schema.varying("audio").resized(frames, rate=50))

        def __call__(self, record, rng):
            return record | {"targets": np.zeros(frames(len(record["audio"])))}

    policy = al.Buckets(8, seconds=30, by="audio", length_multiple=multiple)
    for shapes in al.Loader(al.synthetic_corpus().map(Targets()), policy).shapes:
        assert shapes["targets"][0][1] == frames(shapes["audio"][0][1])
