"""Views that choose rows, or add or remove a column."""

import dataclasses
from collections.abc import Collection, Iterator, KeysView, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError, require_choice
from agnostic_loader.execution.common import Loaded
from agnostic_loader.execution.history import Dropped
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Need, View
from agnostic_loader.schema.dtypes import batch_dtype, cast
from agnostic_loader.schema.groups import Copies
from agnostic_loader.schema.schema import PLACE, Column, Field, Schema
from agnostic_loader.schema.strings import JsonValues, Strings, positions_in, repeats, row_numbers
from agnostic_loader.schema.timelines import clock_of
from agnostic_loader.tables.keyed import PIECE, keyed_columns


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


class WithColumns(View):
    """Adds or replaces columns. Those of numbers that `fields` names go into the batch too."""

    def __init__(
        self, parent: View, columns: dict[str, Column], fields: Collection[str] = ()
    ) -> None:
        super().__init__(parent)
        old, self._columns = parent.schema, columns
        self.needs = [Need(name, None) for name in columns]
        self.summary = f"add the column {', '.join(columns)}"
        self.keeps_lengths = not fields
        self.schema = old.without(*columns)
        for name, column in columns.items():
            if name == "sample_rate" or (
                name in old.fields and old.fields[name].lengths is not None
            ):
                raise UsageError(f"A column cannot replace {name!r}; a transform can change it.")
            if name in parent.applied.used_columns and name in old.columns:
                raise UsageError(
                    f"A transform has already used {name!r}, so its tokens would be those of the "
                    "old text. Call with_column() before it."
                )
            if name in fields and isinstance(column, np.ndarray):
                columns[name] = column = cast(column, batch_dtype(column.dtype))
                self.schema = self.schema.with_field(name, Field(column.shape[1:], column.dtype))
            if isinstance(column, np.ndarray):
                column.flags.writeable = False
            if name != "id":
                self.schema = self.schema.with_column(name, column)
            elif not isinstance(column, Strings) or len(repeats(column.arrow())[0]):
                raise DataError("The new ids must be strings, and all different.")
            else:
                self.schema = dataclasses.replace(self.schema, ids=column)
                self.applied = self.applied._replace(is_renamed_since_random=self.applied.is_random)

    def prepare(self, records: Records) -> None:
        rows = records.request.rows
        records.remove(*self._columns)
        for name, column in self._columns.items():
            if name not in self.schema.fields:
                records.set_column(name, _values(column, rows) if records.columns else ())
            elif (values := np.asarray(column)[rows]).ndim > 1:
                records[name] = Loaded(
                    records.request, list(values), values.shape[2:], values.dtype
                )
            else:
                records.add_number(name, values)

    def provenance(self, request: Request) -> object:
        return [(name, column[request.rows].tolist()) for name, column in self._columns.items()]


def _values(column: Column, rows: Array) -> list[Any]:
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return list(column[rows])
    return column[rows].tolist()


def with_column(view: View, name: str, values: Any) -> View:
    return WithColumns(view, {name: _as_column(name, values, view.size)}, fields=[name])


def with_table(view: View, table: Any, missing: str, encoding: str) -> View:
    require_choice("missing", missing, ("raise", "drop", "keep"))
    ids, columns = keyed_columns(table, encoding, view.schema.columns)
    positions = positions_in(view.schema.ids.arrow(), ids)
    require_same_pieces(view, positions, columns)
    if missing == "raise" or (missing == "keep" and len(ids) and (positions < 0).all()):
        view.schema.refuse(
            positions < 0,
            lambda _: f"the table has no row for it, among ids such as {ids[:3].to_pylist()}",
            "No row has an id of this corpus."
            if (positions < 0).all()
            else "With missing='drop' such records are left out, and with 'keep' left as they are.",
        )
    if missing == "drop":
        view, positions = (
            without(view, positions < 0, "not in the table"),
            positions[positions >= 0],
        )
    columns = {
        name: _updated(view.schema, name, column, positions)
        if name in view.schema.columns
        else _taken(column, positions)
        for name, column in columns.items()
        if name not in PIECE
    }
    return WithColumns(view, columns, fields=columns.keys() & view.schema.fields.keys())


