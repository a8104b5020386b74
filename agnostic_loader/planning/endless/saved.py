"""A position as a few short strings, which any corpus with some of the same records can read.

While few records wait, each is listed by a narrow interval around its place. Otherwise the places
are listed at which each bucket of a source goes from given to waiting or back. Queues are taken
from the front, so that is about one place for each, however large the batches are.
"""

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import StateError
from agnostic_loader.planning.endless.sources import SAMPLED, Source, filled_below, key_of
from agnostic_loader.planning.endless.stream import Position, Rules, Stream, Window, with_new_clocks
from agnostic_loader.planning.policies.edges import buckets_of

MOST_LISTED = 4096
_NARROWER_BITS = 4
"""So narrow an interval seldom holds a record that is added later, which would count as waiting."""


def saved(stream: Stream, step: int) -> dict[str, Any]:
    """The position before `step`."""
    rules, window = stream.rules, stream.window(max(step - 1, stream.first))
    position, edges = window.position(step), rules.planner.edges
    waiting = position.waiting[np.lexsort((position.waiting["place"], position.waiting["source"]))]
    if len(waiting) > MOST_LISTED and edges:
        cells, marks = _changes_by_bucket(stream, window, position)
    else:
        edges, cells, marks = {}, waiting["source"], _intervals(waiting)
    oldest = position.oldest()
    spreads = [
        (number, each, spread)
        for number, own in enumerate(stream.spreads)
        for each, spread in sorted(own.items())
        if each + 1 > oldest[number]
    ]
    return {
        "step": step,
        "fronts": _packed(position.fronts),
        "zeros": _packed(position.zeros),
        "cells": _packed(cells.astype(np.int64)),
        "marks": _packed(marks),
        "edges": {name: _packed(values) for name, values in edges.items()},
        "spreads": _packed(np.array([source.spread for source in rules.sources])),
        "other_spreads": _packed(np.array(spreads, float).reshape(-1)),
        "samples": _packed(np.concatenate([source.sample for source in rules.sources])),
        # All but those of renamed sources are 0, which takes no room.
        "keys": _packed(
            np.array([s.key ^ key_of(rules.seed, s.name) for s in rules.sources], np.uint64)
        ),
    }


def restored(
    rules: Rules, step: int, text: Mapping[str, Any], names: Sequence[str], *, has_changed: bool
) -> tuple[Stream, list[str]]:
    """The stream from a position among the sorted sources `names`, and notes for the user."""
    try:
        fronts, live, others = (
            _unpacked(text[n], float) for n in ("fronts", "spreads", "other_spreads")
        )
        zeros, cells, marks = (_unpacked(text[n], np.int64) for n in ("zeros", "cells", "marks"))
        edges = {name: _unpacked(values, np.int64) for name, values in text["edges"].items()}
        samples, keys = (
            _unpacked(text.get(name) or _packed(np.zeros(len(names) * width)), np.uint64)
            for name, width in (("samples", SAMPLED), ("keys", 1))
        )
        samples = samples.reshape(len(names), SAMPLED)
        if {*map(len, (fronts, zeros, live, keys))} != {len(names)} or len(cells) != len(marks):
            raise ValueError("its parts differ in length")
    except (KeyError, TypeError, ValueError, AttributeError, zlib.error) as error:
        raise StateError(f"The state's position is damaged: {error!r}.") from None
    if not edges:
        cells, marks = cells.repeat(2), _ends_of_intervals(marks)
    places, count = marks.view(float), max(map(len, edges.values()), default=1)
    owners, buckets = np.divmod(cells, count)

    numbers, notes = {name: number for number, name in enumerate(names)}, list[str]()
    if has_changed and samples.any():
        numbers, notes = _recognised(rules.sources, names, samples)
    sources = [
        each.with_key(keys.item(old) ^ key_of(rules.seed, names[old]))
        if (old := numbers.get(each.name)) is not None
        else each
        for each in rules.sources
    ]
    rules = rules._replace(sources=sources)
    start, spreads = Position.at_the_start(len(rules.sources)), list[dict[int, float]]()
    stream, waiting = Stream(rules, step, start, spreads), [start.waiting]
    for number, source in enumerate(rules.sources):
        spreads.append(own := dict[int, float]())
        if (old := numbers.get(source.name)) is None:
            continue
        front, is_own = fronts.item(old), owners == old
        oldest = places[is_own].min(initial=front)
        if live[old] != source.spread:  # The passes that are under way keep their order.
            own |= dict.fromkeys(range(int(oldest), math.ceil(front)), live.item(old))
        own |= {int(n): spread for of, n, spread in others.reshape(-1, 3).tolist() if of == old}
        start.fronts[number], start.zeros[number] = front, zeros[old]
        start.amounts[number] = source.amount_before(front, own)
        for entries in stream.entries(number, oldest, stop=front):
            found = _buckets(stream, entries, edges)
            is_waiting = np.zeros(len(entries), bool)
            for bucket in np.unique(buckets[is_own]).tolist():
                changes = places[is_own & (buckets == bucket)]
                chosen = found == bucket
                is_waiting[chosen] = changes.searchsorted(entries["place"][chosen], "right") % 2
            waiting.append(entries[is_waiting])
    start = start._replace(waiting=np.concatenate(waiting))
    start = with_new_clocks(start, rules, step) if has_changed else start
    return Stream(rules, step, start, spreads), notes


