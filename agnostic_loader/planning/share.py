"""Which rows of each global batch one process reads."""

from typing import NamedTuple

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.planning.plan import round_up

FILLER = 2**62
"""A row number past the end of any batch."""


class Share(NamedTuple):
    parts: int
    owned: tuple[int, ...]
    interleaved: bool
    """Whether a part is every `parts`-th row, as for a rank, or a block, as for a device."""


def lines_of(rows: int, shares: tuple[Share, ...]) -> Array:
    """The row numbers left after each share in turn. Rows that do not divide get filler."""
    lines = np.arange(rows)
    for parts, owned, interleaved in shares:
        lines = np.append(lines, np.full(round_up(len(lines), parts) - len(lines), FILLER))
        by_part = lines.reshape(-1, parts).T if interleaved else lines.reshape(parts, -1)
        lines = by_part[list(owned)].reshape(-1)
    return lines
