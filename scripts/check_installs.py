"""Installs a wheel, an sdist and a git URL into clean environments, and runs the demo in each.

By default each kind of package meets one extra: none, jax or torch. With --all, the wheel and the
git URL meet every extra, and each extra is put to use.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = {"torch": ["torch==2.13.0"]}  # As for the tests.
USES = {
    "none": "",
    "jax": "",
    "torch": "",
    "cloud": """
import functools, http.server, os, threading
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert al.validate(al.open(f"http://127.0.0.1:{server.server_port}/shards")) == {}
""",
    "dask": """
import distributed
local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
with distributed.Client(processes=False, **local) as client:
    assert al.validate(loader.corpus, executor=client.get_executor()) == {}
""",
    "ffmpeg": """
import av
pathlib.Path("clips").mkdir()
with av.open("clips/a.m4a", "w") as file:
    stream = file.add_stream("aac", 16000, layout="mono")
    frame = av.AudioFrame.from_ndarray(loader.corpus[0]["audio"][None], "fltp", "mono")
    frame.sample_rate = 16000
    file.mux([*stream.encode(frame), *stream.encode(None)])
assert abs(len(al.open("clips")[0]["audio"]) - frame.samples) < 2048
""",
    "kaldi": "assert len(al.export(loader.corpus, 'data', format='kaldi')) == 120",
    "lilcom": """
import h5py, json, lilcom, numpy as np
data = lilcom.compress(np.ones((7, 3), "f4"))
pathlib.Path("a.lca").write_bytes(data)
stored = {"storage_type": "lilcom_chunky", "storage_path": "a.lca", "storage_key": f"0,{len(data)}"}
stored |= {"num_frames": 7, "num_features": 3, "frame_shift": 0.01, "sampling_rate": 16000}
pathlib.Path("feats.jsonl").write_text(json.dumps(stored))
assert np.allclose(al.open("feats.jsonl")[0]["features"], np.ones((7, 3)), atol=0.01)
""",
    "numba": """
assert loader.describe().figures["engine"] == "numba"
assert loader.corpus.map(al.Fbank(80))[0]["features"].shape[1] == 80
""",
    "plot": """
import subprocess
subprocess.run([pathlib.Path(sys.prefix, "bin/agnostic-loader"), "show", "shards"], check=True)
""",
    "tfds": f"assert al.validate(al.open({str(ROOT / 'tests/tfds/files/1.0.0')!r})) == {{}}",
}
PROBE = """
import importlib, importlib.util, pathlib, sys
import agnostic_loader as al

package = pathlib.Path(al.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists(), package
assert not importlib.util.find_spec("adapters")
loader = al.Loader(al.export(al.synthetic_corpus(), "shards"), al.Batches(60))
for name, options in (("jax", {"epochs": 1}), ("torch", {})):
    try:
        adapter = importlib.import_module(f"agnostic_loader.adapters.{name}")
    except ImportError as error:
        assert name != sys.argv[1] and f"[{name}]" in str(error), error
    else:
        batches = list(getattr(adapter, f"to_{name}")(loader, **options))
        assert (name, len(batches)) == (sys.argv[1], 2)
"""


def run(*command: object, folder: Path) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def check(url: str, extra: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, chosen = Path(name), "" if extra == "none" else f"[{extra}]"
        programs = folder / "venv/bin"
        run(sys.executable, "-m", "venv", "venv", folder=folder)
        wanted = [f"agnostic-loader{chosen} @ {url}", *PINS.get(extra, ())]
        run(programs / "pip", "install", "--no-compile", *wanted, folder=folder)
        if "identical" not in run(programs / "agnostic-loader", "demo", folder=folder):
            sys.exit("The demo did not resume.")
        run(programs / "python", "-c", PROBE + USES[extra], extra, folder=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    checks_all = parser.parse_args().all
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
        urls = {
            "wheel": next(folder.glob("*.whl")).as_uri(),
            "sdist": next(folder.glob("*.tar.gz")).as_uri(),
            # An older pip takes a named URL only with a host.
            "git": f"git+{ROOT.as_uri().replace('file://', 'file://localhost')}",
        }
        pairs = (
            itertools.product(("wheel", "git"), USES)
            if checks_all
            else zip(urls, USES, strict=False)
        )
        for kind, extra in pairs:
            check(urls[kind], extra)
            print(f"{kind}, extra {extra}: installed, and the demo ran", flush=True)


if __name__ == "__main__":
    main()
