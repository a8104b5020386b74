"""The bucket edges that pad least."""

import collections

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.plan import round_up
from agnostic_loader.schema.counting import histogram

_MOST_CANDIDATES = 4096


def padded(lengths: Array, multiple: int = 1) -> Array:
    """The least width of a batch that holds each."""
    widths: Array = round_up(np.maximum(lengths, 1), multiple)
    return widths


def optimal_edges(lengths: Array, count: int, power: int = 1, multiple: int = 1) -> Array:
    """At most `count` rising lengths, such that padding each record to the next one costs least.

    A record costs its padded length to that `power`. The choice is exact up to 4,096 distinct
    lengths. Beyond, edges are chosen among that many.
    """
    values, totals = candidate_edges(lengths, _MOST_CANDIDATES, multiple)
    if len(values) <= count:
        return values

    edges, below = [value**power for value in values.tolist()], totals.tolist()
    costs = [edge * total for edge, total in zip(edges, below, strict=True)]
    choices = []
    for _ in range(count - 1):
        costs, previous = _with_one_more_bucket(edges, below, costs)
        choices.append(previous)
    chosen = [len(edges) - 1]
    for previous in reversed(choices):
        if previous[chosen[-1]] < 0:
            break
        chosen.append(previous[chosen[-1]])
    return values[chosen[::-1]]


def candidate_edges(lengths: Array, most: int, multiple: int = 1) -> tuple[Array, Array]:
    """At most that many padded lengths, the longest among them, and the records up to each."""
    values, counts = histogram(lengths)
    values = padded(values, multiple)
    is_last = np.append(np.diff(values) > 0, True)
    values, totals = values[is_last], np.cumsum(counts)[is_last]
    if len(values) <= most:
        return values, totals
    # Half are spread by records and half by length, so that a sparse tail has some too.
    steps = np.arange(1, most // 2 + 1)
    by_records = np.searchsorted(totals, totals[-1] * steps // len(steps))
    kept = np.union1d(by_records, np.searchsorted(values, values[-1] * steps // len(steps)))
    return values[kept], totals[kept]


def _with_one_more_bucket(
    edges: list[int], below: list[int], costs: list[int]
) -> tuple[list[int], list[int]]:
    """For each last edge j: the least cost[i] + edge[j] * (below[j] - below[i]), and that i.

    Each i is a line in edge[j]. Slopes fall and edges rise, so a queue of the lines on the lower
    envelope finds all minima in linear time.
    """
    envelope = collections.deque([(0, 0, -1)])
    new_costs, previous = [], []
    for number, (edge, total, cost) in enumerate(zip(edges, below, costs, strict=True)):
        while len(envelope) > 1 and (
            envelope[1][1] - edge * envelope[1][0] <= envelope[0][1] - edge * envelope[0][0]
        ):
            envelope.popleft()
        best_total, best_cost, best = envelope[0]
        new_costs.append(best_cost + edge * (total - best_total))
        previous.append(best)
        while len(envelope) > 1:
            (total_a, cost_a, _), (total_b, cost_b, _) = envelope[-2], envelope[-1]
            if (cost_b - cost_a) * (total - total_b) < (cost - cost_b) * (total_b - total_a):
                break
            envelope.pop()
        envelope.append((total, cost, number))
    return new_costs, previous
