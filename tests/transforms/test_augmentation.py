import re

import numpy as np
import pytest
from support import corpus_of, cuts_a_few_samples, noise, one, write_wav

import agnostic_loader as al

RATE = 8000


def tone(hertz, count=RATE, rate=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(count) / rate) / 4


def epochs(corpus, count, field="audio"):
    batches = al.Loader(corpus, al.Batches(1), workers=0).iterate(count)
    return [batch[field][0, : batch[f"{field}_lengths"][0]] for batch in batches]


def pitch(samples):
    return np.argmax(np.abs(np.fft.rfft(samples))) * RATE / len(samples)


def decibels(a, b):
    return 10 * np.log10(np.sum(np.square(a, dtype="f8")) / np.sum(np.square(b, dtype="f8")))


def test_speed_changes_length_and_pitch_within_declared_bounds():
    corpus = one(audio=tone(1000), sample_rate=RATE).map(al.Speed(0.9, 1.0, 1.1))
    found = {(len(audio), round(pitch(audio))) for audio in epochs(corpus, 20)}
    assert found == {(8889, 900), (8000, 1000), (7273, 1100)}
    assert corpus.lengths().tolist() == [8889]
    assert (len(corpus.filter(min_frames=7273)), len(corpus.filter(min_frames=7274))) == (1, 0)


def test_three_fixed_speeds_triple_a_corpus_without_padding():
    corpus = one(audio=tone(440), sample_rate=RATE)
    parts = {f"sp{factor}-": corpus.map(al.Speed(factor)) for factor in (0.9, 1.0, 1.1)}
    tripled = al.concat(parts, prefixes=list(parts)).map(al.Fbank())
    assert al.Loader(tripled, al.Buckets(3, seconds=1.2)).describe().figures["padding"] == 0
    assert [len(record["features"]) for record in tripled] == tripled.lengths().tolist()


def test_speed_refuses_to_leave_labels_behind():
    with pytest.raises(al.UsageError, match="out of step"):
        one(id="a", audio=tone(440), sample_rate=RATE).join("pdfs", {"a": range(100)}).map(
            al.Speed(1.1)
        )


def test_gain_and_probability():
    corpus = one(audio=tone(440), sample_rate=RATE).map(al.Gain((3, 9), probability=0.5))
    gains = np.round([decibels(audio, tone(440)) for audio in epochs(corpus, 100)], 3)
    assert 35 < np.count_nonzero(gains) < 65
    assert 3 <= gains[gains != 0].min() < 4 < 8 < gains.max() <= 9


@pytest.mark.parametrize(
    ("count", "rate"), [(1000, 8000), (50000, 8000), (3000, 16000), (90000, 44100)]
)
def test_noise_is_added_at_the_stated_ratio_and_its_own_pitch(tmp_path, count, rate):
    write_wav(tmp_path / "hum.wav", tone(2000, count, rate), rate)
    corpus = one(audio=tone(440), sample_rate=RATE).map(al.AddNoise(al.open(tmp_path), snr=12))
    for audio in epochs(corpus, 3):
        assert decibels(tone(440), audio - tone(440)) == pytest.approx(12, abs=1e-3)
        assert pitch(audio - tone(440)) == 2000


def test_silent_or_missing_noise(tmp_path):
    write_wav(tmp_path / "quiet.wav", np.zeros(99), RATE)
    corpus = one(id="a", audio=noise(500), sample_rate=RATE).map(al.AddNoise(al.open(tmp_path)))
    np.testing.assert_array_equal(corpus[0]["audio"], noise(500))
    (tmp_path / "quiet.wav").unlink()
    with pytest.raises(al.DataError, match=r"'a'.*quiet\.wav does not exist"):
        corpus[0]


