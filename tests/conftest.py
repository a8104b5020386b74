import gc
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# Before JAX starts: four CPU devices to shard over, and no claim on a GPU's memory.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # Tests of torch use a GPU if there is one.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # Or boto asks a metadata address for keys.
# Tests run side by side, and NumPy's and torch's threads spin while they wait for a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MKL_NUM_THREADS", "1")

PROGRAMS = Path(__file__).resolve().parents[1] / ".programs" / "bin"
REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_make_parametrize_id(val, argname):
    """Keeps bytes out of ids. Gzip's hold the time, and parallel workers must agree on the ids."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    """Spares each later garbage collection a walk through the frameworks' modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache(caches, monkeypatch):
    folder = Path(tempfile.mkdtemp(dir=caches))  # `mktemp` would list every earlier test's folder.
    monkeypatch.setenv("AGNOSTIC_LOADER_CACHE", str(folder))
    return folder


@pytest.fixture
def silent_disk(monkeypatch):
    """Damage that a test does to an archive then counts as a disk's own, which changes no date."""
    monkeypatch.setattr("agnostic_loader.storage.versions.Versions.check", lambda *arguments: None)


@pytest.fixture(params=["numpy", "numba"])
def engine(request, monkeypatch):
    """Runs a test with each engine as the default."""
    pytest.importorskip(request.param)
    monkeypatch.setenv("AGNOSTIC_LOADER_ENGINE", request.param)
    return request.param


@pytest.fixture(scope="session")
def data():
    """Real recordings and real Kaldi output, which lie beside the checkout."""
    if not REAL_DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{REAL_DATA} is missing")
    return REAL_DATA


@pytest.fixture(scope="session")
def kaldi():
    """Runs one of Kaldi's own programs, and gives what it printed."""
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    if not shutil.which("copy-feats", path=path):
        reason = "Kaldi is neither on the PATH nor installed by `make programs`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    def run(*command):
        variables = {**os.environ, "PATH": path, "LC_ALL": "C"}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    return run


@pytest.fixture(scope="session")
def pretrained():
    """Makes sure that a model of the Hugging Face Hub is in its cache, and gives its name."""

    def fetch(name):
        hub = pytest.importorskip("huggingface_hub")
        pytest.importorskip("transformers")
        try:
            for file in ("config.json", "model.safetensors"):
                hub.hf_hub_download(name, file)
        except OSError as error:
            reason = f"{name} cannot be downloaded: {error}"
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        return name

    return fetch
