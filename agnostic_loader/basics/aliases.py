"""Type aliases that the whole package uses."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PathLike = str | os.PathLike[str]
Record = dict[str, Any]
Batch = dict[str, Array]
Shapes = dict[str, tuple[tuple[Any, ...], np.dtype[Any]]]
"""The shape and type of each array in a batch."""
Range = float | tuple[float, float]
"""A number, or the bounds between which one is drawn uniformly."""
