"""Making aligned fields equally long: by cutting them, or by repeating a last row."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array, Record
from agnostic_loader.corpus.selection import without
from agnostic_loader.execution.view import Reading, View
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import FRAME_TOLERANCE, Field, rescale


def aligned(view: View, name: str, primary: str, *, drop: bool) -> View:
    """Checks `name` against the primary field, and cuts all aligned fields to the shorter."""
    own, other = view.schema.fields[name], view.schema.fields[primary]
    coarse = np.minimum(own.rate, other.rate)
    frames = [np.floor(f.upper * coarse / f.rate + 1e-6).astype(np.int64) for f in (own, other)]
    apart = np.abs(frames[0] - frames[1]) >= FRAME_TOLERANCE
    if not drop:
        view.schema.refuse(
            apart,
            lambda row: (
                f"{name!r} has {own.upper[row]:,} rows and {primary!r} has {other.upper[row]:,}, "
                f"which is {FRAME_TOLERANCE} or more frames apart"
            ),
            "If the table has another rate, give rate=; if it has no row a frame, aligned=False "
            "or repeat=True. With missing='drop', such records are left out and counted.",
        )
    differ = (frames[0] != frames[1]) & ~apart
    # Audio is left whole: framing loses its last two frames or so, and then the labels fit.
    if differ.any() and primary != "audio":
        common = np.minimum(*frames)
        limits = {
            each: np.where(differ, rescale(common, field.rate / coarse), field.upper)
            for each, field in view.schema.timed.items()
        }
        view = Cut(view, limits)
        note = f"{differ.sum():,} record(s) were cut to the shorter of {primary!r} and {name!r}"
        view.history = view.history.adding(note=note)
    return without(view, apart, f"{name!r} is of the wrong length")


class Cut(View):
    def __init__(self, parent: View, limits: Mapping[str, Array]) -> None:
        self._parent, self._limits = parent, limits
        self.schema, self.history = parent.schema, parent.history
        for name, limit in limits.items():
            field = self.schema.fields[name].resized(lambda n, limit=limit: np.minimum(n, limit))  # type: ignore[misc]
            self.schema = self.schema.with_field(name, field)

    def read(self, row: int, reading: Reading) -> Record:
        record = self._parent.read(row, reading)
        for name, limit in self._limits.items():
            record[name] = record[name].cut(0, limit.item(row))
        return record


class Repeated(View):
    """Makes `name` as long as the field `like`. A fixed vector counts as one row."""

    def __init__(self, parent: View, name: str, like: str) -> None:
        self._parent, self._name, self._like, self.history = parent, name, like, parent.history
        old = parent.schema.fields[name]
        if old.lengths is not None:
            parent.schema.refuse(
                old.lengths == 0, lambda _: f"its {name!r} has no row to repeat", "Mend its file."
            )
        self._old: Field = old
        new = dataclasses.replace(parent.schema.fields[like], shape=old.shape, dtype=old.dtype)
        self.schema = parent.schema.with_field(name, new)

    def read(self, row: int, reading: Reading) -> Record:
        record = self._parent.read(row, reading)
        stored: Any = record[self._name]
        like = record[self._like] = record[self._like].settled()

        def read(start: int, stop: int, out: Array | None) -> Array:
            if self._old.lengths is None:
                first, values = (
                    0,
                    np.asarray(stored.read() if isinstance(stored, Rows) else stored)[None],
                )
            else:
                first = min(start, stored.length - 1)
                values = stored.cut(first, max(stop, first + 1)).read()
            return values.take(np.arange(start - first, stop - first), axis=0, mode="clip")

        record[self._name] = Rows(read, like.length, self._old.shape)
        return record
