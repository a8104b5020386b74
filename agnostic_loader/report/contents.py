"""What a report shows: figures of the plan, a few batches, and records that may be wrong."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.concatenation import Concatenation
from agnostic_loader.corpus.description import lengths_of
from agnostic_loader.errors import DataError
from agnostic_loader.execution.operation import read_arrays
from agnostic_loader.execution.pipeline import prepare, requests_down
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request
from agnostic_loader.execution.view import View
from agnostic_loader.loader.description import real_lengths
from agnostic_loader.loader.loader import Loader, run_of
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.long_columns import spread
from agnostic_loader.schema.ragged import Spans
from agnostic_loader.schema.schema import Column
from agnostic_loader.schema.strings import Strings
from agnostic_loader.transforms.base import Mapped, MappedBuiltIn
from agnostic_loader.transforms.text.tokenize import Tokenize

SECONDS_PLAYED = 8
_BATCHES, _MOST_RECORDS, _SUSPECTS = 3, 12, 4
_RECORDS_MEASURED, _RECORDS_HEARD, _SECONDS_HEARD = 10**6, 200, 30
_SILENT_PEAK, _CLIPPED_LEVEL, _CLIPPED_SHARE = 10 ** (-50 / 20), 0.999, 0.001
_TOKENS_SHOWN = 400


class Sound(NamedTuple):
    samples: Array
    rate: float


@dataclasses.dataclass
class Shown:
    """One record."""

    id: str
    text: str | None
    remark: str = ""
    fields: dict[str, Array] = dataclasses.field(default_factory=dict)
    decoded: dict[str, str] = dataclasses.field(default_factory=dict)
    sounds: dict[str, Sound] = dataclasses.field(default_factory=dict)


class ShownBatch(NamedTuple):
    step: int
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, str]
    widths: dict[str, int]
    records: list[Shown]


class Contents(NamedTuple):
    description: str
    pipeline: str
    sources: list[dict[str, Any]]
    unit: str
    lengths: Array
    shapes: list[dict[str, Any]]
    batches: list[ShownBatch]
    suspects: dict[str, list[Shown]]


def gather(loader: Loader, step: int, rows: int) -> Contents:
    run, description = run_of(loader), loader.describe()
    schema, rows = loader.corpus.schema, min(rows, _MOST_RECORDS)
    unit, lengths = lengths_of(schema)
    sources = description.figures["sources"]
    if sources and unit == "seconds":
        totals = np.bincount(group_codes(schema.columns["source"])[1], lengths) / 3600
        sources = [each | {"own_hours": own} for each, own in zip(sources, totals, strict=True)]
    count = min(_BATCHES, max(1, _MOST_RECORDS // rows), max(1, run.steps(0) - step))
    batches = [batch_at(loader, step + number, rows) for number in range(count)]
    suspects = _suspects(run.maker.collator.view)
    return Contents(
        description, loader.explain(), sources, unit, lengths, _shapes(loader), batches, suspects
    )


def _shapes(loader: Loader) -> list[dict[str, Any]]:
    """The steps and the padding of each shape in epoch 0. A size that varies is None."""
    maker = run_of(loader).maker
    planner, found = maker.schedule.planner, collections.defaultdict[Any, Any](float)
    if maker.collator.stream or not (name := planner.measured_field):
        return []
    is_open = any(shape.widths[name] is None for shape in maker.schedule.shapes())
    plans, is_bound = list(maker.schedule.epoch(0).plans), False
    for plan in plans:
        lengths = np.zeros(len(plan.records), np.int64)
        lower, lengths[plan.used()] = real_lengths(maker, [plan], 0)[name]
        is_bound |= bool(lower.sum() < lengths.sum())
        sums = np.append(0, lengths.cumsum())
        sizes = zip(plan.rows.tolist(), *(w.tolist() for w in plan.widths.values()), strict=True)
        room = plan.rows * plan.widths[name] * planner.separate.get(name, 1)
        for shape, *numbers in zip(sizes, sums[plan.stops] - sums[plan.starts], room, strict=True):
            found[shape[:1] if is_open else shape] += np.array([1, *numbers])
    return [
        {
            "sizes": dict(zip(("rows", *plans[0].widths), shape, strict=False)),
            "steps": int(steps),
            "padding": max(0, 1 - used / room),
            "of": name,
            "is_bound": is_bound,
        }
        for shape, (steps, used, room) in sorted(found.items(), reverse=True)
    ]


def batch_at(loader: Loader, step: int, most_records: int) -> ShownBatch:
    """That batch's shapes, and some of its records with the same random draws, longest first."""
    maker, batch = run_of(loader).maker, {}
    view, schedule = maker.collator.view, maker.schedule
    with contextlib.suppress(DataError):  # A bad record is then shown with its error.
        batch = loader.batch(step)
    _, plan, planned, *_ = maker.planned(0, step)
    members = np.arange(planned.members.start, planned.members.stop)
    if schedule.planner.lengths:
        members = members[
            np.argsort(-view.schema.varying().upper[plan.records[members]], kind="stable")
        ]
    members = members[np.unique(np.linspace(0, len(members) - 1, most_records).astype(int))]

    def request(member: int, with_columns: bool = False) -> Request:
        copies = None if plan.occurrences is None else plan.occurrences[[member]]
        execution = Execution(view.schema, plan.records[[member]], with_columns, skip=True)
        return execution.request(schedule.seed, 0, copies)

    records = []
    for member in members.tolist():
        (record,) = prepare(view, asked := request(member, True)).read()
        shown = Shown(view.schema.ids[int(plan.records[member])], record.get("text"))
        records.append(shown)
        if faults := asked.execution.faults:
            shown.remark = str(faults[0])
            shown.fields = {name: np.zeros(0) for name in view.schema.fields}
            continue
        shown.fields = {name: np.asarray(record[name]) for name in view.schema.fields}
        shown.remark = ", ".join(
            f"{name} {record[name]}"
            for name in ("source", "speaker")
            if record.get(name) is not None
        )
        shown.decoded = _decoded(view, shown.fields)
        for title, as_stored in ("As stored", True), ("Augmented", False):
            for _, own, own_request in _with_audio(view, request(member), as_stored):
                start = record.get("start_seconds", 0) * (not own.structure.are_pieces)
                shown.sounds[title] = _sound(own, own_request, start, SECONDS_PLAYED)
        sounds = list(shown.sounds.values())
        if sounds[1:] and np.array_equal(sounds[0].samples, sounds[1].samples):
            del shown.sounds["Augmented"]
    shapes = {name: values.shape for name, values in batch.items()}
    dtypes = {name: str(values.dtype) for name, values in batch.items()}
    return ShownBatch(step, shapes, dtypes, planned.shape.widths, records)


