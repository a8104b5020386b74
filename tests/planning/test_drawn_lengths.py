"""The guarantees, for records that are put together, in epochs and in endless runs."""

import collections
import itertools
import json
import sys

import numpy as np
import pytest
from support import assert_same_batches, in_shards, noise, write_wav

import agnostic_loader as al

pytestmark = pytest.mark.filterwarnings("ignore:.*(rows will be filler|divide evenly)")
LETTERS = al.Tokenize(al.Vocabulary("ab"))
AUDIO = al.Placeholders(9, "features", lambda frames: frames // 3)


def speech(rng, count=36):
    records = [
        {"id": f"u{n}", "audio": noise(size, n), "sample_rate": 8000, "speaker": f"s{n % 4}"}
        | {"text": "ab" * int(rng.integers(1, 6))}
        for n, size in enumerate(rng.integers(700, 4000, count))
    ]
    return al.from_records(records)


def chat(corpus):
    prompts = al.from_records([{"text": "b" * n} for n in (1, 4, 12)]).map(LETTERS)
    texts = al.from_records(
        [{"id": f"t{n}", "text": "a" * n, "speaker": "s0"} for n in range(1, 9)]
    )
    corpus = al.concat([corpus, texts], missing="empty").map(
        al.Speed(0.9, 1.1), al.Fbank(4), LETTERS
    )
    corpus = corpus.attach("prompt", prompts, probability=0.8)
    return corpus.map(al.Chain([7], "prompt_tokens", AUDIO, "tokens", into="ids"))


def prompted(corpus):
    features = corpus.map(al.LogMel(4), LETTERS)
    return features.attach("p", features.map(al.Crop(20)), same="speaker").map(
        al.Chain("p_features", "features", into="features"), al.SpecAugment()
    )


def mixed(corpus, *later, **options):
    pairs = corpus.attach("b", corpus.map(al.Speed(0.9, 1.1)), different="speaker", probability=0.8)
    return pairs.map(al.Mix("audio", "b_audio", snr=(0, 5), offset=(0, 0.3), **options), *later)


PIPELINES = {
    "chat": (chat, "ids"),
    "prompted": (prompted, "features"),
    "partner apart": (lambda c: c.attach("p", c, same="speaker"), "audio"),
    "mixture": (lambda c: mixed(c, sources="sources"), "audio"),
    "cropped mixture": (lambda c: mixed(c, al.Crop(seconds=0.4), activity="who"), "who"),
    "conversation": (
        lambda c: mixed(c.merge(0.7, by="speaker"), al.Speed(1, 1.2), al.Fbank(4), activity="who"),
        "features",
    ),
    "one of": (
        lambda c: c.map(
            al.OneOf(al.Speed(0.7), al.Codec("gsm"), al.LowPass((500, 900)), choice="way")
        ),
        "audio",
    ),
}
RUNS = {
    "buckets": lambda by, n: (al.Buckets(3, frames=3 * n, by=by), {}),
    "weights": lambda by, n: (al.Buckets(3, frames=3 * n, by=by), {"weights": [5, 1]}),
    "passes": lambda by, n: (al.Buckets(2, frames=6 * n, by=by), {"steps_per_epoch": 14}),
    "shards": lambda by, n: (al.Buckets(2, frames=3 * n, by=by), {"shard_window": 2}),
    "batches": lambda by, n: (al.Batches(5), {"weights": [4, 1]}),
    "by length": lambda by, n: (al.Batches(5, by_length=True), {}),
    "balanced": lambda by, n: (al.Batches(4, balance="source"), {"steps_per_epoch": 9}),
    "groups": lambda by, n: (al.Batches(4, group="speaker", per_group=2), {}),
    "packed": lambda by, n: (al.Packed(2, frames=2 * n, by=by), {}),
}
ONLY_IN_EPOCHS = {
    "in order": lambda by, n: (al.Buckets(3, frames=3 * n, by=by), {"shuffle": False}),
    "sorted": lambda by, n: (al.Batches(6), {"shortest_first": 2, "steps_per_epoch": 9}),
    "lanes": lambda by, n: (al.Buckets(2, frames=4 * n, by=by), {"shard_window": 2, "lanes": 2}),
}


def loader_for(pipeline, run, endless):
    make, by = PIPELINES[pipeline]
    corpus = make(speech(np.random.default_rng([*pipeline.encode(), *run.encode()])))
    corpus = al.concat([corpus[::3], corpus.select(np.arange(len(corpus)) % 3 > 0)])
    corpus = in_shards(corpus, np.arange(len(corpus)) // 5)
    policy, options = (RUNS | ONLY_IN_EPOCHS)[run](by, int(corpus.lengths(by).max()))
    options |= {"endless": True, "steps_per_epoch": 9} if endless else {}
    return al.Loader(corpus, policy, seed=2, workers=0, **options)


@pytest.mark.parametrize(
    ("run", "endless"),
    [*itertools.product(RUNS, [False, True]), *zip(ONLY_IN_EPOCHS, [False] * 3, strict=True)],
)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_guarantees(pipeline, run, endless):
    loader = loader_for(pipeline, run, endless)
    with loader.iterate(range(1, 3)) as iterator:
        batches = [next(iterator), next(iterator)]
        state = json.loads(json.dumps(iterator.get_state()))
        batches += iterator
    assert_same_batches(loader_for(pipeline, run, endless).iterate(3, state), batches[2:])

    first = batches[: loader.steps(1)]
    if not endless and run in ("buckets", "shards", "by length", "packed", "in order", "lanes"):
        counts = collections.Counter(id_ for batch in first for id_ in loader.ids(batch))
        assert counts == collections.Counter(loader.corpus.ids)
    figures, by = loader.describe(1).figures, PIPELINES[pipeline][1]
    room = sum(np.prod(batch[by].shape[:2]) for batch in first)
    padding = 1 - sum(batch[f"{by}_lengths"].sum() for batch in first) / room
    if run != "lanes":  # Lanes are planned by the bounds.
        assert figures["padding_by_field"][by] == pytest.approx(padding)

    for batch in [*batches, *loader.warmup()]:
        assert any(
            all(
                size in (None, own)
                for name, (shape, _) in shapes.items()
                for size, own in zip(shape, batch[name].shape, strict=True)
            )
            for shapes in loader.shapes
        )
    if run != "lanes":
        together = 2 if run == "groups" else 1
        for rank in range(2):
            own = loader.shard(rank, 2).batch(1, epoch=1)
            for name, whole in batches[1].items():
                rows = whole[np.arange(len(whole)) // together % 2 == rank]
                np.testing.assert_array_equal(own[name][: len(rows)], rows, name)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_policy_and_processes_change_no_records_values(pipeline):
    make, by = PIPELINES[pipeline]
    corpus = make(speech(np.random.default_rng(0)))
    loader = al.Loader(
        corpus,
        al.Buckets(3, frames=4 * int(corpus.lengths(by).max()), by=by),
        workers=1,
        processes=pipeline in ("chat", "conversation"),
    )
    for batch in loader:
        for row in np.flatnonzero(batch["valid"]):
            record = corpus[batch["index"][row]]
            for name, field in corpus.schema.fields.items():
                own = batch[name][row]
                own = own if field.lengths is None else own[: batch[f"{name}_lengths"][row]]
                np.testing.assert_array_equal(own, record[name], name)
                if field.lengths is not None:
                    assert (
                        field.lower[batch["index"][row]]
                        <= len(own)
                        <= field.upper[batch["index"][row]]
                    )


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_an_export_holds_the_records_of_epoch_0(pipeline, tmp_path):
    corpus = PIPELINES[pipeline][0](speech(np.random.default_rng(0), 12))
    exported = al.export(corpus, tmp_path, round_audio=False)
    for found, expected in zip(exported, corpus, strict=True):
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(found[name], values, name)
    assert al.Loader(exported, al.Batches(len(exported))).batch(0)["valid"].all()


def test_a_large_pool_costs_no_python_for_each_record(tmp_path):
    def calls(count):
        rows = (f"u{n},a.wav,s{n % 99},0,{0.1 + n % 9 / 10:.1f}\n" for n in range(count))
        (manifest := tmp_path / f"{count}.csv").write_text(
            "id,path,speaker,start,end\n" + "".join(rows)
        )
        corpus, made = al.open(manifest), itertools.count()
        sys.setprofile(lambda *_: next(made))
        try:
            pairs = corpus.attach("b", corpus, different="speaker")
            steps = al.Mix("audio", "b_audio", offset=(0, 1), snr=(0, 5)), al.Speed(1, 1.1)
            al.Loader(pairs.map(*steps, al.Fbank()), al.Buckets(1, seconds=900)).steps()
        finally:
            sys.setprofile(None)
        return next(made)

    write_wav(tmp_path / "a.wav", 16000)
    assert calls(150_000) - calls(50_000) < 20_000


def test_planning_does_not_look_at_the_items_of_a_lazy_sequence():
    class Items(list):
        looks = 0

        def __getitem__(self, number):
            self.looks += 1
            return super().__getitem__(number)

    corpus = al.from_records(items := Items(speech(np.random.default_rng(0))))
    before = items.looks
    assert al.Loader(mixed(corpus), al.Buckets(3, seconds=4)).steps() and items.looks == before
