"""`agnostic-loader inspect`."""

import collections

import click
import numpy as np

from agnostic_loader.cli import options
from agnostic_loader.corpus.corpus import view_of
from agnostic_loader.loader.description import format_duration, hours

_PERCENTILES = {"min": 0, "5%": 5, "median": 50, "95%": 95, "max": 100}
_BINS, _BAR_WIDTH = 10, 40


@click.command()
@options.source_options
@options.json_option
def inspect(source: options.Source, as_json: bool) -> None:
    """Show the records, hours, speakers, rates and lengths of PATHS."""
    corpus = source.open()
    schema, report = corpus.schema, view_of(corpus).report
    field = schema.varying()
    unit = "rows" if field.rate is None else "seconds"
    lengths = field.upper / (1 if field.rate is None else field.rate)
    rates = collections.Counter(np.broadcast_to(field.rate, len(corpus)).tolist())
    rates.pop(None, None)
    speakers = len(set(corpus.column("speaker"))) if "speaker" in schema.columns else None
    spread = {
        name: float(np.percentile(lengths, q)) for name, q in _PERCENTILES.items() if len(corpus)
    }
    figures = {
        "records": len(corpus),
        "hours": (total := hours(schema)),
        "speakers": speakers,
        "fields": {name: str(each) for name, each in schema.fields.items()},
        "columns": list(schema.columns),
        "rates": {f"{rate:g}": count for rate, count in sorted(rates.items())},
        unit: spread,
        "dropped": sum(entry.count for entry in corpus.dropped),
    }
    lines = [
        f"records   {len(corpus):,}" + ("" if total is None else f", {format_duration(total)}"),
        f"speakers  {'not named' if speakers is None else f'{speakers:,}'}",
        *(f"field     {name}: {each}" for name, each in schema.fields.items()),
        f"columns   {', '.join(['id', *schema.columns])}",
        *(
            f"rate      {rate:g} a second: {count:,} record(s)"
            for rate, count in sorted(rates.items())
        ),
        *(f"dropped   {entry}" for entry in corpus.dropped),
        *(f"note      {note}" for note in report.notes),
    ]
    if len(corpus):
        if "text" in schema.columns:
            lines.append(f"first     {corpus.ids[0]}: {str(corpus.column('text')[0])[:80]}")
        lines.append(f"{unit:<10}{', '.join(f'{name} {v:.2f}' for name, v in spread.items())}")
        counts, edges = np.histogram(lengths, _BINS if np.ptp(lengths) else 1)
        for count, low, high in zip(counts, edges, edges[1:], strict=False):
            bar = "#" * -(-_BAR_WIDTH * count // counts.max())
            lines.append(f"  {low:7.2f} to {high:7.2f}  {count:>9,} {bar}".rstrip())
    options.report(figures, lines, as_json)
