import subprocess
import sys

import pytest
from support import ROOT, run_python

import agnostic_loader as al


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


@pytest.mark.parametrize(
    "line",
    [
        "from agnostic_loader.cli import x",
        "import grain",
        "from agnostic_loader.transforms.cmvn import Cmvn",
        "from agnostic_loader.planning.lanes.lanes import Lanes",
    ],
)
def test_the_check_of_imports_can_fail(tmp_path, line):
    (tmp_path / "agnostic_loader/jobs").mkdir(parents=True)
    (tmp_path / "agnostic_loader/jobs/bad.py").write_text(line)
    command = [sys.executable, ROOT / "scripts/check_imports.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:14]) == (1, "jobs/bad.py:1:")
