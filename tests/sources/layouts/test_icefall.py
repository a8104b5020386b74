"""What icefall's recipes leave on disk. Lhotse writes all of it, and says what it should give."""

import contextlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soxr
import web
from support import optional, write_wav

import agnostic_loader as al
from agnostic_loader.sources.layouts import opening
from agnostic_loader.storage.files import File

lhotse, lilcom = optional("lhotse"), optional("lilcom")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

WRITERS = ["LilcomChunky", "LilcomFiles", "ChunkedLilcomHdf5", "LilcomHdf5", "NumpyHdf5"]
FBANK = al.Fbank(80, snip_edges=False, high_freq=-400, scale=1.0)


def tones(samples, rate=16000, seed=0):
    """Below 2.5 kHz, where all resamplers agree, and so high that one sample's shift shows."""
    hertz, phases = np.random.default_rng(seed).uniform(500, 2500, (2, 4, 1))
    waves = np.sin(2 * np.pi * hertz * np.arange(samples) / rate + phases)
    return (0.2 * waves.sum(0)).astype("f4")


def cut_of(path, samples, rate=16000):
    write_wav(path, samples, rate)
    cut = lhotse.Recording.from_file(path).to_cut()
    said = lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, 0, f"{cut.id} said")
    cut.supervisions = [said]
    return cut


def part(cut, offset, duration=None):
    shortened = cut.drop_supervisions().truncate(offset=offset, duration=duration)
    return shortened.with_id(f"{cut.id}-{offset}")


