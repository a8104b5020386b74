"""Chunks after a change of rate or speed, against soxr on the whole file."""

import numpy as np
import pytest
import soundfile
import soxr
from support import noise, write_wav

import agnostic_loader as al
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.transforms import copy


@pytest.mark.parametrize(
    ("rate", "step", "ratio", "is_partial"),
    [
        (48000, al.Resample(16000), (3, 1), True),
        (44100, al.Resample(16000), (441, 160), True),
        (11025, al.Resample(32000), (441, 1280), True),
        (16000, al.Speed(0.9), (9, 10), True),
        (16000, al.Speed(1.0371), (10371, 10000), False),
    ],
    ids=str,
)
def test_a_chunk_is_the_slice_of_the_whole(tmp_path, monkeypatch, rate, step, ratio, is_partial):
    write_wav(tmp_path / "a.wav", noise(600_001), rate)
    whole = soxr.resample(soundfile.read(tmp_path / "a.wav", dtype="float32")[0], *ratio)
    asked, read_many = [], Audio.read_many

    def noted(format, places, out):
        asked.extend(out.spans.lengths.tolist())
        return read_many(format, places, out)

    monkeypatch.setattr(Audio, "read_many", noted)
    chunks = al.open(tmp_path).map(step).chunk(7001, keep_tail=True)
    for row in (0, 1, len(chunks) // 2, len(chunks) - 2, len(chunks) - 1):
        expected = whole[7001 * row :][:7001]
        np.testing.assert_allclose(chunks[row]["audio"], expected, rtol=0, atol=2e-6, strict=True)
    assert (max(asked) < 7001 * ratio[0] / ratio[1] + 4000) == is_partial


def test_two_crops_of_a_copy_are_the_same_in_any_batch(monkeypatch):
    monkeypatch.setattr(copy, "_MOST_VALUES_HELD", 40_000)
    corpus = al.from_records([{"audio": noise(30_000, n), "sample_rate": 8000} for n in range(8)])
    corpus = corpus.map(al.Speed(1.1), al.Copy("audio", into="view", aligned=False), al.Crop(5000))
    batch = al.Loader(corpus, al.Batches(8), shuffle=False).batch(0)
    for name in ("audio", "view"):
        np.testing.assert_array_equal(batch[name], [record[name] for record in corpus])


@pytest.mark.parametrize("step", [al.Speed(0.9), al.Speed(0.9, 1.1), al.Crop(seconds=0.5)])
def test_a_manifests_duration_follows_the_audio(step):
    speech = al.synthetic_corpus()[:8]
    speech = speech.with_columns({"id": list(speech.ids), "duration": speech.lengths() / 16000})
    corpus = speech.map(step)
    assert [r["duration"] for r in corpus] == [len(r["audio"]) / 16000 for r in corpus]
    assert (corpus.column("duration") == corpus.lengths() / 16000).all()
