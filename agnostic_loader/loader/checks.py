"""What can be known to be wrong when a loader is built."""

from collections.abc import Mapping

import numpy as np

from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import View
from agnostic_loader.loader.contents import refuse_reserved_names
from agnostic_loader.planning.plan import Policy

MAX_RECORDS = 2**31 - 1
"""A batch's `index` is int32."""


def check_corpus(view: View, batching: Policy, *, skip: bool) -> None:
    schema = view.schema
    if not len(schema):
        causes = "".join(f" Dropped: {entry}." for entry in view.history.dropped if entry.count)
        raise DataError(f"The corpus has no records.{causes}")
    if len(schema) > MAX_RECORDS:
        raise UsageError(f"The corpus has {len(schema):,} records; the limit is {MAX_RECORDS:,}.")
    refuse_reserved_names(schema.fields, schema.fields)
    if batching.streams:
        return
    for name in schema.timed:
        schema.single_rate(name)
    if schema.timed and not skip:
        name = schema.primary
        schema.refuse(
            schema.fields[name].upper == 0,
            lambda _: f"its {name!r} would have no rows, as when audio is shorter than one window",
            "Leave such records out with corpus.filter(min_frames=1), or pass on_error='skip'.",
        )


def check_pad(view: View, batching: Policy, pad: Mapping[str, float]) -> dict[str, float]:
    fields = view.schema.fields
    dtypes = {name: np.dtype(field.dtype) for name, field in fields.items()}
    dtypes |= dict.fromkeys(batching.streams, np.dtype("int32"))
    for name, value in pad.items():
        if name not in dtypes and not view.history.runs_user_code:
            raise UsageError(f"pad names {name!r}, but the fields are {list(dtypes)}.")
        dtype = dtypes.get(name, np.dtype("float32"))
        with np.errstate(all="ignore"):
            number = np.asarray(value)
            fits = number.dtype.kind in "fiub" and not number.ndim
            if not fits or (dtype.kind in "iub" and number.astype(dtype) != number):
                raise UsageError(f"{name!r} is {dtype}, and cannot be padded with {value!r}.")
    return dict(pad)
