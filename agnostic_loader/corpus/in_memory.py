"""The view of records that a user's own sequence holds or produces."""

import statistics
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from agnostic_loader.basics.aliases import Record
from agnostic_loader.errors import DataError, raise_if_machine_fault, require_choice
from agnostic_loader.errors.redaction import unsigned_url
from agnostic_loader.execution.history import UNINDEXED, Dropped, Report
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import View
from agnostic_loader.index.listing import OnError
from agnostic_loader.schema import inference


class RandomAccess(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def has_own_numbers(view: View, other: View) -> bool:
    """Whether the ids of `view` are only positions, in a sequence that `other` is not made from."""
    *_, root = view.chain()
    if not (isinstance(root, InMemory) and root._is_numbered and view.schema.ids[0].isdigit()):
        return False
    others = (each for each in other.all_views() if isinstance(each, InMemory) and each.size)
    return not any(each._original is root._original for each in others)


class InMemory(View):
    summary = "take each record, whole, from a sequence in memory"

    def __init__(
        self, records: RandomAccess, rates: Mapping[str, float | None], on_error: OnError
    ) -> None:
        require_choice("on_error", on_error, ("raise", "drop"))
        self._records, self._is_numbered = records, False
        outlines: dict[int, Record] = {}
        faults: list[str] = []

        def fail(position: int, cause: object) -> None:
            name = f"record {outlines.pop(position)['id']!r}, " if position in outlines else ""
            faults.append(f"{name}item {position}: {cause}")
            if on_error == "raise":
                raise DataError(faults[-1]) from None

        for position in range(len(records)):
            try:
                record = self._fetch(position)
                self._is_numbered |= "id" not in record
                outlines[position] = inference.outline(_with_id(record, position))
            except DataError as error:
                fail(position, error)
        kinds = [inference.kinds(outline) for outline in outlines.values()]
        usual = list(outlines.values())[kinds.index(statistics.mode(kinds))] if kinds else {}
        seen: dict[str, int] = {}
        for position, outline in list(outlines.items()):
            if fault := inference.disagreement(usual, outline):
                fail(position, fault)
            elif (earlier := seen.setdefault(outline["id"], position)) != position:
                fail(position, f"item {earlier} has the same id. Give each its own.")

        self.schema = inference.infer_schema(outlines.values(), rates)
        self._positions = np.array(list(outlines), np.int64)
        dropped = Dropped(UNINDEXED, len(faults), len(records), tuple(faults))
        self.report = Report(layouts=("records in memory",)).adding(
            dropped=dropped if faults else None
        )

    @property
    def _original(self) -> object:
        """Stands for the user's sequence. A list was copied, but not its items."""
        return self._records[0] if isinstance(self._records, tuple) else self._records

    def prepare(self, records: Records) -> None:
        if records.request.execution.only_lengths:  # A lazy sequence may decode each item.
            for name in self.schema.fields:
                records.declare(name)
            return
        items = records.request.for_each(self._checked_item, records.request.rows.tolist())
        records.load(items, self.schema, inference.standard_values)

    def _checked_item(self, row: int) -> Record:
        position = self._positions.item(row)
        record = _with_id(self._fetch(position), position)
        for name, field in self.schema.fields.items():
            rows = () if field.lengths is None else (field.lengths.item(row),)
            found, indexed = getattr(record[name], "shape", ()), (*rows, *field.shape)
            if found != indexed:
                raise DataError(
                    f"{name!r} has the shape {found}, but had {indexed} when it was indexed. "
                    "The source must give the same record each time."
                )
        return record

    def _fetch(self, position: int) -> Record:
        try:
            item = self._records[position]
        except OSError as error:
            raise_if_machine_fault(error, f"Item {position}")
            raise DataError(f"the source cannot read it: {error}") from error
        return inference.standard_record(item)


def _with_id(record: Record, position: int) -> Record:
    record["id"] = unsigned_url(record.get("id", str(position)))
    return record
