"""Chunks of long lossy files: their samples, and how much is read and decoded for them."""

import functools
import io

import numpy as np
import pytest
import soundfile
import soxr
from clips import put, put_tar
from support import bytes_peeked, optional

import agnostic_loader as al
from agnostic_loader.formats.audio import ffmpeg

av = optional("av")
SECONDS = 50
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "2000000"}
CONTAINERS = {
    "m4a": ("a.m4a", "mp4", "aac", 16000, {}),
    "m4a in fragments": ("a.m4a", "mp4", "aac", 16000, FRAGMENTS),
    "alac": ("a.m4a", "mp4", "alac", 16000, {}),
    "bare aac": ("a.aac", "adts", "aac", 16000, {}),
    "aac in matroska": ("a.mka", "matroska", "aac", 22050, {}),
    "webm": ("a.webm", "webm", "libopus", 48000, {}),
    "webm without cues": ("a.webm", "webm", "libopus", 48000, {"live": "1"}),
}


@functools.cache
def speech(rate):
    samples = np.concatenate([record["audio"] for record in al.synthetic_corpus()[:40]])
    return soxr.resample(np.resize(samples, SECONDS * 16000), 16000, rate)


def encoded(format, codec, rate, options, layout="mono", bit_rate=32000, **codec_options):
    with av.open(file := io.BytesIO(), "w", format=format, options=options) as container:
        quick = {"aac": {"aac_coder": "fast"}, "libopus": {"compression_level": "0"}}
        own = quick.get(codec, {}) | codec_options
        stream = container.add_stream(codec, rate, own, layout=layout, bit_rate=bit_rate)
        samples = np.stack([speech(rate), speech(rate)[::-1]][: 1 + (layout == "stereo")])
        frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def by_pyav(content):
    with av.open(io.BytesIO(content)) as container:
        to_floats = av.AudioResampler("fltp")
        frames = [each for frame in container.decode(audio=0) for each in to_floats.resample(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], axis=1)[0]


def chunks_of(corpus):
    rate = int(corpus.schema.fields["audio"].rate)
    return corpus.chunk(rate + 7, hop=3 * rate + 11, keep_tail=True)


def error_share(found, expected):
    return np.sum((found - expected) ** 2) / np.sum(expected**2)


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("in_a_tar", [False, True])
def test_a_chunk_is_a_slice_of_the_whole_and_decodes_little_more(
    tmp_path, monkeypatch, kind, in_a_tar
):
    name, format, codec, rate, options = CONTAINERS[kind]
    content = encoded(format, codec, rate, options)
    path = put_tar(tmp_path / "s.tar", [(name, content)]) if in_a_tar else tmp_path
    if not in_a_tar:
        put(tmp_path / name, content)
    corpus, expected = al.open(path), by_pyav(content)
    whole = corpus[0]["audio"]
    # AAC's noise comes from a generator that starts again with each block.
    assert error_share(whole, expected) <= (0.02 if codec == "aac" else 0)
    decoded, checked = [], ffmpeg._checked
    monkeypatch.setattr(
        ffmpeg, "_checked", lambda *given: decoded.append(given[2].samples) or checked(*given)
    )
    for chunk in (chunks := chunks_of(corpus)):
        wanted = whole[chunk["start"] :][: rate + 7]
        assert error_share(chunk["audio"], wanted) <= (1e-6 if codec == "libopus" else 0)
    assert 1 < sum(decoded) / rate / len(chunks) < 7


def test_a_chunk_of_an_m4a_reads_only_its_own_packets_and_their_entries(tmp_path, monkeypatch):
    put(tmp_path / "a.m4a", content := encoded("mp4", "aac", 48000, {}))
    chunks = chunks_of(al.open(tmp_path))
    chunks[1]
    monkeypatch.delattr("av.open")
    peeked = bytes_peeked(monkeypatch)
    chunks[-2]
    assert 0 < sum(peeked) < len(content) / 10


def by_libsndfile(rate, channels, mode):
    samples = np.stack([speech(rate), speech(rate)[::-1]][:channels], axis=1)
    soundfile.write(
        file := io.BytesIO(), samples, rate, format="MP3", compression_level=0.6, bitrate_mode=mode
    )
    return file.getvalue()


MP3S = {
    "variable rate": lambda: by_libsndfile(44100, 1, "VARIABLE"),
    "MPEG 2 in stereo": lambda: by_libsndfile(16000, 2, "AVERAGE"),
    "MPEG 2.5 at its lowest rate": lambda: encoded("mp3", "libmp3lame", 8000, {}, bit_rate=8000),
    "with ID3": lambda: encoded("mp3", "libmp3lame", 48000, {"write_id3v1": "1"}, "stereo", 64000),
    "without a tag": lambda: encoded("mp3", "libmp3lame", 22050, {"write_xing": "0"}),
    "variable and without a tag": lambda: encoded(
        "mp3", "libmp3lame", 24000, {"write_xing": "0"}, abr="1"
    ),
}


@pytest.mark.parametrize("kind", MP3S)
def test_a_chunk_of_an_mp3_is_a_slice_of_the_whole_and_reads_little_more(
    tmp_path, monkeypatch, capfd, kind
):
    put(tmp_path / "a.mp3", content := MP3S[kind]())
    corpus, expected = al.open(tmp_path), by_pyav(content)
    whole = corpus[0]["audio"]
    if "without a tag" in kind:  # With no tag, decoders differ in the delay that they drop.
        assert len(expected) - 1200 < len(whole) <= len(expected)
        expected = expected[-len(whole) :]
    np.testing.assert_allclose(whole, expected, atol=1e-4)
    chunks = chunks_of(corpus)
    chunks[1]
    peeked = bytes_peeked(monkeypatch)
    monkeypatch.setattr(soundfile.SoundFile, "seek", in_place(soundfile.SoundFile.seek))
    for chunk in chunks:
        np.testing.assert_allclose(
            chunk["audio"], whole[chunk["start"] :][: len(chunk["audio"])], atol=1e-6
        )
    assert sum(peeked) / len(chunks) < len(content) / 4
    assert not capfd.readouterr().err


def in_place(seek):
    """A true seek reads all earlier frames. soundfile also seeks to where it already is."""

    def guarded(sound, frames, whence=soundfile.SEEK_SET):
        assert whence == soundfile.SEEK_CUR or frames == seek(sound, 0, soundfile.SEEK_CUR)
        return seek(sound, frames, whence)

    return guarded
