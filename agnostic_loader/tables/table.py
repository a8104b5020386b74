"""The records that a manifest, a folder or a container lists, as columns."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.execution.history import Dropped
from agnostic_loader.index.findings import Findings
from agnostic_loader.schema.long_columns import (
    NumbersBuilder,
    StringsBuilder,
    rows_where,
    take,
)

BLOCK_ROWS = 2**12
REFUSAL = "!refusal"
"""The column that says why a row must fail. It is null for good rows."""
FALLBACK_ID = "!id"
"""A column with the id of a record that states none."""
EFFECTS, SOURCE_DURATION = "!effects", "!source_duration"
"""Columns for audio with `index/effects.py`. Its offset, rate and samples refer to the file."""
NEW_LENGTH, NEW_RATE = "!new_length", "!new_rate"
"""The columns with the audio's length and rate after its effects."""
DESCRIBING_ROLES = ("id", "text", "speaker", "label", "split")
"""The roles that describe a record, and do not locate its values."""
Kind = Literal["text", "number", "json"]
"""Booleans, lists and objects are held as JSON."""


class Member(NamedTuple):
    """A whole audio or .npy file, which may lie inside another file."""

    format: str
    """"audio", "npy", "lilcom", or "snappy audio", with a virtual offset (`formats/snappy.py`)."""
    path: str
    offset: int = 0
    size: int = -1


@dataclasses.dataclass
class Table:
    columns: dict[str, pa.Array]
    """Strings, as they were written, or for `members` a struct of path, offset and size."""
    lines: Array
    """Each row's line number in its file, from 1, or 0 if it has none."""
    faults: list[str] = dataclasses.field(default_factory=list)
    """Messages about lines that could not be parsed, if the user chose to drop them."""
    findings: Findings = dataclasses.field(default_factory=Findings)
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    """The column of each role that the layout knows. The user's choices come first."""
    guessed_roles: Collection[str] | None = None
    """The roles that may be found by their usual spellings; by default all."""
    positions: list[str] = dataclasses.field(default_factory=list)
    """The columns of a delimited file in their order, for a user who names them by position."""
    members: dict[str, str] = dataclasses.field(default_factory=dict)
    """The `Member.format` of each column of members."""
    kinds: dict[str, Kind] = dataclasses.field(default_factory=dict)
    """Each column's type, if the file states one. The others are inferred from their values."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        """The names of the columns, without the hidden ones such as `REFUSAL`."""
        return [name for name in self.columns if not name.startswith("!")]

    def put(self, role: str, values: Sequence[str | None] | pa.Array, origin: str) -> None:
        """Adds the column of a role. `origin` tells the user where it comes from."""
        self.columns[role] = strings(values)
        self.roles[role], self.findings.roles[role] = role, origin

    def put_members(self, name: str, members: Sequence[Member | None]) -> None:
        self.members[name] = format = next((each.format for each in members if each), "audio")
        _, paths, offsets, sizes = zip(
            *(each or Member(format, "") for each in members), strict=True
        )
        self.columns[name] = member_column(strings(paths), offsets, sizes)

    def refuse(self, causes: Sequence[str | None] | pa.Array) -> None:
        """Marks each row that has a cause to fail when it is indexed. An earlier cause is kept."""
        earlier = self.columns.get(REFUSAL)
        new = strings(causes)
        self.columns[REFUSAL] = new if earlier is None else earlier.fill_null(new)

    def keep(self, mask: Array) -> None:
        rows = rows_where(np.asarray, mask)
        self.columns = {name: take(values, rows) for name, values in self.columns.items()}
        self.lines = take(self.lines, rows)

    def leave_out(self, mask: Array, reason: str, named_by: str) -> None:
        """Removes rows, and counts them. The column `named_by` gives examples."""
        if len(rows := rows_where(np.asarray, mask)):
            examples = tuple(map(repr, self.columns[named_by].take(rows[:5]).to_pylist()))
            self.findings.left_out.append(Dropped(reason, len(rows), len(self), examples))
            self.keep(~np.asarray(mask))


def entries_of(column: str) -> str:
    """The name of the hidden column with `column`'s entries for `index/locate_keyed.py`."""
    return f"!entries_{column}"


def strings(values: Any) -> pa.Array:
    return values if isinstance(values, pa.Array) else pa.array(values, pa.large_string())


def enclosed(before: str, values: pa.Array, after: str) -> pa.Array:
    """Each string with `before` and `after` around it."""
    first, last, nothing = (pa.scalar(text, values.type) for text in (before, after, ""))
    return pc.binary_join_element_wise(first, values, last, nothing)


def member_column(paths: pa.Array, offsets: Any, sizes: Any) -> pa.StructArray:
    numbers = (pa.array(values, pa.int64()) for values in (offsets, sizes))
    return pa.StructArray.from_arrays([paths, *numbers], ["path", "offset", "size"])


class TableBuilder:
    """Gathers rows a block at a time."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self._columns: dict[str, StringsBuilder] = collections.defaultdict(StringsBuilder)
        self._lines, self._count = NumbersBuilder(), 0

    def add(
        self, columns: Mapping[str, Sequence[str | None] | pa.Array], lines: Sequence[int]
    ) -> None:
        for name, values in columns.items():
            self._columns[name].pad(self._count)
            self._columns[name].add(strings(values))
        self._lines.add(np.array(lines, np.int64))
        self._count += len(lines)

    def finish(self) -> Table:
        """The table. A column that a block lacked is null in that block's rows."""
        for column in self._columns.values():
            column.pad(self._count)
        columns = {name: column.finish() for name, column in self._columns.items()}
        return Table(columns, self._lines.finish(), self.faults)
