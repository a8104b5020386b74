"""Reading a whole corpus to find its bad records."""

import functools
from concurrent.futures import Executor

import numpy as np

from agnostic_loader.aliases import Record
from agnostic_loader.corpus.corpus import Corpus, view_of
from agnostic_loader.errors import DataError
from agnostic_loader.execution.pipeline import read_records
from agnostic_loader.execution.view import View
from agnostic_loader.messages import Message
from agnostic_loader.parallel.tasks import in_blocks

_RECORDS_A_BLOCK = 32


def validate(
    corpus: Corpus, *, workers: int | None = None, executor: Executor | None = None
) -> dict[int, str]:
    """Reads every record, and gives the fault of each bad one, by its row.

        faults = al.validate(corpus)
        corpus = corpus.filter([row not in faults for row in range(len(corpus))])

    A record is bad if it cannot be read, has no rows, or holds NaN or infinity. The work runs on
    `workers` threads, by default one a core, or on `executor`.
    """
    blocks = in_blocks(
        functools.partial(_faults, view_of(corpus)),
        len(corpus),
        block=_RECORDS_A_BLOCK,
        title="Reading records",
        workers=workers,
        executor=executor,
    )
    return {row: fault for found in blocks for row, fault in found.items()}


def _faults(view: View, rows: range) -> dict[int, str]:
    records = zip(rows, read_records(view, rows), strict=True)
    return {row: fault for row, record in records if (fault := _fault(view, row, record))}


def _fault(view: View, row: int, record: Record | DataError) -> str | None:
    if isinstance(record, DataError):
        return Message(record)
    for name in view.schema.fields:
        if not np.isfinite(record[name]).all():
            return f"{view.schema.where(row)}: {name!r} holds NaN or infinity."
        if name in view.schema.timed and not len(record[name]):
            return f"{view.schema.where(row)}: {name!r} has no rows."
    return None
