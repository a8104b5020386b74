"""`Corpus.merge`: short records joined into long ones."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array, Range
from agnostic_loader.basics.randomness import Draws, derive, permutation, words
from agnostic_loader.basics.settings import Settings
from agnostic_loader.corpus.mapped import changed_by_functions
from agnostic_loader.corpus.splitting import ORIGINAL_ID, originals_of
from agnostic_loader.errors import UsageError, require_int, require_positive, require_range
from agnostic_loader.execution.common import Cut, EndToEnd, Placed
from agnostic_loader.execution.history import Applied
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Input, InputRequest, Need, View
from agnostic_loader.schema.groups import encoded, greedy_firsts
from agnostic_loader.schema.parts import Parts, TimedParts, parts_at, parts_column
from agnostic_loader.schema.ragged import ranges_joined
from agnostic_loader.schema.schema import PLACE, Column, Schema, rescale
from agnostic_loader.schema.strings import Strings, joined_texts
from agnostic_loader.schema.timelines import is_activity, is_waveform, refuse_unequal, whole_frames

_STALE = ("duration", *PLACE[1:])
"""Columns that are wrong for the whole even where all its records agree."""
_TEXTS_CHANGED = (
    "merge() joins the texts as they are stored, and would lose what your function does to them. "
    "Use with_column('text', ...), or map the function after merge()."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Merging(Settings):
    stored_name = "merge"
    stored_order = "max_seconds by gap seed"

    max_seconds: float
    by: str | None = None
    gap: Range = 0
    seed: int | None = None


@dataclasses.dataclass(frozen=True)
class _Windows:
    """Window n holds the records `rows[firsts[n]:stops[n]]` of `schema`."""

    schema: Schema
    rows: Array
    offsets: Array
    """Where each of `rows` starts in its window, in rows of the primary field."""
    firsts: Array
    stops: Array

    def members(self, windows: Array) -> tuple[Array, Array, Array]:
        """The windows' records, their offsets, and the position of each one's window."""
        places, owners = ranges_joined(self.firsts[windows], self.stops[windows])
        return self.rows[places], self.offsets[places], owners

    def texts(self, windows: Array) -> pa.Array:
        """A window has no text if one of its records has none, since it would be incomplete."""
        rows, _, owners = self.members(windows)
        texts = Strings.of(self.schema.column("text")).fetch(rows)
        is_kept = np.asarray(pc.not_equal(texts, "").fill_null(True))
        return joined_texts(texts.filter(is_kept), owners[is_kept], len(windows))

    def shared(self, column: Strings, windows: Array) -> pa.Array:
        """Each window's value if all its records have the same, or else None."""
        rows, _, owners = self.members(windows)
        values, firsts = column.fetch(rows), owners.searchsorted(np.arange(len(windows)))
        differs = np.asarray(pc.not_equal(values, values.take(firsts[owners])).fill_null(True))
        return values.take(pa.array(firsts, mask=np.bincount(owners, differs, len(windows)) > 0))

    def parts(self, windows: Array) -> list[Parts]:
        schema, (rows, offsets, owners) = self.schema, self.members(windows)
        names = [name for name in ("text", "speaker") if name in schema.columns]
        names += filter(None, [parts_column(schema, schema.primary)])
        columns: Any = {name: schema.column(name).take(rows).tolist() for name in names}
        field, found = schema.varying(), [Parts() for _ in windows]
        starts, seconds = (offsets / field.rate).tolist(), (field.upper[rows] / field.rate).tolist()
        for number, owner in enumerate(owners.tolist()):
            record = {name: values[number] for name, values in columns.items()}
            own = record.get("parts"), record.get("text"), record.get("speaker")
            found[owner] += parts_at(starts[number], seconds[number], *own)
        return found


