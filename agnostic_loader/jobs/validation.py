"""Reading a whole corpus to find its bad records."""

import functools
from concurrent.futures import Executor

import numpy as np

from agnostic_loader.basics.aliases import Record
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError
from agnostic_loader.errors.messages import Message
from agnostic_loader.execution.pipeline import read_records
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.parallel.tasks import in_blocks

_RECORDS_A_BLOCK = 32


def validate(
    corpus: Corpus, *, workers: int | None = None, executor: Executor | None = None
) -> dict[int, str]:
    """Reads every record of a corpus, and reports the bad ones.

    A record is bad if it cannot be read, has no frames or samples, or holds NaN or infinity. A
    pool of partners or noises is read whole too. A bad record in that raises a `DataError`, since
    any record may draw it.

    Args:
        corpus: The corpus to check. Its transforms are applied.
        workers: The number of threads. By default there is one for each core.
        executor: A `concurrent.futures.Executor`, such as a Dask cluster's, that does the work in
            place of local threads.

    Returns:
        A dict from each bad record's position in the corpus to a message that says what is wrong.
        It is empty if all records are good.

    Examples:
        >>> corpus = al.from_records([{"features": np.full((5, 2), x)} for x in (1, np.nan, 3)])
        >>> faults = al.validate(corpus)
        >>> list(faults), len(corpus.filter([row not in faults for row in range(len(corpus))]))
        ([1], 2)
    """

    def faults_of(view: View, label: str) -> dict[int, str]:
        blocks = in_blocks(
            functools.partial(_faults, view),
            view.size,
            block=_RECORDS_A_BLOCK,
            title=f"Reading {label}",
            workers=workers,
            executor=executor,
        )
        return {row: fault for found in blocks for row, fault in found.items()}

    drawing = (each for each in view_of(corpus).all_views() if each.draws)
    for pool, label in {pool: label for each in drawing for pool, label, _ in each.inputs}.items():
        if faults := faults_of(pool, label):
            raise DataError(
                Message(
                    f"Of {label}, {len(faults):,} of {pool.size:,} records are bad. Validate and "
                    "filter that corpus before it is drawn from. The first is ",
                    next(iter(faults.values())),
                )
            )
    return faults_of(view_of(corpus), "records")


def _faults(view: View, rows: range) -> dict[int, str]:
    records = zip(rows, read_records(view, rows), strict=True)
    return {row: fault for row, record in records if (fault := _fault(view, row, record))}


def _fault(view: View, row: int, record: Record | DataError) -> str | None:
    if isinstance(record, DataError):
        return Message(record)
    for name, field in view.schema.fields.items():
        if not np.isfinite(record[name]).all():
            return f"{view.schema.where(row)}: {name!r} holds NaN or infinity."
        if name in view.schema.timed and not (len(record[name]) or field.absent[row]):
            return f"{view.schema.where(row)}: {name!r} has no rows."
    return None
