import collections
import dataclasses
import itertools
import json

import numpy as np
import pytest
from support import corpus_of, in_shards, planned_ids

import agnostic_loader as al
from agnostic_loader.planning.endless import saved

pytestmark = pytest.mark.filterwarnings("ignore:.*rows will be filler")

CHANGES = "add", "remove", "transcripts", "budget", "weights"


class Retranscribed(al.Transform):
    """Gives about a third of the records one more token."""

    def __init__(self, salt):
        self.salt = salt

    def declare(self, schema):
        longer = schema.varying("tokens").resized(lambda n: n + ((n + self.salt) % 3 == 0))
        return schema.with_field("tokens", longer)

    def __call__(self, record, rng):
        size = len(record["tokens"])
        return record | {"tokens": np.ones(size + ((size + self.salt) % 3 == 0), np.int32)}


@dataclasses.dataclass
class Run:
    """A run, and what its user does to it."""

    sources: dict
    spare: dict
    policies: list
    rng: np.random.Generator
    options: dict = dataclasses.field(default_factory=dict)
    state: dict | None = None
    given: list = dataclasses.field(default_factory=list)
    weights: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(lambda: 1.0))

    def change(self, kind):
        rng = self.rng
        if kind == "add" and self.spare:
            self.sources = dict([self.spare.popitem(), *self.sources.items()])
        elif kind == "remove":
            self.sources = {n: c.select(rng.random(len(c)) > 0.01) for n, c in self.sources.items()}
        elif kind == "transcripts":
            step = Retranscribed(rng.integers(3))
            self.sources = {name: corpus.map(step) for name, corpus in self.sources.items()}
        elif kind == "budget":
            self.policies = [*self.policies[1:], self.policies[0]]
        elif kind == "weights":
            self.weights.update(zip(self.sources, rng.uniform(0.2, 3, 99), strict=False))

    def loader(self, sources=None, policy=None):
        sources = sources or self.sources
        options = {"weights": {name: self.weights[name] for name in sources}, "workers": 0}
        options |= {"endless": True, "on_change": "continue", "seed": 3, **self.options}
        return al.Loader(al.concat(sources), policy or self.policies[0], **options)

    def plan(self, steps, policy=None):
        batches, self.state = planned_ids(self.loader(policy=policy), int(steps), self.state)
        self.given += itertools.chain(*batches)

    def train(self, steps, world_size):
        loader, states = self.loader(), []
        for rank in range(world_size):
            with loader.shard(rank, world_size).iterate(None, self.state) as batches:
                for batch in itertools.islice(batches, steps):
                    self.given += loader.ids(batch)
                states.append(json.loads(json.dumps(batches.get_state())))
        assert states == states[:1] * world_size
        self.state = states[0]

    def mistakes(self):
        """The records that were repeated or missed, among those that are still there.

        Once the queues are emptied, each source must have given just what it gives by itself.
        """
        self.plan(1, al.Batches(30_000))
        counts, found = collections.Counter(self.given), []
        for name, corpus in self.sources.items():
            own = collections.Counter({id_: counts[id_] for id_ in corpus.ids})
            alone = self.loader({name: corpus}, al.Batches(own.total()))
            expected = collections.Counter(planned_ids(alone, 1)[0][0])
            found += (own - expected) + (expected - own)
        return found


