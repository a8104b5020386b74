"""What the workflow scripts share: their arguments, and the choice of framework."""

import argparse
import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import agnostic_loader as al


def arguments(description: str | None, make_sample: Callable[[Path], None]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "path", nargs="?", type=Path, help="your data; by default a synthetic sample"
    )
    parser.add_argument("--framework", choices=["numpy", "jax", "torch"], default="numpy")
    parser.add_argument("--out", type=Path, help="a folder for results; by default a temporary one")
    parsed = parser.parse_args()
    scratch = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, scratch)
    parsed.out = parsed.out or scratch / "out"
    parsed.out.mkdir(parents=True, exist_ok=True)
    if parsed.path is None:
        parsed.path = scratch / "data"
        parsed.path.mkdir()
        make_sample(parsed.path)
    return parsed


def batches(loader: al.Loader, framework: str, epochs: int = 1) -> Iterator[dict[str, Any]]:
    """Batches on the framework's accelerator, if there is one."""
    if framework == "jax":
        from agnostic_loader.adapters.jax import to_jax

        yield from to_jax(loader, epochs=epochs)
    elif framework == "torch":
        import torch

        from agnostic_loader.adapters.torch import to_torch

        tensors = to_torch(loader, device="cuda" if torch.cuda.is_available() else "cpu")
        for _ in range(epochs):
            yield from tensors
    else:
        yield from loader.iterate(epochs)


def show(batch: dict[str, Any]) -> None:
    for name, values in batch.items():
        print(f"  {name:<18}{type(values).__name__:<10}{values.dtype!s:<15}{tuple(values.shape)}")
