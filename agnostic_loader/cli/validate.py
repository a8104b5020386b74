"""`agnostic-loader validate`."""

import click
import numpy as np

from agnostic_loader.cli import options
from agnostic_loader.corpus.corpus import read_record, view_of
from agnostic_loader.corpus.progress import in_blocks, usable_cores
from agnostic_loader.corpus.view import View
from agnostic_loader.errors import DataError

_RECORDS_A_BLOCK = 32


@click.command()
@options.source_options
@options.workers_option
@options.json_option
def validate(open_corpus: options.OpenCorpus, workers: int | None, as_json: bool) -> None:
    """Read all of PATHS, and list every bad record with its cause."""
    corpus = open_corpus(on_error="drop")
    view = view_of(corpus)
    faults = [fault for entry in corpus.dropped for fault in entry.examples]
    total = len(corpus) + len(faults)
    for found in in_blocks(
        lambda rows: [fault for row in rows if (fault := _fault(view, row))],
        len(corpus),
        block=_RECORDS_A_BLOCK,
        workers=usable_cores() if workers is None else workers,
        title="Reading records",
    ):
        faults += found
    faults = [options.as_flags(fault) for fault in faults]
    lines = faults or [f"All {total:,} records are sound."]
    options.report({"records": total, "bad": len(faults), "faults": faults}, lines, as_json)
    if faults:
        raise DataError(f"{len(faults):,} of {total:,} records are bad.")


def _fault(view: View, row: int) -> str | None:
    try:
        record = read_record(view, row)
    except DataError as error:
        return str(error)
    for name in view.schema.fields:
        if not np.isfinite(record[name]).all():
            return f"{view.schema.where(row)}: {name!r} holds NaN or infinity."
        if name in view.schema.timed and not len(record[name]):
            return f"{view.schema.where(row)}: {name!r} has no rows."
    return None
