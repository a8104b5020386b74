import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support import ROOT, matrices, run_python, write_ark

import agnostic_loader as al
from agnostic_loader.cli.main import main


def test_importing_loads_no_framework(tmp_path):
    code = "import sys, agnostic_loader; print(*{'jax', 'torch', 'grain'} & set(sys.modules))"
    assert run_python(tmp_path, code).strip() == ""


def test_the_core_needs_no_framework_and_a_missing_extra_is_named(tmp_path):
    code = """
        import importlib, sys
        sys.modules.update(jax=None, torch=None, kaldiio=None)  # As if they were not installed.
        import agnostic_loader as al
        print(len(list(al.Loader(al.synthetic_corpus().map(al.Fbank()), al.Batches(60)))))
        for name in ("jax", "torch"):
            try:
                importlib.import_module(f"agnostic_loader.adapters.{name}")
            except ImportError as error:
                print(isinstance(error, al.LoaderError), str(error).split()[-1])
    """
    printed = run_python(tmp_path, code).splitlines()
    assert printed == ["2", "True 'agnostic-loader[jax]'", "True 'agnostic-loader[torch]'"]


def test_the_shipped_corpus_is_small():
    files = (ROOT / "agnostic_loader/sources/synthetic_speech").iterdir()
    assert sum(file.stat().st_size for file in files) < 1_000_000
    assert len(al.synthetic_corpus()) == 120


@pytest.mark.parametrize("line", ["from agnostic_loader.loader import x", "import grain"])
def test_the_check_of_imports_can_fail(tmp_path, line):
    (tmp_path / "agnostic_loader/formats").mkdir(parents=True)
    (tmp_path / "agnostic_loader/formats/bad.py").write_text(line)
    command = [sys.executable, ROOT / "scripts/check_imports.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:17]) == (1, "formats/bad.py:1:")


def test_demo():
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0, result.output
    for expected in (
        "Synthetic speech",
        "padding",
        "120 records in",
        "identical",
        "audio a second",
    ):
        assert expected in result.stdout


def test_bench(tmp_path):
    script = write_ark(tmp_path / "x", matrices([100] * 12))
    arguments = ["bench", str(script), "--seconds", "4", "--time", "0.05", "--json"]
    figures = json.loads(CliRunner().invoke(main, arguments).stdout)
    assert figures["plan"]["steps"] == 3
    assert figures["audio_seconds"] == figures["records"] == 4 * figures["batches"]


def test_bad_input_is_one_line_and_a_failing_status(tmp_path):
    (tmp_path / "m.csv").write_text("path\ngone.wav\n")
    result = CliRunner().invoke(main, ["bench", str(tmp_path / "m.csv")])
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "gone.wav does not exist" in result.stderr
    assert "--root" in result.stderr
