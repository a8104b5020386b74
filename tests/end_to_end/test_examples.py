import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow

WORKFLOWS = {
    "speaker_chunks": "12 speakers",
    "synthesis_streams": "Wrote 32 utterances",
    "attention_asr": "batch.png",
    "ctc_with_language_model": "filter(ctc_feasible)",
    "hybrid_model": "not in the table of 'pdfs'",
}


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", WORKFLOWS)
@pytest.mark.parametrize(
    ("arguments", "array"),
    [([], "ndarray"), (["--framework=jax"], "ArrayImpl"), (["--framework=torch"], "Tensor")],
)
def test_a_workflow_runs_in_each_framework(name, arguments, array):
    printed = run_example(name, *arguments)
    assert WORKFLOWS[name] in printed
    assert array in printed


def test_a_workflow_takes_the_users_own_data(data, tmp_path):
    clips = sorted((data / "corpora/fsdd").glob("*_theo_1.wav"))
    for name in ("train", "dev"):
        rows = (f"{clip},digit {clip.name[0]}\n" for clip in clips)
        (tmp_path / f"{name}.csv").write_text("".join(rows))
    assert "records   10," in run_example("attention_asr", tmp_path, "--out", tmp_path / "out")
    assert (tmp_path / "out/batch.png").read_bytes().startswith(b"\x89PNG")