class Merged(View):
    def __init__(self, source: View, how: Merging) -> None:
        old, by = source.schema, source.schema.primary
        self._names = list(old.aligned_with(by))
        _check(source, self._names, how)
        windows = _lay_out(old, how, bool(source.structure.sources))
        self._source, self._windows = source, windows
        self._may_lose_texts = source.applied.runs_user_code and "text" in old.columns
        self.inputs = [
            Input(source, "the merged records", list(map(Need, self._names, self._names)))
        ]
        self.summary = self.title = how.identity()

        last = windows.stops - 1
        lengths = windows.offsets[last] + old.fields[by].upper[windows.rows[last]]
        schema = old.take(windows.rows[windows.firsts])
        fields = {
            name: dataclasses.replace(
                field, lengths=rescale(lengths, field.rate / old.fields[by].rate), min_lengths=None
            )
            for name, field in schema.aligned_with(by).items()
        }
        columns = self._merged_columns()
        fields |= {name: field for name, field in schema.fields.items() if name in columns}
        ids = schema.ids.joined(numbers=windows.stops - windows.firsts)
        self.schema = Schema(ids, fields, columns, schema.origins, schema.record_files)
        for name in (name for name in self._names if is_activity(old, name)):
            self.schema.refuse(
                np.asarray(Strings.of(columns[f"{name}_speakers"]).arrow().is_null()),
                lambda _, name=name: (
                    f"the columns of its records' {name!r} are of different speakers"
                ),  # type: ignore[misc]
                "Join it with a vocabulary=, or merge by the recording.",
            )

        self.report, before = source.report, source.applied
        if lost := [
            name
            for name in {**old.fields, **old.columns}
            if name not in (*fields, *columns, *_STALE)
        ]:
            self.report = self.report.adding(note=f"merge() leaves out {', '.join(lost)}")
        if count := np.count_nonzero(lengths > whole_frames(how.max_seconds, old.fields[by].rate)):
            note = (
                f"{count:,} record(s) are longer than max_seconds={how.max_seconds:g} by themselves"
            )
            self.report = self.report.adding(note=note)
        digest = hashlib.sha256(old.ids.digest() + windows.rows.astype("<i4").tobytes()).hexdigest()
        self.applied = Applied(
            (*before.identities, f"{self.title} from {digest[:16]}"),
            before.transform_count,
            holds_records=before.holds_records,
            is_random=before.is_random,
            is_composed=True,
            is_merged=True,
            differs_by_rank=before.differs_by_rank,
            engines=before.engines,
        )
        self.structure = dataclasses.replace(
            source.structure,
            whole_only=source.structure.whole_only | {"parts"},
            are_pieces=False,
            channel_options=frozenset(),
            rules=(),
        )

    def input_requests(self, records: Records) -> list[InputRequest]:
        request, ((source, label, _),) = records.request, self.inputs
        rows, _, owners = self._windows.members(request.rows)
        asked = request.of_partners(
            source.schema,
            rows,
            request.keys[owners],
            owners,
            label,
            with_columns=self._may_lose_texts,
        )
        return [InputRequest(source, asked, owners)]

    def prepare(self, records: Records) -> None:
        (members,), request, old = records.inputs, records.request, self._source.schema
        rows, offsets, owners = self._windows.members(request.rows)
        if self._may_lose_texts and not request.execution.is_dry_run:
            pairs = zip(members.columns, old.column("text").take(rows).tolist(), strict=True)
            if any(record.get("text", stored) != stored for record, stored in pairs):
                raise UsageError(_TEXTS_CHANGED)
        for name in self._names:
            # A record lies where it was planned, so `parts` is right even if it ends a bit early.
            ratio = old.fields[name].rate / old.varying().rate
            starts, stops = (rescale(offsets + n, ratio) for n in (0, old.varying().upper[rows]))
            piece = Placed(
                Cut(members.with_headers_checked(name), 0, stops - starts), owners, starts
            )
            records[name] = EndToEnd(request, self.schema.fields[name].upper[request.rows], [piece])
        if request.execution.with_columns:
            records.columns = [{"id": id_} for id_ in self.schema.ids.values_at(request.rows)]
            for name, column in self.schema.columns.items():
                records.set_column(name, column.take(request.rows).tolist())
        for name in self.schema.fields.keys() - self._names:
            records.add_number(name, np.asarray(self.schema.columns[name])[request.rows])

    def _merged_columns(self) -> dict[str, Column]:
        windows, old, columns = self._windows, self._source.schema, dict[str, Any]()
        count = len(windows.firsts)
        for name, column in old.columns.items():
            if name in _STALE or name in old.drawn or isinstance(column, TimedParts):
                continue
            if isinstance(column, Strings):
                fetch = (
                    windows.texts if name == "text" else functools.partial(windows.shared, column)
                )
                columns[name] = type(column)(fetch, count)
            elif column.ndim == 1:
                changes = np.append(
                    0, (column[windows.rows[1:]] != column[windows.rows[:-1]]).cumsum()
                )
                if np.array_equal(changes[windows.firsts], changes[windows.stops - 1]):
                    columns[name] = column[windows.rows[windows.firsts]]
        if self._source.structure.are_pieces:  # So that split() keeps an utterance together.
            originals = functools.partial(windows.shared, originals_of(self._source))
            columns[ORIGINAL_ID] = Strings(originals, count)
        return columns | {"parts": TimedParts.computed(windows.parts, count)}


