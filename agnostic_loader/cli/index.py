"""`agnostic-loader index`."""

import click

from agnostic_loader.cli import options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.corpus.description import format_duration, hours
from agnostic_loader.sources.suffixes import TAR_INDEX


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
    duration = "" if total is None else f", {format_duration(total)}"
    lines = [
        f"{tars:,} tar(s) hold {len(corpus):,} records{duration}. Each has its {TAR_INDEX} file.",
        *(f"dropped  {entry}" for entry in corpus.dropped if entry.count),
    ]
    options.report({"records": len(corpus), "hours": total, "tars": tars}, lines, as_json)
