"""What is read from files: each record once, and only the rows that `explain()` says."""

import re

import numpy as np
import pytest
from support import (
    assert_same_batches,
    cuts_a_few_samples,
    matrices,
    noise,
    read_ark,
    write_ark,
    write_wav,
)

import agnostic_loader as al
from agnostic_loader.formats.audio.stored import Audio
from agnostic_loader.formats.kaldi.stored import Kaldi
from agnostic_loader.formats.npy import Npy

ARRAYS = matrices(range(600, 608))


@pytest.fixture
def reads(monkeypatch):
    """The real formats note each array's place, its rows, and how many of them are asked for."""
    noted = {"together": [], "singly": []}
    for format in (Audio, Kaldi, Npy):

        def read_many(self, places, out, real=format.read_many):
            asked = zip(places, out.spans.lengths, strict=True)
            noted["together"] += [(place[:2], place.rows, rows) for place, rows in asked]
            return real(self, places, out)

        def read_rows(self, place, start, out, real=format._read_rows):
            noted["singly"].append(place[:2])
            return real(self, place, start, out)

        monkeypatch.setattr(format, "read_many", read_many)
        monkeypatch.setattr(format, "_read_rows", read_rows)
    return noted


def corpus_in(folder, kind):
    if kind in ("FM", "CM"):
        return al.from_kaldi(write_ark(folder / "a", ARRAYS, kind))
    for id_, values in ARRAYS.items():
        if kind == "npy":
            np.save(folder / f"{id_}.npy", values)
        else:
            write_wav(folder / f"{id_}.wav", noise(160 * len(values)))
    return al.from_folder(folder).map(*[al.Fbank()] * (kind == "wav"))


@pytest.mark.parametrize("steps", [(), (al.Crop(50), al.Cmvn()), (lambda record: record,)])
@pytest.mark.parametrize("kind", ["FM", "CM", "npy", "wav"])
@pytest.mark.usefixtures("silent_disk")
def test_a_bad_record_does_not_make_the_others_be_read_twice(tmp_path, reads, kind, steps, engine):
    corpus = corpus_in(tmp_path, kind).map(*steps)
    expected = al.Loader(corpus, al.Batches(8), shuffle=False).batch(0)
    path, offset = bad = reads["together"][3][0]
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"damage")
    reads["together"].clear(), reads["singly"].clear()

    batch = al.Loader(corpus, al.Batches(8), shuffle=False, on_error="skip").batch(0)
    assert batch["index"].tolist() == [0, 1, 2, -1, 4, 5, 6, 7]
    np.testing.assert_array_equal(*(b["features"][batch["valid"]] for b in (batch, expected)))
    places = [place for place, _, _ in reads["together"]]
    assert len(places) == len(set(places)) == 8
    if (kind, engine) != ("CM", "numpy"):  # NumPy decodes one matrix at a time.
        assert reads["singly"] == [bad]  # It alone is looked at again, to name its fault.


@pytest.mark.parametrize("kind", ["FM", "CM", "npy", "wav"])
@pytest.mark.usefixtures("silent_disk")
def test_a_crop_notices_that_its_file_was_cut_short(tmp_path, kind):
    corpus = corpus_in(tmp_path, kind).chunk(5, count=1)
    path = max(tmp_path.glob("*.ark" if kind in ("FM", "CM") else f"*.{kind}"))
    lost = 66 if kind == "wav" else 1  # A WAV file may state up to 64 bytes too many.
    path.write_bytes(path.read_bytes()[:-lost])
    ((row, fault),) = al.validate(corpus).items()
    assert (row, "cut short" in fault) == (7, True)


def test_a_short_first_utterance_does_not_hide_the_usual_encoding(tmp_path, reads):
    pytest.importorskip("numba", reason="NumPy decodes one matrix at a time")
    arrays = matrices([8, 50, 60])
    write_ark(tmp_path / "feats", arrays, "auto")
    (tmp_path / "utt2num_frames").write_text("u000 8\nu001 50\nu002 60\n")
    al.Loader(al.from_kaldi(tmp_path), al.Batches(3)).batch(0)
    assert len(reads["singly"]) == 1


