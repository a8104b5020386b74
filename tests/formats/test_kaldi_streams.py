"""Rspecifiers, gzip, commands, and audio inside archives."""

import gzip
import subprocess
import sys

import kaldi_native_io
import kaldiio
import numpy as np
import pytest
from support import matrices, noise, write_ark, write_files, write_wav

import agnostic_loader as al

ARRAYS = matrices([3, 4, 5])


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ark("x", ARRAYS)
    for name in ("x.ark", "x.scp"):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))


@pytest.mark.parametrize(
    "specifier",
    [
        *(
            "ark:x.ark",
            "b,ark,o,s,cs:x.ark",
            "no,ns,ncs,np,bg,t,scp:x.scp",
            "ark,p:x.ark",
            "ark:x.ark:0",
        ),
        *("x.ark.gz", "scp:x.scp.gz", "ark:gunzip -c x.ark.gz |", "scp:cat x.scp | sort|"),
    ],
)
def test_every_form_of_rspecifier(specifier):
    np.testing.assert_equal(dict(al.read_kaldi(specifier, allow_commands=True)), ARRAYS)
    corpus = al.open(specifier, allow_commands=True)
    np.testing.assert_equal({record["id"]: record["features"] for record in corpus}, ARRAYS)


@pytest.mark.parametrize("specifier", ["ark:-", "ark:"])
def test_standard_input(tmp_path, specifier):
    code = f"import agnostic_loader as al; print(*al.from_kaldi({specifier!r}).lengths())"
    content = (tmp_path / "x.ark").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", code], input=content) == b"3 4 5\n"


@pytest.mark.parametrize(
    "specifier",
    ["ark,scp:x.ark", "ark,q:x.ark", "s, ark:x.ark", "ark:x.ark ", "ark:| cat", "ark:scp:x"],
)
def test_rspecifiers_that_kaldi_refuses(specifier):
    with pytest.raises(al.DataError, match="rspecifier"):
        al.read_kaldi(specifier, allow_commands=True)


def test_permissive_reading_goes_on_in_a_script_and_stops_in_an_archive(tmp_path):
    (tmp_path / "x.scp").write_text((tmp_path / "x.scp").read_text().replace("u001 x", "u001 gone"))
    (tmp_path / "cut.ark").write_bytes((tmp_path / "x.ark").read_bytes()[:-1])
    for specifier, kept in [("scp,p:x.scp", ["u000", "u002"]), ("p,ark:cut.ark", ["u000", "u001"])]:
        with pytest.warns(UserWarning, match="u00"):
            assert list(al.read_kaldi(specifier)) == kept
        corpus = al.from_kaldi(specifier)
        assert (corpus.ids, corpus.dropped[0].count) == (kept, 1)


def test_no_command_runs_without_permission(tmp_path):
    write_files(tmp_path / "d", wav_scp="a touch ran |\n")
    (tmp_path / "m.csv").write_text("id,path\na,touch ran |\n")
    for attempt in (
        lambda: al.open("ark:touch ran |"),
        lambda: al.read_kaldi("scp,p:d/wav.scp"),
        lambda: al.open("d"),
        lambda: al.open("x.scp").join("y", "ark:touch ran |"),
    ):
        with pytest.raises(al.DataError, match="allow_commands=True"):
            attempt()
    with pytest.raises(al.DataError, match="does not exist"):
        al.open("m.csv", allow_commands=True)
    assert not (tmp_path / "ran").exists()


def test_a_failing_command_shows_its_stderr_even_early_in_a_pipeline():
    with pytest.raises(al.DataError, match="status 3: no such lattice"):
        al.read_kaldi("ark:(echo no such lattice >&2; exit 3) | cat |", allow_commands=True)


def test_a_piped_recording_is_decoded_once_for_all_its_segments(tmp_path):
    samples = write_wav(tmp_path / "r.wav", noise(16000, channels=2))
    segments = "".join(f"s{n} r 0.{n} 0.{n}5 {n % 2}\n" for n in range(10))
    write_files(tmp_path / "d", wav_scp="r echo >> runs; cat r.wav |\n", segments=segments)
    for _ in range(2):
        for n, record in enumerate(al.open("d", allow_commands=True)):
            np.testing.assert_array_equal(record["audio"], samples[1600 * n :][:800, n % 2])
    assert (tmp_path / "runs").read_text() == "\n"
    changed = write_wav(tmp_path / "r.wav", noise(16000, 1, channels=2))
    np.testing.assert_array_equal(al.open("d", allow_commands=True)[0]["audio"], changed[:800, 0])


@pytest.mark.parametrize("writer", ["kaldi", "kaldiio flac"])
def test_audio_inside_an_archive(tmp_path, writer):
    clips = {"a": noise(900), "b": noise(700, 1)}
    if writer == "kaldi":
        with kaldi_native_io.WaveWriter("ark,scp:w.ark,wav.scp") as archive:
            for key, samples in clips.items():
                archive.write(key, kaldi_native_io.WaveData(8000, samples[None] * 32768))
    else:
        pairs = {key: (8000, samples) for key, samples in clips.items()}
        kaldiio.save_ark(
            "w.ark", pairs, "wav.scp", write_function="soundfile", write_kwargs={"format": "flac"}
        )
    for source in ("w.ark", "wav.scp", tmp_path):
        np.testing.assert_equal(
            {record["id"]: record["audio"] for record in al.open(source)}, clips
        )
    np.testing.assert_array_equal(al.open("w.ark").chunk(300)[1]["audio"], clips["a"][300:600])
