"""Adding a table's values to the records that they belong to."""

import dataclasses
import os
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.columns import with_column
from agnostic_loader.corpus.fitted import Repeated, aligned
from agnostic_loader.corpus.intervals.channels import on_channels
from agnostic_loader.corpus.intervals.durations import Durations
from agnostic_loader.corpus.intervals.matching import matched
from agnostic_loader.corpus.intervals.targets import Activity, Labels, TargetKind
from agnostic_loader.corpus.selection import without
from agnostic_loader.corpus.tables import VALUE, Table, array_table, text_table
from agnostic_loader.errors import UsageError, printable, require_choice, require_positive
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.formats.intervals.reading import as_intervals
from agnostic_loader.formats.intervals.table import Intervals
from agnostic_loader.formats.kaldi.objects import KINDS, Kind
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE, Field, Schema, rescale
from agnostic_loader.schema.strings import Strings, positions_in
from agnostic_loader.storage.text import require_encoding
from agnostic_loader.transforms.text.vocabulary import Vocabulary

_TIMED_SUFFIXES = (".rttm", ".uem", ".stm", ".ctm", ".textgrid", ".mlf", ".eaf", ".srt", ".vtt")
_TARGETS = {"activity": Activity, "labels": Labels, "durations": Durations}


@dataclasses.dataclass(frozen=True)
class Joining:
    kind: Kind | Literal["text"] | TargetKind | None
    via: Table | None
    missing: str
    aligned: bool | None
    rate: float | None
    repeat: bool | None
    vocabulary: Vocabulary | None
    encoding: str


def join(view: View, name: str, table: Any, how: Joining) -> View:
    require_choice("kind", how.kind, (*KINDS, "text", *_TARGETS, None))
    require_choice("missing", how.missing, ("raise", "drop"))
    require_encoding(how.encoding)
    if name in (*view.schema.fields, "id"):
        raise UsageError(f"The corpus already has {name!r}. Join under another name.")
    view, keys = _keys(view, how)
    if (kind := how.kind) == "activity" or kind == "labels" or kind == "durations":
        return _join_intervals(view, name, as_intervals(table, how.encoding), keys, how)
    if how.vocabulary is not None or isinstance(table, Intervals) or _is_timed_file(table, how):
        raise UsageError(
            f"Intervals, and vocabulary=, need kind= to be one of {list(_TARGETS)}, "
            f"but it is {how.kind!r}. For a record for each interval, use segment()."
        )
    if name == "tokens" and how.aligned is None:
        how = dataclasses.replace(how, aligned=False)

    source = text_table(table, how.encoding) if kind == "text" else array_table(table, kind)
    where = f" ({_format_table(table)})" if isinstance(table, str | os.PathLike) else ""
    view, positions = _matched(view, keys, source, f"the table of {name!r}{where}", how)
    if VALUE in source.schema.columns:
        return with_column(view, name, source.schema.column(VALUE).take(positions))

    field = source.schema.fields[VALUE].take(positions)
    if field.lengths is None:
        field = Field(field.shape[1:], field.dtype, np.full(len(positions), field.shape[0]))
    is_lookup = _is_lookup_vector(view, field, how)
    if is_lookup:
        field = _fixed(view.schema, name, field)
    is_lookup_matrix = how.via is not None and bool(field.shape) and not is_lookup
    if how.via == "source_id" and view.structure.are_pieces and not is_lookup:
        raise UsageError(f"The rows of {name!r} belong to whole records. Join it before chunk().")
    if how.repeat or (is_lookup_matrix and how.repeat is None and how.aligned is None):
        return Repeated(_Joined(view, name, field, source, positions), name, view.schema.primary)
    if is_lookup or how.aligned is False or not view.schema.timed:
        return _Joined(view, name, field, source, positions)
    field = dataclasses.replace(field, rate=_rate(view.schema, how.rate))
    joined, primary = _Joined(view, name, field, source, positions), view.schema.varying()
    if view.applied.moved_in_time:
        view.schema.refuse(
            (primary.lower != primary.upper)
            | (rescale(primary.upper, field.rate / primary.rate) != field.upper),
            lambda _: f"its frames have been cut or moved, so {name!r} would be out of step",
            "Join before Trim, Crop, KeepVoiced and Speed, which then keep all fields aligned.",
        )
    return aligned(joined, name, view.schema.primary, drop=how.missing == "drop")