POLICIES = {
    "buckets": [
        al.Buckets(8, seconds=600),
        al.Buckets(12, seconds=300),
        al.Buckets(6, seconds=900),
    ],
    "large buckets": [al.Buckets(30, seconds=6000), al.Buckets(24, seconds=9000)],
    "two lengths": [al.Buckets(n, seconds=50 * n, by=("features", "tokens")) for n in (12, 6)],
    "batches": [al.Batches(32), al.Batches(16), al.Batches(24, by_length=True)],
    "packed": [al.Packed(8, seconds=60), al.Packed(4, seconds=90), al.Buckets(8, seconds=300)],
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("policies", POLICIES)
def test_no_record_is_repeated_or_missed_through_any_change(librispeech, policies, seed):
    rng = np.random.default_rng(seed)
    parts = list(librispeech.items())
    run = Run(dict(parts[:10]), dict(parts[10:]), POLICIES[policies], rng)
    run.options = {"weigh": ("records", "seconds")[seed]}
    run.plan(rng.integers(100, 400))
    for kinds in [*([each] for each in rng.permutation(CHANGES)), CHANGES]:
        for kind in kinds:
            run.change(kind)
        run.train(int(rng.integers(1, 4)), int(rng.integers(1, 4)))
        run.plan(rng.choice([0, 5, 300]))
        if policies == "large buckets" and kinds == CHANGES:
            run.plan(60)
            assert run.state["position"]["edges"]
    assert len(run.sources) == 12 and not run.mistakes()


def small_run(policies, **options):
    rng = np.random.default_rng(0)
    corpus = corpus_of(rng.integers(5, 80, 900), speaker=[f"s{n % 30}" for n in range(900)])
    corpus = in_shards(corpus, np.arange(900) // 20)
    return Run({"a": corpus[:600], "b": corpus[600:]}, {}, policies, rng, options)


def test_the_check_of_these_tests_finds_a_batch_that_is_repeated():
    run = small_run([al.Batches(5)])
    run.plan(9)
    run.given += run.given[-5:]
    assert len(run.mistakes()) >= 5


@pytest.mark.parametrize("most_listed", [saved.MOST_LISTED, 0])
def test_records_whose_lengths_change_are_safe_while_few_wait(monkeypatch, most_listed):
    monkeypatch.setattr(saved, "MOST_LISTED", most_listed)
    run = small_run([al.Buckets(6, frames=900)])
    run.plan(37)
    before = run.sources["a"].lengths()
    run.sources = {name: corpus.map(al.Crop(40)) for name, corpus in run.sources.items()}
    run.plan(20)
    mistakes = [int(id_[1:]) for id_ in run.mistakes() if int(id_[1:]) < 600]
    assert bool(mistakes) == (not most_listed)
    assert most_listed or np.mean(before[mistakes] > 40) >= 0.5


def test_a_pass_keeps_its_order_when_shards_are_removed_or_the_window_changes():
    run = small_run([al.Buckets(4, frames=400)], shard_window=3)
    run.plan(20)
    run.sources["a"] = run.sources["a"][200:]
    run.plan(20)
    run.options = {"shard_window": 9}
    run.plan(3)
    run.options = {}
    run.plan(3)
    run.plan(150, al.Batches(10))
    kept = set(run.sources["a"].ids)
    counts = collections.Counter(id_ for id_ in run.given if id_ in kept)
    assert len(counts) == len(kept) and np.ptp(list(counts.values())) == 1
    assert not json.loads(json.dumps(run.state))["position"]["edges"]


def test_groups_lose_no_record_through_a_change():
    run = small_run([al.Batches(size, group="speaker", per_group=2) for size in (12, 6)])
    for kind in "remove", "budget", "weights":
        run.plan(11)
        run.change(kind)
    assert not run.mistakes()


def test_a_source_waits_at_weight_0_and_one_that_grows_does_not_flood_the_run():
    run = small_run([al.Buckets(4, frames=400)])
    run.plan(30)
    run.weights["b"] = 0
    run.plan(8)
    run.plan(200)
    assert not set(run.given[-1000:]) & set(run.sources["b"].ids)
    run.weights["b"] = 1
    assert not run.mistakes()

    run = small_run([al.Buckets(4, frames=400)])
    whole, run.sources["a"] = run.sources["a"], run.sources["a"][:20]
    run.plan(100)
    run.sources["a"], run.given = whole, []
    run.plan(60)
    assert 0.4 < np.isin(run.given, whole.ids).mean() < 0.6


@pytest.mark.parametrize("seconds", [600, 12_000])
def test_a_state_is_small_and_does_not_grow(librispeech, seconds):
    whole = al.concat(librispeech)
    parts = enumerate(np.array_split(np.random.default_rng(0).permutation(len(whole)), 100))
    lengths = whole.lengths()
    whole = corpus_of(lengths, 1)
    sources = {f"a source with a long name {n}": whole.select(rows) for n, rows in parts}
    policies = [al.Buckets(30, seconds=seconds), al.Buckets(29, seconds=0.9 * seconds)]
    run, sizes = Run(sources, {}, policies, np.random.default_rng(0)), []
    run.plan(100)
    for number in range(50 if seconds == 600 else 6):
        run.change(("budget", "weights")[number % 2])
        run.plan(run.rng.choice([1, 3, 40]))
        sizes.append(len(json.dumps(run.state, indent=4)))
    assert max(sizes) < 32_000
    assert seconds > 600 or max(sizes[25:]) < 1.15 * max(sizes[:25])


def test_a_change_is_refused_by_default_and_logged_otherwise(caplog):
    def loader(lengths, tokens, policy=al.Batches(4), **options):  # noqa: B008
        corpus = corpus_of(lengths, tokens=[[1] * tokens] * len(lengths))
        return al.Loader(al.concat({"books": corpus}), policy, endless=True, **options)

    state = planned_ids(loader([5] * 9, 2), 3)[1]
    for arguments, cause in [
        (([5] * 9, 3), "the lengths of 'tokens' differ"),
        (([5] * 8, 2), "the source 'books' had 9 records and has 8"),
        (
            ([5] * 9, 2, al.Batches(2)),
            "batching was 'Batches(size=4)' and is now 'Batches(size=2)'",
        ),
    ]:
        with pytest.raises(al.StateError, match="on_change='continue'") as caught:
            loader(*arguments).iterate(None, state)
        assert cause in str(caught.value) and cause not in caplog.text
        assert loader(*arguments, on_change="continue").iterate(None, state).step == 3
        assert cause in caplog.text
        caplog.clear()
    loader([5] * 9, 2, on_change="continue").iterate(None, state)
    assert not caplog.text


def test_states_that_cannot_be_continued():
    corpus, options = corpus_of(range(5, 40)), {"endless": True, "on_change": "continue"}
    loader, finite = (al.Loader(corpus, al.Buckets(3, frames=99), **o) for o in (options, {}))
    state = planned_ids(loader, 9)[1]
    marks = state["position"]["marks"]
    for taker, given, cause in [
        (al.Loader(corpus, al.Batches(2), seed=1, **options), state, "needs seed=0"),
        (finite, state, "from a run with endless=True"),
        (loader, finite.iterate(1).get_state(), "from a run with endless=False"),
        (loader, state | {"step": 10}, "not that of its epoch and step"),
        (loader, state | {"position": state["position"] | {"marks": marks[:-8]}}, "damaged"),
        (loader, state | {"sources": {}}, "damaged"),
        (loader, {n: v for n, v in state.items() if n != "position"}, "lacks position"),
        (al.Loader(corpus[1:], al.Batches(2)), finite.iterate(1).get_state(), "on_change="),
    ]:
        with pytest.raises(al.StateError, match=cause):
            taker.iterate(None, given)
    with pytest.raises(al.UsageError, match="needs endless=True"):
        al.Loader(corpus, al.Batches(2), on_change="continue")


@pytest.mark.parametrize(
    ("before", "after", "position"),
    [(10, 20, (2, 7)), (10, 4, (3, 3)), (None, 10, (2, 7)), (10, None, (0, 27))],
)
def test_epochs_may_get_another_length(before, after, position):
    def made(steps):
        options = {"endless": True, "on_change": "continue", "steps_per_epoch": steps}
        return al.Loader(corpus_of([3] * 50), al.Batches(3), **options)

    with made(before).iterate(None) as batches:
        collections.deque(itertools.islice(batches, 27), 0)
        resumed = made(after).iterate(None, batches.get_state())
        assert (resumed.epoch, resumed.step) == position
        for _ in range(30):
            assert next(resumed)["index"].tolist() == next(batches)["index"].tolist()


def test_a_state_notices_the_transforms_of_noises():
    def loader(*steps):
        speech = al.synthetic_corpus()
        noisy = speech.map(al.AddNoise(speech.map(*steps)))
        return al.Loader(al.concat({"noisy": noisy}), al.Batches(4), endless=True)

    with pytest.raises(al.StateError, match=r"transforms was .* is now .*Speed"):
        loader(al.Speed(0.9)).iterate(None, planned_ids(loader(), 3)[1])


@pytest.mark.parametrize("policy", [al.Batches(5), al.Buckets(3, frames=150)])
def test_a_source_is_known_by_its_records_under_any_name(policy, caplog):
    corpus = corpus_of([5 + n % 23 for n in range(600)], 1)
    old, other, new = corpus[:200], corpus[200:400], corpus[400:]
    state, given = None, []
    for sources in (
        old,
        [old, other],
        [new, old, other],
        {"a": other, "b": old[5:]},
        {"a": other, "b": old[5:]},
        {"b": other, "a": old[5:]},
    ):
        mixed = sources if sources is old else al.concat(sources)
        loader = al.Loader(mixed, policy, endless=True, on_change="continue")
        batches, state = planned_ids(loader, 3, state)
        given += itertools.chain(*batches)
    assert len(given) == len(set(given)) >= 90
    assert "'a' has records of 'b'" in caplog.text and "come again" not in caplog.text
    rest = set(given).union(*planned_ids(loader, 90, state)[0])
    assert rest >= {*old[5:].ids, *other.ids}

    renamed = al.concat({"b": other, "a": old[5:]}, prefixes={"a": "x-"})
    planned_ids(al.Loader(renamed, policy, endless=True, on_change="continue"), 1, state)
    assert "'a' has lost all 4 ids" in caplog.text


@pytest.mark.parametrize("weight", [0, 1e-12])
def test_short_records_wait_when_their_source_loses_its_weight(weight):
    corpus = corpus_of([3, 3, 3, 200] * 40, 1)
    corpus = al.concat({"a": corpus[:8], "b": corpus[8:]})
    options = {"endless": True, "weigh": "seconds", "on_change": "continue"}
    before, after = (
        al.Loader(corpus, al.Buckets(2, frames=400), weights=weights, **options)
        for weights in ([1, 30], [1, weight])
    )
    for steps in range(1, 12):
        batches, _ = planned_ids(after, 400, planned_ids(before, steps)[1])
        assert set(batches[-1]) <= set(corpus[:8].ids)
