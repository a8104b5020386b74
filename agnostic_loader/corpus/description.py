"""What a corpus holds, and how its files were understood, as text with its figures attached."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from agnostic_loader.errors import printable
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.view import View
from agnostic_loader.schema.schema import Field, Schema

_PERCENTILES = {"min": 0, "5%": 5, "median": 50, "95%": 95, "max": 100}
_MOST_LISTED = 32


class Description(str):
    """A summary to print, as `Corpus.describe` and `Loader.describe` return. It is a `str`.

    Attributes:
        figures: The same facts as a dict of plain JSON types, for logs and programs.

    Examples:
        >>> al.synthetic_corpus().describe().figures["records"]
        120
    """

    figures: dict[str, Any]

    @classmethod
    def of(cls, figures: dict[str, Any], sections: Mapping[str, Sequence[Any]]) -> Self:
        """Each section is a title, and the lines that stand beside it."""
        lines = []
        for title, entries in sections.items():
            if len(entries) > _MOST_LISTED + 1:
                entries = [*entries[:_MOST_LISTED], f"and {len(entries) - _MOST_LISTED:,} more"]
            lines += [f"{'' if n else title:<10}{printable(e)}" for n, e in enumerate(entries)]
        description = cls("\n".join(lines))
        description.figures = figures
        return description

    def __repr__(self) -> str:
        return str(self)


def describe(view: View) -> Description:
    schema, report = view.schema, view.report
    unit, lengths = lengths_of(schema)
    rate = schema.varying().rate if len(lengths) else None
    rates = collections.Counter([] if rate is None else np.broadcast_to(rate, len(schema)).tolist())
    speakers = len(set(schema.columns["speaker"]) - {None}) if "speaker" in schema.columns else None
    splits = collections.Counter(map(str, schema.columns.get("split", ())))
    spread = {
        name: float(np.percentile(lengths, q)) for name, q in _PERCENTILES.items() if len(lengths)
    }
    roles = collections.defaultdict(list)
    for role, origin in report.roles:
        roles[role].append(origin)
    figures: dict[str, Any] = {
        "records": len(schema),
        "hours": hours(schema),
        "layout": "; ".join(report.layouts),
        "roles": {role: "; ".join(origins[:3]) for role, origins in roles.items()},
        "unread": list(report.unread),
        "splits": dict(splits),
        "speakers": speakers,
        "fields": {name: str(each) for name, each in schema.fields.items()},
        "columns": list(schema.columns),
        "rates": {f"{rate:g}": count for rate, count in sorted(rates.items())},
        unit: spread,
        "dropped": sum(entry.count for entry in report.dropped),
        "warnings": [str(Message.load(text)) for text in report.warnings],
        "notes": list(report.notes),
    }
    has_text = len(schema) and "text" in schema.columns
    sections: dict[str, Sequence[Any]] = {
        "records": [f"{len(schema):,}{total_duration(schema)}"],
        "layout": report.layouts,
        "roles": [f"{role}: {origin}" for role, origin in figures["roles"].items()],
        "not read": report.unread,
        "splits": [f"{name}: {count:,} record(s)" for name, count in splits.items()],
        "speakers": ["not named" if speakers is None else f"{speakers:,}"],
        "field": [f"{name}: {each}" for name, each in figures["fields"].items()],
        "columns": [", ".join(["id", *schema.columns])],
        "rate": [f"{rate} a second: {n:,} record(s)" for rate, n in figures["rates"].items()],
        "dropped": report.dropped,
        "warning": figures["warnings"],
        "note": report.notes,
        "first": [f"{schema.ids[0]}: {str(schema.columns['text'][0])[:80]}"] if has_text else [],
        unit: [", ".join(f"{name} {value:.2f}" for name, value in spread.items())]
        if spread
        else [],
    }
    return Description.of(figures, sections)


def lengths_of(schema: Schema) -> tuple[str, Any]:
    """The unit, "seconds" or "rows", and the length of each record's primary field in it."""
    if all(field.lengths is None for field in schema.fields.values()):
        return "rows", np.empty(0)
    field = schema.varying().duration
    return ("rows", field.upper) if field.rate is None else ("seconds", field.upper / field.rate)


def hours(schema: Schema) -> float | None:
    return float((own.upper / own.rate).sum() / 3600) if (own := _duration(schema)) else None


def total_duration(schema: Schema) -> str:
    """What follows the number of records, if they have a duration."""
    if not (own := _duration(schema)) or (total := hours(schema)) is None:
        return ""
    bound = "at most " if own.lower.sum() < 0.99 * own.upper.sum() else ""
    if total >= 1:
        return f", {bound}{total:,.2f} hours"
    return f", {bound}{total:.3f} hours ({total * 3600:,.1f} s)"


def _duration(schema: Schema) -> Field | None:
    if not schema.timed:
        return None
    return (schema.timed.get(schema.primary) or next(iter(schema.timed.values()))).duration
