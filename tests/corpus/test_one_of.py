import numpy as np
import pytest
from support import corpus_of, noise

import agnostic_loader as al


def test_each_record_gets_what_it_drew_as_often_as_the_weights_say():
    corpus = al.from_records([{"audio": noise(800, n), "sample_rate": 8000} for n in range(50)])
    ways = al.Gain(-6), [al.Speed(2), al.Gain(3)], lambda r: r | {"audio": -r["audio"]}, al.Gain(9)
    step = al.OneOf(*ways, weights=[1, 2, 1, 0], probability=0.8, choice="way")
    alone = [corpus.map(*np.atleast_1d(way)) for way in ways[:3]] + [corpus]
    loader, drawn = al.Loader(corpus.map(step), al.Buckets(2, seconds=1)), []
    for batch in loader.iterate(30):
        for row in np.flatnonzero(batch["valid"]):
            drawn.append(batch["way"][row])
            expected = alone[drawn[-1]][batch["index"][row]]["audio"]
            np.testing.assert_array_equal(
                batch["audio"][row, : batch["audio_lengths"][row]], expected
            )
    np.testing.assert_allclose(
        np.bincount(np.add(drawn, 1)) / 1500, [0.2, 0.2, 0.4, 0.2], atol=0.04
    )
    assert [shapes["audio"][0][1] for shapes in loader.shapes] == [400, 800]
    direct = [step(corpus[0], np.random.default_rng(seed)) for seed in range(20)]
    assert all(np.allclose(each["audio"], alone[each["way"]][0]["audio"]) for each in direct)


def test_the_ways_draw_apart_from_the_choice_and_may_be_nested():
    corpus = al.from_records([{"audio": np.ones(4, "f4"), "sample_rate": 8000}] * 400)
    inner = al.OneOf(al.Gain((-20, 0)), al.Gain((0, 20)), choice="sign")
    step = al.OneOf(inner, [al.Gain(0), inner], choice="way")
    batch = al.Loader(corpus.map(step), al.Batches(400)).batch(0)
    decibels = 20 * np.log10(batch["audio"][:, 0])
    assert ((decibels > 0) == batch["sign"]).all()
    for way in range(2):
        own = decibels[batch["way"] == way]
        assert abs(own.mean()) < 3 and own.min() < -18 and own.max() > 18


def test_a_state_and_explain_know_the_noises_within():
    speech = al.synthetic_corpus()

    def loader(noises):
        return al.Loader(speech.map(al.OneOf(al.AddNoise(noises), al.Gain())), al.Batches(4))

    assert "from the noises" in loader(speech).explain()
    with pytest.raises(al.StateError, match="transforms was"):
        loader(speech[1:]).iterate(1, loader(speech).iterate(1).get_state())


def test_parts_follow_a_speed_within_and_go_where_one_way_cuts():
    merged = al.synthetic_corpus().merge(3)
    for record in merged[:9].map(al.OneOf(al.Speed(2), al.Gain())):
        assert record["parts"][-1]["end"] == pytest.approx(len(record["audio"]) / 16000, abs=1e-4)
    assert not any("parts" in r for r in merged[:9].map(al.OneOf(al.Crop(900), al.Gain())))


def test_refusals():
    speech, features = al.synthetic_corpus(), corpus_of([3, 3], text=["a", "b"])
    dropping = al.Tokenize(al.Vocabulary("a"), on_error="drop")
    for corpus, make, cause in [
        (speech, lambda: al.OneOf(al.Fbank(80), al.Fbank(40)), "the same fields"),
        (speech, lambda: al.OneOf(al.Resample(8000), probability=0.5), "the same fields"),
        (features, lambda: al.OneOf(dropping), "leaves records out"),
        (speech, lambda: al.OneOf(al.Gain(), weights=[1, 2]), "one number for each"),
        (speech, lambda: al.OneOf(al.Gain(), weights=[0]), "sum of the weights"),
        (speech, lambda: al.OneOf(al.Gain(), choice="text"), "not in use"),
        (speech, lambda: al.OneOf("gain"), "takes transforms"),
    ]:
        with pytest.raises(al.UsageError, match=cause):
            corpus.map(make())
