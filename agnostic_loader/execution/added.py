"""Fields that a user's function adds without declaring them. Only a record can show them."""

import numpy as np

from agnostic_loader.aliases import Record
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.schema.dtypes import batch_dtype
from agnostic_loader.schema.schema import Field, Schema

_MOST_RECORDS_TRIED = 100


def first_record(view: View) -> Record:
    """The columns of the first readable record. It is empty if no user code could add anything."""
    if not view.applied.runs_user_code:
        return {}
    for row in range(min(len(view.schema), _MOST_RECORDS_TRIED)):
        execution = Execution(view.schema, np.array([row]), with_columns=True, skip=True)
        (columns,) = prepare(view, execution.request()).columns
        if not execution.faults:
            return columns
    return {}


def added_fields(schema: Schema, record: Record) -> dict[str, Field]:
    """The numbers and numeric arrays of `record` that `schema` does not know of."""
    found = {}
    for name, value in record.items():
        is_column = isinstance(schema.columns.get(name), np.ndarray) and type(value) in (int, float)
        if name in schema.fields or type(value) is str or is_column:
            continue
        if (values := np.asarray(value)).dtype.kind in "fiubc":
            found[name] = Field(values.shape, batch_dtype(values.dtype))
    return found
