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

    A record is bad if it cannot be read, has no frames or samples, or holds NaN or infinity. Of
    a pool of partners or noises, only one draw is read, so validate that by itself too.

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
