"""The two training examples, run as their users run them."""

import re
import subprocess
import sys

import pytest
from support import ROOT, environment, free_port

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def compile_once(tmp_path, monkeypatch):
    """A test's runs share what XLA has compiled."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def command(framework, *arguments):
    return [sys.executable, ROOT / f"examples/ctc/train_{framework}.py", *map(str, arguments)]


def train(command):
    variables = environment(JAX_NUM_CPU_DEVICES="1", GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, env=variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses(printed):
    return {
        int(step): loss for step, loss in re.findall(r"step (\d+) epoch \d+ loss (\S+)", printed)
    }


@pytest.mark.parametrize("framework", ["flax", "torch"])
def test_a_killed_run_resumes_with_identical_losses(tmp_path, framework):
    options = ["--epochs=8", "--log-every=1", "--save-every=7", "--checkpoints"]
    unbroken = train(command(framework, *options, tmp_path / "unbroken"))

    again = command(framework, *options, tmp_path / "killed")
    variables = environment(JAX_NUM_CPU_DEVICES="1")
    with subprocess.Popen(again, stdout=subprocess.PIPE, text=True, env=variables) as victim:
        for line in victim.stdout:
            if line.startswith("step 24 "):
                break
        victim.kill()
    resumed = train(again)

    saved = int(re.search(r"resumed after step (\d+)", resumed)[1])
    assert losses(resumed) == {
        step: loss for step, loss in losses(unbroken).items() if step > saved
    }
    assert len(losses(resumed)) > 20
    assert resumed.splitlines()[-1] == unbroken.splitlines()[-1]


@pytest.mark.parametrize("framework", ["flax", "torch"])
def test_a_short_run_learns_real_digits(data, tmp_path, framework):
    printed = train(
        command(framework, data / "corpora/fsdd", "--epochs=5", "--checkpoints", tmp_path)
    )
    assert float(re.search(r"accuracy (\S+) on 300", printed)[1]) > 0.5


def test_torchrun_trains_on_the_same_global_batches(tmp_path):
    script = command("torch", "--epochs=1", "--log-every=1", "--checkpoints")[1:]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}"]
    two = losses(train([sys.executable, *launcher, *script, tmp_path / "two"]))
    one = losses(train([sys.executable, *script, tmp_path / "one"]))
    assert len(one) > 5
    assert list(map(float, two.values())) == pytest.approx(list(map(float, one.values())), rel=1e-3)
