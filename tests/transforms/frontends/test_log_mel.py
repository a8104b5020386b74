"""`LogMel` and its presets, against librosa, `torch.stft` and Hugging Face's extractors."""

import numpy as np
import pytest
from support import noise, one, optional, torch

import agnostic_loader as al

librosa, transformers = optional("librosa"), optional("transformers")
# librosa imports these from the standard library, which is about to lose them.
pytestmark = pytest.mark.filterwarnings("ignore:'(aifc|audioop|sunau)':DeprecationWarning")


@pytest.fixture
def speech(data):
    return al.open(data / "corpora/librispeech")[:6]


def clips(*lengths):
    return al.from_records([{"audio": noise(n, n), "sample_rate": 16000} for n in lengths])


def by_librosa(audio, bins, hop=160, n_fft=400, amin=1e-10, **options):
    energies = librosa.feature.melspectrogram(
        y=audio.astype("f8"), sr=16000, n_mels=bins, hop_length=hop, n_fft=n_fft, **options
    )
    return np.log(np.maximum(energies, amin)).T


def assert_near(found, expected):
    """Float32 is less exact in a bin that is over 80 dB below its frame's strongest."""
    assert found.shape == expected.shape
    is_faint = expected < expected.max(axis=1, keepdims=True) - np.log(1e8)
    assert (np.abs(found - expected) < np.where(is_faint, 0.05, 0.002)).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 512, "win_length": 400, "pad_mode": "reflect"},
        {"n_fft": 512, "win_length": 321, "hop": 133, "center": False, "window": "hamming"},
        {"n_fft": 1024, "hop": 256, "power": 1, "fmin": 60, "fmax": 7600, "amin": 1e-4},
        {"n_fft": 2048, "hop": 3000, "htk": True, "norm": None, "window": "blackman"},
        {"n_fft": 600, "htk": True, "window": "boxcar"},
    ],
    ids=str,
)
def test_it_equals_librosa_on_real_speech(speech, engine, options):
    for record, found in zip(
        speech, speech.map(al.LogMel(64, engine=engine, **options)), strict=True
    ):
        assert_near(found["features"], by_librosa(record["audio"], 64, **options))
        assert "audio" not in found


@pytest.mark.filterwarnings("ignore:n_fft=.* is too large")
@pytest.mark.parametrize("pad_mode", ["constant", "reflect"])
def test_audio_that_is_shorter_than_a_window(engine, pad_mode):
    corpus = clips(1, 2, 7, 159, 160, 200, 201, 399, 400, 401)
    mapped = corpus.map(al.LogMel(20, pad_mode=pad_mode, amin=1e-6, engine=engine))
    for record, found in zip(corpus, mapped, strict=True):
        assert_near(
            found["features"], by_librosa(record["audio"], 20, pad_mode=pad_mode, amin=1e-6)
        )


