"""Reading one field from many sources in one call. A call for each costs as much as two records."""

from collections.abc import Sequence

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.common import Combined
from agnostic_loader.execution.operation import Operation
from agnostic_loader.execution.request import Request
from agnostic_loader.formats.base import Format
from agnostic_loader.index.stored_field import NUMBERS, FieldLayout, StoredField, StoredReader
from agnostic_loader.storage.versions import Versions


class Gathering:
    """Combines the operations of a concatenation's sources."""

    def __init__(self) -> None:
        self._formats: list[tuple[FieldLayout, Format]] = []
        """These own the open files, whichever sources a request draws from."""

    def combined(self, request: Request, parts: Sequence[Operation], places: Array) -> Operation:
        """As `Combined`, but one reader if all `parts` only read local files of one layout."""
        readers = [
            part
            for part in parts
            if isinstance(part, StoredReader)
            and part.is_plain
            and part.request.execution is request.execution  # Partners have faults of their own.
        ]
        if 1 < len(readers) == len(parts) and not request.execution.only_lengths:
            layout = readers[0].stored.layout
            if all(reader.stored.layout == layout for reader in readers):
                stored = _Gathered(readers, self._format(layout))
                return StoredReader(stored, request.at(places))
        return Combined(request, parts, places)

    def _format(self, layout: FieldLayout) -> Format:
        for known, format in self._formats:
            if known == layout:
                return format
        self._formats.append((layout, format := layout.open()))
        return format


class _Gathered(StoredField):
    """The records that some readers were asked for, end to end."""

    def __init__(self, readers: Sequence[StoredReader], format: Format) -> None:
        first, parts = readers[0].stored, [(each.stored, each.request.rows) for each in readers]
        self.layout, self.format, self.must_be_finite = first.layout, format, first.must_be_finite
        self.remote, self.extras = None, {}
        self.is_estimated = any(stored.is_estimated for stored, _ in parts)
        self.numbers = {
            n: np.concatenate([s.numbers[n][rows] for s, rows in parts]) for n in NUMBERS
        }
        self._paths = [path for stored, rows in parts for path in stored.paths_of(rows)]
        self._versions = [each for stored, rows in parts for each in stored.versions_of(rows)]

    def paths_of(self, rows: Array) -> list[str]:
        return [self._paths[row] for row in rows.tolist()]

    def versions_of(self, rows: Array) -> list[Versions]:
        return [self._versions[row] for row in rows.tolist()]