def saved(cuts, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lhotse.CutSet(list(cuts)).to_file(path)
    return path


def stored(cuts, folder, writer="LilcomChunky"):
    pytest.importorskip("lilcom"), pytest.importorskip("h5py")
    with getattr(lhotse.features.io, f"{writer}Writer")(folder) as storage:
        return [cut.compute_and_store_features(lhotse.Fbank(), storage) for cut in cuts]


def assert_features(corpus, cuts):
    assert corpus.ids == [cut.id for cut in cuts]
    assert corpus.lengths().tolist() == [cut.num_frames for cut in cuts]
    for record, cut in zip(corpus, cuts, strict=True):
        np.testing.assert_array_equal(record["features"], cut.load_features())


def in_one_batch(corpus, field):
    batch = al.Loader(corpus, al.Batches(len(corpus))).batch(0)
    rows = np.argsort(batch["index"])
    return [batch[field][n, : batch[f"{field}_lengths"][n]] for n in rows]


@pytest.fixture
def long_cut(tmp_path):
    return cut_of(tmp_path / "long.wav", tones(197_003) * np.linspace(0.1, 1, 197_003))


@pytest.fixture
def short_cuts(tmp_path):
    return [cut_of(tmp_path / f"u{n}.wav", tones(8000 + 1601 * n, seed=n)) for n in range(3)]


@pytest.mark.parametrize("writer", WRITERS)
def test_stored_features_equal_lhotse_s(tmp_path, long_cut, writer):
    (whole,) = stored([long_cut], tmp_path / "feats", writer)
    times = [(4.99, 0.02), (5, 5), (0.204, 11), (10.0051, None), (7.0049, None)]
    cuts = [whole, *(part(whole, *each) for each in times)]
    corpus = al.open(saved(cuts, tmp_path / "cuts.jsonl.gz"))
    assert_features(corpus, cuts)
    assert_features(pickle.loads(pickle.dumps(corpus)), cuts)
    np.testing.assert_equal(in_one_batch(corpus, "features"), [c.load_features() for c in cuts])
    pieces = [record["features"] for record in corpus[:1].chunk(seconds=1.7, keep_tail=True)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole.load_features())
    lhotse.FeatureSet([whole.features]).to_file(tmp_path / "feats.jsonl")
    (record,) = al.open(tmp_path / "feats.jsonl")
    np.testing.assert_array_equal(record["features"], whole.load_features())


def test_a_cut_that_rounding_leaves_a_frame_short_repeats_the_last(tmp_path):
    (whole,) = stored([cut_of(tmp_path / "a.wav", tones(16064))], tmp_path / "feats")
    cut = part(whole, 0.506)
    assert len(whole.features.load(cut.start, cut.duration)) == cut.num_frames - 1
    corpus = al.open(saved([cut], tmp_path / "cuts.jsonl"))
    assert_features(corpus, [cut])
    frames = [record["features"][0] for record in corpus.chunk(seconds=0.01)]
    np.testing.assert_array_equal(frames, cut.load_features())


def test_storage_types_may_be_mixed(tmp_path, short_cuts):
    writers = ["NumpyFiles", "LilcomChunky", "LilcomFiles"]
    cuts = [stored([c], tmp_path / w, w)[0] for c, w in zip(short_cuts, writers, strict=True)]
    cuts.append(part(cuts[0], 0.1, 0.2))
    assert_features(al.open(saved(cuts, tmp_path / "cuts.jsonl")), cuts)


def test_only_the_chunks_that_are_needed_are_decoded(tmp_path, long_cut, monkeypatch):
    (whole,) = stored([long_cut], tmp_path / "feats")
    corpus = al.open(saved([whole, part(whole, 6, 1)], tmp_path / "cuts.jsonl"))
    sizes, decompress, seen = whole.features.storage_key.split(",")[1:], lilcom.decompress, []
    monkeypatch.setattr("lilcom.decompress", lambda b: seen.append(str(len(b))) or decompress(b))
    pieces = corpus.chunk(seconds=4)
    for source, row, chunks in (
        (corpus, 1, sizes[1:2]),
        (pieces, 0, sizes[:1]),
        (pieces, 2, sizes[1:]),
    ):
        seen.clear()
        source[row]
        assert seen == chunks
    seen.clear()
    corpus.map(al.Crop(1))[0]
    assert len(seen) == 1


@pytest.mark.parametrize("on_error", ["raise", "drop"])
def test_opening_reads_one_archive(tmp_path, short_cuts, monkeypatch, on_error):
    cuts = [stored([cut], tmp_path / cut.id)[0] for cut in short_cuts]
    opened, init = set(), File.__init__
    monkeypatch.setattr(File, "__init__", lambda f, p, *a: opened.add(p) or init(f, p, *a))
    assert len(al.open(saved(cuts, tmp_path / "cuts.jsonl"), on_error=on_error)) == 3
    assert [Path(path).name for path in opened if path.endswith(".lca")] == ["u0.lca"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, at: data[:-1],
        lambda data, at: data[:at] + bytes(len(data) - at),
        lambda data, at: data[: at + 900] + bytes(512) + data[at + 1412 :],
        lambda data, at: data[: at + 2] + b"\xff" * 8 + data[at + 10 :],
        lambda data, at: data[:at] + data[: len(data) - at],
    ],
)
def test_damage_is_a_bad_record(tmp_path, short_cuts, damage):
    cuts = stored(short_cuts, tmp_path / "feats")
    archive, at = tmp_path / "feats.lca", int(cuts[2].features.storage_key.split(",")[0])
    archive.write_bytes(damage(archive.read_bytes(), at))
    corpus = al.open(saved(cuts, tmp_path / "cuts.jsonl"))
    assert list(al.validate(corpus)) == [2]
    with pytest.raises(al.DataError, match=r"feats\.lca"):
        corpus[2]
    assert_features(corpus[:2], cuts[:2])


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("change", [{"num_frames": 69}, {"num_features": 40}, {"storage_key": "x"}])
def test_a_manifest_that_misstates_an_array_is_refused(tmp_path, short_cuts, writer, change):
    cuts = stored(short_cuts, tmp_path / "feats", writer)
    cuts[2].features = lhotse.utils.fastcopy(cuts[2].features, **change)
    with pytest.raises(al.DataError, match="u2"):
        al.open(saved(cuts, tmp_path / "cuts.jsonl"))[2]


