import kaldi_native_fbank
import numpy as np
import pytest
import soundfile
from support import noise, one, read_ark

import agnostic_loader as al


@pytest.mark.parametrize("options", ["001", "002", "009", "015", "017", "033"])
@pytest.mark.parametrize(("name", "tolerance"), [("fbank", 2e-3), ("mfcc", 5e-3)])
def test_features_equal_real_kaldis(data, options, name, tolerance, engine):
    folder = data / "kaldi_features/librispeech"
    transform = {"fbank": al.Fbank, "mfcc": al.Mfcc}[name].from_conf(
        folder / options / f"{name}.conf", engine=engine
    )
    corpus = al.from_folder(folder).map(transform)
    expected = read_ark(f"ark:{folder / options / name}.ark.txt")["seg1"]
    assert corpus.lengths().tolist() == [len(expected)]
    np.testing.assert_allclose(corpus[0]["features"], expected, rtol=0, atol=tolerance)


REFERENCE_NAMES = {
    "preemphasis_coefficient": "frame_opts.preemph_coeff",
    "bins": "mel_opts.num_bins",
    "ceps": "num_ceps",
    "low_freq": "mel_opts.low_freq",
    "high_freq": "mel_opts.high_freq",
}


def reference(kind, options, samples, rate):
    settings = getattr(kaldi_native_fbank, f"{kind}Options")()
    settings.frame_opts.dither, settings.frame_opts.samp_freq = 0, rate
    for name, value in options.items():
        path = REFERENCE_NAMES.get(name, name if hasattr(settings, name) else f"frame_opts.{name}")
        group, _, leaf = path.rpartition(".")
        setattr(getattr(settings, group) if group else settings, leaf, value)
    online = getattr(kaldi_native_fbank, f"Online{kind}")(settings)
    online.accept_waveform(rate, (samples * 32768).tolist())
    online.input_finished()
    return np.array([online.get_frame(n) for n in range(online.num_frames_ready)])


@pytest.mark.parametrize("seed", range(150))
def test_features_equal_kaldi_native_fbank_over_generated_options(seed, engine):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rate = pick(8000, 11025, 16000, 22050, 44100, 48000)
    options = {
        "bins": pick(15, 23, 40),
        "frame_length_ms": pick(20, 25, 32, 50, 25.6),
        "frame_shift_ms": pick(5, 10, 12.5, 60),
        "window_type": pick("povey", "hamming", "hanning", "sine", "rectangular", "blackman"),
        "preemphasis_coefficient": pick(0, 0.5, 0.97),
        "low_freq": pick(20, 64, 125),
        "high_freq": pick(0, -400, 3700),
        "energy_floor": pick(0, 1, 1e10),
    }
    for flag in ("snip_edges", "remove_dc_offset", "use_energy", "raw_energy", "htk_compat"):
        options[flag] = pick(True, False)
    if rate % 8000 == 0 and options["frame_length_ms"] != 25.6:
        options["round_to_power_of_two"] = pick(True, False)
    kind = pick("Fbank", "Mfcc")
    if kind == "Mfcc":
        options |= {"ceps": pick(7, 13, 15), "cepstral_lifter": pick(0, 22)}
    else:
        options |= {"use_power": pick(True, False), "use_log_fbank": pick(True, True, False)}
    samples = noise(int(rate * pick(0.004, 0.02, 0.05, 0.3, 1.5)) + pick(0, 1, 7), seed) + pick(
        0, 0.125
    )

    corpus = one(audio=samples, sample_rate=rate).map(getattr(al, kind)(**options, engine=engine))
    found, expected = corpus[0]["features"], reference(kind, options, samples, rate)
    assert len(found) == len(expected) == corpus.lengths()[0]
    if len(found):
        tolerance = 2e-3 if kind == "Fbank" else 5e-3
        relative = 0 if options.get("use_log_fbank", True) else tolerance
        np.testing.assert_allclose(found, expected, rtol=relative, atol=tolerance)


def test_80_bins_on_real_speech(data, engine):
    samples, rate = soundfile.read(data / "htk/kaldi/test.wav", dtype="float32")
    found = al.Fbank(80, engine=engine)({"audio": samples, "sample_rate": rate})["features"]
    np.testing.assert_allclose(found, reference("Fbank", {"bins": 80}, samples, rate), atol=2e-3)


def test_scale_and_silence(engine):
    corpus = one(audio=noise(16000), sample_rate=16000)
    kaldi, unit = (
        corpus.map(al.Fbank(80, scale=scale, engine=engine))[0] for scale in (32768, 1.0)
    )
    assert "audio" not in kaldi
    np.testing.assert_allclose(kaldi["features"] - unit["features"], 20.794, atol=1e-3)
    silence = one(audio=np.zeros(400), sample_rate=16000).map(al.Fbank(engine=engine))
    np.testing.assert_allclose(silence[0]["features"], -15.9424, atol=1e-4)


def test_option_files_as_people_write_them(tmp_path):
    (tmp_path / "c").write_bytes(
        b"\xef\xbb\xbf# hires\r\n\r\n --Num_Mel_Bins=40 # wide\r\n--use-energy\r\n"
        b"--snip-edges=F\r\n--allow-downsample=true\r\n--sample-frequency=8000"
    )
    fbank = al.Fbank.from_conf(tmp_path / "c")
    assert fbank == al.Fbank(40, use_energy=True, snip_edges=False, sample_rate=8000)
    with pytest.raises(al.DataError, match=r"16000 Hz.*Resample\(8000\)"):
        one(audio=noise(800), sample_rate=16000).map(fbank)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("num-mel-bins=40", "c:1: .*--name=value"),
        ("--num-ceps=13", "c:1: '--num-ceps' is not one of"),
        ("--dither=lots", "c:1: --dither takes a float"),
        ("--snip-edges=yes", "takes a bool"),
        ("--vtln-warp=0.9", "vtln-warp is not supported"),
        ("--window-type=kaiser", "window_type must be one of"),
    ],
)
def test_a_bad_option_file_is_named(tmp_path, line, cause):
    (tmp_path / "c").write_text(line)
    with pytest.raises(al.DataError, match=cause):
        al.Fbank.from_conf(tmp_path / "c")


def test_too_many_bins_are_refused_before_any_read():
    with pytest.raises(al.UsageError, match="too many"):
        one(audio=noise(800), sample_rate=8000).map(al.Fbank(200))


def test_frame():
    framed = one(audio=np.arange(8) / 8, sample_rate=8).map(al.Frame(3, 2))
    assert (framed[0]["audio"] * 8).tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    assert framed.schema.fields["audio"].rate == 4
