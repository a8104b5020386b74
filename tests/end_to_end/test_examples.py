import runpy
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support import ROOT

pytestmark = pytest.mark.slow

WORKFLOWS = {
    "speaker_chunks": "12 speakers",
    "synthesis_streams": "Wrote 32 utterances",
    "attention_asr": "batch.png",
    "vocoder_crops": "One pair of crops",
    "ctc_with_language_model": "filter(ctc_feasible)",
    "hybrid_model": "not in the table of 'pdfs'",
}


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_runs(name):
    printed = run_example(name)
    assert WORKFLOWS[name] in printed
    assert "ndarray" in printed


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", WORKFLOWS)
@pytest.mark.parametrize(("framework", "array"), [("jax", "ArrayImpl"), ("torch", "Tensor")])
def test_a_workflow_runs_in_each_framework(name, framework, array, monkeypatch, capsys):
    """In this process, which imports each framework only once."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, f"--framework={framework}"])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert WORKFLOWS[name] in printed
    assert array in printed


def test_a_workflow_takes_the_users_own_data(data, tmp_path):
    clips = sorted((data / "corpora/fsdd").glob("*_theo_1.wav"))
    for name in ("train", "dev"):
        rows = (f"{clip},digit {clip.name[0]}\n" for clip in clips)
        (tmp_path / f"{name}.csv").write_text("".join(rows))
    assert "records   10," in run_example("attention_asr", tmp_path, "--out", tmp_path / "out")
    assert (tmp_path / "out/batch.png").read_bytes().startswith(b"\x89PNG")


def test_a_vocoders_mel_crop_is_that_of_its_waveform_crop(data, tmp_path):
    librosa = pytest.importorskip("librosa")
    printed = run_example("vocoder_crops", data / "corpora/ljspeech", "--out", tmp_path)
    assert "(4, 80, 32)" in printed and "(4, 1, 8192)" in printed
    waveform, _ = soundfile.read(tmp_path / "waveform.wav")
    # Frame 2 is the first that lies wholly within the crop.
    spectra = np.abs(librosa.stft(waveform[128:], n_fft=1024, hop_length=256, center=False))
    energies = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000) @ spectra
    np.testing.assert_allclose(np.load(tmp_path / "mel.npy")[:, 2:-2], np.log(energies), atol=0.01)
