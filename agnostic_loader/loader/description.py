"""What a loader will do in an epoch, as text with its figures attached."""

from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.engines import engine_for
from agnostic_loader.corpus.description import Description, hours, lengths_of, total_duration
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.pipeline import drawn_lengths
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.loader.maker import BatchMaker
from agnostic_loader.loader.run import Tally
from agnostic_loader.planning.plan import Plan, round_up
from agnostic_loader.schema.groups import group_codes
from agnostic_loader.schema.schema import Schema


def describe(maker: BatchMaker, tally: Tally, epoch: int) -> Description:
    schedule, view, world_size = maker.schedule, maker.collator.view, maker.rank.world_size
    planner, batching = schedule.planner, repr(schedule.policy)
    schema, plans = planner.schema, list(schedule.epoch(epoch).plans)
    if not plans:
        return Description.of({"records": 0, "steps": 0}, {"records": ["none remain"]})
    used = np.concatenate([plan.records[plan.used()] for plan in plans])
    lengths = real_lengths(maker, plans, epoch)
    distinct = int(np.count_nonzero(np.bincount(used, minlength=1)))
    planned_rows = np.concatenate([plan.rows for plan in plans])
    rows = round_up(planned_rows, world_size * planner.rows_together)

    if maker.drops_filler:
        rows = np.concatenate([plan.filled_rows() for plan in plans]).clip(world_size)
    least_paddings, most_paddings, cells = {}, {}, None
    for name in plans[0].widths:
        room = int(rows @ np.concatenate([plan.widths[name] for plan in plans]))
        room *= planner.separate.get(name, 1)
        lower, upper = lengths[name]
        if name in planner.separate and maker.drops_filler:
            room = max(1, np.count_nonzero(upper)) * plans[0].widths[name].item(0)
        least_paddings[name] = max(0.0, 1 - int(upper.sum()) / room)
        if (most := 1 - int(lower.sum()) / room) > least_paddings[name]:
            most_paddings[name] = most
    if planner.cell_fields:
        sizes = np.concatenate(list(map(planner.cells, plans))) / planned_rows * rows
        cells = {
            "of": planner.cell_fields,
            "largest": round(sizes.max()),
            "mean": sizes.mean().item(),
        }
    shapes = [
        {"rows": None if maker.drops_filler else shape.rows, **shape.widths}
        for shape in maker.batch_shapes()
    ]
    figures: dict[str, Any] = {
        "records": len(schema),
        "hours": hours(schema),
        "batching": batching,
        "engine": engine_for(view.applied.engines),
        "world_size": world_size,
        "epoch": epoch,
        "steps": len(rows),
        "endless": schedule.is_endless,
        "padding": least_paddings.get(planner.measured_field or ""),
        "padding_by_field": least_paddings,
        "padding_at_most": most_paddings,
        "cells": cells,
        "shapes": shapes,
        "records_left_out": len(schema) - distinct,
        "records_repeated": len(used) - distinct,
        "sources": _sources(schema, used),
        "unbatched": _unbatched(view),
        "dropped": [
            {"reason": entry.reason, "count": entry.count, "total": entry.total, "text": str(entry)}
            for entry in view.report.dropped
        ],
        "skipped": list(tally.skipped.values()),
        "cut": sorted(tally.cut),
        "notes": [
            *(str(Message.load(text)) for text in view.report.warnings),
            *view.report.notes,
            *schedule.notes(plans),
        ],
    }
    if maker.fetching:
        figures["notes"].append(maker.fetching.note())
    is_mixed = schedule.mixture and schedule.mixture.identity(epoch)
    causes = {"steps_per_epoch": schedule.steps_per_epoch, "weights": is_mixed}
    figures["because"] = [name for name, value in causes.items() if value] + [
        name for name in ("balance", "drop_remainder", "group") if f"{name}=" in batching
    ]
    return Description.of(figures, _sections(figures, total_duration(schema)))


def real_lengths(
    maker: BatchMaker, plans: list[Plan], epoch: int
) -> dict[str, tuple[Array, Array]]:
    """For each field, the least and the greatest length of each record that those plans use."""
    schedule, view, masks = maker.schedule, maker.collator.view, [plan.used() for plan in plans]
    used = np.concatenate([plan.records[mask] for plan, mask in zip(plans, masks, strict=True)])
    fields = {name: view.schema.fields[name].without_padding() for name in plans[0].widths}
    if not schedule.planner.drawn:
        return {name: (field.lower[used], field.upper[used]) for name, field in fields.items()}
    copies = [np.asarray(plan.occurrences)[mask] for plan, mask in zip(plans, masks, strict=True)]
    execution = Execution(view.schema, used, skip=True, only_lengths=True)
    request = execution.request(
        schedule.seed, 0 if schedule.is_endless else epoch, np.concatenate(copies)
    )
    return {
        name: (fields[name].lower[used] if execution.has_taken_bounds else drawn, drawn)
        for name, drawn in drawn_lengths(view, request, fields, real=True).items()
    }


