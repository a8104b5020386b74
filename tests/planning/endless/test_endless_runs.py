import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from support import assert_same_batches, corpus_of, in_shards, noise, order, planned_ids, write_wav

import agnostic_loader as al
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.planning.endless import sources

pytestmark = pytest.mark.filterwarnings("ignore:.*rows will be filler")

POLICIES = [
    al.Buckets(4, frames=400),
    al.Buckets(5, by=("features", "tokens"), cells=4000),
    al.Buckets(shapes={30: 9, 60: 4, 90: 2}),
    al.Batches(7),
    al.Batches(7, by_length=True),
    al.Batches(6, group="speaker", per_group=2),
    al.Packed(3, frames=150),
]


def mixture(count=300):
    rng = np.random.default_rng(0)
    corpus = corpus_of(
        rng.integers(5, 80, count),
        tokens=[[1] * size for size in rng.integers(1, 15, count)],
        speaker=[f"s{n % 15}" for n in range(count)],
    )
    return al.concat({"large": corpus[: count * 5 // 6], "small": corpus[count * 5 // 6 :]})


def first(loader, steps, state=None):
    with loader.iterate(None, state) as batches:
        return list(itertools.islice(batches, steps)), json.loads(json.dumps(batches.get_state()))


def test_each_pass_has_every_record_once_in_a_new_order():
    loader = al.Loader(mixture(60), al.Batches(1), endless=True, weights=[1, 2], workers=0)
    rows = np.array(order(first(loader, 600)[0])).ravel()
    for own, expected in (rows[rows < 50], range(50)), (rows[rows >= 50], range(50, 60)):
        passes = own[: len(own) // len(expected) * len(expected)].reshape(-1, len(expected))
        assert (np.sort(passes) == expected).all()
        assert len(np.unique(passes, axis=0)) == len(passes) >= 3
    assert abs(np.count_nonzero(rows < 50) - 200) <= 1


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
def test_batches_are_full_and_of_the_stated_shapes_on_any_number_of_ranks(policy):
    corpus = mixture().map(al.SpecAugment())
    loader = al.Loader(corpus, policy, endless=True, weights=[1, 1], workers=0)
    batches, lengths = first(loader, 150)[0], corpus.lengths()
    sizes = [{name: shape for name, (shape, _) in each.items()} for each in loader.shapes]
    for batch in batches:
        assert batch["valid"].reshape(len(batch["valid"]), -1).any(axis=1).all()
        assert (batch["features_lengths"] == lengths[batch["index"]])[batch["valid"]].all()
        assert any(
            all(size in (None, found) for size, found in zip(own[n], batch[n].shape, strict=True))
            for own in sizes
            for n in ["features"]
        )
    ranks = [first(loader.shard(rank, 3), 20)[0] for rank in range(3)]
    for whole, parts in zip(batches, zip(*ranks, strict=True), strict=False):
        found = [n for part in parts for n in part["index"][part["valid"]]]
        assert sorted(found) == sorted(whole["index"][whole["valid"]])
    assert_same_batches([loader.batch(step) for step in (149, 3)], [batches[149], batches[3]])
    assert len(list(loader.warmup())) == len(loader.shapes)


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("options", [{}, {"weigh": "seconds", "shard_window": 2}], ids=str)
def test_a_resume_at_any_step_is_exact(policy, options):
    corpus = in_shards(mixture(), np.arange(300) // 20)

    def made():
        return al.Loader(corpus, policy, endless=True, weights=[3, 1], seed=5, **options)

    expected, last = planned_ids(made(), 1200)
    found, state, rng = [], None, np.random.default_rng(0)
    while left := 1200 - len(found):
        steps = min(left, rng.choice([0, 1, 2, 37, 512 - len(found) % 512]))
        batches, state = planned_ids(made(), int(steps), state)
        found += batches
    assert (found, state) == (expected, last)


def test_a_resume_has_the_same_bits_with_other_workers():
    corpus = al.synthetic_corpus().map(al.Speed(0.9, 1.1), al.Fbank(8), al.SpecAugment())
    one, two = (
        al.Loader(corpus, al.Buckets(3, seconds=12), endless=True, workers=n) for n in (0, 2)
    )
    expected = first(one, 30)[0]
    resumed = first(pickle.loads(pickle.dumps(two)), 13, first(one, 17)[1])[0]
    assert_same_batches(resumed, expected[17:])


def test_a_record_draws_anew_in_each_pass_whatever_the_batches_are():
    ramp = np.arange(999.0)[:, None]
    corpus = al.from_records([{"id": f"u{n}", "features": ramp} for n in range(6)]).map(al.Crop(2))

    def starts(size, **options):
        found = collections.defaultdict(list)
        for batch in first(
            al.Loader(corpus, al.Batches(size), endless=True, **options), 60 // size
        )[0]:
            for row, values in zip(batch["index"], batch["features"], strict=True):
                found[row].append(values[0, 0])
        return {row: sorted(own) for row, own in found.items()}

    assert starts(1) == starts(4, steps_per_epoch=2)
    assert all(len(set(own)) >= 9 for own in starts(1).values())


def test_epochs_only_cut_the_stream_and_a_schedule_changes_the_weights_at_once():
    corpus, policy = mixture(), al.Batches(10)
    options = {"endless": True, "weights": [1, 1]}
    whole = order(first(al.Loader(corpus, policy, **options), 60)[0])
    cut = al.Loader(corpus, policy, steps_per_epoch=20, **options)
    assert order(cut.iterate(3)) == whole and order(cut.iterate(range(2, 3))) == whole[40:]

    later = {2: [9, 1], 3: [0, 1], 4: [1, 0]}
    scheduled = al.Loader(corpus, policy, steps_per_epoch=20, weight_schedule=later, **options)
    rows = np.array(order(scheduled.iterate(6)))
    assert np.abs((rows < 250).reshape(6, -1).sum(axis=1) - [100, 100, 180, 0, 200, 200]).max() <= 1
    assert np.ptp(np.bincount(rows[rows < 250])) == 1  # It went on where it had stopped.
    for step in 7, 40:  # A phase may be added to a run that is under way.
        assert order(scheduled.iterate(6, first(cut, step)[1])) == rows[step:].tolist()
    for step in 41, 60, 75:
        assert order(scheduled.iterate(6, first(scheduled, step)[1])) == rows[step:].tolist()


@pytest.mark.parametrize("options", [{"weigh": "records"}, {"weigh": "seconds"}], ids=str)
@pytest.mark.parametrize(
    "policy",
    [
        al.Buckets(8, seconds=600),
        al.Buckets(30, seconds=200),
        al.Batches(2),
        al.Batches(32, by_length=True),
        al.Packed(8, seconds=60),
    ],
    ids=repr,
)
def test_shares_and_padding_on_librispeech(librispeech, policy, options):
    weights = np.array([30, 20, 12, 9, 7, 6, 5, 5, 3, 1, 1, 1]) / 100
    corpus = al.concat(librispeech)
    loader = al.Loader(corpus, policy, endless=True, weights=weights, **options)
    numbers = {name: number for number, name in enumerate(librispeech)}
    source = dict(zip(corpus.ids, map(numbers.get, corpus.column("source")), strict=True))
    amounts = corpus.lengths() if options["weigh"] == "seconds" else np.ones(len(corpus))
    amount = dict(zip(corpus.ids, amounts.tolist(), strict=True))
    steps = planned_ids(loader, 2500)[0]
    totals = np.cumsum(
        [np.bincount([*map(source.get, ids)], [*map(amount.get, ids)], 12) for ids in steps], 0
    )
    runs = np.vstack([totals[999], totals[1000:] - totals[:-1000]])
    assert np.abs(runs / runs.sum(axis=1, keepdims=True) - weights).max() < 0.01
    epochs = al.Loader(corpus, policy, weights=weights, **options)
    assert loader.describe().figures["padding"] < epochs.describe().figures["padding"] + 0.01


def test_a_rare_length_waits_only_so_long():
    lengths = [1, 1, 500] + [100] * 5000
    loader = al.Loader(corpus_of(lengths, 1), al.Buckets(3, frames=1000, max_rows=50), endless=True)
    counts = collections.Counter(itertools.chain(*planned_ids(loader, 5000)[0]))
    assert len(counts) == len(lengths) and np.ptp(list(counts.values())) <= 2


@pytest.mark.parametrize("last", [(), (lambda record: record,)], ids=["plain", "with a function"])
@pytest.mark.parametrize(
    "policy",
    [al.Buckets(6, seconds=15), al.Batches(1), al.Packed(1, seconds=30)],
    ids=repr,
)
def test_random_lengths_are_planned_exactly_and_without_reading(policy, last, monkeypatch):
    speech = al.synthetic_corpus()
    letters = al.Tokenize(al.Vocabulary.from_text(speech.column("text")))
    steps = letters, al.Speed(0.6, 1, 1.4), al.Copy("audio", into="samples"), al.Fbank(4), *last
    loader = al.Loader(speech.map(*steps), policy, endless=True, steps_per_epoch=40)
    batches = list(loader.iterate(1))
    room = sum(batch["features"][..., 0].size for batch in batches)
    padding = 1 - sum(batch["features_lengths"].sum() for batch in batches) / room
    for batch, name in itertools.product(batches, ("features", "samples", "tokens")):
        by_row = batch[f"{name}_lengths"].reshape(len(batch[name]), -1).sum(axis=1)
        assert by_row.max() <= batch[name].shape[1]
    monkeypatch.setattr(Audio, "read_many", None)
    figures = (
        al.Loader(speech.map(*steps), policy, endless=True, steps_per_epoch=40).describe().figures
    )
    assert figures["padding_by_field"]["features"] == pytest.approx(padding)
    assert not figures["padding_at_most"]
    assert padding < {"Buckets": 0.25, "Batches": 1e-9, "Packed": 0.02}[type(policy).__name__]


def test_lengths_that_a_manifest_states_are_planned_without_a_look_at_the_files(tmp_path):
    lines = []
    for n in range(12):
        write_wav(tmp_path / f"{n}.wav", noise(4000 + 700 * n, n))
        line = {"audio_filepath": f"{n}.wav", "duration": round(0.25 + 700 * n / 16000, 2)}
        lines.append(json.dumps(line))
    (tmp_path / "m.json").write_text("\n".join(lines))
    corpus = al.open(tmp_path / "m.json").map(al.Speed(0.8, 1.2), al.Fbank(4))
    loader = al.Loader(corpus, al.Buckets(3, frames=300), endless=True)
    expected = list(map(loader.ids, first(loader, 30)[0]))
    for file in tmp_path.glob("*.wav"):
        file.unlink()
    assert (
        planned_ids(al.Loader(corpus, al.Buckets(3, frames=300), endless=True), 30)[0] == expected
    )


def test_balanced_batches():
    loader = al.Loader(mixture(), al.Batches(6, balance="source"), endless=True)
    before, state = first(loader, 33)
    rows = np.array(order(before + first(loader, 67, state)[0]))
    assert (rows[:, :3] < 250).all() and (np.bincount(rows[:, 3:].ravel())[250:] == 6).all()


def test_groups_differ_and_their_records_too_though_one_is_far_too_common():
    speakers = ["common"] * 100 + [f"s{n // 4}" for n in range(40)] + ["alone"]
    corpus = corpus_of([3] * len(speakers), speaker=speakers)
    loader = al.Loader(corpus, al.Batches(9, group="speaker", per_group=3), endless=True)
    batches, state = first(loader, 400)
    rows = np.array(order(batches))
    for batch in rows:
        sets = np.array(speakers)[batch].reshape(3, 3)
        assert len(set(batch)) == 9 and len(set(sets[:, 0])) == 3 and (sets[:, 0] == sets.T).all()
    assert set(rows.ravel()) == set(range(140)) and len(json.dumps(state)) < 2000
    both = al.concat({"a": corpus[:100], "b": corpus[100:]})
    with pytest.raises(al.UsageError, match="too few records of different groups"):
        al.Loader(
            both, al.Batches(9, group="speaker", per_group=3), endless=True, weights=[1, 0]
        ).batch(0)


def test_ranks_do_not_each_get_one_source():
    loader = al.Loader(mixture(), al.Batches(2), endless=True, weights=[1, 1]).shard(0, 2)
    assert 0.4 < np.mean(np.array(order(first(loader, 300)[0])) < 250) < 0.6


@pytest.mark.parametrize("window", [1, 2, 8])
def test_about_a_window_of_shards_is_in_use(window):
    corpus = in_shards(corpus_of([2] * 6000, 1), np.arange(6000) // 30)
    steps = planned_ids(al.Loader(corpus, al.Batches(1), endless=True, shard_window=window), 6000)[
        0
    ]
    shards = np.array([int(ids[0][1:]) for ids in steps]) // 30
    assert (np.bincount(shards) == 30).all()
    spans = [np.ptp(np.flatnonzero(shards == shard)) + 1 for shard in range(200)]
    assert sum(spans) / 6000 == pytest.approx(window, rel=0.2)


def test_copies_of_a_record_and_equal_places_all_come(monkeypatch):
    copies = al.Loader(corpus_of([2, 3]).select([0, 0, 0, 1]), al.Batches(4), endless=True)
    assert np.sort(order(first(copies, 5)[0])).tolist() == [[0, 1, 2, 3]] * 5
    monkeypatch.setattr(sources, "_BELOW_ONE", 2**-48)  # Few places are left after pass 0.
    loader = al.Loader(mixture(), al.Buckets(4, frames=400), endless=True)
    expected, (before, state) = planned_ids(loader, 200)[0], planned_ids(loader, 111)
    assert before + planned_ids(loader, 89, state)[0] == expected


@pytest.mark.parametrize(
    ("policy", "options", "name"),
    [
        (al.TokenStream(2, 8), {}, "TokenStream"),
        (al.Batches(4), {"lanes": 2, "shard_window": 2}, "lanes="),
        (al.Batches(4), {"shuffle": False}, "shuffle=False"),
        (al.Batches(4), {"reshuffle": False}, "reshuffle=False"),
        (al.Batches(4), {"shortest_first": 1}, "shortest_first="),
        (al.Batches(4, balance="source", by_length=True), {}, "by_length="),
        (al.Batches(4), {"weight_schedule": {3: [1, 2]}}, "steps_per_epoch="),
    ],
)
def test_what_cannot_be_combined_is_refused_by_name(policy, options, name):
    with pytest.raises(al.UsageError, match=f"endless=True.*{name}"):
        al.Loader(mixture(), policy, endless=True, **options)


def test_without_steps_per_epoch_there_is_only_epoch_0():
    loader = al.Loader(mixture(), al.Batches(100), endless=True)
    with loader.iterate(1) as batches:
        assert len(list(itertools.islice(batches, 50))) == 50
        assert (batches.epoch, batches.step) == (0, 50)
    for call in loader.steps, lambda: loader.batch(0, epoch=1):
        with pytest.raises(al.UsageError, match="steps_per_epoch="):
            call()
    assert "no end" in loader.describe()
