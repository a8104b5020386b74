"""Checks that each part of the package imports only the parts before it that are open to it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "errors",
    "basics",
    "storage",
    "parallel",
    "schema",
    "formats",
    "dsp",
    "execution",
    "transforms",
    "index",
    "tables",
    "corpus",
    "sources",
    "planning",
    "loader",
    "jobs",
    "recipes",
    "report",
    "__init__",
    "cli",
    "adapters",
]
ONLY_IN: dict[str, str | tuple[str, ...]] = {
    "grain": ("loader/workers/engine.py", "adapters/grain.py"),
    "jax": "adapters/jax.py",
    "numba": ("basics/engines.py", "basics/simd.py", "formats/compiled.py"),
    "torch": "adapters/torch/",
}
PACKAGE = "agnostic_loader"
# The core knows no particular transform, and only the planning knows of lanes.
HIDDEN = {
    "transforms": ("transforms/", "__init__.py", "sources/dataframes.py", "report/"),
    "planning.lanes": ("planning/",),
}
"""Packages that only those files may import. A dataset's own cast to a rate needs `Resample`."""
OPEN = ("transforms.base.", "transforms.stats.", "transforms.text.vocabulary.")


def imported_modules(file: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def faults(root: Path) -> Iterator[str]:
    files = {file.relative_to(root / PACKAGE): file for file in (root / PACKAGE).rglob("*.py")}
    files |= {file.relative_to(root): file for file in (root / "adapters").rglob("*.py")}
    for name, file in sorted(files.items()):
        layer = name.parts[0].removesuffix(".py")
        if layer not in LAYERS:
            yield f"{name}: {layer} has no place in LAYERS"
            continue
        for line, module in imported_modules(file):
            top, below = [*module.split("."), ""][:2]
            target = below if below in LAYERS else "__init__"
            if not top:
                yield f"{name}:{line}: relative imports hide their direction"
            elif top == PACKAGE and LAYERS.index(target) > LAYERS.index(layer):
                yield f"{name}:{line}: {layer} must not import {module}"
            elif not name.as_posix().startswith(ONLY_IN.get(top, "")):
                yield f"{name}:{line}: only {ONLY_IN[top]} may import {top}"
            own = module.removeprefix(f"{PACKAGE}.")
            for package, users in HIDDEN.items() if not own.startswith(OPEN) else ():
                if own.startswith(f"{package}.") and not name.as_posix().startswith(users):
                    yield f"{name}:{line}: only {users[0]} may know of {module}"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]))
    print("\n".join(found) or "Imports run in one direction.")
    sys.exit(bool(found))