def _with_audio(
    view: View, request: Request, as_stored: bool, owners: Array | None = None
) -> Iterator[tuple[Array, View, Request]]:
    """The last views that still have the records' audio, or the last before any transform."""
    owners = np.arange(len(request)) if owners is None else owners
    for each, own in requests_down(view, request):
        if "audio" in each.schema.fields and not (as_stored and _is_transformed(each)):
            yield owners, each, own
            return
    if isinstance(each, Concatenation):
        for part, asked, numbers in each.input_requests(Records(own, each.schema)):
            yield from _with_audio(part, asked, as_stored, owners[numbers])
    elif "audio" in each.schema.fields:  # Merged records have no earlier form of their own.
        yield owners, each, own


def _is_transformed(view: View) -> bool:
    return bool(view.applied.transform_count) and any(
        isinstance(v, Mapped) for v in view.all_views()
    )


def _sound(view: View, request: Request, start: float, seconds: float) -> Sound:
    operation = prepare(view, request).with_headers_checked("audio")
    rate, lengths = view.schema.fields["audio"].rate_of(request.rows.item()), operation.lengths
    first = np.minimum(lengths, int(start * rate))
    spans = Spans(np.zeros(1, int), first, np.minimum(lengths, first + int(seconds * rate)))
    (samples,) = read_arrays(operation, spans)
    if request.execution.faults:
        raise request.execution.faults[request.positions.item()]
    return Sound(samples.mean(axis=1) if samples.ndim > 1 else samples, rate)