def places_of(view: View, rows: Array) -> dict[str, Array]:
    """Where pieces or merged records lie. Another cut gives their ids to other stretches."""
    schema = view.schema
    is_cut = view.structure.are_pieces or view.applied.is_merged
    if not is_cut or view.applied.moved_in_time or not schema.timed:
        return {}
    field = schema.fields[clock_of(schema)].duration
    starts = (
        np.asarray(schema.columns["start_seconds"])[rows]
        if view.structure.are_pieces
        else 0.0 * rows
    )
    return dict(zip(PIECE, (starts, field.upper[rows] / field.rates_of(rows)), strict=True))


def require_same_pieces(view: View, positions: Array, columns: Mapping[str, Any]) -> None:
    if not (columns.keys() >= set(PIECE) and len(columns[PIECE[0]])):
        return
    if places := places_of(view, np.arange(view.size)):
        (starts, seconds), now = (columns[name][positions] for name in PIECE), list(places.values())
        # A front end takes a little off the end.
        has_moved = (abs(starts - now[0]) > 0.02) | (abs(seconds - now[1]) > 0.1)
        view.schema.refuse(
            has_moved & (positions >= 0),
            lambda row: (
                f"the result with its id is for {seconds[row]:.2f} s from {starts[row]:.2f} s on, "
                f"but it is {now[1][row]:.2f} s from {now[0][row]:.2f} s on"
            ),
            "The records were cut differently then. Use another folder for these.",
        )


def _updated(schema: Schema, name: str, new: Column, positions: Array) -> Column:
    """The new values at `positions`, and for -1 the old ones."""
    if (positions >= 0).all():
        return new[positions]
    old, rows = (
        schema.column(name),
        np.where(positions < 0, len(new) + np.arange(len(schema)), positions),
    )
    if (
        isinstance(old, np.ndarray)
        and isinstance(new, np.ndarray)
        and old.shape[1:] == new.shape[1:]
    ):
        return np.concatenate([new, old])[rows]
    if not (isinstance(old, Strings) and isinstance(new, Strings)) or isinstance(
        old, JsonValues
    ) != isinstance(new, JsonValues):
        raise UsageError(f"The table's {name!r} is of another type than the values that are kept.")
    return Strings.chained([new, old])[rows]


def _taken(column: Column, positions: Array) -> Column:
    """The values at `positions`, and for -1 None or NaN."""
    if (positions >= 0).all():
        return column[positions]
    if isinstance(column, np.ndarray) and (column.dtype != bool or column.ndim > 1):
        gap = np.full((1, *column.shape[1:]), np.nan, np.result_type(column, np.float32))
        return np.concatenate([column, gap])[positions]
    if isinstance(column, np.ndarray):
        column = JsonValues.of(pa.array(column).cast(pa.large_string()))
    return type(column).of(column.arrow().take(pa.array(positions, mask=positions < 0)))


def _as_column(name: str, values: Any, count: int) -> Column:
    if isinstance(values, str | dict) or not hasattr(values, "__len__") or len(values) != count:
        raise UsageError(
            f"The column {name!r} needs a sequence of one value for each of the {count:,} "
            f"records, in their order, not {values!r:.60}. join() matches values by id."
        )
    if isinstance(values, Strings) and not isinstance(values, JsonValues):
        return Strings(values.fetch, count, (values,), values.values_at)
    try:
        if isinstance(next((v for v in values if v is not None), None), str):
            return Strings.of(pa.array(list(values), pa.large_string()))
        numbers = np.array(values)
        if numbers.dtype.kind not in "fiub":
            raise ValueError(f"their type is {numbers.dtype}")
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"The values of {name!r} must be all strings, all numbers, or arrays of one shape "
            f"({error}). join() adds arrays that vary in length."
        ) from None
    return numbers
