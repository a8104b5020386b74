"""Which fields a loader's batches hold."""

from collections.abc import Mapping

import numpy as np

from agnostic_loader.aliases import Record
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.view import Reading, View
from agnostic_loader.schema.dtypes import batch_dtype
from agnostic_loader.schema.rows import Rows
from agnostic_loader.schema.schema import Field

BOOKKEEPING = {"index": np.dtype("int32"), "valid": np.dtype("bool"), "weight": np.dtype("float32")}
_RECORDS_TRIED_FOR_SHAPES = 100


class Contents:
    """The fields of a loader's batches: the corpus's, and those that a user's function adds."""

    def __init__(self, view: View, pad: Mapping[str, float], *, skip: bool) -> None:
        self.view, self.pad, self.skip = view, pad, skip
        self._added: dict[str, Field] | None = None if view.history.runs_user_code else {}

    def added_fields(self, sample: Record | None = None) -> dict[str, Field]:
        """Only a record shows them: `sample`, or if none has been seen yet, the first one."""
        if self._added is None:
            if not (sample := sample or self.first_record()):
                return {}
            self._added = self.undeclared(sample)
        return self._added

    def undeclared(self, record: Record) -> dict[str, Field]:
        schema, found = self.view.schema, {}
        for name, value in record.items():
            is_column = isinstance(schema.columns.get(name), np.ndarray)
            if (
                name in schema.fields
                or type(value) is str
                or (is_column and type(value) in (int, float))
            ):
                continue
            values = value.read() if isinstance(value, Rows) else np.asarray(value)
            if values.dtype.kind in "fiubc":
                found[name] = Field(values.shape, batch_dtype(values.dtype))
        return found

    def first_record(self) -> Record:
        for row in range(min(len(self.view.schema), _RECORDS_TRIED_FOR_SHAPES)):
            try:
                return self.view.read(row, Reading.of())
            except Exception as error:
                if not isinstance(error, DataError):
                    raise self.view.blame(row, error)  # noqa: B904  `blame` sets the cause.
        return {}


def refuse_reserved_names(names: Mapping[str, Field], fields: Mapping[str, Field]) -> None:
    varying = [name for name, field in fields.items() if field.lengths is not None]
    derived = {f"{n}_{suffix}" for n in varying for suffix in ("lengths", "segments", "positions")}
    if taken := [name for name in names if name in BOOKKEEPING or name in derived]:
        raise UsageError(f"The batch has its own {taken[0]!r}. Give that field another name.")
