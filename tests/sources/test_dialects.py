"""Other toolkits' manifests. Lhotse writes its own here, and says what they should give."""

import json
import shutil

import numpy as np
import pytest
from support import noise, optional, write_wav

import agnostic_loader as al

lhotse = optional("lhotse")


def json_lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_nemo_offsets_and_durations(tmp_path):
    samples = write_wav(tmp_path / "a.wav", 32000)
    times = [(0, 0.5), (1.25, 0.3), (1.5, None), (1.75, 0)]
    rows = ({"audio_filepath": "a.wav", "offset": o, "duration": d, "text": "x"} for o, d in times)
    corpus = al.open(json_lines(tmp_path / "m.json", *rows))
    assert corpus.ids == ["a.wav@0", "a.wav@1.25", "a.wav@1.5", "a.wav@1.75"]
    wanted = [np.s_[:8000], np.s_[20000:24800], np.s_[24000:], np.s_[28000:]]
    for record, part in zip(corpus, wanted, strict=True):
        np.testing.assert_array_equal(record["audio"], samples[part])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", "ID,duration,wav,start,stop,spk_id,wrd\nu,2.0,$data_root/a.wav,800,2400,s,hi\n"),
        ("m.csv", "ID,wav,start,stop,spk_id,wrd\nu,a.wav,0.05,0.15,s,hi\n"),
        ("m.csv", "id,path,start_sample,stop_sample,speaker,text\nu,a.wav,800,2400,s,hi\n"),
        (
            "m.json",
            '{"u": {"wav": {"file": "{data_root}/a.wav", "start": 800, "stop": 2400}, '
            '"spk_id": "s", "words": "hi"}}',
        ),
        (
            "data.list",
            '{"key": "u", "wav": "a.wav", "start": 0.05, "end": 0.15, "txt": "hi", "speaker": "s"}',
        ),
    ],
)
def test_speechbrain_and_wenet_segments(tmp_path, name, content):
    samples = write_wav(tmp_path / "a.wav", 32000)
    (tmp_path / name).write_text(content)
    (record,) = al.open(tmp_path / name)
    assert (record["id"], record["speaker"], record["text"]) == ("u", "s", "hi")
    np.testing.assert_array_equal(record["audio"], samples[800:2400])


def test_speechbrain_options_that_change_the_audio_are_refused(tmp_path):
    (tmp_path / "m.csv").write_text("ID,wav,wav_opts\nu,a.wav,start:8 stop:99\n")
    with pytest.raises(al.DataError, match=r"wav_opts \(start:8 stop:99\) are not applied"):
        al.open(tmp_path / "m.csv")


def test_common_voice_keeps_its_quotes_and_finds_its_clips(tmp_path):
    sentences = ['"It never closes', '"Wholly quoted."', 'she said "so"']
    rows = "".join(f"c{n}\t{n}.mp3\t{text}\t2\t\n" for n, text in enumerate(sentences))
    (tmp_path / "train.tsv").write_text("client_id\tpath\tsentence\tup_votes\tage\n" + rows)
    for number in range(3):
        write_wav(tmp_path / f"clips/{number}.mp3", 4800, 48000)
    corpus = al.open(tmp_path / "train.tsv")
    assert (corpus.column("text"), corpus.ids[0], corpus[2]["speaker"]) == (
        sentences,
        "0.mp3",
        "c2",
    )
    with pytest.raises(al.DataError, match=r"such as train\.tsv"):
        al.open(tmp_path)


@pytest.fixture
def lhotse_parts(tmp_path):
    write_wav(tmp_path / "stereo.wav", noise(48000, channels=2))
    recordings = lhotse.RecordingSet.from_recordings(
        [lhotse.Recording.from_file(tmp_path / "stereo.wav")]
    )
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            f"s{n}", "stereo", start, 0.71237, n % 2, f"text {n}", speaker=f"p{n}"
        )
        for n, start in enumerate([0, 0.80003, 2.005])
    )
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    cuts = cuts.trim_to_supervisions(keep_overlapping=False, keep_all_channels=False).to_eager()
    return recordings, supervisions, cuts


def test_lhotse_cuts_and_supervisions_equal_what_lhotse_loads(tmp_path, lhotse_parts):
    paths = [
        tmp_path / f"x_{name}_train.jsonl.gz" for name in ("recordings", "supervisions", "cuts")
    ]
    for manifest, path in zip(lhotse_parts, paths, strict=True):
        manifest.to_file(path)
    renamed = shutil.copy(paths[1], tmp_path / "other.jsonl.gz")
    assert al.open(paths[0]).lengths().tolist() == [48000]
    for source in (paths[2], paths[1], [paths[0], renamed]):
        for record, cut in zip(al.open(source), lhotse_parts[2], strict=True):
            (said,) = cut.supervisions
            assert (record["id"], record["text"], record["speaker"]) == (
                said.id,
                said.text,
                said.speaker,
            )
            np.testing.assert_array_equal(record["audio"], cut.load_audio()[0])
    with pytest.raises(al.DataError, match="together with its recordings"):
        al.open(renamed)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lhotse_features_of_a_shortened_cut(tmp_path, lhotse_parts):
    with lhotse.NumpyFilesWriter(tmp_path / "features") as storage:
        cut = lhotse_parts[2][0].compute_and_store_features(lhotse.Fbank(), storage)
    cuts = lhotse.CutSet([cut, cut.truncate(offset=0.204, duration=0.335).drop_supervisions()])
    cuts.to_file(tmp_path / "cuts.json")
    for record, expected in zip(al.open(tmp_path / "cuts.json"), cuts, strict=True):
        np.testing.assert_array_equal(record["features"], expected.load_features())
    assert len(al.open(tmp_path / "cuts.json", use="audio")[1]["audio"]) == 5360


def with_lilcom(cut):
    stored = lhotse.Features("fbank", 71, 80, 0.01, 16000, 0, 0.71, "lilcom_chunky", "f.lca", "0,9")
    return lhotse.utils.fastcopy(cut, features=stored)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cut: cut.mix(cut), "MixedCut"),
        (lambda cut: cut.pad(duration=5), "MixedCut"),
        (lambda cut: cut.perturb_speed(1.1), "augmentation Speed"),
        (lambda cut: cut.perturb_volume(2), "augmentation Volume"),
        (lambda cut: cut.truncate(duration=0.3), "reaches outside it"),
        (with_lilcom, "lilcom_chunky.*use='audio'"),
    ],
)
def test_what_lhotse_would_do_and_we_do_not_is_refused_by_name(
    tmp_path, lhotse_parts, change, cause
):
    lhotse.CutSet([change(lhotse_parts[2][0])]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(al.DataError, match=rf"cuts\.jsonl:1.*{cause}"):
        al.open(tmp_path / "cuts.jsonl")
