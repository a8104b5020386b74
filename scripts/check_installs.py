"""Installs a wheel, an sdist and a git URL into clean environments, and runs the demo in each.

By default each kind of package meets one choice of framework. With --all, it meets all three.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# torch is pinned as for the tests.
FRAMEWORKS = {"none": [], "jax": [], "torch": ["torch==2.13.0"]}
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


def check(url: str, framework: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, extra = Path(name), "" if framework == "none" else f"[{framework}]"
        programs = folder / "venv/bin"
        run(sys.executable, "-m", "venv", "venv", folder=folder)
        wanted = [f"agnostic-loader{extra} @ {url}", *FRAMEWORKS[framework]]
        run(programs / "pip", "install", *wanted, folder=folder)
        if "identical" not in run(programs / "agnostic-loader", "demo", folder=folder):
            sys.exit("The demo did not resume.")
        run(programs / "python", "-c", PROBE, framework, folder=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    pairing = itertools.product if parser.parse_args().all else zip
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)
        urls = {
            "wheel": next(folder.glob("*.whl")).as_uri(),
            "sdist": next(folder.glob("*.tar.gz")).as_uri(),
            # An older pip takes a named URL only with a host.
            "git": f"git+{ROOT.as_uri().replace('file://', 'file://localhost')}",
        }
        for kind, framework in pairing(urls, FRAMEWORKS):
            check(urls[kind], framework)
            print(f"{kind}, framework {framework}: installed, and the demo ran", flush=True)


if __name__ == "__main__":
    main()
