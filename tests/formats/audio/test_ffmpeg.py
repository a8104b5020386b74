import sys

import numpy as np
import pytest
from clips import put, put_tar
from support import optional

import agnostic_loader as al

av = optional("av")
KINDS = {
    "a.m4a": ("mp4", "aac", 44100),
    "a.aac": ("adts", "aac", 16000),
    "a.webm": ("webm", "libopus", 48000),
    "a.mkv": ("matroska", "aac", 44100),
    "a.wma": ("asf", "wmav2", 44100),
    "a.mov": ("mov", "alac", 16000),
}


def write(path, samples, **options):
    format, codec, rate = KINDS[path.name]
    with av.open(str(path), "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="stereo", bit_rate=64000)
        frame = av.AudioFrame.from_ndarray(samples(rate).T.copy(), format="fltp", layout="stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def sweeps(rate):
    time = np.arange(9 * rate)[:, None] / rate
    return (0.3 * np.sin(2 * np.pi * (200 + [40, 90] * time) * time)).astype("f4")


def decoded(path):
    with av.open(str(path)) as container:
        to_floats = av.AudioResampler("fltp")
        frames = [each for frame in container.decode(audio=0) for each in to_floats.resample(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1).T


@pytest.mark.parametrize("name", KINDS)
def test_a_file_equals_what_pyav_decodes_and_a_chunk_that_slice_of_it(tmp_path, name):
    expected = decoded(write(tmp_path / name, sweeps))
    corpus = al.open(tmp_path, channel="all")
    assert corpus.lengths().tolist() == [len(expected)]
    np.testing.assert_allclose(corpus[0]["audio"], expected, atol=1e-6)
    for piece in corpus.chunk(10007, hop=30011, keep_tail=True):
        wanted = expected[piece["start"] :][:10007]
        assert np.sum((piece["audio"] - wanted) ** 2) <= 1e-3 * np.sum(wanted**2)


def test_tags_need_not_be_utf_8(tmp_path):
    path = write(tmp_path / "a.mkv", sweeps, write_crc32="0")
    expected, content = decoded(path), path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "Léaf".encode("latin-1")))
    np.testing.assert_allclose(al.open(tmp_path, channel="all")[0]["audio"], expected, atol=1e-6)


def test_the_sound_of_a_real_video(data, tmp_path):
    video = data / "audio/lhotse/big_buck_bunny_small.mp4"
    expected = decoded(video)
    assert expected.shape == (254976, 6)
    corpus = al.open(put_tar(tmp_path / "s.tar", [("a.mp4", video.read_bytes())]), channel="all")
    np.testing.assert_array_equal(corpus[0]["audio"], expected)
    chunk, wanted = corpus.chunk(seconds=1)[3]["audio"], expected[144000:192000]
    assert np.sum((chunk - wanted) ** 2) <= 1e-3 * np.sum(wanted**2)


def test_stated_lengths_are_not_trusted_for_these_files(tmp_path):
    expected = decoded(write(tmp_path / "a.m4a", sweeps))
    path = put(tmp_path / "m.csv", ["path,duration", "a.m4a,9.0"])
    assert al.open(path, sample_rate=44100).lengths().tolist() == [len(expected)]


@pytest.mark.parametrize(
    ("name", "options"), [("a.m4a", {}), ("a.m4a", {"movflags": "faststart"}), ("a.webm", {})]
)
def test_a_cut_file_is_refused(tmp_path, name, options):
    path = write(tmp_path / name, sweeps, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(al.DataError, match=rf"{name} is cut short"):
        al.open(tmp_path)


@pytest.mark.parametrize("on_error", ["raise", "drop"])
def test_without_pyav_the_error_names_the_extra(tmp_path, monkeypatch, on_error):
    monkeypatch.setitem(sys.modules, "av", None)
    put(tmp_path / "a.m4a", b"\0\0\0\x20ftypM4A " + bytes(100))
    with pytest.raises(al.LoaderError, match=r"a\.m4a.*agnostic-loader\[ffmpeg\]"):
        al.open(tmp_path, on_error=on_error)


def test_a_chunk_of_an_aac_utterance_has_the_noise_of_pyavs_decoding(tmp_path):
    speech = np.concatenate([record["audio"] for record in al.synthetic_corpus()[:50]])
    with av.open(str(tmp_path / "a.m4a"), "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono", bit_rate=24000)
        frame = av.AudioFrame.from_ndarray(speech[None, : 29 * 16000], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    whole = decoded(tmp_path / "a.m4a")[:, 0]
    for chunk in al.open(tmp_path).chunk(32000, hop=80000):
        np.testing.assert_array_equal(chunk["audio"], whole[chunk["start"] :][:32000])