@pytest.mark.parametrize("steps", [(), (al.Gain(), lambda record: record)])
def test_a_bad_noise_costs_only_the_records_that_drew_it(tmp_path, steps):
    for name in ("fan", "hum", "rain"):
        write_wav(tmp_path / f"{name}.wav", noise(900, len(name)), RATE)
    speech = al.from_records([{"audio": noise(500, n), "sample_rate": RATE} for n in range(30)])
    corpus = speech.map(al.AddNoise(al.open(tmp_path).map(*steps), probability=0.8))
    loader = al.Loader(corpus, al.Batches(30), shuffle=False, on_error="skip")
    expected = loader.batch(0)["audio"]
    write_wav(tmp_path / "hum.wav", np.zeros(900), RATE)
    drew_it = (loader.batch(0)["audio"] != expected).any(axis=1)
    (tmp_path / "hum.wav").unlink()
    batch = loader.batch(0)
    assert 0 < drew_it.sum() < 20 and (batch["valid"] == ~drew_it).all()
    np.testing.assert_array_equal(batch["audio"][~drew_it], expected[~drew_it])
    first = f"record '{drew_it.argmax()}'"
    assert re.match(f"{first}.* noises, record 'hum'", loader.describe().figures["skipped"][0])


def test_reverberation_equals_a_plain_convolution_with_a_real_room(data):
    rooms = al.from_folder(data / "audio/lhotse/rir")
    response, dry = rooms[0]["audio"].astype("f8"), noise(5000)
    wet = np.convolve(dry, response)[np.argmax(np.abs(response)) :][:5000]
    found = one(audio=dry, sample_rate=16000).map(al.Reverb(rooms))[0]["audio"]
    np.testing.assert_allclose(found, wet * 10 ** (decibels(dry, wet) / 20), atol=1e-6)


def test_masks_are_whole_stretches_and_bands_within_their_limits(engine):
    masks = al.SpecAugment(time_masks=1, max_frames=30, frequency_masks=1, max_bins=5)
    widths = set()
    for features in epochs(corpus_of([100], width=20).map(masks), 200, "features"):
        rows, columns = (~features.any(axis=axis) for axis in (1, 0))
        np.testing.assert_array_equal(features == 0, rows[:, None] | columns)
        widths.add((rows.sum(), columns.sum()))
    assert [max(sizes) for sizes in zip(*widths, strict=True)] == [20, 5]
    ramp = one(features=np.arange(400).reshape(20, 20)).map(al.SpecAugment(fill="mean"))
    assert any((features == 199.5).any() for features in epochs(ramp, 3, "features"))


def test_dither_is_keyed_and_as_strong_as_kaldis():
    silence = one(audio=np.zeros(80000), sample_rate=16000).map(
        al.Fbank(dither=1.0, use_energy=True)
    )
    first, second = epochs(silence, 2, "features")
    np.testing.assert_array_equal(first, silence[0]["features"])
    assert not np.array_equal(first, second)
    assert np.exp(first[:, 0]).mean() == pytest.approx(399, rel=0.01)
    white = np.random.default_rng(0).normal(size=80000) / 32768
    expected = one(audio=white, sample_rate=16000).map(al.Fbank(use_energy=True))[0]["features"]
    np.testing.assert_allclose(first.mean(axis=0), expected.mean(axis=0), atol=0.2)


@cuts_a_few_samples
def test_each_copy_and_each_transform_draws_for_itself():
    clip = one(audio=np.ones(4), sample_rate=RATE)
    louder = clip.map(al.Gain())
    copies = [
        *louder.select([0, 0]),
        *al.concat([louder, louder], prefixes=["a", "b"]),
        *clip.chunk(4, count=2).map(al.Gain()),
        *clip.map(al.Gain(0), al.Gain()),
    ]
    assert len({record["audio"][0] for record in copies}) == 7


@pytest.mark.parametrize("transform", [al.AddNoise, al.Reverb])
def test_the_sounds_own_random_transforms_draw_anew_for_each_record_and_epoch(transform):
    sounds = one(audio=noise(80_000, 1), sample_rate=RATE).map(al.Crop(800))
    speech = al.from_records([{"audio": noise(800), "sample_rate": RATE}] * 2).map(
        transform(sounds)
    )
    found = [audio.tobytes() for audio in epochs(speech, 6)]
    assert len(set(found)) == 12
    assert found == [audio.tobytes() for audio in epochs(speech, 6)]