def test_the_fields_of_a_packed_row_stay_aligned_when_a_record_is_skipped(tmp_path):
    for number in range(6):
        np.save(tmp_path / f"{number}.npy", np.full((5 + number, 1), number + 1.0))
    labels = {str(number): [number + 1] * (5 + number) for number in range(6)}
    corpus = al.from_folder(tmp_path).join("labels", labels)
    (tmp_path / "3.npy").unlink()
    (batch,) = al.Loader(corpus, al.Packed(1, frames=50), on_error="skip")
    assert batch["valid"].sum() == 5
    np.testing.assert_array_equal(batch["features"][:, :45, 0], batch["labels"])


def test_archives_of_several_encodings_are_read_by_the_stated_frames(tmp_path):
    encodings = ["CM", "FM", "CM2", "DM"]
    scripts = [write_ark(tmp_path / e, ARRAYS, e).read_text().splitlines() for e in encodings]
    (tmp_path / "feats.scp").write_text("".join(f"{scripts[n % 4][n]}\n" for n in range(8)))
    (tmp_path / "utt2num_frames").write_text("".join(f"{k} {len(v)}\n" for k, v in ARRAYS.items()))
    batch = al.Loader(al.from_kaldi(tmp_path), al.Batches(8), shuffle=False).batch(0)
    for row, values in zip(
        batch["features"], read_ark(f"scp:{tmp_path}/feats.scp").values(), strict=True
    ):
        np.testing.assert_allclose(row[: len(values)], values, atol=1e-5)


def test_a_batch_from_more_archives_than_may_be_open_together(tmp_path):
    arrays = matrices([9] * 150)
    scripts = [write_ark(tmp_path / id_, {id_: values}) for id_, values in arrays.items()]
    (tmp_path / "all.scp").write_text("".join(script.read_text() for script in scripts))
    corpora = (
        al.from_kaldi(tmp_path / "all.scp"),
        al.from_records([{"features": v} for v in arrays.values()]),
    )
    assert_same_batches(*(al.Loader(corpus, al.Batches(150)) for corpus in corpora))


def keep(record):
    return record


SOUNDS = [{"audio": noise(99), "sample_rate": 16000}]
CROP = al.Crop(50)


@pytest.mark.parametrize(
    ("kind", "steps", "said"),
    [
        ("FM", [al.Stack(1)], "whole, since nothing cuts it"),
        ("FM", [CROP, al.Cmvn(), al.SpecAugment()], "in part, since Crop(frames=50)"),
        ("FM", [al.Splice(2), al.SpecAugment(), CROP], "in part, since Crop(frames=50)"),
        ("FM", [al.Append(["features"], into="x"), CROP], "in part, since Crop(frames=50)"),
        ("CM", [al.Trim(3)], "in part, since Trim(n=3)"),
        ("CM", [al.Cmvn(), CROP], "whole, since Cmvn() takes the mean"),
        ("npy", [al.SpecAugment(fill="mean"), CROP], "whole, since SpecAugment(fill='mean')"),
        ("npy", [keep, CROP], "whole, since keep gets whole records"),
        ("wav", [al.Gain(), al.Resample(16000), al.Fbank(), CROP], "in part, since Crop"),
        ("wav", [al.Speed(1.1), al.Fbank(), CROP], "in part, since Crop"),
        ("wav", [al.Resample(8000), CROP], "in part, since Crop"),
        ("wav", [al.AddNoise(SOUNDS), CROP], "whole, since AddNoise("),
        ("wav", [al.Reverb(SOUNDS), CROP], "whole, since Reverb("),
    ],
)
@cuts_a_few_samples
def test_explain_says_what_is_read_in_part_and_why(tmp_path, reads, kind, steps, said):
    corpus = corpus_in(tmp_path, kind)
    corpus = (al.from_folder(tmp_path) if kind == "wav" else corpus).map(*steps)
    loader = al.Loader(corpus, al.Batches(8))
    first, *between, last = loader.explain().splitlines()
    assert not reads["together"]
    assert said in first
    own = [re.split("[:(]", line)[0] for line in between if not line.startswith(("from", " "))]
    assert own == [getattr(step, "__name__", type(step).__name__) for step in steps]
    assert "Batches(size=8)" in last
    loader.batch(0)
    assert {asked < rows for _, rows, asked in reads["together"]} == {"in part" in said}


