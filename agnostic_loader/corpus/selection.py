"""Views that choose rows, or add or remove a column."""

import dataclasses
from collections.abc import Collection, Iterator, KeysView, Set
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import Loaded
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Need, View
from agnostic_loader.schema.dtypes import batch_dtype, cast
from agnostic_loader.schema.groups import Copies
from agnostic_loader.schema.schema import PLACE, Column, Field
from agnostic_loader.schema.strings import JsonValues, Strings, positions_in, repeats, row_numbers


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


class WithoutColumns(View):
    def __init__(self, parent: View, names: tuple[str, ...]) -> None:
        super().__init__(parent)
        old, self._names = parent.schema, names
        needed = {"id", *(PLACE if parent.structure.are_pieces else ())}
        needed |= {"sample_rate"} if "audio" in old.fields else set()
        needed |= {field.length_column for field in old.fields.values()}
        for name in names:
            if not isinstance(name, str) or name not in ("id", *old.fields, *old.columns):
                raise UsageError(
                    f"without() takes names such as {[*{**old.fields, **old.columns}]}, not "
                    f"{name!r:.60}."
                )
            if name in needed:
                raise UsageError(f"These records need their {name!r}, so it cannot be removed.")
        self.schema, self.summary = old.without(*names), f"remove {', '.join(names)}"

    def prepare(self, records: Records) -> None:
        records.remove(*self._names)

    def provenance(self, request: Request) -> object:
        return self._names


class WithColumn(View):
    def __init__(self, parent: View, name: str, values: Any) -> None:
        super().__init__(parent)
        self._name, old = name, parent.schema
        if name == "sample_rate" or (name in old.fields and old.fields[name].lengths is not None):
            raise UsageError(f"with_column cannot replace {name!r}; a transform can change it.")
        if name in parent.applied.used_columns and name in old.columns:
            raise UsageError(
                f"A transform has already used {name!r}, so its tokens would be those of the old "
                "text. Call with_column() before it."
            )
        self._values = _as_column(name, values, len(old))
        self.needs, self.summary = [Need(name, None)], f"add the column {name}"
        schema = old.without(name)
        if isinstance(self._values, np.ndarray):
            column: Column = self._values
            schema = schema.with_field(name, Field(self._values.shape[1:], self._values.dtype))
        else:
            column = Strings.of(self._values)
        if name != "id":
            self.schema = schema.with_column(name, column)
        elif not isinstance(column, Strings) or len(repeats(self._values)[0]):
            raise DataError("The new ids must be strings, and all different.")
        else:
            self.schema = dataclasses.replace(schema, ids=column)
            is_renamed = self.applied.is_random
            self.applied = self.applied._replace(is_renamed_since_random=is_renamed)

    def prepare(self, records: Records) -> None:
        name, rows = self._name, records.request.rows
        records.remove(name)
        if not isinstance(self._values, np.ndarray):
            if records.columns:
                records.set_column(name, self._values.take(rows).to_pylist())
        elif (values := self._values[rows]).ndim > 1:
            records[name] = Loaded(records.request, list(values), values.shape[2:], values.dtype)
        else:
            records.add_number(name, values)

    def provenance(self, request: Request) -> object:
        values, rows = self._values, request.rows
        own = values[rows] if isinstance(values, np.ndarray) else values.take(rows)
        return self._name, own.tolist()


def _as_column(name: str, values: Any, count: int) -> Array | pa.Array:
    if isinstance(values, str | dict) or not hasattr(values, "__len__") or len(values) != count:
        raise UsageError(
            f"The column {name!r} needs a sequence of one value for each of the {count:,} "
            f"records, in their order, not {values!r:.60}. join() matches values by id."
        )
    if isinstance(values, Strings) and not isinstance(values, JsonValues):
        return values.arrow()
    try:
        if isinstance(next((v for v in values if v is not None), None), str):
            return pa.array(list(values), pa.large_string())
        numbers = np.array(values)
        if numbers.dtype.kind not in "fiub":
            raise ValueError(f"their type is {numbers.dtype}")
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The values of {name!r} must be all strings, all numbers, or arrays of one shape "
            f"({error}). join() adds arrays that vary in length."
        ) from None
    numbers = cast(numbers, batch_dtype(numbers.dtype))
    numbers.flags.writeable = False
    return numbers
