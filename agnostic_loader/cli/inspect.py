"""The commands that only open and check a corpus: `inspect`, `index` and `validate`."""

import collections
import re

import click
import numpy as np

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.recipe import recipe_options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.corpus.description import hours, lengths_of, total_duration
from agnostic_loader.execution.history import UNINDEXED
from agnostic_loader.recipes.recipe import Recipe
from agnostic_loader.tables.suffixes import TAR_INDEX

_BINS, _BAR_WIDTH = 10, 40
_LISTED_OF_A_CAUSE = 5
# A fault's record, and the paths, numbers and quoted values in its cause.
_PARTICULARS = re.compile(r"""^record .*?\): |'[^']*'|"[^"]*"|\S*/.*?(?=\.\w+\b|\s)\S*|\d[\d,.]*""")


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


@click.command()
@source_options("columns", "channel")
@options.json_option
def index(source: Source, as_json: bool) -> None:
    """Index the tars PATHS, and save each one's index beside it for other hosts.

    Run it again after an interruption, or after tars were added or changed.
    """
    corpus = source._replace(options=source.options | {"save_index": True}).open()
    assert corpus.schema.record_files is not None
    total, tars = hours(corpus.schema), len(corpus.schema.record_files.paths)
    duration = total_duration(corpus.schema)
    lines = [
        f"{tars:,} tar(s) hold {len(corpus):,} records{duration}. Each has its {TAR_INDEX} file.",
        *(f"dropped  {entry}" for entry in corpus.dropped if entry.count),
    ]
    options.report({"records": len(corpus), "hours": total, "tars": tars}, lines, as_json)


@click.command()
@recipe_options(on_error="drop")
@options.workers_option
@options.json_option
def validate(recipe: Recipe, source: Source, workers: int | None, as_json: bool) -> None:
    """Read all of PATHS or of a recipe, and list the bad records by their cause."""
    corpus = recipe.corpus
    faults = [
        fault for entry in corpus.dropped if entry.reason == UNINDEXED for fault in entry.examples
    ]
    total = len(corpus) + len(faults)
    faults += al.validate(corpus, workers=workers, executor=source.executor).values()
    faults = [options.with_flags(fault, validate) for fault in faults]
    lines = _by_cause(faults) or [f"All {total:,} records are sound."]
    options.report({"records": total, "bad": len(faults), "faults": faults}, lines, as_json)
    if faults:
        raise al.DataError(f"{len(faults):,} of {total:,} records are bad.")


def _by_cause(faults: list[str]) -> list[str]:
    groups = collections.defaultdict(list)
    for fault in faults:
        groups[_PARTICULARS.sub("", fault)].append(fault)
    lines = []
    for group in groups.values():
        if len(group) > _LISTED_OF_A_CAUSE:
            group[1:] = [f"  The same goes for {len(group) - 1:,} more, which --json lists."]
        lines += group
    return lines
