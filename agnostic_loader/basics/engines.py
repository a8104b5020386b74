"""The choice of what runs the inner loops: code that Numba compiles, or NumPy alone."""

import functools
import os
from collections.abc import Collection
from typing import Literal

from agnostic_loader.basics import forks
from agnostic_loader.errors import require_choice

Engine = Literal["numpy", "numba"]
ENGINES: tuple[Engine, ...] = ("numpy", "numba")
_VARIABLE = "AGNOSTIC_LOADER_ENGINE"
_OLDEST_NUMBA = (0, 61)


def engine_for(named: Collection[str]) -> Engine:
    """The engine of a pipeline whose front ends have `named` those."""
    if named:
        return "numpy" if "numpy" in named else "numba"
    require_choice(_VARIABLE, wish := os.environ.get(_VARIABLE) or "numba", ENGINES)
    return "numba" if wish == "numba" and _numba_works() else "numpy"


@functools.cache
def _numba_works() -> bool:
    try:
        with forks.postponed:
            import numba
    except ImportError:  # Numba also raises this beside a NumPy that is too new for it.
        return False
    return numba.version_info.short >= _OLDEST_NUMBA and not numba.config.DISABLE_JIT
