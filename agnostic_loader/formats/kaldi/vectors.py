"""Going through a whole table of float vectors, such as VAD decisions, many at a time."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.kaldi.table import KaldiTable
from agnostic_loader.schema.groups import group_rows
from agnostic_loader.schema.ragged import gather
from agnostic_loader.schema.strings import Strings, positions_in, repeats
from agnostic_loader.storage.files import File

_HEADER = np.dtype([("mark", "S6"), ("size", "<i4")])
_VALUES_A_BLOCK = 2**18


def float_vectors(table: KaldiTable, keys: Strings, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """Blocks of positions in `keys`, with their vectors end to end.

    It leaves out each entry that is not a binary float vector of its size in `sizes`. `table[key]`
    reads such an entry, or names its fault.
    """
    entries = table.entries
    # The appended False is for keys that the table lacks, whose position is -1.
    is_plain = np.append(pc.equal(entries.ranges, ""), False).astype(bool)
    is_plain[repeats(entries.keys)[1]] = False
    rows = positions_in(keys.arrow(), entries.keys)
    wanted = np.flatnonzero(is_plain[rows] & (sizes > 0) & (table.kind == "vector"))
    codes = table.paths.indices.to_numpy()[rows[wanted]]
    for code, own in zip(*group_rows(codes), strict=False):
        try:
            file, positions = File(table.paths.dictionary[code].as_py()), wanted[own]
        except DataError:
            continue
        if file.ranged:  # It is remote and too large to map.
            continue
        ends = entries.offsets[rows[positions]] + _HEADER.itemsize + 4 * sizes[positions]
        for block in blocks(positions[ends <= file.size], sizes):
            stored, offsets = file.view(0, file.size), entries.offsets[rows[block]]
            headers = gather(stored, offsets, _HEADER.itemsize).view(_HEADER)[:, 0]
            fits = (headers["mark"] == b"\0BFV \4") & (headers["size"] == sizes[block])
            starts, memory = offsets[fits] + _HEADER.itemsize, stored.data
            bounds = zip(starts.tolist(), (starts + 4 * sizes[block[fits]]).tolist(), strict=True)
            if parts := [memory[start:stop] for start, stop in bounds]:
                yield block[fits], np.frombuffer(b"".join(parts), "<f4")


def blocks(positions: Array, sizes: Array) -> Iterator[Array]:
    """Runs of `positions`, whose `sizes` together fit the CPU's cache."""
    numbers = sizes[positions].cumsum() // _VALUES_A_BLOCK
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return (positions[start:stop] for start, stop in itertools.pairwise([*starts, len(positions)]))
