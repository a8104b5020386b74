"""FLAC from libFLAC and from FFmpeg, against the samples that were encoded."""

import io
import re

import clips
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from support import noise

import agnostic_loader as al
from agnostic_loader.formats.audio import flac

BLOCK, BLOCKS = 4096, 40
# Frames of silence take a few bytes, which misleads a search by interpolation.
SAMPLES = noise(BLOCK * BLOCKS - 7) * np.repeat([1, 0, 0, 0, 1, 1, 0, 1], BLOCK * BLOCKS // 8)[7:]


def opened(folder, content, in_tar=False):
    if in_tar:
        return al.open(clips.put_tar(folder / "a.tar", [("0.flac", content), ("1.wav", SAMPLES)]))
    return al.open(clips.put(folder / "a.flac", content).parent, channel="all")


def parts_of(samples):
    """The metadata, and the frames."""
    head, *frames = re.split(b"(?=\xff\xf8[\xc5\x75]\x08)", clips.encoded(samples, "FLAC"))
    assert len(frames) == -(-len(samples) // BLOCK)
    return head, frames


def with_count(content, count):
    return content[:22] + count.to_bytes(4, "big") + content[26:]


def readable_chunks(corpus, samples=SAMPLES):
    """Asserts that each chunk is right or refused."""
    chunks, found = corpus.select([0]).chunk(BLOCK - 100), []
    for number in range(len(chunks)):
        try:
            chunk = chunks[number]
        except al.DataError as error:
            assert "damaged" in str(error)
            continue
        assert_array_equal(chunk["audio"].ravel(), samples[chunk["start"] :][: BLOCK - 100])
        found.append(number)
    return found


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize(("channels", "level"), [(1, 0), (2, 1), (8, 0.5)])
def test_samples_are_those_of_libflac(tmp_path, monkeypatch, subtype, channels, level):
    monkeypatch.setattr(flac, "_SAMPLES_AT_ONCE", 20011)
    loudest = np.sign(np.sin(np.arange(9000)[:, None] / np.arange(3, 3 + channels)))
    samples = np.concatenate([loudest, np.random.default_rng(0).uniform(-1, 1, (40000, channels))])
    content = clips.encoded(samples, "FLAC", 11025, subtype=subtype, compression_level=level)
    expected = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]
    corpus = opened(tmp_path, content)
    assert_array_equal(corpus[0]["audio"], expected)
    for chunk in corpus.chunk(3001, keep_tail=True):
        assert_array_equal(chunk["audio"], expected[chunk["start"] :][:3001])


@pytest.mark.parametrize("options", [{"compression_level": "12"}, {"frame_size": "17"}])
def test_files_of_ffmpegs_encoder(tmp_path, options):
    av, integers = pytest.importorskip("av"), (SAMPLES * 2**15).astype("i2")
    with av.open(stored := io.BytesIO(), "w", format="flac") as container:
        stream = container.add_stream("flac", 16000, layout="mono", options=options)
        frame = av.AudioFrame.from_ndarray(integers[None], "s16", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    corpus = opened(tmp_path, stored.getvalue())
    assert_array_equal(corpus[0]["audio"][:, 0], SAMPLES)
    assert len(readable_chunks(corpus)) == BLOCKS


DAMAGES = {
    "a bit": lambda frame: frame[:99] + bytes([frame[99] ^ 1]) + frame[100:],
    "a bit of its header": lambda frame: frame[:4] + bytes([frame[4] ^ 1]) + frame[5:],
    "zeros": lambda frame: bytes(len(frame)),
    "cut": lambda frame: frame[:-1],
    "missing": lambda frame: b"",
    "twice": lambda frame: frame * 2,
}


@pytest.mark.parametrize("in_tar", [False, True])
@pytest.mark.parametrize("number", [0, 25, BLOCKS - 1])
@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_frame_spoils_only_the_chunks_around_it(tmp_path, how, number, in_tar):
    head, frames = parts_of(SAMPLES)
    frames[number] = DAMAGES[how](frames[number])
    corpus = opened(tmp_path, b"".join([head, *frames]), in_tar)
    assert len(readable_chunks(corpus)) >= BLOCKS - 4
    with pytest.raises(al.DataError, match="cut short or damaged"):
        corpus[0]


def test_no_flipped_bit_changes_a_sample(tmp_path):
    content = clips.encoded(samples := SAMPLES[:100] / 2**10 // 2**-15 * 2**-15, "FLAC")
    corpus = opened(tmp_path, content)
    for bit in range(8 * len(content)):
        flipped = int.from_bytes(content, "big") ^ 1 << bit
        (tmp_path / "a.flac").write_bytes(flipped.to_bytes(len(content), "big"))
        try:
            assert_array_equal(corpus[0]["audio"][:, 0], samples)
        except al.DataError:
            continue


def test_tags_may_come_before_and_after(tmp_path):
    tag = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)
    content = 2 * tag + clips.encoded(SAMPLES, "FLAC") + b"APETAGEX" + b"x" * 50_000
    corpus = opened(tmp_path, content)
    assert_array_equal(corpus[0]["audio"][:, 0], SAMPLES)
    assert len(readable_chunks(corpus)) == BLOCKS


@pytest.mark.parametrize("count", [BLOCK * (BLOCKS - 1), 3 * BLOCK + 5])
def test_a_file_is_read_as_far_as_it_states(tmp_path, count):
    corpus = opened(tmp_path, with_count(clips.encoded(SAMPLES, "FLAC"), count))
    assert_array_equal(corpus[0]["audio"][:, 0], SAMPLES[:count])


def test_frames_that_were_copied_out_of_a_longer_file(tmp_path):
    (head, frames), samples = parts_of(SAMPLES), SAMPLES[3 * BLOCK :]
    corpus = opened(tmp_path, b"".join([with_count(head, len(samples)), *frames[3:]]))
    assert_array_equal(corpus[0]["audio"][:, 0], samples)
    assert len(readable_chunks(corpus, samples)) == BLOCKS - 3


@pytest.mark.parametrize("second", [BLOCK * 30, BLOCK * 40, BLOCK * 50])
def test_no_chunk_comes_from_the_second_of_two_joined_files(tmp_path, second):
    parts = [clips.encoded(noise(count, count), "FLAC") for count in (BLOCK * 40, second)]
    with pytest.raises(al.DataError, match="several FLAC streams"):
        opened(tmp_path, b"".join(parts)).chunk(BLOCK)[28]