def _keys(view: View, how: Joining) -> tuple[View, Strings]:
    keys = view.schema.ids
    if isinstance(how.via, str) and how.via in (*view.schema.columns, "id"):
        column = view.schema.column(how.via)
        keys = column if isinstance(column, Strings) else Strings.of(map(str, column.tolist()))
    elif how.via is not None:
        if isinstance(how.via, str) and not os.path.exists(os.path.expanduser(how.via)):
            raise UsageError(
                f"via={how.via!r} is no file, and none of the columns {list(view.schema.columns)}."
            )
        mapping = text_table(how.via, how.encoding)
        view, positions = _matched(view, keys, mapping, _format_table(how.via), how)
        keys = Strings.of(mapping.schema.column(VALUE)).take(positions)
    return view, keys


def _is_timed_file(table: Any, how: Joining) -> bool:
    """Whether `table` is named as an interval file. With kind="text", any name is allowed."""
    is_path = isinstance(table, str | os.PathLike)
    return is_path and how.kind != "text" and os.fspath(table).lower().endswith(_TIMED_SUFFIXES)


def _join_intervals(
    view: View, name: str, intervals: Intervals, keys: Strings, how: Joining
) -> View:
    if how.aligned is not None or how.repeat is not None:
        raise UsageError(f"aligned= and repeat= do not apply to kind={how.kind!r}.")
    if not isinstance(how.vocabulary, Vocabulary | None):
        raise UsageError(
            "vocabulary must be a Vocabulary, such as al.Vocabulary.from_values(intervals.labels), "
            f"but is {how.vocabulary!r:.60}."
        )
    found = matched(view, intervals, None if how.via is None else keys, how.missing)
    found = found.without_overshoots()
    if how.kind != "activity":
        found = found.without_overlaps()
    rate = _rate(found.view.schema, how.rate)
    joined = _TARGETS[str(how.kind)](found, name, rate, how.vocabulary)
    if how.kind != "activity":
        symbols = tuple(
            map(str, intervals.labels if how.vocabulary is None else how.vocabulary.symbols)
        )
        labels = tuple((dict(joined.structure.labels) | {name: symbols}).items())
        joined.structure = dataclasses.replace(joined.structure, labels=labels)
    firsts, stops = intervals.bounds[found.recordings], intervals.bounds[found.recordings + 1]
    return on_channels(joined, found, np.arange(len(intervals.starts)), firsts, stops)


class _Joined(View):
    def __init__(
        self, parent: View, name: str, field: Field, table: View, positions: Array
    ) -> None:
        super().__init__(parent)
        self._name, self._table, self._positions = name, table, positions
        self.schema = parent.schema.without(name).with_field(name, field)
        self.inputs = [Input(table, f"the table of {name!r}", [Need(name, VALUE)])]
        self.summary = f"join {name}"

    def input_requests(self, records: Records) -> list[InputRequest]:
        request = records.request.at(self._positions[records.request.rows])
        return [InputRequest(self._table, request, np.arange(len(request)))]

    def prepare(self, records: Records) -> None:
        records[self._name] = records.inputs[0].arrays[VALUE]


def _matched(
    view: View, keys: Strings, table: View, title: str, how: Joining
) -> tuple[View, Array]:
    positions = positions_in(keys.arrow(), table.schema.ids.arrow().cast(pa.large_string()))
    absent = positions < 0
    if how.missing == "raise":
        view.schema.refuse(
            absent,
            lambda row: f"{title} has no key {keys[row]!r}; its first is {table.schema.ids[:1]}",
            "With missing='drop', such records are left out and counted.",
        )
    return without(view, absent, f"not in {title}"), positions[~absent]


def _is_lookup_vector(view: View, field: Field, how: Joining) -> bool:
    """Whether this is one vector for a whole record, and not one number for each frame."""
    if field.shape or np.dtype(field.dtype).kind != "f" or how.aligned or how.rate:
        return False
    if how.via is not None or how.repeat:
        return True
    if len(np.unique(field.upper)) > 1:
        return False
    # Vectors of one size can still be per-frame values, if all records have that length.
    if how.aligned is False or not view.schema.timed or view.applied.moved_in_time:
        return True
    return not np.array_equal(field.upper, view.schema.varying().upper)


def _fixed(schema: Schema, name: str, field: Field) -> Field:
    size = int(field.upper[0]) if len(field.upper) else 0
    schema.refuse(
        field.upper != size,
        lambda row: (
            f"its {name!r} has {field.upper[row]:,} values, but the first record's {size:,}"
        ),
        "For one value a frame, pass aligned=True.",
    )
    return Field((size,), field.dtype)


def _rate(schema: Schema, given: float | None) -> object:
    if given is not None:
        return require_positive("rate", given)
    return DEFAULT_FRAME_RATE if schema.primary == "audio" else schema.varying().rate


def _format_table(table: Table) -> str:
    return printable(os.fspath(table)) if isinstance(table, str | os.PathLike) else "the map"
