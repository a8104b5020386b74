"""The two training examples, run as their users run them."""

import csv
import re
import subprocess
import sys

import pytest
from support import ROOT, environment, free_port, write_wav

import agnostic_loader as al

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
    return done.stderr + done.stdout


def losses(printed):
    return {int(step): loss for step, loss in re.findall(r"step (\d+) [^\n]*loss (\S+)", printed)}


def kill_at(step, command):
    variables = environment(JAX_NUM_CPU_DEVICES="1")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as victim:
        assert any(line.startswith(f"step {step} ") for line in victim.stdout)
        victim.kill()


@pytest.mark.parametrize("framework", ["flax", "torch"])
def test_a_killed_run_resumes_with_identical_losses(tmp_path, framework):
    length = "--steps=56" if framework == "flax" else "--epochs=8"
    options = [length, "--log-every=1", "--save-every=7", "--checkpoints"]
    unbroken = train(command(framework, *options, tmp_path / "unbroken"))

    again = command(framework, *options, tmp_path / "killed")
    kill_at(24, again)
    resumed = train(again)

    saved = int(re.search(r"resumed after step (\d+)", resumed)[1])
    assert losses(resumed) == {
        step: loss for step, loss in losses(unbroken).items() if step > saved
    }
    assert len(losses(resumed)) > 20
    assert resumed.splitlines()[-1] == unbroken.splitlines()[-1]


def test_a_killed_flax_run_goes_on_after_its_data_is_edited(tmp_path):
    records = list(al.synthetic_corpus())
    for record in records:
        write_wav(tmp_path / f"{record['id']}.wav", record["audio"])

    def manifest(name, chosen):
        with (tmp_path / name).open("w", newline="") as file:
            rows = ([each["id"], f"{each['id']}.wav", each["text"]] for each in chosen)
            csv.writer(file).writerows([["id", "path", "text"], *rows])
        return tmp_path / name

    options = ["--steps=70", "--log-every=1", "--save-every=7", "--checkpoints", tmp_path / "run"]
    paths = [manifest("a.csv", records[:60]), manifest("b.csv", records[60:90])]
    kill_at(40, command("flax", *paths, *options))
    records[70]["text"] = "one"
    paths = [manifest("a.csv", records[10:60]), manifest("b.csv", records[60:90])]
    paths.append(manifest("c.csv", records[90:]))
    printed = train(command("flax", *paths, *options, "--seconds=12"))

    saved = int(re.search(r"resumed after step (\d+)", printed)[1])
    assert list(losses(printed)) == list(range(saved + 1, 71)) and saved >= 28
    assert f"Going on from step {saved} " in printed
    for change in "'c.csv' is new", "'a.csv' had", "lengths of 'tokens'", "seconds=12":
        assert change in printed
    assert float(losses(printed)[saved + 1]) < 60  # An untrained model's is several times that.


@pytest.mark.parametrize("framework", ["flax", "torch"])
def test_a_short_run_learns_real_digits(data, tmp_path, framework):
    length = "--steps=300" if framework == "flax" else "--epochs=5"
    printed = train(command(framework, data / "corpora/fsdd", length, "--checkpoints", tmp_path))
    assert float(re.search(r"accuracy (\S+) on 300", printed)[1]) > 0.5


def test_torchrun_trains_on_the_same_global_batches(tmp_path):
    script = command("torch", "--epochs=1", "--log-every=1", "--checkpoints")[1:]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher += [f"--master-port={free_port()}"]
    two = losses(train([sys.executable, *launcher, *script, tmp_path / "two"]))
    one = losses(train([sys.executable, *script, tmp_path / "one"]))
    assert len(one) > 5
    assert list(map(float, two.values())) == pytest.approx(list(map(float, one.values())), rel=1e-3)


def test_a_separation_model_learns_and_resumes_with_identical_losses(tmp_path):
    options = [sys.executable, ROOT / "examples/separation.py", "--steps=120", "--log-every=1"]
    options += ["--save-every=20", "--checkpoints"]
    unbroken = train([*options, tmp_path / "unbroken"])
    before, after = map(float, re.findall(r"SNR \w+: (\S+)", unbroken))
    assert after > before + 1

    kill_at(70, [*options, tmp_path / "killed"])
    resumed = train([*options, tmp_path / "killed"])
    saved = int(re.search(r"resumed after step (\d+)", resumed)[1])
    assert saved < 120 and list(losses(resumed).items()) == list(losses(unbroken).items())[saved:]
    assert resumed.splitlines()[-1] == unbroken.splitlines()[-1]


def test_a_killed_speech_llm_resumes_with_identical_losses(tmp_path, pretrained):
    options = [sys.executable, ROOT / "examples/speech_llm.py", "--steps=4", "--save-every=2"]
    options += ["--encoder", pretrained("openai/whisper-tiny"), "--rows=1", "--tokens=40"]
    options += ["--language-model", pretrained("distilbert/distilgpt2"), "--checkpoint"]
    unbroken = train([*options, tmp_path / "unbroken.pt"])
    kill_at(3, [*options, tmp_path / "killed.pt"])
    resumed = train([*options, tmp_path / "killed.pt"])
    assert losses(resumed) == {step: losses(unbroken)[step] for step in (3, 4)}
