import collections

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, order

import agnostic_loader as al


def test_a_packed_batch():
    corpus = corpus_of([2, 3, 4, 1], width=1, tokens=[[5], [6, 7], [8], []], label=[9, 8, 7, 6])
    (batch,) = al.Loader(corpus, al.Packed(3, frames=6), shuffle=False)
    assert batch["features"][..., 0].tolist() == [[1, 1, 2, 2, 2, 4], [3, 3, 3, 3, 0, 0], [0] * 6]
    assert batch["features_segments"].tolist() == [[1, 1, 2, 2, 2, 3], [1, 1, 1, 1, 0, 0], [0] * 6]
    assert batch["features_positions"].tolist() == [[0, 1, 0, 1, 2, 0], [0, 1, 2, 3, 0, 0], [0] * 6]
    assert batch["tokens"].tolist() == [[5, 6, 7, 0], [8, 0, 0, 0], [0] * 4]
    assert batch["tokens_segments"].tolist() == [[1, 2, 2, 0], [1, 0, 0, 0], [0] * 4]
    assert batch["index"].tolist() == [[0, 1, 3, -1], [2, -1, -1, -1], [-1] * 4]
    assert (batch["label"][0].tolist(), batch["weight"][0].tolist()) == (
        [9, 8, 6, 0],
        [0.25] * 3 + [0],
    )


def test_packing_meeting_turns_wastes_little_and_changes_its_rows(data):
    seconds = np.loadtxt(data / "lengths/ami_train_turns.txt").clip(0.3, 30)
    frames = np.round(seconds * 100).astype(int)
    loader = al.Loader(corpus_of(frames, width=1), al.Packed(16, seconds=36), workers=0)
    assert len(loader.shapes) == 1
    rows = []
    for epoch in (0, 1):
        batches = [
            (b["index"], (b["features_segments"] == 0).mean())
            for b in loader.iterate(range(epoch, epoch + 1))
        ]
        waste = np.mean([share for _, share in batches])
        assert waste == pytest.approx(loader.describe(epoch).figures["padding"])
        assert waste < 0.01
        rows.append({frozenset(row.tolist()) for index, _ in batches for row in index})
    assert len(rows[0] & rows[1]) < 0.01 * len(rows[0])


def test_a_record_longer_than_a_row_is_refused():
    with pytest.raises(al.DataError, match=r"'u1'.*do not fit in a row"):
        al.Loader(corpus_of([5, 11]), al.Packed(2, frames=10))


@pytest.fixture
def sources():
    rng = np.random.default_rng(0)
    parts = {
        "big": corpus_of(rng.integers(5, 50, 90), 9),
        "small": corpus_of(rng.integers(20, 60, 10), 9),
    }
    return al.concat(parts, prefixes=["b", "s"])


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    "policy", [al.Buckets(4, frames=300), al.Batches(8), al.Packed(2, frames=200)]
)
def test_small_sources_cycle_and_large_ones_are_covered(sources, policy, shuffle):
    loader = al.Loader(sources, policy, weights={"small": 11, "big": 9}, shuffle=shuffle)
    seen = collections.Counter()
    for epoch in (0, 1):
        batches = list(loader.iterate(range(epoch, epoch + 1)))
        counts = collections.Counter(id_ for batch in batches for id_ in loader.ids(batch))
        assert len(batches) == loader.steps(epoch)
        assert sorted(n for id_, n in counts.items() if id_[0] == "s") == [5] * 5 + [6] * 5
        assert [n for id_, n in counts.items() if id_[0] == "b"] == [1] * 45
        if not isinstance(policy, al.Batches):
            assert all(
                {n: (v.shape, v.dtype) for n, v in b.items()} in loader.shapes for b in batches
            )
        seen += counts
    assert seen == {id_: 1 if id_[0] == "b" else 11 for id_ in sources.ids}
    for fact in (
        "small: 55.0% of the epoch",
        "45 left out of this epoch by weights",
        "45 in this epoch",
    ):
        assert fact in loader.describe()


@pytest.mark.parametrize(
    ("temperature", "counts"), [(1, [90, 10]), (2, [75, 25]), (1000, [50, 50])]
)
def test_temperature(sources, temperature, counts):
    figures = al.Loader(sources, al.Batches(8), temperature=temperature).describe().figures
    assert [source["in_epoch"] for source in figures["sources"]] == counts


def test_a_mixture_resumes_across_epochs_of_different_lengths(sources):
    loader = al.Loader(sources, al.Packed(1, frames=70), weights=[1, 1])
    assert len({loader.steps(epoch) for epoch in range(4)}) > 1
    with loader.iterate(4) as batches:
        steps = [(batch, batches.get_state()) for batch in batches]
    for stop in (10, loader.steps() - 1, loader.steps() + 5):
        assert_same_batches(
            loader.iterate(4, steps[stop][1]), [batch for batch, _ in steps[stop + 1 :]]
        )
    with pytest.raises(al.StateError, match="weights was '50 50'"):
        al.Loader(sources, al.Packed(1, frames=70), weights=[1, 2]).iterate(1, steps[0][1])


def test_each_occurrence_of_a_record_draws_anew():
    clips = [
        al.from_records(
            [{"id": f"{count}-{n}", "audio": [1.0], "sample_rate": 1} for n in range(count)]
        )
        for count in (7, 1)
    ]
    loader = al.Loader(al.concat(clips).map(al.Gain()), al.Batches(8), weights=[0, 1])
    assert order(loader) == [[7] * 8]
    assert len(np.unique(loader.batch(0)["audio"])) == 8


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1], "one number for each"),
        ({"big": 1, "tiny": 1}, "the sources are"),
        ([1, -1], "above 0"),
        ([1, 1e-6], "none of"),
    ],
)
def test_bad_weights(sources, weights, cause):
    with pytest.raises(al.UsageError, match=cause):
        al.Loader(sources, al.Batches(8), weights=weights)