def test_missing_and_shortened_archives_are_dropped_until_they_are_back(tmp_path, short_cuts):
    cuts = [stored([cut], tmp_path / cut.id)[0] for cut in short_cuts]
    path, data = saved(cuts, tmp_path / "cuts.jsonl"), (tmp_path / "u1.lca").read_bytes()
    (tmp_path / "u0.lca").rename(tmp_path / "away")
    (tmp_path / "u1.lca").write_bytes(data[:-9])
    with pytest.raises(al.DataError, match=r"u0\.lca does not exist"):
        al.open(path)
    assert_features(al.open(path, on_error="drop"), cuts[2:])
    (tmp_path / "away").rename(tmp_path / "u0.lca")
    (tmp_path / "u1.lca").write_bytes(data)
    assert_features(al.open(path, on_error="drop"), cuts)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_an_archive_on_a_server(tmp_path, long_cut, short_cuts, has_ranges, cache, monkeypatch):
    pytest.importorskip("fsspec"), pytest.importorskip("aiohttp")
    cuts = stored([*short_cuts, long_cut], tmp_path / "feats")
    cuts.append(part(cuts[-1], 9, 2))
    path = saved(cuts, tmp_path / "cuts.jsonl")
    with web.Site() as site:
        site.has_ranges = has_ranges
        monkeypatch.setenv("AGNOSTIC_LOADER_CACHE_GB", "0.0001" if has_ranges else "1")
        site.files["/feats.lca"] = (tmp_path / "feats.lca").read_bytes()
        corpus = al.open(path, rewrite={str(tmp_path): site.url})
        assert_features(corpus, cuts)
        np.testing.assert_equal(in_one_batch(corpus, "features"), [c.load_features() for c in cuts])
    copies = [each.stat().st_size for each in cache.rglob("*")]
    assert (len(site.files["/feats.lca"]) in copies) != has_ranges


def test_the_extra_is_named(tmp_path, short_cuts, monkeypatch):
    path = saved(stored(short_cuts, tmp_path / "feats"), tmp_path / "cuts.jsonl")
    monkeypatch.setitem(sys.modules, "lilcom", None)
    with pytest.raises(ImportError, match=r"agnostic-loader\[lilcom\]"):
        al.open(path, on_error="drop")
    assert len(al.open(path, use="audio")) == 3


def test_shar_with_lilcom_and_arrays(tmp_path, short_cuts):
    cuts = [
        part(cut, 0.1, 0.3) for cut in with_arrays(stored(short_cuts, tmp_path / "f"), tmp_path)
    ]
    (folder := tmp_path / "shar").mkdir()
    fields = {"features": "lilcom", "ali": "numpy", "voice": "lilcom"}
    lhotse.CutSet(cuts).to_shar(folder, fields, shard_size=2, warn_unused_fields=False)
    (tmp_path / "f.lca").unlink()
    shutil.rmtree(tmp_path / "ali")
    expected = list(lhotse.CutSet.from_shar(in_dir=folder))
    assert_features(al.open(folder), expected)
    corpus = al.open(folder, columns={"ali": "ali", "speaker_vector": "voice"})
    assert corpus.schema.fields["ali"].rate == 50
    for record, cut in zip(corpus, expected, strict=True):
        np.testing.assert_array_equal(record["ali"], cut.load_ali())
        np.testing.assert_array_equal(record["speaker_vector"], cut.load_voice())


CHANGES = {
    "slow": lambda cut: cut.perturb_speed(0.9),
    "fast": lambda cut: cut.perturb_speed(1.1),
    "quiet": lambda cut: cut.perturb_volume(0.3),
    "down": lambda cut: cut.resample(8000),
    "up, fast": lambda cut: cut.resample(22050).perturb_speed(1.1),
    "slow, loud, up": lambda cut: cut.perturb_speed(0.9).perturb_volume(1.2).resample(24000),
    "down, up": lambda cut: cut.resample(8000).resample(16000),
    "twice": lambda cut: cut.perturb_speed(0.93).perturb_speed(1.05),
}


@pytest.mark.parametrize("on_error", ["raise", "drop"])
@pytest.mark.parametrize("change", CHANGES)
def test_changed_audio_equals_lhotse_s(tmp_path, long_cut, change, on_error):
    whole = CHANGES[change](long_cut).with_id("whole")
    cuts = [whole, long_cut, CHANGES[change](part(long_cut, 1.2345, 0.777)).with_id("before")]
    cuts += [part(whole, 3.00031, 0.5003), part(whole, 10.4), part(whole, 0, 0.4)]
    corpus = al.open(saved(cuts, tmp_path / "cuts.jsonl"), on_error=on_error)
    assert corpus.ids == [cut.id for cut in cuts]
    assert corpus.lengths().tolist() == [cut.num_samples for cut in cuts]
    for record, cut in zip(corpus, cuts, strict=True):
        assert (record["sample_rate"], record["duration"]) == (cut.sampling_rate, cut.duration)
        (expected,) = cut.load_audio()
        assert record["audio"].shape == expected.shape
        # Each filter rings in its own way where the tones start and stop.
        np.testing.assert_allclose(record["audio"][200:-200], expected[200:-200], atol=3e-3)
    pieces = [record["audio"] for record in corpus[:1].chunk(seconds=0.73, keep_tail=True)]
    np.testing.assert_allclose(np.concatenate(pieces), corpus[0]["audio"], atol=2e-6)


