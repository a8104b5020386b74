import numpy as np
import pytest
from support import corpus_of, noise, one

import agnostic_loader as al

pytestmark = pytest.mark.usefixtures("engine")


def plainly(values, variance):
    centred = values - values.mean(axis=0, dtype=float)
    std = centred.std(axis=0)
    return centred / np.where(std < 1e-8, 1, std) if variance else centred


KINDS = {
    "log mels": lambda values: 15 + 3 * values,
    "nearly constant": lambda values: 1000.1 + values / 100,
    "one column constant": lambda values: np.where(np.arange(values.shape[1]), values, 12.3),
    "silence": lambda values: np.full_like(values, -15.942385),
    "faint": lambda values: values * 1e-7,
    "too faint": lambda values: values * 1e-10,
    "huge": lambda values: values * 1e25,
}


@pytest.mark.parametrize("variance", [True, False])
@pytest.mark.parametrize("width", [1, 13, 80])
@pytest.mark.parametrize("kind", KINDS)
def test_utterances_are_as_in_float64_and_the_same_in_any_batch(kind, width, variance):
    rng, lengths = np.random.default_rng(0), [1, 2, 15, 16, 17, 79, 200, 1024, 1411, 20_000]
    arrays = [KINDS[kind](rng.normal(size=(n, width))).astype("f4") for n in lengths]
    corpus = al.from_records([{"features": a} for a in arrays]).map(al.Cmvn(variance=variance))
    found = [record["features"] for record in corpus]
    for values, given in zip(found, arrays, strict=True):
        scale = 100 if variance else 2 * np.abs(given).max()
        np.testing.assert_allclose(values, plainly(given, variance), rtol=0, atol=1e-6 * scale)
    for batch in al.Loader(corpus, al.Batches(3)).iterate(3):
        for row, index in enumerate(batch["index"][batch["valid"]]):
            np.testing.assert_array_equal(batch["features"][row, : lengths[index]], found[index])


@pytest.mark.parametrize("fill", [0, -2.5])
def test_masks_cover_values_that_are_no_numbers(fill):
    ones, holes = (
        corpus_of([300], 30)
        .map(lambda record, value=value: {**record, "features": record["features"] * value})
        .map(al.SpecAugment(fill=fill))[0]["features"]
        for value in (1, np.nan)
    )
    assert set(np.unique(ones)) == {fill, 1}
    np.testing.assert_array_equal(holes, np.where(ones == 1, np.nan, fill))


@pytest.mark.parametrize("how", ["utterance", "statistics", "speaker", "window"])
def test_epsilon_is_added_to_the_variance(how):
    values = np.random.default_rng(0).normal(0.3, 0.1, (50, 3)).astype("f4")
    stats = al.Stats(50, values.mean(axis=0), values.var(axis=0))
    options = {
        "statistics": {"stats": stats},
        "speaker": {"stats": {"s": stats}, "by": "speaker"},
        "window": {"window": 100, "center": True},
    }.get(how, {})
    found = al.Cmvn(epsilon=0.02, **options)({"features": values, "speaker": "s"})["features"]
    expected = (values - values.mean(axis=0)) / np.sqrt(values.var(axis=0) + 0.02)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("cmvn", [al.Cmvn(), al.Cmvn(window=30)], ids=repr)
@pytest.mark.parametrize("level", [0, 1 / 4096], ids=["zeros", "A-law"])
@pytest.mark.parametrize("steps", [[al.Mfcc(13)], [al.Mfcc(40, bins=40), al.Deltas()]], ids=repr)
def test_digital_silence_stays_silent(steps, level, cmvn):
    silence = one(audio=np.full(32000, level), sample_rate=16000)
    assert not silence.map(*steps, cmvn)[0]["features"].any()


@pytest.mark.parametrize("cmvn", [al.Cmvn(), al.Cmvn(window=30)], ids=repr)
def test_frames_that_differ_only_by_rounding_become_zeros_with_any_blas(cmvn):
    frames = np.random.default_rng(0).normal(0, 3e-6, (200, 13)) + np.eye(13)[0] * -15.9
    assert not cmvn({"features": frames})["features"].any()
    frames[:, 5] *= 1000  # A faint column beside a large constant one is still normalised.
    assert cmvn({"features": frames})["features"][:, 5].std() > 0.9


def test_a_silent_pause_stays_silent_in_a_sliding_window():
    audio = np.concatenate([noise(160_000), np.zeros(32_000, "f4"), noise(8000)])
    found = one(audio=audio, sample_rate=16000).map(al.Mfcc(13), al.Cmvn(window=30))[0]["features"]
    assert not found[1040:1190].any() and found[:1000].all()
