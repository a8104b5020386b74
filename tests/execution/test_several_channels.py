import numpy as np
import pytest
import scipy.signal
from support import noise

import agnostic_loader as al


def corpus_with(*signals):
    return al.from_records([{"audio": each, "sample_rate": 16000} for each in signals])


@pytest.mark.parametrize(
    "steps",
    [
        [al.Fbank(9, snip_edges=False), al.Cmvn(), al.SpecAugment()],
        [al.Mfcc(), al.Crop(7)],
        [al.LogMel.whisper(9), al.SpecAugment(fill="mean")],
        [al.LogMel.nemo(9), al.Cmvn(window=5)],
        [al.Speed(0.9, 1.1), al.Gain(), al.LogMel(9), al.Trim(2)],
    ],
)
def test_each_channel_gets_what_it_would_alone(steps, engine):
    signals = [noise(size, size, 3) for size in (3000, 9000, 4500)]

    def batch_of(signals):
        return al.Loader(corpus_with(*signals).map(*steps), al.Batches(3)).batch(0)

    alone = [batch_of([each[:, channel] for each in signals]) for channel in range(3)]
    found = batch_of(signals)
    expected = np.stack([batch["features"] for batch in alone], 2)
    np.testing.assert_allclose(found["features"], expected, atol=2e-4)
    assert (found["features_lengths"] == alone[0]["features_lengths"]).all()


def test_chunks_of_a_record_do_not_share_one_channels_statistics():
    corpus = corpus_with(noise(9000, 0, 2) * np.float32([1, 0.01])).map(al.LogMel.nemo(9))
    chunks = [piece["features"] for piece in corpus.chunk(8, keep_tail=True)]
    np.testing.assert_array_equal(np.concatenate(chunks), corpus[0]["features"])


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(("heard", "channels"), [(None, 3), (3, 3), (3, None)])
def test_reverb_keeps_the_delays_and_levels_between_channels(heard, channels, as_list):
    response, dry = noise(5000, 1, 3) / 9, noise(9000, 2, heard)
    response[[40, 33, 47], [0, 1, 2]] = 1, 0.8, 0.5
    response, peak = (response, 33) if channels else (response[:, 0], 40)
    rooms = corpus_with(response)
    reverb = al.Reverb(list(rooms) if as_list else rooms, probability=0.5)
    wet = scipy.signal.fftconvolve(dry.reshape(9000, -1), response.reshape(5000, -1), axes=0)
    wet = wet[peak:][:9000] * np.sqrt(np.mean(dry**2) / np.mean(wet[peak:][:9000] ** 2))
    unchanged = np.broadcast_to(dry.reshape(9000, -1), (9000, 3))
    batch = al.Loader(corpus_with(*[dry] * 12).map(reverb), al.Batches(12)).batch(0)
    ways = [
        [np.allclose(row, each, atol=1e-5) for each in (wet, unchanged)] for row in batch["audio"]
    ]
    assert np.any(ways, axis=1).all() and np.any(ways, axis=0).all()


@pytest.mark.parametrize("channels", [None, 2])
def test_noise_has_its_snr_over_all_channels(channels):
    dry, sound = noise(4000, 1, 2) * np.float32([1, 0.2]), noise(4000, 2, channels)
    added = corpus_with(dry).map(al.AddNoise(corpus_with(sound), 6))[0]["audio"] - dry
    gain = np.sqrt(np.mean(dry**2) / np.mean(sound**2) / 10**0.6)
    expected = np.broadcast_to(gain * sound.reshape(4000, -1), (4000, 2))
    np.testing.assert_allclose(added, expected, atol=1e-6)


def test_other_numbers_of_channels_are_refused():
    two, three = (corpus_with(noise(900, 0, count)) for count in (2, 3))
    mono = corpus_with(noise(900))
    for corpus, step in (
        (two, al.Reverb(three)),
        (two, al.AddNoise(three)),
        (mono, al.AddNoise(two)),
    ):
        with pytest.raises(al.UsageError, match="mono or have its channels"):
            corpus.map(step)
