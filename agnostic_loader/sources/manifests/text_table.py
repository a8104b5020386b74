"""A manifest's rows as columns of strings, gathered a block at a time."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from agnostic_loader.aliases import Array

BLOCK_ROWS = 2**12
REFUSAL = "!refusal"
"""A column that says, where it is not null, why the row cannot be honoured."""


@dataclasses.dataclass
class TextTable:
    columns: dict[str, pa.Array]
    lines: Array
    faults: list[str]
    """Lines that are no record, where the user chose to drop them."""


class TableBuilder:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self._blocks: list[tuple[dict[str, pa.Array], Array]] = []

    def add(self, columns: Mapping[str, Sequence[str | None] | pa.Array], lines: list[int]) -> None:
        arrays = {name: pa.array(values, pa.large_string()) for name, values in columns.items()}
        self._blocks.append((arrays, np.array(lines, np.int64)))

    def finish(self) -> TextTable:
        """A column that a block lacks is null there."""
        columns = {}
        for name in dict.fromkeys(name for block, _ in self._blocks for name in block):
            parts = [
                block.pop(name) if name in block else pa.nulls(len(lines), pa.large_string())
                for block, lines in self._blocks
            ]
            columns[name] = pa.concat_arrays(parts)
        lines = np.concatenate([np.empty(0, np.int64), *(lines for _, lines in self._blocks)])
        return TextTable(columns, lines, self.faults)
