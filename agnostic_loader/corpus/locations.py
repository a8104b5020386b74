"""Where the values of a corpus's records lie in files, found from a dry run's operations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.intervals.channels import OneChannel
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.common import Combined, Constant, Cut
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.formats.audio.channels import combined
from agnostic_loader.index.effects import WithEffects
from agnostic_loader.index.stored_field import StoredField, StoredReader
from agnostic_loader.schema.long_columns import slices
from agnostic_loader.schema.ragged import Spans


class Located(NamedTuple):
    """Some records of a block whose values are rows of one stored field."""

    records: Array
    stored: StoredField
    rows: Array
    firsts: Array
    """The frame or sample of the stored record at which each starts."""
    parts: Array
    """Each one's `Place.part`, with the channel that intervals have named."""
    row_shape: tuple[int, ...]


def locations(view: View) -> Iterator[tuple[Array, dict[str, list[Located]]]]:
    """Yields blocks of rows, each with the locations of its fields. Empty fields have none."""
    for each in view.all_views():
        before = each.parent.applied if each.parent else each.applied
        now = each.applied
        if now.transform_count > before.transform_count or now.is_composed > before.is_composed:
            raise _refusal(each.summary.partition(": your own")[0])
    names = [name for name in view.schema.fields if name not in view.schema.columns]
    for some in slices(view.size):
        rows = np.arange(*some.indices(view.size))
        records = prepare(view, Execution(view.schema, rows, only_lengths=True).request())
        for name in set(names) - records.arrays.keys():
            raise _refusal(f"the field {name!r}, which lies in no file")
        every = np.arange(len(rows))
        yield rows, {n: list(_traced(n, records.arrays[n], every, every, 0 * every)) for n in names}


def _traced(
    name: str, operation: Operation, records: Array, own: Array, firsts: Array
) -> Iterator[Located]:
    """`own` are the numbers that `records` have in `operation`."""
    if isinstance(operation, Cut):
        yield from _traced(name, operation.source, records, own, firsts + operation.starts[own])
    elif isinstance(operation, Combined):
        for part, spans, is_own in operation.by_part(Spans(own, firsts, firsts)):
            yield from _traced(name, part, records[is_own], spans.records, spans.starts)
    elif isinstance(operation, OneChannel):
        for found in _traced(name, operation.source, records, own, firsts):
            channels = operation.channels[own[records.searchsorted(found.records)]]
            if found.stored.layout.format != "audio":
                raise _refusal(f"one channel of {name!r}, which lies in an export")
            yield found._replace(parts=channels, row_shape=operation.row_shape)
    elif isinstance(operation, StoredReader | WithEffects):
        stored = (operation.file if isinstance(operation, WithEffects) else operation).stored
        rows, named = operation.request.rows[own], operation.request.channels
        parts = stored.numbers["part"][rows]
        if named is not None and stored.layout.format == "audio":
            parts = combined(parts, named[own], stored.paths_of(rows))
        yield Located(records, stored, rows, firsts, parts, operation.row_shape)
    elif not isinstance(operation, Constant) or operation.lengths[own].any():
        raise _refusal(f"the field {name!r}, which is in memory or is made by a join or merge")


def _refusal(what: str) -> UsageError:
    return UsageError(
        f"save() writes only where records lie in files, so it cannot hold {what}. Save the corpus "
        "from before that step, or write the values themselves with al.export."
    )
