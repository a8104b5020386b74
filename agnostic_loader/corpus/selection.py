"""The view that chooses records."""

import dataclasses
from collections.abc import Collection, Iterator, KeysView, Set
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import View
from agnostic_loader.schema.groups import Copies
from agnostic_loader.schema.strings import Strings, positions_in, row_numbers


class Selected(View):
    def __init__(self, parent: View, rows: Array, dropped: Dropped | None = None) -> None:
        super().__init__(parent)
        self._rows, self.schema = rows, parent.schema.take(rows)
        self.report = self.report.adding(dropped=dropped)
        self.summary, self._copies = f"select {len(rows):,} records", Copies.among(rows)
        if self._copies:
            copies = np.count_nonzero(self._copies.numbers)
            self.report = self.report.adding(note=f"select() repeats {copies:,} record(s)")
            self.structure = dataclasses.replace(self.structure, ids_may_repeat=True)

    def parent_request(self, request: Request) -> Request:
        if self._copies:  # Each copy of a record gets random draws of its own.
            request = request.of_copies(*self._copies.of(request.rows))
        return request.at(self._rows[request.rows])

    def provenance(self, request: Request) -> object:
        return "select"  # The source's provenance already has the rows and keys.


def without(view: View, mask: Array, reason: str, *, always_count: bool = False) -> View:
    """`view` without the records that `mask` marks, which are counted under `reason`."""
    if not mask.any() and not always_count:
        return view
    return Selected(view, np.flatnonzero(~mask), Dropped.of(view.schema, mask, reason))


def rows_chosen(view: View, chosen: Any) -> Array:
    """The rows that some positions, a slice, a mask or some ids stand for."""
    if isinstance(chosen, Iterator | KeysView):
        chosen = list(chosen)
    if isinstance(chosen, str | Set):
        raise UsageError(
            f"select() takes a list of positions or of ids, in order, not {chosen!r:.60}."
        )
    if isinstance(chosen, pa.Array | pa.ChunkedArray):
        chosen = chosen.to_numpy(zero_copy_only=False)
    if not (isinstance(chosen, Collection) and isinstance(next(iter(chosen), None), str)):
        return row_numbers(chosen, view.size)
    if not all(isinstance(value, str) for value in chosen):
        raise UsageError("select() takes either positions or ids, but was given some of each.")
    ids = Strings.of(chosen)
    rows = positions_in(ids.arrow(), view.schema.ids.arrow())
    if (missing := np.flatnonzero(rows < 0)).size:
        raise DataError(
            f"{missing.size:,} of the {len(rows):,} ids are not in the corpus, such as "
            f"{ids[missing[0]]!r}. Its own ids are {view.schema.ids!r}."
        )
    return rows
