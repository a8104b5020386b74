"""The custom fields of Lhotse's cuts and supervisions, as columns and as arrays."""

import collections
from collections.abc import Sequence
from typing import Any

from agnostic_loader.errors import DataError
from agnostic_loader.schema.schema import PLACE
from agnostic_loader.sources.layouts.toolkits import lhotse_arrays
from agnostic_loader.sources.layouts.toolkits.lhotse_records import (
    SUPERVISION_SLACK_SECONDS,
    Object,
    Refusal,
    Row,
)
from agnostic_loader.tables.options import Columns
from agnostic_loader.tables.roles import SPELLINGS, normalised
from agnostic_loader.tables.table import Table

# A column of such a name would play a role, or be taken for one that this library makes.
_RESERVED = frozenset((*SPELLINGS, *PLACE, "language", "gender", "source", "parts", "tokens"))
_RESERVED -= {"split"}  # It keeps test data out of training.
_LHOTSE_S_OWN = "dataloading_info"
_NOT_READ = ({"sources", "sampling_rate"}, {"storage_type", "storage_path"})
"""The keys of a Recording and of an Image."""


class CustomFields:
    """One manifest's custom fields. Arrays would change the batches, so they must be asked for."""

    def __init__(self, chosen: Columns) -> None:
        self._asked = {normalised(str(n)) for field, n in chosen.items() if field not in SPELLINGS}
        self._columns: dict[tuple[bool, str], str] = {}
        self._types = collections.defaultdict[str, set[type]](set)
        self._unread: dict[str, str] = {}
        self._disputed: dict[str, None] = {}
        self.arrays: dict[str, str] = {}
        """The custom key of each array that is read, by its column."""

    @property
    def columns(self) -> set[str]:
        return set(self._columns.values())

    def of(self, record: Object, supervisions: Sequence[Object]) -> Row:
        row: Row = {}
        for key, value in (record.get("custom") or {}).items():
            row |= self._cells(self._column(False, key), key, value, record, record)
        customs = [each.get("custom") or {} for each in supervisions]
        for key in dict.fromkeys(key for custom in customs for key in custom):
            column, value = self._column(True, key), customs[0].get(key)
            if all(custom.get(key) == value for custom in customs[1:]):
                row |= self._cells(column, key, value, supervisions[0], record)
            else:
                self._disputed[key] = None
        return row

    def describe(self, table: Table) -> None:
        """Gives the table's columns their types, and tells what is not read."""
        for column, types in self._types.items():
            if types == {str}:
                table.kinds[column] = "text"
            elif all(issubclass(each, str) and each is not str for each in types):
                table.kinds[column] = "number"  # The decoder marks JSON's numbers with a subclass.
        findings = table.findings
        findings.unread += self._unread.values()
        findings.notes += [
            f"the custom field {key!r} is the column {column!r}"
            for (_, key), column in self._columns.items()
            if column != normalised(key) and column in self._types
        ]
        if self._disputed:
            findings.notes.append(
                f"the custom field(s) {list(self._disputed)} are missing for cuts whose "
                "supervisions differ in them"
            )

    def _column(self, of_supervision: bool, key: str) -> str:
        if (column := self._columns.get((of_supervision, key))) is None:
            column = normalised(key)
            if of_supervision and (False, key) in self._columns:
                column = normalised(f"supervision_{column}")
            while column in _RESERVED or column in self.columns or column[:1] in ("", "!"):
                column = normalised(f"custom_{column}")
            self._columns[of_supervision, key] = column
        return column

    def _cells(self, column: str, key: str, value: Any, holder: Object, record: Object) -> Row:
        if value is None or key == _LHOTSE_S_OWN:
            return {}
        if isinstance(value, dict) and lhotse_arrays.is_array(value):
            if column in self._asked:
                self.arrays[column] = key
                if holder is not record and "array" in value:
                    _require_same_times(holder, record, column)
                return lhotse_arrays.array(column, value, holder, record)
            how = f"columns={{{column!r}: {column!r}}} reads it"
            self._unread[column] = f"the custom array {key!r}; {how}"
        elif isinstance(value, dict) and any(value.keys() >= keys for keys in _NOT_READ):
            if column in self._asked:
                raise DataError(f"The custom field {key!r} is a recording or an image: not read.")
            self._unread[column] = f"the custom recording or image {key!r}"
        else:
            self._types[column].add(type(value))
            return {column: value}
        return {}


def _require_same_times(supervision: Object, cut: Object, column: str) -> None:
    gaps = float(supervision["start"]), float(supervision["duration"]) - float(cut["duration"])
    if max(map(abs, gaps)) > SUPERVISION_SLACK_SECONDS:
        raise Refusal(
            f"its {column!r} belongs to a supervision that covers only a part of it. Use Lhotse's "
            "trim_to_supervisions()."
        )
