import importlib.util
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "examples/diarization.py"


@pytest.fixture(autouse=True)
def frameworks():
    for module in ("flax", "optax"):
        pytest.importorskip(module)


def train(*arguments):
    """The loss and the held-out error of each epoch."""
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    return np.array(re.findall(r"loss (\S+) held-out error (\S+)", done.stdout), float).T


def test_the_example_learns_to_tell_speakers_apart(tmp_path):
    losses, errors = train()
    assert losses[-1] < losses[0] / 3

    # The best that knowing speech from silence can do: all of a chunk's speech goes to one speaker.
    specification = importlib.util.spec_from_file_location("diarization", SCRIPT)
    specification.loader.exec_module(example := importlib.util.module_from_spec(specification))
    _, test = example.loaders(tmp_path, example.make_meetings(tmp_path))
    frames = np.array([record["activity"].sum(0) for record in test.corpus])
    assert errors[-1] < 0.6 * (1 - frames.max(1).sum() / frames.sum())


def test_the_example_takes_real_meetings(data):
    folder = data / "long/meetings"
    losses, _ = train(folder, folder / "debug.development.rttm", "--epochs", 20)
    assert losses[-1] < losses[0] / 2
