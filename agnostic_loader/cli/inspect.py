"""`agnostic-loader inspect`."""

import click
import numpy as np

from agnostic_loader.cli import options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.corpus.description import lengths_of

_BINS, _BAR_WIDTH = 10, 40


@click.command()
@source_options()
@options.json_option
def inspect(source: Source, as_json: bool) -> None:
    """Show how PATHS are understood, and their records, hours, speakers, rates and lengths."""
    corpus = source.open()
    description, (_, lengths) = corpus.describe(), lengths_of(corpus.schema)
    lines = description.split("\n")
    if len(lengths):
        counts, edges = np.histogram(lengths, _BINS if np.ptp(lengths) else 1)
        for count, low, high in zip(counts, edges, edges[1:], strict=False):
            bar = "#" * -(-_BAR_WIDTH * count // counts.max())
            lines.append(f"  {low:7.2f} to {high:7.2f}  {count:>9,} {bar}".rstrip())
    options.report(description.figures, lines, as_json)
