"""Packed rows whose number is known before they are packed, as counting steps needs.

Each visit is packed once, in a fixed order, which gives its number of rows. A window is then packed
afresh into that many. If that fails a few times, it takes the fixed packing.
"""

from collections.abc import Callable

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.lanes.visits import Visits
from agnostic_loader.planning.plan import EpochSeed

Pack = Callable[[Array], tuple[Array, Array]]

_TRIES = 4
_ROWS_FOR_A_SPARE_ONE = 200


def count_rows(pack: Pack, visits: Visits) -> Array:
    """(visits, 1). A few spare rows let most fresh packings fit."""
    rows = np.array([len(_fixed(pack, visits, n)[1]) - 1 for n in range(len(visits))])
    counts: Array = np.minimum(rows + rows // _ROWS_FOR_A_SPARE_ONE, np.diff(visits.bounds))
    return counts[:, None]


def packed(
    pack: Pack, visits: Visits, numbers: Array, count: int, seed: EpochSeed
) -> tuple[Array, Array]:
    """The positions of those visits' records, and where each of `count` rows starts among them."""
    for attempt in range(1 if seed.seed is None else _TRIES):
        positions = seed.shuffled(visits.positions(numbers), "records", attempt)
        order, starts = pack(visits.rows(positions))
        if len(starts) - 1 <= count:
            positions = positions[order]
            break
    else:
        parts = [_fixed(pack, visits, number) for number in numbers.tolist()]
        positions = np.concatenate([own for own, _ in parts])
        starts = np.append(0, np.concatenate([np.diff(own) for _, own in parts]).cumsum())
    # Rows are divided until they are enough, since an empty one could leave a step with no record.
    inner = np.setdiff1d(np.arange(len(positions)), starts)
    return positions, np.union1d(starts, inner[len(inner) - (count + 1 - len(starts)) :])


def _fixed(pack: Pack, visits: Visits, number: int) -> tuple[Array, Array]:
    positions = EpochSeed(0, 0).shuffled(visits.positions(np.array([number])), "fixed")
    order, starts = pack(visits.rows(positions))
    return positions[order], starts
