"""Queues that become batches: one for each bucket, or one for each group."""

import collections
import heapq
from collections.abc import Mapping

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.planning.plan import Arrivals

_MOST_SETS_WAITING = 16


def by_bucket(
    arrivals: Arrivals, buckets: Array, rows: Array, covers: Array, steps: int
) -> tuple[Array, Array]:
    """The arrivals of up to `steps` batches, end to end, and the bucket of each batch.

    A full queue is a batch. One whose first record has run out of patience is topped up from the
    queues that its shape covers, or if those have too few, goes into a larger shape. `covers` is as
    in `LaneRules`. Moments are counted in arrivals.
    """
    never, sizes = len(buckets), rows.tolist()
    ends = np.bincount(buckets, minlength=len(sizes)).cumsum()
    queues = np.split(np.argsort(buckets, kind="stable"), ends[:-1])
    expiries = arrivals.times.searchsorted(arrivals.times + arrivals.patience)

    def full_at(bucket: int) -> int:
        queue, size = queues[bucket], sizes[bucket]
        return queue.item(size - 1) if len(queue) >= size else never

    def due_at(bucket: int) -> int:
        """The earliest moment at which the queue may give a batch."""
        queue = queues[bucket]
        return min(full_at(bucket), expiries.item(queue[0])) if len(queue) else never

    dues = np.array(list(map(due_at, range(len(sizes)))))
    taken, shapes = [np.empty(0, np.int64)], list[int]()
    while len(shapes) < steps and (now := dues.item(bucket := int(dues.argmin()))) < never:
        shape, counts = bucket, {bucket: sizes[bucket]}
        if now < full_at(bucket):
            waiting = np.array([queue.searchsorted(now, "right") for queue in queues])
            (fitting,) = covers[:, bucket].nonzero()
            if (missing := rows[fitting] - covers[fitting] @ waiting).min() > 0:
                dues[bucket] = min(now + missing.min(), full_at(bucket))
                continue
            shape = fitting[missing <= 0].item(-1)
            givers = list(dict.fromkeys([bucket, *covers[shape].nonzero()[0].tolist()]))
            shares = np.diff(waiting[givers].cumsum().clip(0, sizes[shape]), prepend=0)
            counts = {giver: n for giver, n in zip(givers, shares.tolist(), strict=True) if n}
        for giver, count in counts.items():
            taken.append(queues[giver][:count])
            queues[giver] = queues[giver][count:]
            dues[giver] = due_at(giver)
        shapes.append(shape)
    chosen, of_steps = np.concatenate(taken), np.array(shapes, np.int64)
    numbers = np.repeat(np.arange(len(shapes)), rows[of_steps])
    return chosen[np.lexsort((arrivals.row_keys[chosen], numbers))], of_steps


def by_group(
    arrivals: Arrivals, groups: Array, per_group: int, sets: int, steps: int
) -> tuple[Array, list[tuple[int, int]]]:
    """The arrivals of up to `steps` batches, end to end, and those left out, as `Turns` has them.

    A batch is a set from each of the first `sets` groups that have one. An arrival is left out if
    its group is -1 or has a long queue, or if the same record still waits from its last pass.
    """
    queues: Mapping[int, dict[int, int]] = collections.defaultdict(dict)
    complete: dict[int, int] = {}  # The arrival that completed each group's first set.
    taken, left_out, step = list[int](), list[tuple[int, int]](), 0
    pairs = zip(arrivals.records.tolist(), groups.tolist(), strict=True)
    for arrival, (record, group) in enumerate(pairs):
        queue = queues[group]
        if group < 0 or record in queue or len(queue) == _MOST_SETS_WAITING * per_group:
            left_out.append((arrival, step))
            continue
        queue[record] = arrival
        if len(queue) == per_group:
            complete[group] = arrival
        while len(complete) >= sets and step < steps:
            for each in heapq.nsmallest(sets, complete, complete.__getitem__):
                del complete[each]
                taken += map(queues[each].pop, list(queues[each])[:per_group])
                if len(queues[each]) >= per_group:
                    complete[each] = list(queues[each].values())[per_group - 1]
            step += 1
        if step == steps:
            break
    return np.array(taken, np.int64), left_out