def _check(source: View, names: list[str], how: Merging) -> None:
    schema, applied = source.schema, source.applied
    require_positive("max_seconds", how.max_seconds)
    require_int("seed", how.seed or 0, 0)
    for name in names:
        schema.single_rate(name)
    schema.refuse_to_cut(names, "merge()")
    refuse_unequal(schema, schema.primary, "merge()")
    if applied.runs_user_code and any(changed_by_functions(source, ["text"])):
        raise UsageError(_TEXTS_CHANGED)
    has_gaps = require_range("gap", how.gap, "seconds", 0, 3600)[1] > 0
    if has_gaps and not any(is_waveform(schema.fields[name]) for name in names):
        raise UsageError(f"A gap is silence, which zeros in {names} are not. Merge the audio.")
    if applied.is_random and applied.moved_in_time and schema.varying().min_lengths is not None:
        raise UsageError(
            "merge() places each record once, for all epochs, so their lengths cannot be random. "
            "Map Speed or Crop after it."
        )


def _lay_out(schema: Schema, how: Merging, is_mixed: bool) -> _Windows:
    """Fills each window with the next records of a group, until one does not fit."""
    field, count = schema.varying(), len(schema)
    order = permutation(None if how.seed is None else derive("merge", how.seed), count)
    groups = np.zeros(count, np.int64)
    # A window of two splits or sources would belong to neither.
    apart = [name for name in ("split", *["source"] * is_mixed) if name in schema.columns]
    for name in dict.fromkeys(filter(None, [how.by, *apart])):
        values, codes = encoded(schema.column(name))
        if name == how.by:
            is_missing = np.asarray(values.is_null(nan_is_null=True))[codes]
            schema.refuse(
                is_missing, lambda _: f"it has no {how.by!r}", "filter() such records out."
            )
        groups = groups * len(values) + codes
    in_groups = np.argsort(groups[order], kind="stable")
    rows, groups = order[in_groups], groups[order[in_groups]]

    seconds = Draws(words(derive("gaps", how.seed or 0), count)).uniform(
        *require_range("gap", how.gap, "seconds", 0, 3600)
    )
    gaps = rescale(seconds, field.rate)
    stops = (field.upper[rows] + gaps).cumsum()
    starts = stops - field.upper[rows]
    reach = stops.searchsorted(starts + whole_frames(how.max_seconds, field.rate), "right")
    firsts = greedy_firsts(np.minimum(reach, groups.searchsorted(groups, "right")))
    sizes = np.diff(firsts, append=count)
    by_turn = np.argsort(in_groups[firsts])  # Windows come in the order of their first records.
    offsets = starts - starts[firsts].repeat(sizes)
    return _Windows(schema, rows, offsets, firsts[by_turn], (firsts + sizes)[by_turn])
