"""Files of `key value` lines: scp files, `text`, `utt2spk`, `segments` and their like."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.storage.text import line_blocks


class KeyedLines(NamedTuple):
    keys: pa.Array
    values: pa.Array
    """The rest of each line, which may be empty."""
    lines: Array


def read_keyed_lines(path: PathLike, encoding: str | None = None) -> KeyedLines:
    """Splits each line at its first ASCII white space. Blank lines are skipped."""
    keys, values, numbers = [], [], [np.empty(0, np.int64)]
    lines_read = 0
    for block in line_blocks(path, encoding):
        lines = pc.ascii_trim_whitespace(pa.array(block, pa.large_string()))
        filled = pc.not_equal(lines, "")
        numbers.append(np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + lines_read + 1)
        lines_read += len(block)
        # The added space gives a lone key a second, empty part.
        space, nothing = pa.scalar(" ", pa.large_string()), pa.scalar("", pa.large_string())
        padded = pc.binary_join_element_wise(lines.filter(filled), nothing, space)
        parts = pc.ascii_split_whitespace(padded, max_splits=1)
        keys.append(pc.list_element(parts, 0))
        values.append(pc.ascii_rtrim_whitespace(pc.list_element(parts, 1)))
    return KeyedLines(_joined(keys), _joined(values), np.concatenate(numbers))


def _joined(blocks: list[pa.Array]) -> pa.Array:
    return pa.chunked_array(blocks, pa.large_string()).combine_chunks()
