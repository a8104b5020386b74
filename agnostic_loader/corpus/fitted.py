"""Fields of unequal lengths: cutting them, repeating a last row, or setting them apart."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.selection import without
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Annotated, View
from agnostic_loader.schema.schema import FRAME_TOLERANCE, rescale, with_bounds
from agnostic_loader.schema.timelines import with_own_timelines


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
            for each, field in view.schema.aligned_with(primary).items()
            if not field.length_column
        }
        view = _Shortened(view, limits)
        note = f"{differ.sum():,} record(s) were cut to the shorter of {primary!r} and {name!r}"
        view.report = view.report.adding(note=note)
    return without(view, apart, f"{name!r} is of the wrong length")


def with_targets_fitted(view: View, name: str, earlier: Iterable[str]) -> View:
    """Fits the new field `name` and `earlier` ones of its rate, such as labels, to each other."""
    aligned_fields, new = view.schema.aligned_with(name), view.schema.fields[name]
    others = [
        other
        for other in earlier
        if (old := aligned_fields.get(other))
        and not (old.length_column or new.length_column)
        and np.array_equal(old.rate, new.rate)
    ]
    for other in others:
        view = aligned(view, other, name, drop=False)
    # `aligned` went by upper bounds, which an estimated or random length may not reach.
    fields = view.schema.fields
    inexact = [each for each in (name, *others) if np.any(fields[each].lower != fields[each].upper)]
    return _CutToShortest(view, inexact) if name in inexact and inexact[1:] else view


class _CutToShortest(View):
    def __init__(self, parent: View, names: list[str]) -> None:
        super().__init__(parent)
        self._names, fields = names, self.schema.fields
        lower = np.min([fields[name].lower for name in names], axis=0)
        upper = np.min([fields[name].upper for name in names], axis=0)
        for name in names:
            self.schema = with_bounds(self.schema, name, lower, upper)

    def prepare(self, records: Records) -> None:
        lengths = np.min([records[name].lengths for name in self._names], axis=0)
        for name in self._names:
            records.cut(name, 0, lengths)


class _Shortened(View):
    def __init__(self, parent: View, limits: Mapping[str, Array]) -> None:
        super().__init__(parent)
        self._limits, self.summary = limits, f"cut {' and '.join(limits)} to one length"
        for name, limit in limits.items():
            field = self.schema.fields[name].resized(lambda n, limit=limit: np.minimum(n, limit))  # type: ignore[misc]
            self.schema = self.schema.with_field(name, field)

    def prepare(self, records: Records) -> None:
        for name, limit in self._limits.items():
            records.cut(name, 0, limit[records.request.rows])


class Repeated(View):
    """Makes `name` as long as the field `like`. A fixed vector counts as one row."""

    def __init__(self, parent: View, name: str, like: str) -> None:
        super().__init__(parent)
        self._name, self._like = name, like
        self.summary = f"repeat the last row of {name} up to the length of {like}"
        old = parent.schema.fields[name]
        if old.lengths is not None:
            parent.schema.refuse(
                old.lengths == 0, lambda _: f"its {name!r} has no row to repeat", "Mend its file."
            )
        new = dataclasses.replace(parent.schema.fields[like], shape=old.shape, dtype=old.dtype)
        self.schema = parent.schema.with_field(name, new)

    def prepare(self, records: Records) -> None:
        lengths = records[self._like].lengths
        records[self._name] = records.repeated(self._name, lengths)


def with_recordings_apart(view: View) -> View:
    """Gives `view`'s waveforms their own timelines where they are different recordings."""
    schema = with_own_timelines(view.schema)
    apart = [n for n, f in schema.fields.items() if f.timeline != view.schema.fields[n].timeline]
    if not apart:
        return view
    view = Annotated(view)
    view.schema = schema
    for name in apart:
        note = f"{name!r} has other lengths than {schema.primary!r}, so it is not aligned with it"
        view.report = view.report.adding(note=note)
    return view
