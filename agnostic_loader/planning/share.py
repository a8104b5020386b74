"""Which rows of each global batch one process reads."""

import functools
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.plan import round_up

FILLER = 2**62
"""A row number past the end of any batch."""


class Share(NamedTuple):
    parts: int
    owned: tuple[int, ...]
    interleaved: bool
    """Whether a part is every `parts`-th row, as for a rank, or a block, as for a device."""


@functools.lru_cache(1024)
def rank_rows(
    rows: int, shares: tuple[Share, ...], together: int = 1, in_lanes: bool = False
) -> Array:
    """The row numbers left after taking each share in turn. Rows that do not divide get filler.

    Runs of `together` rows are shared out whole. Lanes are blocks of rows, so with them ranks take
    blocks too.
    """
    kept = np.arange(0, rows, together)
    for parts, owned, interleaved in shares:
        kept = np.append(kept, np.full(round_up(len(kept), parts) - len(kept), FILLER))
        in_turn = interleaved and not in_lanes
        by_part = kept.reshape(-1, parts).T if in_turn else kept.reshape(parts, -1)
        kept = by_part[list(owned)].reshape(-1)
    kept = (kept[:, None] + np.arange(together)).reshape(-1)
    kept.flags.writeable = False
    return kept
