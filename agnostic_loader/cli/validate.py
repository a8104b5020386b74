"""`agnostic-loader validate`."""

import click

import agnostic_loader as al
from agnostic_loader.cli import options
from agnostic_loader.cli.options.source import Source, source_options
from agnostic_loader.execution.history import UNINDEXED


@click.command()
@source_options()
@options.workers_option
@options.json_option
def validate(source: Source, workers: int | None, as_json: bool) -> None:
    """Read all of PATHS, and list every bad record with its cause."""
    corpus = source._replace(on_error="drop").open()
    faults = [
        fault for entry in corpus.dropped if entry.reason == UNINDEXED for fault in entry.examples
    ]
    total = len(corpus) + len(faults)
    faults += al.validate(corpus, workers=workers, executor=source.executor).values()
    faults = [options.with_flags(fault, validate) for fault in faults]
    lines = faults or [f"All {total:,} records are sound."]
    options.report({"records": total, "bad": len(faults), "faults": faults}, lines, as_json)
    if faults:
        raise al.DataError(f"{len(faults):,} of {total:,} records are bad.")