@pytest.mark.parametrize(
    ("rate", "bins", "options"),
    [(22050, 80, {}), (44100, 128, {"n_fft": 2048, "hop": 512, "fmax": None})],
)
def test_hifigan_equals_its_recipe_on_torch_stft(data, engine, rate, bins, options):
    corpus = al.open(data / "corpora/ljspeech").map(al.Resample(rate))
    corpus = al.from_records([*corpus[:3], {**corpus[3], "audio": np.zeros(3000, "f4")}])
    size, hop, top = options.get("n_fft", 1024), options.get("hop", 256), options.get("fmax", 8000)
    filters = librosa.filters.mel(sr=rate, n_fft=size, n_mels=bins, fmax=top)
    mapped = corpus.map(al.LogMel.hifigan(bins, sample_rate=rate, engine=engine, **options))
    for record, found in zip(corpus, mapped, strict=True):
        audio = torch.from_numpy(np.pad(record["audio"], (size - hop) // 2, "reflect")).double()
        window = torch.hann_window(size, dtype=torch.float64)
        spectra = torch.stft(audio, size, hop, window=window, center=False, return_complex=True)
        magnitudes = (spectra.abs() ** 2 + 1e-9).sqrt().numpy()
        expected = np.log(np.maximum(filters @ magnitudes, 1e-5)).T
        assert len(found["features"]) == len(record["audio"]) // hop
        np.testing.assert_allclose(
            found["features"], expected, rtol=0, atol=0.005 if options else 0.001
        )


@pytest.mark.parametrize("bins", [80, 128])
def test_nemo_equals_parakeets_extractor(speech, engine, bins):
    extractor = transformers.ParakeetFeatureExtractor(bins)
    for record, found in zip(speech, speech.map(al.LogMel.nemo(bins, engine=engine)), strict=True):
        inputs = extractor(record["audio"], sampling_rate=16000)
        expected = inputs["input_features"][inputs["attention_mask"]]
        np.testing.assert_allclose(found["features"], expected, rtol=0, atol=0.001)


def test_nemo_without_normalisation_equals_its_recipe_on_torch_stft(speech, engine):
    audio = speech[0]["audio"].astype("f8")
    emphasised = torch.from_numpy(np.append(audio[0], audio[1:] - 0.97 * audio[:-1]))
    window = torch.hann_window(400, periodic=False, dtype=torch.float64)
    spectra = torch.stft(
        emphasised, 512, 160, 400, window, pad_mode="constant", return_complex=True
    )
    energies = librosa.filters.mel(sr=16000, n_fft=512, n_mels=80) @ spectra.abs().numpy() ** 2
    found = speech.map(al.LogMel.nemo(normalize=False, engine=engine))[0]["features"]
    np.testing.assert_allclose(found, np.log(energies + 2**-24).T[:-1], rtol=0, atol=0.001)


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_equals_hugging_faces_extractor_with_its_mask(speech, engine, bins):
    real = [record["audio"] for record in speech]
    long = np.concatenate(real * 3)[8000:]
    ends = [long[:n] for n in (1, 150, 201, 479_500, 479_700, 479_801, 479_960, 479_999, 480_000)]
    audio = [*real, *ends, real[0] * 1e-4, np.zeros(5000, "f4")]
    corpus = al.from_records([{"audio": each, "sample_rate": 16000} for each in audio])
    corpus = corpus.map(al.LogMel.whisper(bins, engine=engine))
    batch = al.Loader(corpus, al.Batches(len(audio)), shuffle=False, masks=True).batch(0)
    extractor = transformers.WhisperFeatureExtractor(bins)
    expected = extractor(audio, sampling_rate=16000, return_attention_mask=True)
    features = np.swapaxes(expected["input_features"], 1, 2)
    np.testing.assert_allclose(batch["features"], features, rtol=0, atol=0.001)
    np.testing.assert_array_equal(batch["features_mask"], expected["attention_mask"])
    np.testing.assert_array_equal(batch["features_lengths"], batch["features_mask"].sum(axis=1))
    np.testing.assert_array_equal(corpus[2]["features"], batch["features"][2])


def test_whisper_computes_only_the_frames_that_hold_sound(monkeypatch):
    from agnostic_loader.dsp.extractor import Extractor

    frames, real = [], Extractor.compute

    def compute(self, blocks, count, *rest):
        frames.append(len(blocks) * count)
        return real(self, blocks, count, *rest)

    monkeypatch.setattr(Extractor, "compute", compute)
    assert clips(16000).map(al.LogMel.whisper(engine="numpy"))[0]["features"].shape == (3000, 80)
    assert 102 <= sum(frames) <= 110


def test_whisper_refuses_a_long_record_when_it_is_mapped():
    with pytest.raises(al.DataError, match=r"'1'.* up to 30\.00006\d* s.*filter\(max_seconds=30\)"):
        clips(100, 480_001).map(al.LogMel.whisper())
    with pytest.raises(al.DataError, match="up to 32.2"):
        clips(464_000).map(al.Speed(0.9, 1.0), al.LogMel.whisper())


def test_whispers_true_durations_outlast_views_functions_and_an_export(tmp_path):
    plain = clips(8000, 16001, 48000, 160)
    corpus = plain.map(al.LogMel.whisper(), lambda record: record, al.SpecAugment(probability=0))
    al.export(corpus, tmp_path)
    joined = al.concat([corpus[:1], corpus[1:]])
    for each in (corpus, al.open(tmp_path), joined, corpus.select([0, 1, 2, 3])):
        assert each.lengths().tolist() == [3000] * 4
        assert each.filter(min_seconds=0.5, max_seconds=1).ids == ["0"]
        assert each.filter(min_frames=51, max_frames=101).ids == ["1"]
        for name in ("hours", "seconds"):
            assert each.describe().figures[name] == plain.describe().figures[name]
        loader = al.Loader(each, al.Batches(4), shuffle=False)
        assert loader.batch(0)["features_lengths"].tolist() == [50, 101, 300, 1]
        assert loader.describe().figures["padding"] == pytest.approx(1 - 452 / 12000)
    stacked = al.Loader(corpus.map(al.Stack(2)), al.Batches(4), shuffle=False).batch(0)
    assert stacked["features_lengths"].tolist() == [25, 51, 150, 1]


def test_whispers_lengths_follow_a_random_speed_and_masks_fall_on_the_sound():
    corpus = clips(*[16000] * 20).map(al.Speed(0.8, 1.25), al.LogMel.whisper())
    assert len(corpus.filter(min_seconds=0.9)) == len(corpus.filter(max_seconds=1.2)) == 0
    masked = corpus.map(al.SpecAugment(frequency_masks=0, fill=9))
    batch = al.Loader(masked, al.Batches(20), masks=True).batch(0)
    assert set(batch["features_lengths"].tolist()) == {80, 125}
    is_masked = (batch["features"] == 9).all(axis=2)
    assert is_masked.any(axis=1).mean() > 0.8 and not (is_masked & ~batch["features_mask"]).any()


@pytest.mark.parametrize(
    "cut",
    [
        lambda c: c.map(al.Crop(9)),
        lambda c: c.map(al.Trim(1)),
        lambda c: c.chunk(100),
        lambda c: c.segment({"0": [(0, 0.2)]}),
    ],
)
def test_whispers_features_are_not_cut(cut):
    with pytest.raises(al.UsageError, match="Cut the audio, before the front end"):
        cut(clips(8000).map(al.LogMel.whisper()))


def test_wav2vec2s_normalisation_also_on_very_quiet_audio(speech):
    audio = [r["audio"] * np.float32(gain) for r in speech for gain in (1, 1e-2, 1e-4, 0)]
    audio.append(audio[2] + np.float32(0.01))
    corpus = al.from_records([{"audio": each, "sample_rate": 16000} for each in audio])
    corpus = corpus.map(al.Cmvn(field="audio", epsilon=1e-7))
    batch = al.Loader(corpus, al.Batches(len(audio)), shuffle=False, masks=True).batch(0)
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    expected = extractor(audio, sampling_rate=16000, padding=True, return_tensors="np")
    np.testing.assert_allclose(batch["audio"], expected["input_values"], rtol=0, atol=1e-4)
    np.testing.assert_array_equal(batch["audio_mask"], expected["attention_mask"])


def test_states_name_the_preset_and_not_the_engine():
    assert repr(al.LogMel(64, n_fft=512)) == "LogMel(bins=64, n_fft=512)"
    assert repr(al.LogMel.whisper(128, into="mel")) == "LogMel.whisper(bins=128, into='mel')"
    assert repr(al.LogMel.hifigan()) == "LogMel.hifigan()"
    assert repr(al.LogMel.nemo(normalize=False)) == "LogMel.nemo(normalize=False)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: al.LogMel(n_fft=401), "n_fft must be even"),
        (lambda: al.LogMel(win_length=512), "must not exceed n_fft=400"),
        (lambda: al.LogMel(hop_length=256), "Use hop="),
        (lambda: al.LogMel(n_mels=64), "Use bins="),
        (lambda: al.LogMel(power=1.5), "power must be one of 1, 2"),
        (lambda: al.LogMel(fmax=9000), "between 0 and 8000 Hz"),
        (lambda: al.LogMel(into="other"), "has 'other' already"),
        (lambda: al.LogMel(into="sample_rate"), "has 'sample_rate' already"),
        (lambda: al.LogMel.hifigan(), r"LogMel.hifigan is set for 22050 Hz.*Resample\(22050\)"),
    ],
)
def test_wrong_options_are_named(make, message):
    with pytest.raises(al.LoaderError, match=message):
        one(audio=noise(900), sample_rate=16000, other=[1.0, 2.0]).map(make())


def test_empty_filters_are_warned_of():
    with pytest.warns(UserWarning, match="of the 127 mel filters"):
        clips(900).map(al.LogMel(127, htk=True))
