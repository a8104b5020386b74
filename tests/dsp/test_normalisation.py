import numpy as np
import pytest

import agnostic_loader as al


def plainly(values, variance):
    centred = values - values.mean(axis=0, dtype=float)
    std = centred.std(axis=0)
    return centred / np.where(std < 1e-8, 1, std) if variance else centred


KINDS = {
    "log mels": lambda noise: 15 + 3 * noise,
    "nearly constant": lambda noise: 1000.1 + noise / 100,
    "one column constant": lambda noise: np.where(np.arange(noise.shape[1]), noise, 12.3),
    "silence": lambda noise: np.full_like(noise, -15.942385),
    "faint": lambda noise: noise * 1e-7,
    "too faint": lambda noise: noise * 1e-10,
    "huge": lambda noise: noise * 1e25,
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
        al.from_records([{"features": np.full((300, 30), value, "f4")}]).map(
            al.SpecAugment(fill=fill)
        )[0]["features"]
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
