"""Fields that a user's function adds without declaring them. Only a record can show them."""

import numpy as np

from agnostic_loader.basics.aliases import Array, Record, Shapes
from agnostic_loader.corpus.mapped import HOW_TO_DECLARE
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.pipeline import prepare
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.request import Execution
from agnostic_loader.execution.view import View
from agnostic_loader.loader.checks import refuse_reserved_names
from agnostic_loader.schema.dtypes import batch_dtype, cast
from agnostic_loader.schema.schema import Field, Schema
from agnostic_loader.schema.strings import JsonValues

_MOST_RECORDS_TRIED = 100


def first_record(view: View) -> Record:
    """The columns of the first readable record. It is empty if no user code could add anything."""
    if not view.applied.runs_user_code:
        return {}
    for row in range(min(len(view.schema), _MOST_RECORDS_TRIED)):
        execution = Execution(view.schema, np.array([row]), skip=True)
        (columns,) = prepare(view, execution.request()).columns
        if not execution.faults:
            return columns
    return {}


def added_fields(schema: Schema, record: Record) -> dict[str, Field]:
    """The numbers and numeric arrays of `record` that `schema` does not know of."""
    found = {}
    for name, value in record.items():
        column = schema.columns.get(name)
        is_column = isinstance(column, np.ndarray) and type(value) in (int, float, bool)
        is_column |= isinstance(column, JsonValues) and type(value) in (list, dict, bool)
        if name in schema.fields or type(value) is str or is_column:
            continue
        if (values := np.asarray(value)).dtype.kind in "fiubc":
            found[name] = Field(values.shape, batch_dtype(values.dtype))
    return found


class AddedFields:
    """A batch's arrays for added fields. The first record that is seen sets shapes and types."""

    def __init__(self, view: View, masks: bool) -> None:
        self._view, self._masks = view, masks
        self._fields: dict[str, Field] | None = None if view.applied.runs_user_code else {}

    def shapes(self, per_record: tuple[int, ...]) -> Shapes:
        """The arrays' shapes, in a batch whose `index` has the shape `per_record`."""
        if self._fields is None and (sample := first_record(self._view)):
            self._fields = added_fields(self._view.schema, sample)
        fields = (self._fields or {}).items()
        return {
            name: ((*per_record, *field.shape), np.dtype(field.dtype)) for name, field in fields
        }

    def values_of(self, records: Records) -> list[dict[str, Array]]:
        """Each record's added values."""
        if not (records.columns and self._view.applied.runs_user_code):
            return [{}] * len(records.request)
        return [each or {} for each in records.request.for_each(self._checked, records.columns)]

    def _checked(self, record: Record) -> dict[str, Array]:
        found = added_fields(self._view.schema, record)
        if self._fields is None:
            self._fields = found
        own, others = ({n: str(f) for n, f in each.items()} for each in (found, self._fields))
        if own != others:
            raise UsageError(
                f"a function added {own} to this record, but {others} to another. What a plain "
                f"function adds must have one shape and type. {HOW_TO_DECLARE}"
            )
        refuse_reserved_names(found, self._view.schema.fields, self._masks)
        return {n: cast(np.asarray(record[n]), np.dtype(field.dtype)) for n, field in found.items()}