def test_explain_shows_each_source_joined_tables_and_what_is_not_read(tmp_path):
    corpus = corpus_in(tmp_path, "FM")
    labels = write_ark(tmp_path / "b", {k: [1] * len(v) for k, v in ARRAYS.items()}, "ints")
    joined = corpus.join("labels", labels, kind="ints")
    parts = {"plain": joined, "normalised": joined.map(al.Cmvn())}
    text = al.Loader(al.concat(parts, prefixes=["a", "b"]).chunk(100), al.Batches(2)).explain()
    plain, normalised = text.split("from source 'normalised':")
    assert "read features from kaldi files: in part, since chunk(frames=100)" in plain
    assert "read features from kaldi files: whole, since Cmvn()" in normalised
    assert "table of 'labels':\n    read value from kaldi files: in part" in normalised

    tokens = corpus.with_column("text", ["ab"] * 8).map(al.Tokenize(al.Vocabulary("ab")))
    assert "features is not read" in al.Loader(tokens, al.TokenStream(2, 4)).explain()


@pytest.mark.parametrize("through", ["loader", "position"])
@pytest.mark.parametrize(
    ("steps", "most"),
    [
        ([al.Gain(probability=0.5)], 16_000),
        ([al.AddNoise([{"audio": noise(99), "sample_rate": 16000}]), al.Crop(800)], 16_000),
        ([al.Copy("clean", into="third"), al.Gain(), al.Crop(800)], 800),
        ([al.LogMel.hifigan(sample_rate=16000), al.Crop(8)], 16_000),
        ([al.Copy("audio", into="view", aligned=False), al.Crop(800)], 16_000),
    ],
)
def test_a_field_and_its_copies_are_read_once(tmp_path, reads, steps, most, through):
    for number in range(6):
        write_wav(tmp_path / f"{number}.wav", 16_000)
    copied = al.from_folder(tmp_path).map(al.Copy("audio", into="clean"))
    corpus = al.concat([copied[:2], copied[2:]]).map(*steps)
    al.Loader(corpus, al.Batches(6)).batch(0) if through == "loader" else list(corpus)
    assert len({place for place, _, _ in reads["together"]}) == len(reads["together"]) == 6
    assert max(rows for _, _, rows in reads["together"]) <= most


@cuts_a_few_samples
def test_two_views_of_a_long_recording_do_not_read_what_lies_between(tmp_path, reads):
    write_wav(tmp_path / "a.wav", 6_000_000)
    corpus = al.from_folder(tmp_path).map(al.Copy("audio", into="b", aligned=False), al.Crop(99))
    list(al.Loader(corpus, al.Batches(1), workers=0).iterate(9))
    rows = [rows for _, _, rows in reads["together"]]
    assert rows.count(99) >= 6 and max(rows) < 1_100_000


def test_log_mel_reads_only_what_a_crop_needs(tmp_path, reads, engine):
    write_wav(tmp_path / "a.wav", 1_600_000)
    al.from_folder(tmp_path).map(al.LogMel(engine=engine), al.Crop(100))[0]
    ((_, _, rows),) = reads["together"]
    assert rows <= {"numba": 99 * 160 + 400, "numpy": 2 * 216 * 160 + 400}[engine]


@pytest.mark.parametrize("transform", [al.AddNoise, al.Reverb])
def test_the_sounds_of_a_batch_are_read_together(tmp_path, monkeypatch, transform):
    for number in range(9):
        write_wav(tmp_path / f"{number}.wav", noise(9000, number))
    speech = al.from_records([{"audio": noise(500, n), "sample_rate": 16000} for n in range(32)])
    calls, real = [], Audio.read_many
    monkeypatch.setattr(Audio, "read_many", lambda *a: calls.append(a[2].spans.lengths) or real(*a))
    loader = al.Loader(speech.map(transform(al.open(tmp_path))), al.Batches(32))
    loader.batch(0)
    rows, amount = (500, "in part") if transform is al.AddNoise else (9000, "whole")
    assert [lengths.tolist() for lengths in calls] == [[rows] * 32]
    assert f":\n  read audio from audio files: {amount}, since" in loader.explain()
