"""Running views on a request. Batches, `corpus[i]` and jobs all come through here.

1. `prepare` passes the request down the chain of views. Each maps its rows to its parent's.
2. It then goes back up. Each view asks its other inputs, if it has any, for the records that it
   needs of them. Then it adds operations, with their lengths and random choices.
3. `operation.run` works out which stored rows those need, reads them, and computes the values.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import DataError
from agnostic_loader.execution.operation import announce, read_arrays
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request, Wanted
from agnostic_loader.execution.view import InputRequest, View
from agnostic_loader.schema.ragged import Spans

_MOST_RECORDS_HELD, _MOST_RECORDS_MEASURED = 64, 2**16
_JOB_REQUEST_RECORDS = 32
_JOB_REQUEST_VALUES = 2**17


def prepare(view: View, request: Request, base: tuple[View, Records] | None = None) -> Records:
    """The records of `request`, unread except where a user's function or a length needed them.

    `base` is a view of the chain whose records are prepared already, and those records.
    """
    execution = request.execution
    execution.with_columns |= view.applied.needs_columns and not execution.only_lengths
    execution.named_engines |= view.applied.engines
    steps, time = requests_down(view, request, base and base[0]), execution.stopwatch.time
    records = base[1] if base else Records(request, steps[-1][0].schema)
    for each, own_request in reversed(steps[:-1] if base else steps):
        records.request, records.random_keys = own_request, each.random_keys
        records.memo_keys, records.declared = each.memo_keys, each.schema
        if not (execution.only_lengths and each.keeps_lengths):
            asked = each.input_requests(records)
            records.inputs = [_prepare_input(one, execution) for one in asked]
            time(each.title, each.prepare, records)
        records.schema = each.schema
    return records


def drawn_lengths(
    view: View, request: Request, names: Iterable[str], *, real: bool = False
) -> dict[str, Array]:
    """For each of those fields, the lengths that the records have under the request's keys.

    Built-in transforms draw their lengths without reading. Estimates need a read, unless the
    execution is for `only_lengths`. A bad record gets its upper bound. `real` leaves out the
    padding that a field has of its own.
    """
    fields = {name: view.schema.fields[name] for name in names}
    fields = {name: field.without_padding() for name, field in fields.items()} if real else fields
    found = {name: field.upper[request.rows] for name, field in fields.items()}
    uncertain = [name for name, field in fields.items() if field.min_lengths is not None]
    for some, records in in_parts(view, request) if uncertain else ():
        measured = [records.measure(name) for name in uncertain]
        is_good = records.request.not_failed()
        for name, lengths in zip(uncertain, measured, strict=True):
            is_padded = real and view.schema.fields[name].length_column
            found[name][some][is_good] = (records.real_lengths(name) if is_padded else lengths)[
                is_good
            ]
    return found


def in_parts(view: View, request: Request) -> Iterator[tuple[slice, Records]]:
    """Prepares all records at once, or a few at a time if preparing has to read them."""
    size = _MOST_RECORDS_HELD if view.applied.holds_records else max(len(request), 1)
    size = _MOST_RECORDS_MEASURED if request.execution.only_lengths else size
    for first in range(0, len(request), size):
        some = slice(first, first + size)
        yield some, prepare(view, request[some])


def dry_run(view: View, request: Request) -> list[Wanted]:
    """The ranges of remote files that reading all fields of `request` would need."""
    request.execution.wanted = wanted = list[Wanted]()
    for operation in prepare(view, request).arrays.values():
        announce(operation, Spans.whole(operation.lengths))
    return wanted


def read_records(
    view: View,
    rows: Array | Sequence[int],
    field: str | None = None,
    *,
    seed: int = 0,
    epoch: int = 0,
) -> Iterator[Record | DataError]:
    """Each record with the random draws of that seed and epoch, or the fault that it has.

    With `field`, a record holds only that field, and nothing else is read.
    """
    rows = np.asarray(rows, np.int64)
    size = _request_size(view, rows)
    for first in range(0, len(rows), size):
        execution = Execution(
            view.schema, rows[first : first + size], with_columns=field is None, skip=True
        )
        records = prepare(view, execution.request(seed, epoch))
        if field is None:
            found = records.read()
        elif field in records.numbers:
            found = [{field: each} for each in records.numbers[field]]
        else:
            found = [{field: each} for each in read_arrays(records.with_headers_checked(field))]
        yield from map(execution.faults.get, range(len(found)), found)


def read_or_raise(
    view: View,
    rows: Array | Sequence[int],
    field: str | None = None,
    *,
    seed: int = 0,
    epoch: int = 0,
) -> Iterator[Record]:
    """As `read_records`, up to the first fault."""
    for record in read_records(view, rows, field, seed=seed, epoch=epoch):
        if isinstance(record, DataError):
            raise record
        yield record


def provenance(view: View, request: Request) -> list[object] | None:
    """The provenance of each view that these records come through, or None if one has none."""
    found: list[object] = []
    for each, own_request in requests_down(view, request):
        if (own := each.provenance(own_request)) is None:
            return None
        found.append(own)
        for asked in each.input_requests(Records(own_request, each.schema)):
            found += [asked.owners.tolist(), provenance(asked.view, asked.request)]
    return None if None in found else found


def requests_down(
    view: View, request: Request, last: View | None = None
) -> list[tuple[View, Request]]:
    """Each view of the chain, down to `last` or the source, with what is asked of it."""
    steps = [(view, request)]
    while view.parent and view is not last:
        view, request = view.parent, view.parent_request(request)
        steps.append((view, request))
    return steps


def _prepare_input(asked: InputRequest, execution: Execution) -> Records:
    records, own = prepare(asked.view, asked.request), asked.request.execution
    records.owners = asked.owners
    execution.has_shared_reads |= own.has_shared_reads  # Partners have an execution of their own.
    execution.has_taken_bounds |= own.has_taken_bounds
    execution.has_drawn |= own.has_drawn
    return records


def _request_size(view: View, rows: Array) -> int:
    """How many records a job asks for at once, so that long ones do not fill the memory."""
    if len(rows) < 2:
        return 1
    largest = sum(
        math.prod(field.shape) * (1 if field.lengths is None else int(field.lengths[rows].max()))
        for field in view.schema.fields.values()
    )
    return max(1, min(_JOB_REQUEST_RECORDS, _JOB_REQUEST_VALUES // max(largest, 1)))
