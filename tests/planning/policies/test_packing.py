import numpy as np
import pytest

from agnostic_loader.planning.policies import packed


def plainly(items, limits, most_items, pool):
    """The rows, by the rule in `pack`'s docstring."""
    rows, waiting = [], []

    def take(item):
        if fits := (items[[*rows[-1], item]].sum(axis=0) <= limits).all():
            rows[-1].append(item)
            waiting.remove(item)
        return fits

    for first in range(0, len(items), pool):
        waiting += range(first, min(first + pool, len(items)))
        while len(waiting) > (pool // 2 if first + pool < len(items) else 0):
            rows.append([])
            while waiting and len(rows[-1]) < max(1, most_items - 1) and take(waiting[0]):
                pass
            while len(rows[-1]) < most_items:
                gap = limits[0] - items[rows[-1], 0].sum()
                largest = sorted((-items[n, 0], n) for n in waiting if items[n, 0] <= gap)
                if not any(take(item) for _, item in largest[:8]):
                    break
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_rows_are_filled_by_the_stated_rule(seed, monkeypatch):
    monkeypatch.setattr(packed, "_POOL", 64)
    rng = np.random.default_rng(seed)
    limits = rng.choice([1, 7, 8, 100, 2**40], rng.integers(1, 5))
    items = rng.integers(0, limits // rng.choice([1, 2, 5]) + 1, (rng.integers(300), len(limits)))
    most_items = int(rng.choice([1, 2, 3, 50]))
    order, starts = packed.pack(list(items.T), limits.tolist(), most_items)
    found = [row.tolist() for row in np.split(order, starts[1:])[:-1]]
    assert found == plainly(items, limits, most_items, 64)
