"""`Corpus.with_columns`: a table's rows matched to records, and the check that ids still fit.

`chunk`, `segment` and `merge` make ids up, and with other settings give them to other audio. So a
`ColumnWriter` notes what each stood for.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import combined, hashes
from agnostic_loader.corpus.columns import WithColumns
from agnostic_loader.corpus.merging import Merged
from agnostic_loader.corpus.pieces import Pieces
from agnostic_loader.corpus.selection import without
from agnostic_loader.errors import UsageError, require_choice
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.schema.groups import occurrences
from agnostic_loader.schema.schema import Column, Schema
from agnostic_loader.schema.strings import JsonValues, Strings, positions_in
from agnostic_loader.schema.timelines import clock_of
from agnostic_loader.tables.keyed import PIECE, keyed_columns

_SLACK = np.array([0.02, 0.1, 0])
"""For each of `PIECE`. A front end before the cut takes a little off the end."""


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
        view = without(view, positions < 0, "not in the table")
        positions = positions[positions >= 0]
    columns = {
        name: _updated(view.schema, name, column, positions)
        if name in view.schema.columns
        else _taken(column, positions)
        for name, column in columns.items()
        if name not in PIECE
    }
    return WithColumns(view, columns, fields=columns.keys() & view.schema.fields.keys())


def has_made_up_ids(view: View) -> bool:
    return view.structure.are_pieces or view.applied.is_merged


def places_of(view: View, rows: Array) -> Array:
    """The values of `PIECE` as they were at the cut, as (records, 3). NaN stands for none."""
    places = np.full((len(rows), len(PIECE)), np.nan)
    request = Execution(view.schema, rows).request()
    for each in view.chain():
        if not (len(rows) and has_made_up_ids(each)):
            break
        if _has_cut(each) and np.isnan(places[0, 0]):
            field = each.schema.fields[clock_of(each.schema)].duration
            places[:, 0] = np.asarray(each.schema.columns["start_seconds"])[request.rows]
            places[:, 1] = field.upper[request.rows] / field.rates_of(request.rows)
        if each.parent:
            request = each.parent_request(request)
            continue
        for part, own, owners in each.input_requests(Records(request, each.schema)):
            inner = places_of(part, own.rows)
            if isinstance(each, Merged):
                places[:, 2] = _checksums(part.schema.ids.fetch(own.rows), inner, owners)
            else:
                places[owners] = np.where(np.isnan(places[owners]), inner, places[owners])
    return places


def _has_cut(view: View) -> bool:
    """Whether `view` cuts pieces, or opens saved ones whose frames have not been moved since."""
    below = [view.parent] if view.parent else [each.view for each in view.inputs]
    is_first = not any(each.structure.are_pieces for each in below)
    are_saved = view.structure.are_pieces and is_first and not view.applied.moved_in_time
    return bool(view.schema.timed) and (isinstance(view, Pieces) or are_saved)


def _checksums(ids: pa.Array, places: Array, owners: Array) -> Array:
    """For each merged record, a number that follows from its members' ids, starts and order."""
    starts, _, inner = np.nan_to_num(places).T
    where = (10 * starts).round() + inner + 2**32 * occurrences(owners)
    return np.bincount(owners, combined(hashes("members", ids), where.astype("u8"), 0) >> 32)


def require_same_pieces(view: View, positions: Array, columns: Mapping[str, Any]) -> None:
    """`positions` are each record's row of `columns`, or -1."""
    if columns.keys().isdisjoint(PIECE) or not has_made_up_ids(view):
        return
    (rows,) = (positions >= 0).nonzero()
    then, now = np.full((2, view.size, len(PIECE)), np.nan)
    now[rows] = places_of(view, rows)
    for number, name in enumerate(PIECE):
        then[rows, number] = columns[name][positions[rows]] if name in columns else np.nan
    differs = abs(then - now) > _SLACK
    view.schema.refuse(
        differs.any(axis=1),
        lambda row: (
            "the result with its id is for a merge of other records"
            if differs[row, 2]
            else "the result with its id is for {1:.2f} s from {0:.2f} s on, but it is {4:.2f} s "
            "from {3:.2f} s on".format(*then[row], *now[row])
        ),
        "The records were cut differently then. Use another folder for these.",
    )


def _updated(schema: Schema, name: str, new: Column, positions: Array) -> Column:
    """The new values at `positions`, and for -1 the old ones."""
    if (positions >= 0).all():
        return new[positions]
    old = schema.column(name)
    rows = np.where(positions < 0, len(new) + np.arange(len(schema)), positions)
    if (
        isinstance(old, np.ndarray)
        and isinstance(new, np.ndarray)
        and old.shape[1:] == new.shape[1:]
    ):
        return np.concatenate([new, old])[rows]
    is_json = {isinstance(column, JsonValues) for column in (old, new)}
    if not (isinstance(old, Strings) and isinstance(new, Strings)) or len(is_json) > 1:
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
