"""Shares of hours, weights that change by epoch, and short batches first."""

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, order

import agnostic_loader as al

pytestmark = pytest.mark.filterwarnings("ignore:Batches of")
POLICIES = [al.Buckets(3, frames=200), al.Batches(7), al.Packed(2, frames=100)]


def two(first, second):
    parts = {"a": corpus_of(first, width=0), "b": corpus_of(second, width=0)}
    return al.concat(parts, prefixes=["a", "b"])


CORPUS = two(np.arange(60) % 40 + 10, np.arange(23) % 5 + 1)


def rows_of(loader, epoch):
    rows = np.concatenate(
        [np.ravel(each) for each in order(loader.iterate(range(epoch, epoch + 1)))]
    )
    return rows[rows >= 0]


def test_hours_are_shared_by_weight_on_librispeech_and_amis_turns(data):
    names = ("librispeech_dev-clean", "ami_train_turns")
    frames = [(100 * np.loadtxt(data / f"lengths/{n}.txt")[:9000]).astype(int) + 1 for n in names]
    corpus = two(*frames)
    roots = np.sqrt([each.sum() for each in frames])
    for options, share in ({"weights": [3, 7]}, 0.3), ({"temperature": 2}, roots[0] / roots.sum()):
        loader = al.Loader(corpus, al.Buckets(8, seconds=3000), weigh="seconds", **options)
        for epoch in range(3):
            rows = rows_of(loader, epoch)
            lengths = corpus.lengths()[rows]
            found = lengths[rows < len(frames[0])].sum() / lengths.sum()
            assert found == pytest.approx(share, rel=0.01)
            assert lengths.sum() == pytest.approx(corpus.lengths().sum(), rel=0.01)
            described = loader.describe(epoch).figures["sources"][0]["share_of_hours"]
            assert described == pytest.approx(found)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("weigh", ["records", "seconds"])
@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_each_source_goes_on_where_it_stopped_through_a_schedule(policy, weigh, shuffle):
    schedule = {1: {"a": 1, "b": 0}, 2: [1, 3], 5: [5, 1]}
    options = {"weights": [2, 1], "weight_schedule": schedule, "weigh": weigh, "shuffle": shuffle}
    loader, seen = al.Loader(CORPUS, policy, **options, workers=0), np.zeros(len(CORPUS), int)
    sizes = CORPUS.lengths() if weigh == "seconds" else np.ones(len(CORPUS))
    for epoch, share in enumerate([2 / 3, 1, 1 / 4, 1 / 4, 1 / 4, 5 / 6, 5 / 6]):
        rows = rows_of(loader, epoch)
        assert sizes[rows[rows < 60]].sum() / sizes.sum() == pytest.approx(share, abs=0.03)
        seen += np.bincount(rows, minlength=len(CORPUS))
        assert np.ptp(seen[:60]) <= 1 and np.ptp(seen[60:]) <= 1
    listed = {shapes["index"][0][0] for shapes in loader.shapes}
    assert None in listed or {len(rows) for rows in order(loader.iterate(7))} <= listed


@pytest.mark.parametrize("extra", [{}, {"steps_per_epoch": 30}, {"reshuffle": False}])
@pytest.mark.parametrize(
    "before", [{}, {"weights": [1, 1]}, {"temperature": 3, "weigh": "seconds"}]
)
def test_a_run_can_be_given_a_final_phase_afterwards(before, extra):
    def loader(schedule):
        return al.Loader(
            CORPUS, POLICIES[0], weight_schedule=schedule, **before, **extra, workers=0
        )

    with loader(None).iterate(2) as batches:
        first = list(batches)
        state = batches.get_state()
    changed = loader({2: [0, 1]})
    rest = list(changed.shard(0, 1).iterate(4, state))
    assert_same_batches(first + rest, changed.iterate(4))
    assert all((batch["index"][batch["valid"]] >= 60).all() for batch in rest)
    with pytest.raises(al.StateError, match="weights was"):
        loader({1: [0, 1]}).iterate(4, state)

    with changed.iterate(4, state) as batches:
        next(batches)
        state = batches.get_state()
    assert_same_batches(loader({2: [0, 1], 4: [1, 0]}).iterate(4, state), rest[1:])
    with pytest.raises(al.StateError, match="from epoch 2"):
        loader({2: [1, 9]}).iterate(4, state)


@pytest.mark.parametrize(
    "extra", [{}, {"steps_per_epoch": 30}, {"reshuffle": False}, {"weights": [1, 1]}]
)
@pytest.mark.parametrize("policy", POLICIES[:2], ids=str)
def test_the_first_epochs_have_the_same_batches_from_short_to_long(policy, extra):
    plain, rising = (al.Loader(CORPUS, policy, shortest_first=n, **extra) for n in (0, 2))
    for epoch in (range(1), range(1, 2)):
        expected = sorted(plain.iterate(epoch), key=lambda batch: batch["features"].shape[1])
        assert order(expected) != order(plain.iterate(epoch))
        assert_same_batches(rising.iterate(epoch), expected)
    assert_same_batches(rising.iterate(range(2, 3)), plain.iterate(range(2, 3)))
    with pytest.raises(al.StateError, match="shortest_first=2"):
        rising.iterate(3, plain.iterate(3).get_state())


def test_batches_rise_within_each_window_of_shards(tmp_path):
    al.export(corpus_of(np.arange(120) % 30 + 1), tmp_path, shard_megabytes=0.0076)
    loader = al.Loader(al.open(tmp_path), al.Batches(2), shard_window=1, shortest_first=1)
    falls = (np.diff([batch["features"].shape[1] for batch in loader]) < 0).sum()
    assert falls == len(list(tmp_path.glob("shard-*"))) - 1 == 3


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (0, {"weigh": "seconds"}, "weigh= says what a mixture shares out"),
        (0, {"weigh": "hours", "weights": [1, 1]}, "'records', 'seconds'"),
        (0, {"weights": [1, 1], "weight_schedule": {0: [1, 2]}}, "has epoch 0"),
        (0, {"weight_schedule": {"3": [1, 2]}}, "An epoch of weight_schedule must be an integer"),
        (0, {"weight_schedule": {3: {"c": 1}}}, r"weights names \['c'\]"),
        (2, {"shortest_first": 1}, "batches that differ in length"),
    ],
)
def test_mistakes_are_named(policy, options, message):
    with pytest.raises(al.UsageError, match=message):
        al.Loader(CORPUS, POLICIES[policy], **options)


def test_a_repeated_plan_counts_once_for_where_a_source_goes_on():
    options = {"shuffle": False, "reshuffle": False, "weight_schedule": {2: [1, 9]}}
    loader = al.Loader(two([5] * 40, [5] * 10), al.Batches(5), weights=[1, 4], **options)
    firsts = [[row for row in rows_of(loader, epoch) if row < 40] for epoch in range(3)]
    assert firsts == [[*range(10)], [*range(10)], [*range(10, 15)]]
