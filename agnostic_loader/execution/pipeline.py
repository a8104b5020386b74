"""Running a chain of views on a request. Batches, `corpus[i]` and jobs all come through here.

1. `prepare` passes the request down the chain, where each view maps its rows to its parent's.
2. It then goes back up, and each view adds operations, with their lengths and random choices.
3. `operation.run` works out which stored rows those need, reads them, and computes the values.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array, Record
from agnostic_loader.errors import DataError
from agnostic_loader.execution.operation import announce, read_arrays
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution, Request, Wanted
from agnostic_loader.execution.view import Needs, View
from agnostic_loader.schema.ragged import Spans

_JOB_REQUEST_RECORDS = 32
_JOB_REQUEST_VALUES = 2**17


def prepare(view: View, request: Request) -> Records:
    """The records of `request`, unread except where a user's function or a length needed them."""
    request.execution.with_columns |= view.applied.runs_user_code  # It gets whole records.
    views, requests = view.chain(), [request]
    for each in views[:-1]:
        requests.append(each.parent_request(requests[-1]))
    records = Records(requests[-1], views[-1].schema)
    for each, own_request in zip(reversed(views), reversed(requests), strict=True):
        records.request = own_request
        request.execution.stopwatch.time(each.title, each.prepare, records)
        records.schema, records.transform_count = each.schema, each.applied.count
    return records


def dry_run(view: View, request: Request) -> list[Wanted]:
    """The ranges of remote files that reading all fields of `request` would need."""
    request.execution.wanted = wanted = list[Wanted]()
    for operation in prepare(view, request).arrays.values():
        announce(operation, Spans.whole(operation.lengths))
    return wanted


def read_records(
    view: View, rows: Array | Sequence[int], field: str | None = None
) -> Iterator[Record | DataError]:
    """Each record with the random draws of seed 0 and epoch 0, or the fault that it has.

    With `field`, a record holds only that field, and nothing else is read.
    """
    rows = np.asarray(rows, np.int64)
    size = _request_size(view, rows)
    for first in range(0, len(rows), size):
        execution = Execution(
            view.schema, rows[first : first + size], with_columns=field is None, skip=True
        )
        records = prepare(view, execution.request())
        if field is None:
            found = records.read()
        else:
            array = records.arrays.get(field)
            values = read_arrays(array.with_header_lengths()) if array else records.numbers[field]
            found = [{field: each} for each in values]
        yield from map(execution.faults.get, range(len(found)), found)


def read_or_raise(
    view: View, rows: Array | Sequence[int], field: str | None = None
) -> Iterator[Record]:
    """As `read_records`, up to the first fault."""
    for record in read_records(view, rows, field):
        if isinstance(record, DataError):
            raise record
        yield record


def explain(view: View, needs: Needs) -> list[str]:
    """What each view does, from the source up, where `needs` is what is wanted of the last."""
    lines = [each.explain(needs) for each in view.chain()]
    return [line for own in reversed(lines) for line in own]


def provenance(view: View, request: Request) -> list[object] | None:
    """That of each view of the chain, or None if one has none."""
    found = []
    for each in view.chain():
        if (own := each.provenance(request)) is None:
            return None
        found.append(own)
        request = each.parent_request(request)
    return found


def _request_size(view: View, rows: Array) -> int:
    """How many records a job asks for at once, so that long ones do not fill the memory."""
    if len(rows) < 2:
        return 1
    largest = sum(
        math.prod(field.shape) * (1 if field.lengths is None else int(field.lengths[rows].max()))
        for field in view.schema.fields.values()
    )
    return max(1, min(_JOB_REQUEST_RECORDS, _JOB_REQUEST_VALUES // max(largest, 1)))
