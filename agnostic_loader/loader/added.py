"""The arrays that a batch gets for what a user's function adds to its records."""

import numpy as np

from agnostic_loader.aliases import Array, Record, Shapes
from agnostic_loader.corpus.mapped import HOW_TO_DECLARE
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.added import added_fields, first_record
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.loader.checks import refuse_reserved_names
from agnostic_loader.schema.dtypes import cast
from agnostic_loader.schema.schema import Field


class AddedFields:
    """The first record that is seen sets their shapes and types. All others must agree."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._fields: dict[str, Field] | None = None if view.applied.runs_user_code else {}

    def shapes(self, per_record: tuple[int, ...]) -> Shapes:
        """`per_record` is the shape of the batch's `index`."""
        if self._fields is None and (sample := first_record(self._view)):
            self._fields = added_fields(self._view.schema, sample)
        fields = (self._fields or {}).items()
        return {
            name: ((*per_record, *field.shape), np.dtype(field.dtype)) for name, field in fields
        }

    def values_of(self, records: Records) -> list[dict[str, Array]]:
        """For each record, if any user code runs."""
        if not records.columns:
            return []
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
        refuse_reserved_names(found, self._view.schema.fields)
        return {n: cast(np.asarray(record[n]), np.dtype(field.dtype)) for n, field in found.items()}
