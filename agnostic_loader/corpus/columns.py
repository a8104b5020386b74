"""The views that add or remove columns."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import Loaded
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Request
from agnostic_loader.execution.view import Need, View
from agnostic_loader.schema.dtypes import batch_dtype, cast
from agnostic_loader.schema.schema import PLACE, Column, Field
from agnostic_loader.schema.strings import JsonValues, Strings, repeats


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