def test_changed_cuts_give_what_our_transforms_do_in_any_batch(tmp_path, short_cuts):
    speeds = (0.9, 1, 1.1)
    cuts = [cut.perturb_speed(f) if f != 1 else cut for cut in short_cuts for f in speeds]
    plain = al.open(saved(short_cuts, tmp_path / "plain.jsonl"))
    expected = [plain.map(al.Speed(f))[n]["audio"] for n in range(3) for f in speeds]
    corpus = al.open(saved(cuts, tmp_path / "cuts.jsonl"))
    np.testing.assert_equal(in_one_batch(corpus, "audio"), expected)
    np.testing.assert_equal([r["audio"] for r in al.export(corpus, tmp_path / "out")], expected)
    lhotse.RecordingSet([cut.recording for cut in cuts]).to_file(path := tmp_path / "r.jsonl")
    np.testing.assert_equal([record["audio"] for record in al.open(path)], expected)
    for whole, record in zip(expected, corpus.map(al.Crop(900)), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(whole, 900)
        assert abs(windows - record["audio"]).max(1).min() < 2e-6


def test_a_piece_of_a_changed_cut_reads_only_its_stretch(tmp_path, long_cut, monkeypatch):
    corpus = al.open(saved([long_cut.perturb_speed(0.9)], tmp_path / "cuts.jsonl"))
    sizes, resample = [], soxr.resample
    monkeypatch.setattr(soxr, "resample", lambda x, *a: sizes.append(len(x)) or resample(x, *a))
    corpus.chunk(seconds=1)[5]
    assert 14400 <= sum(sizes) < 16000


def test_changed_stereo_and_a_file_that_is_not_the_stated_one(tmp_path):
    write_wav(tmp_path / "a.wav", np.stack([tones(9000), tones(9000, seed=1)], 1))
    cut = lhotse.Recording.from_file(tmp_path / "a.wav").to_cut().perturb_speed(1.1)
    path, expected = saved([cut], tmp_path / "cuts.jsonl"), cut.load_audio().T[200:-200]
    for channel, wanted in (("all", expected), (1, expected[:, 1])):
        found = al.open(path, channel=channel)[0]["audio"]
        np.testing.assert_allclose(found[200:-200], wanted, atol=3e-3)
    write_wav(tmp_path / "a.wav", np.zeros((4000, 2)))
    with pytest.raises(al.DataError, match="0.25 s of audio"):
        al.open(path)[0]


def test_a_changed_file_that_ends_a_little_early_keeps_its_planned_length(tmp_path, short_cuts):
    cuts = [short_cuts[0].perturb_speed(0.9), short_cuts[1]]
    write_wav(tmp_path / "u0.wav", tones(8000)[:7910])
    found = in_one_batch(al.open(saved(cuts, tmp_path / "cuts.jsonl")), "audio")
    assert list(map(len, found)) == [cut.num_samples for cut in cuts]
    assert found[0][-101] and not found[0][-100:].any()


def test_changed_opus_that_is_decoded_at_another_rate(tmp_path):
    write_wav(tmp_path / "a.opus", tones(96000, 48000), 48000, format="OGG", subtype="OPUS")
    source = lhotse.AudioSource("file", [0], str(tmp_path / "a.opus"))
    cut = part(lhotse.Recording("a", [source], 16000, 32000, 2.0).to_cut(), 0.5, 1)
    (record,) = al.open(saved([cut.perturb_speed(0.9)], tmp_path / "cuts.jsonl"))
    expected = part(cut_of(tmp_path / "a.wav", tones(32000)), 0.5, 1).perturb_speed(0.9)
    assert record["sample_rate"] == 16000
    assert (record["audio"] - expected.load_audio()[0]).std() < 0.03


def test_segments_of_changed_recordings_are_in_their_own_time(tmp_path, long_cut):
    recordings = [long_cut.recording, long_cut.recording.perturb_speed(0.9)]
    lhotse.RecordingSet(recordings).to_file(tmp_path / "recordings.jsonl")
    said = [lhotse.SupervisionSegment(f"s{n}", r.id, 5, 1) for n, r in enumerate(recordings)]
    lhotse.SupervisionSet(said).to_file(tmp_path / "supervisions.jsonl")
    (tmp_path / "a.rttm").write_text(
        "".join(f"SPEAKER {each.id} 1 5 1 <NA> <NA> ann <NA> <NA>\n" for each in recordings)
    )
    segments = al.open(tmp_path / "recordings.jsonl").segment(tmp_path / "a.rttm")
    for corpus in (segments, al.open(tmp_path / "supervisions.jsonl")):
        for record, recording in zip(corpus, recordings, strict=True):
            expected = recording.load_audio(offset=5, duration=1)[0, 200:-200]
            np.testing.assert_allclose(record["audio"][200:-200], expected, atol=3e-3)


def test_an_icefall_recipe_from_its_folder(tmp_path, monkeypatch):
    """The tolerances are those of docs/formats.md."""
    monkeypatch.chdir(tmp_path)
    speech = al.synthetic_corpus()[::20]
    cuts = [cut_of(Path(f"download/{each['id']}.flac"), each["audio"]) for each in speech]
    cuts += [cut.perturb_speed(factor) for factor in (0.9, 1.1) for cut in cuts]
    os.makedirs("data/fbank")
    cuts = stored(cuts, "data/fbank/feats_train")
    path = saved(cuts, "data/fbank/cuts_train.jsonl.gz")
    assert_features(al.open(path), cuts)
    audio = al.open(path, use="audio")
    for heard, computed, cut in zip(audio, audio.map(FBANK), cuts, strict=True):
        (samples,), gaps = cut.load_audio(), abs(computed["features"] - cut.load_features())
        assert heard["text"] == cut.supervisions[0].text
        if not cut.recording.transforms:
            np.testing.assert_array_equal(heard["audio"], samples)
            assert gaps.max() < 0.02
            continue
        window, below_5_khz = np.hanning(len(samples)), len(samples) * 5 // 16
        ours, theirs = (np.fft.rfft(x * window)[:below_5_khz] for x in (heard["audio"], samples))
        assert np.linalg.norm(ours - theirs) < 0.002 * np.linalg.norm(theirs)
        assert gaps[:, :70].mean() < 0.015


def with_arrays(cuts, folder):
    pytest.importorskip("lilcom")
    with (
        lhotse.NumpyFilesWriter(folder / "ali") as exact,
        lhotse.LilcomChunkyWriter(folder / "voices") as lossy,
    ):
        for number, cut in enumerate(cuts):
            frames = np.arange(round(cut.duration * 50)) + 100 * number
            cut.ali = exact.store_array(cut.id, frames, frame_shift=0.02, temporal_dim=0)
            cut.voice = lossy.store_array(cut.id, tones(600, seed=number))
    return cuts


def test_custom_arrays_are_read_on_request_and_cut_in_time(tmp_path, short_cuts):
    plain = al.open(saved(short_cuts, tmp_path / "plain.jsonl"))
    path = saved(with_arrays(short_cuts, tmp_path), tmp_path / "cuts.jsonl")
    assert "columns={'ali': 'ali'} reads it" in (unasked := al.open(path)).describe()
    assert repr(unasked.schema) == repr(plain.schema)

    cuts = [*short_cuts, part(short_cuts[1], 0.21, 0.25)]
    corpus = al.open(saved(cuts, path), columns={"ali": "ali", "voice": "voice"})
    assert [corpus.schema.fields[name].rate for name in ("ali", "voice")] == [50, None]
    for record, cut in zip(corpus, cuts, strict=True):
        np.testing.assert_array_equal(record["ali"], cut.load_ali().astype("i4"), strict=True)
        np.testing.assert_array_equal(record["voice"], cut.load_voice(), strict=True)
    np.testing.assert_array_equal(corpus.chunk(seconds=0.2)[1]["ali"], range(10, 20))


def test_an_array_that_was_made_after_a_change_of_speed(tmp_path, long_cut):
    (whole,) = with_arrays([long_cut.perturb_speed(1.1)], tmp_path)
    cuts = [whole, part(whole, 0.5, whole.duration / 1.1)]
    corpus = al.open(saved(cuts, tmp_path / "cuts.jsonl"), columns={"ali": "ali"})
    np.testing.assert_equal([record["ali"] for record in corpus], [c.load_ali() for c in cuts])


def test_arrays_that_cannot_be_aligned_are_refused(tmp_path, long_cut, short_cuts):
    cut, other, bare = *with_arrays([long_cut, short_cuts[1]], tmp_path), short_cuts[2]
    other.ali.temporal_dim, other.ali.array.shape = 1, [1, 30]
    for faulty, cause in (
        (cut.perturb_speed(0.9), "out of step"),
        (cut.perturb_speed(1.1), "out of step"),
        (other, "time on axis 1"),
        (bare, "'ali' is empty"),
    ):
        path = saved([cut, faulty], tmp_path / "cuts.jsonl")
        assert len(al.open(path)) == 2
        with pytest.raises(al.DataError, match=cause):
            al.open(path, columns={"ali": "ali"})
        assert al.open(path, columns={"ali": "ali"}, on_error="drop").ids == ["long"]


def test_custom_values_keep_their_types(tmp_path, short_cuts):
    short_cuts[1].custom = {"snr": 1e-05, "zip": "10", "ok": False, "ids": [1, 2.5], "n": 1}
    short_cuts[2].custom = {"snr": 3, "zip": "20", "ok": True, "ids": ["1"], "n": 2}
    short_cuts[2].supervisions[0].custom = {"n": 7, "Age Group": "teen"}
    corpus = al.open(saved(short_cuts, tmp_path / "cuts.jsonl"))
    np.testing.assert_array_equal(corpus.column("snr"), [np.nan, 1e-05, 3])
    assert list(corpus.column("zip")) == [None, "10", "20"]
    assert list(corpus.column("ok")) == [None, False, True]
    assert list(corpus.column("ids")) == [None, [1, 2.5], ["1"]]
    assert [corpus[2][name] for name in ("n", "supervision_n", "age_group")] == [2, 7, "teen"]


def test_custom_fields_play_no_role_unless_they_are_given_one(tmp_path, short_cuts):
    plain = al.open(saved(short_cuts, tmp_path / "plain.jsonl"))
    for number, cut in enumerate(short_cuts):
        cut.custom = {"label": number, "end": 0.1, "stop": 0.1, "spk": "a", "text": "b", "id": 1}
        cut.custom |= {"split": "dev", "path": "u0.wav", "set": ("train", "test")[number % 2]}
    corpus = al.open(path := saved(short_cuts, tmp_path / "cuts.jsonl"))
    assert list(corpus.schema.fields) == ["audio"]
    assert "speaker" not in corpus.schema.columns and set(corpus.column("split")) == {"dev"}
    np.testing.assert_equal([{name: r[name] for name in plain[0]} for r in corpus], list(plain))
    assert "the custom field 'label' is the column 'custom_label'" in corpus.describe()
    chosen = al.open(path, columns={"label": "custom_label", "speaker": "spk"})
    assert (chosen[2]["label"], chosen[2]["speaker"]) == (2, "a")
    assert "label" in chosen.schema.fields


def test_an_index_is_kept_apart_only_if_it_depends_on_the_working_directory(tmp_path, monkeypatch):
    built, index_table = [], opening.index_table
    monkeypatch.setattr(opening, "index_table", lambda *a: built.append(1) or index_table(*a))
    sounds = {}
    for number, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        with contextlib.chdir(tmp_path / name):
            cut = cut_of(Path("audio/u.wav"), tones(800, seed=number))
            sounds[name] = cut.load_audio()[0]
    path = saved([cut], tmp_path / "data/cuts.jsonl")
    with contextlib.chdir(tmp_path), pytest.warns(UserWarning, match="Every record was dropped"):
        al.open(path, on_error="drop")

    def heard(name, **options):
        with contextlib.chdir(tmp_path / name):
            corpus = al.open(path, on_error="drop", **options)
        return corpus[0]["audio"]

    for name in "abab":
        np.testing.assert_array_equal(heard(name), sounds[name])
    assert len(built) == 3
    np.testing.assert_array_equal(heard("a", root=tmp_path / "b"), sounds["b"])
    shutil.copytree(tmp_path / "b/audio", tmp_path / "data/audio")
    built.clear()
    for name in "ab":
        np.testing.assert_array_equal(heard(name), sounds["b"])
    assert len(built) == 1
