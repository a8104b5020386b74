import numpy as np
import pytest
import scipy.signal
from support import noise, one

import agnostic_loader as al

BITRATES = {"mp3": [8000, 24000, 64000], "opus": [6000, 24000], "gsm": [None], "mulaw": [None]}


def speech_at(rate):
    return al.synthetic_corpus()[:4].merge(9).map(al.Resample(rate))


def decibels(signal, error):
    return 10 * np.log10((signal @ signal) / (error @ error))


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
@pytest.mark.parametrize("name", BITRATES)
def test_a_codec_adds_no_delay_and_less_noise_at_a_higher_bitrate(name, rate):
    corpus, snrs = speech_at(rate), []
    dry = corpus[0]["audio"]
    for bitrate in BITRATES[name]:
        wet = corpus.map(al.Codec(name, bitrate))[0]["audio"]
        lag = scipy.signal.correlate(wet, dry).argmax() - len(dry) + 1
        # Opus's filters for speech shift the phase a little.
        assert wet.shape == dry.shape and abs(lag) <= (rate / 8000 if name == "opus" else 0)
        snrs.append(decibels(dry, wet - dry))
    assert snrs == sorted(snrs) and snrs[0] > 2 and snrs[-1] < 45


def test_mu_law_is_g711():
    samples = np.arange(-32000, 32000, 7)
    # G.711: a bias of 132, and then 4 bits below the highest one. It decodes to a step's middle.
    steps = 2 ** (np.log2(biased := abs(samples) + 132).astype(int) - 4)
    expected = np.sign(samples) * (biased // steps * steps + steps // 2 - 132)
    record = {"audio": (samples / 32768).astype("f4"), "sample_rate": 16000}
    found = al.Codec("mulaw")(record)["audio"] * 32768
    assert (found == expected).mean() > 0.97 and (abs(found - expected) <= 2 * steps).all()


@pytest.mark.parametrize("name", BITRATES)
def test_loud_short_and_stereo_audio(name):
    dry = speech_at(16000)[0]["audio"]
    stereo = np.stack([20 * dry, 0 * dry], 1)
    wet = al.Codec(name)({"audio": stereo, "sample_rate": 16000})["audio"]
    assert decibels(stereo[:, 0], wet[:, 0] - stereo[:, 0]) > 2 and abs(wet[:, 1]).max() < 0.01
    for size in 1, 2, 100:
        assert al.Codec(name)({"audio": dry[:size], "sample_rate": 44100})["audio"].shape == (size,)


@pytest.mark.parametrize("cutoff", [100, 3400, 7000])
def test_a_low_pass_is_scipys_filter_without_its_delay(cutoff):
    dry = noise(30_000, channels=2)
    taps = scipy.signal.firwin(
        2 * int(np.ceil(25 * 16000 / cutoff)) + 1, cutoff, window=("kaiser", 7.86), fs=16000
    )
    found = one(audio=dry, sample_rate=16000).map(al.LowPass(cutoff))[0]["audio"]
    np.testing.assert_allclose(
        found, scipy.signal.fftconvolve(dry, taps[:, None], "same"), atol=1e-6
    )
    impulse = al.LowPass(cutoff)({"audio": np.eye(1, 32000, 16000, "f4")[0], "sample_rate": 16000})
    gains, hertz = abs(np.fft.rfft(impulse["audio"])), np.arange(16001) / 2
    assert abs(gains[hertz <= 0.95 * cutoff] - 1).max() < 1e-3
    assert gains[hertz >= 1.05 * cutoff].max() < 10 ** (-75 / 20)


def test_a_cutoff_above_the_band_changes_nothing():
    corpus = one(audio=noise(900), sample_rate=8000)
    np.testing.assert_array_equal(corpus.map(al.LowPass(4000))[0]["audio"], noise(900))


def test_refusals():
    for make, cause in [
        (lambda: al.Codec("aac"), "one of 'mp3'"),
        (lambda: al.Codec("gsm", 13000), "takes no bitrate"),
        (lambda: al.Codec("mp3", 32), "bits a second"),
        (lambda: al.LowPass(0.5), "in Hz"),
    ]:
        with pytest.raises(al.UsageError, match=cause):
            make()