def _recognised(
    sources: Sequence[Source], names: Sequence[str], samples: Array
) -> tuple[dict[str, int], list[str]]:
    """Which earlier source each one goes on from: by the ids that it holds, or else by its name."""
    held = np.array([source.holds(samples).sum(axis=1) for source in sources])
    numbers, notes = dict[str, int](), []
    for source, counts in zip(sources, held, strict=True):
        named = names.index(source.name) if source.name in names else None
        if named is not None and counts[named]:
            numbers[source.name] = named
        elif counts.any():
            numbers[source.name] = old = int(counts.argmax())
            notes.append(f"{source.name!r} has records of {names[old]!r}, and goes on from there")
        elif named is not None and not held[:, named].any():
            numbers[source.name] = named
            notes.append(
                f"{source.name!r} has lost all {SAMPLED} ids that the state knows it by, and a "
                "record with a new id may come again in this pass"
            )
    return numbers, notes


def _intervals(entries: Array) -> Array:
    """For each entry, bits around its place and no other: twice their start, plus their width."""
    before, place, after = (entries[n].view(np.int64) for n in ("before", "place", "after"))
    spare = filled_below(np.minimum(place - before + 1, after - place)) >> 1 + _NARROWER_BITS
    intervals: Array = 2 * (place & ~spare) + spare + 1
    return intervals


def _ends_of_intervals(intervals: Array) -> Array:
    widths = intervals & -intervals
    starts = ((intervals - widths).view(np.uint64) >> np.uint64(1)).view(np.int64)
    return np.stack([starts, starts + widths], 1).reshape(-1)


def _changes_by_bucket(stream: Stream, window: Window, position: Position) -> tuple[Array, Array]:
    """Each place at which a cell, which is one bucket of one source, changes; and that cell."""
    if window.zone is None:
        start, entries, edges = window.start, window.entries, stream.rules.planner.edges
        oldest = start.oldest()
        parts = [entries[entries["place"] >= start.fronts[entries["source"]]]]
        for number, front in enumerate(start.fronts.tolist()):
            parts += stream.entries(number, oldest[number], stop=front)
        entries = np.concatenate(parts)
        cells = entries["source"] * max(map(len, edges.values())) + _buckets(stream, entries, edges)
        window.zone = entries[order := np.lexsort((entries["place"], cells))], cells[order]
    entries, cells = window.zone
    is_behind = entries["place"] < position.fronts[entries["source"]]
    entries, cells = entries[is_behind], cells[is_behind]
    is_waiting = np.isin(_names(entries), _names(position.waiting))
    was_waiting = np.append(False, is_waiting[:-1] & (cells[1:] == cells[:-1]))
    changes = is_waiting != was_waiting
    return cells[changes], entries["before"][changes].view(np.int64)


def _names(entries: Array) -> Array:
    """A number for each record and pass."""
    names: Array = entries["place"].astype(np.int64) << 31 | entries["record"]
    return names


def _buckets(stream: Stream, entries: Array, edges: Mapping[str, Array]) -> Array:
    lengths = stream.lengths(entries) if edges and len(entries) else {}
    known = {name: values for name, values in edges.items() if name in lengths}
    return buckets_of(lengths, known) if known else np.zeros(len(entries), np.int64)


def _packed(values: Array) -> str:
    """Neighbours' differing bits, with like bytes together, so that they compress well."""
    bits = np.ascontiguousarray(values).view(np.int64)
    planes = (bits ^ np.append(0, bits)[:-1]).astype("<i8").view(np.uint8).reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _unpacked(text: str, dtype: type) -> Array:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(8, -1)
    bits = np.ascontiguousarray(planes.T).view("<i8").reshape(-1).astype(np.int64)
    values: Array = np.bitwise_xor.accumulate(bits).view(dtype)
    return values