def _unbatched(view: View) -> list[str]:
    """Notes on the texts and labels that a newcomer may miss in a batch, which holds numbers."""
    schema, found = view.schema, []
    if "text" in schema.columns and not view.applied.used_columns and "tokens" not in schema.fields:
        found.append(
            "text: a batch holds only numbers, so these batches have no labels. "
            "corpus.map(al.Tokenize(...)) adds them as 'tokens'."
        )
    if "label" in schema.columns and "label" not in schema.fields:
        found.append("label: it is text. al.Vocabulary.from_values turns it into numbers.")
    return found


def _sources(schema: Schema, used: Any) -> list[dict[str, Any]]:
    if "source" not in schema.columns:
        return []
    names, codes = group_codes(schema.columns["source"])
    sizes, taken = (np.bincount(c, minlength=len(names)).tolist() for c in (codes, codes[used]))
    sources = [
        {"name": name, "records": size, "in_epoch": count, "share": count / max(len(used), 1)}
        for name, size, count in zip(names, sizes, taken, strict=True)
    ]
    unit, lengths = lengths_of(schema)
    if unit == "seconds":
        seconds = np.bincount(codes[used], lengths[used], len(names))
        for source, own in zip(sources, seconds.tolist(), strict=True):
            source |= {"hours": own / 3600, "share_of_hours": own / (seconds.sum().item() or 1)}
    return sources


def _sections(figures: dict[str, Any], duration: str) -> dict[str, list[Any]]:
    ranks = f", shared by {figures['world_size']} ranks" if figures["world_size"] > 1 else ""
    because = f"by {' and '.join(figures['because'])}"
    left_out, repeated = figures["records_left_out"], figures["records_repeated"]
    steps = f"{figures['steps']:,} in epoch {figures['epoch']}"
    if figures["endless"]:  # A record that these steps lack comes later.
        left_out = repeated = 0
        is_whole = "steps_per_epoch" in figures["because"]
        steps = (
            f"{steps} of an endless run"
            if is_whole
            else f"no end; these figures are of the first {figures['steps']:,}"
        )
    shapes = [
        ", ".join(f"{name} {'varies' if size is None else size}" for name, size in shape.items())
        for shape in figures["shapes"]
    ]
    count: int | str = len(shapes)
    if all(shape["rows"] is None for shape in figures["shapes"]):
        count = "open, since filler is dropped"
    elif any(None in shape.values() for shape in figures["shapes"]):
        count = "open; Buckets closes them"
    return {
        "records": [f"{figures['records']:,}{duration}"],
        "batching": [figures["batching"] + ranks],
        "engine": [figures["engine"]],
        "steps": [steps],
        "padding": _padding(figures),
        "cells": _cells(figures["cells"]) if figures["cells"] else [],
        "shapes": [count, *shapes],
        "unbatched": figures["unbatched"],
        "sources": list(map(format_source, figures["sources"])),
        "dropped": [entry["text"] for entry in figures["dropped"]]
        + ([f"{left_out:,} left out of this epoch {because}"] if left_out else [])
        or ["none"],
        "repeated": [f"{repeated:,} in this epoch {because}"] if repeated else [],
        "skipped": _counted(figures["skipped"], "unreadable so far"),
        "cut": _counted(figures["cut"], "longer than stated so far"),
        "notes": figures["notes"],
    }


def format_source(source: dict[str, Any]) -> str:
    of_hours = f" and {source['share_of_hours']:.1%} of its hours" if "hours" in source else ""
    return (
        f"{source['name']}: {source['share']:.1%} of the epoch's records{of_hours}, with "
        f"{source['in_epoch']:,} records taken from its {source['records']:,}"
    )


def paddings(figures: dict[str, Any]) -> dict[str, str]:
    most = figures["padding_at_most"]
    return {
        name: f"at least {share:.1%} and at most {most[name]:.1%}"
        if name in most
        else f"{share:.1%}"
        for name, share in figures["padding_by_field"].items()
    }


def _padding(figures: dict[str, Any]) -> list[str]:
    texts = paddings(figures)
    shares = [f"{text} of {name}" if len(texts) > 1 else text for name, text in texts.items()]
    why = "; these are bounds, since lengths are random or estimated"
    if not shares:
        return []
    return [f"{', '.join(shares)}, filler included{why if figures['padding_at_most'] else ''}"]


def _cells(cells: dict[str, Any]) -> list[str]:
    return [
        f"{cells['largest']:,} in the largest batch, {cells['largest'] / cells['mean']:.2f} times "
        f"the mean ({' x '.join(['rows', *cells['of']])}, with the filler of all ranks)"
    ]


def _counted(entries: list[str], what: str) -> list[str]:
    return [f"{len(entries):,} {what}", *entries[:5]] if entries else []
