import json
import multiprocessing
import tarfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from support import corpus_of, noise, write_wav

import agnostic_loader as al
from agnostic_loader.cli.main import main
from agnostic_loader.jobs import duplicates


@pytest.fixture
def folder(tmp_path):
    same, changed = noise(9000), noise(9000)
    changed[-1] += 2**-15
    write_wav(tmp_path / "a/wav.wav", same)
    write_wav(tmp_path / "a/flac.flac", same)
    write_wav(tmp_path / "a/deep.flac", same, subtype="PCM_24")
    write_wav(
        tmp_path / "a/float.wav", np.where(same == 0, np.float32(-0.0), same), subtype="FLOAT"
    )
    write_wav(tmp_path / "a/aiff.aiff", same)
    write_wav(tmp_path / "a/changed.wav", changed)
    write_wav(tmp_path / "a/slow.wav", same, 8000)
    write_wav(tmp_path / "a/longer.wav", np.pad(same, (0, 1)))
    return tmp_path


@pytest.mark.parametrize("at_once", [2**22, 1000])
def test_the_same_samples_in_any_lossless_format_and_nothing_else(folder, at_once, monkeypatch):
    monkeypatch.setattr(duplicates, "_VALUES_AT_ONCE", at_once)
    corpus = al.open(folder / "a")
    assert al.duplicates(corpus) == [["aiff", "deep", "flac", "float", "wav"]]
    with tarfile.open(folder / "b.tar", "w") as tar:
        tar.add(folder / "a/changed.wav", "copy.wav")
    assert al.duplicates(corpus, al.open(folder / "b.tar")) == [["changed", "copy"]]
    assert al.duplicates(corpus[:0]) == al.duplicates(corpus[:1], corpus[1:2]) == []


def test_stated_lengths_that_are_a_little_off_hide_nothing(folder):
    (folder / "m.csv").write_text("id,path,duration\nx,a/wav.wav,0.57\ny,a/flac.flac,0.58\n")
    assert al.duplicates(al.open(folder / "m.csv", sample_rate=16000)) == [["x", "y"]]


def test_only_records_of_a_shared_length_are_read_and_bad_ones_are_named(folder):
    corpus = al.open(folder / "a")
    (folder / "a/longer.wav").unlink()
    assert len(al.duplicates(corpus)[0]) == 5
    (folder / "a/wav.wav").unlink(), (folder / "a/changed.wav").unlink()
    with pytest.raises(al.DataError, match="'changed'"):
        al.duplicates(corpus)
    with pytest.warns(UserWarning, match="2 record.* not compared"):
        assert al.duplicates(corpus, on_error="drop") == [["aiff", "deep", "flac", "float"]]


def test_features_on_an_executor():
    corpus = corpus_of([5] * 200)
    both = al.concat([corpus, corpus[7::150]], prefixes=["", "x"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert al.duplicates(both, executor=pool) == [["u7", "xu7"], ["u157", "xu157"]]


def test_the_command_also_counts_shared_transcripts_and_speakers(folder):
    head = "id,path,text,speaker\n"
    (folder / "a.csv").write_text(head + "a,a/wav.wav,Good day!,ann\nb,a/slow.wav,,bo\n")
    (folder / "b.csv").write_text(head + "a,a/changed.wav,good  day,cy\nd,a/flac.flac,,bo\n")
    arguments = ["duplicates", str(folder / "a.csv"), str(folder / "b.csv")]
    assert "  a = d\n" in CliRunner().invoke(main, arguments).output
    assert json.loads(CliRunner().invoke(main, [*arguments, "--json"]).output) == {
        "records": [2, 2],
        "groups": [[["a"], ["d"]]],
        "transcripts": {"records": 1, "shared": ["good  day"]},
        "speakers": {"records": 1, "shared": ["bo"]},
    }