def _decoded(view: View, fields: dict[str, Array]) -> dict[str, str]:
    """Each field of tokens as text, by its own tokenizer or, after `Chain`, by the last one."""
    steps = (each.step for each in view.all_views()[::-1] if isinstance(each, MappedBuiltIn))
    tokenizers = {step.into: step.tokenizer for step in steps if isinstance(step, Tokenize)}
    found = {}
    for name, values in fields.items():
        tokenizer: Any = tokenizers.get(name)
        if f"{name}_parts" in fields and tokenizers:
            tokenizer = list(tokenizers.values())[-1]
        if hasattr(tokenizer, "decode") and values.ndim == 1 and values.dtype.kind == "i":
            with contextlib.suppress(
                LookupError, ValueError, OverflowError
            ):  # An id of the user's.
                found[name] = str(tokenizer.decode(values[:_TOKENS_SHOWN].tolist()))
    return found


def characters(texts: Column) -> Array:
    counts = [pc.utf8_length(block).fill_null(0).to_numpy() for block in Strings.of(texts).blocks()]
    return np.concatenate(counts)


def _suspects(view: View) -> dict[str, list[Shown]]:
    schema, rows = view.schema, spread(view.size, _RECORDS_MEASURED)
    has_text = isinstance(schema.columns.get("text"), Strings) and "text" not in schema.drawn
    unit, lengths = lengths_of(schema)
    seconds = lengths[rows].astype(float) if unit == "seconds" else np.zeros(len(rows))
    for owners, own, request in _with_audio(view, Execution(schema, rows).request(), True):
        if own.structure.are_pieces == view.structure.are_pieces:
            audio = own.schema.fields["audio"]
            seconds[owners] = audio.upper[request.rows] / audio.rates_of(request.rows)

    def heard(row: int, duration: float) -> Sound | None:
        request = Execution(schema, np.array([row]), skip=True).request()
        for _, own, asked in _with_audio(view, request, True):
            is_cut_later = view.structure.are_pieces and not own.structure.are_pieces
            start = schema.columns["start_seconds"][row] if is_cut_later else 0
            sound = _sound(own, asked, float(start), duration)
            return sound if len(sound.samples) else None
        return None

    def shown(row: int, remark: str) -> Shown:
        record = Shown(schema.ids[row], schema.columns["text"][row] if has_text else None, remark)
        with contextlib.suppress(DataError):
            if sound := heard(row, SECONDS_PLAYED):
                record.sounds["As stored"] = sound
        return record

    found: dict[str, list[tuple[int, str]]] = {}
    if has_text:
        counts = characters(schema.columns["text"].take(rows))
        (timed,) = ((counts > 0) & (seconds > 0)).nonzero()
        order = timed[np.argsort(counts[timed] / seconds[timed], kind="stable")]
        for word, some in ("most", order[::-1]), ("fewest", order):
            found[f"The {word} characters a second"] = [
                (
                    rows.item(n),
                    f"{counts[n] / seconds[n]:.1f} characters a second, for {seconds[n]:.1f} s",
                )
                for n in some[:_SUSPECTS]
            ]
        empty = rows[counts == 0]
        found[f"No transcript: {len(empty):,} of {len(rows):,}"] = [
            (n, "") for n in empty[:_SUSPECTS].tolist()
        ]

    kinds: dict[str, list[tuple[float, int, str]]] = {"Silent": [], "Clipped": [], "Unreadable": []}
    sample, count = spread(view.size, _RECORDS_HEARD).tolist(), 0
    for row in sample:
        try:
            sound = heard(row, _SECONDS_HEARD)
        except DataError as error:
            kinds["Unreadable"].append((0, row, str(error)))
            count += 1
            continue
        if sound:
            levels, count = np.abs(sound.samples), count + 1
            if (peak := levels.max()) < _SILENT_PEAK:
                kinds["Silent"].append((peak, row, f"its peak is {peak:.2g} of full scale"))
            if (share := np.mean(levels >= _CLIPPED_LEVEL).item()) >= _CLIPPED_SHARE:
                kinds["Clipped"].append(
                    (-share, row, f"{share:.1%} of its samples are at full scale")
                )
    for kind, each in kinds.items() if count else ():
        title = f"{kind}: {len(each):,} in a sample of {count:,}"
        found[title] = [(row, remark) for _, row, remark in sorted(each)[:_SUSPECTS]]
    return {title: [shown(*each) for each in listed] for title, listed in found.items()}
