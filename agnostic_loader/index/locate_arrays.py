"""The storage of a field of stored arrays: Kaldi objects, .npy, HTK or raw files."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError
from agnostic_loader.formats.base import Place
from agnostic_loader.formats.kaldi.specifiers import select_range
from agnostic_loader.index.headers import Headers, scan_headers, unscanned, usual_kind
from agnostic_loader.index.listing import Listing
from agnostic_loader.index.stored_field import FieldLayout, StoredField
from agnostic_loader.schema.long_columns import blockwise, rows_where, writable, zeros
from agnostic_loader.schema.schema import DEFAULT_FRAME_RATE
from agnostic_loader.storage.urls import is_url


def locate_arrays(
    listing: Listing,
    layout: FieldLayout,
    paths: pa.DictionaryArray,
    *,
    offset: Any = 0,
    size: Any = -1,
    frames: Array | None = None,
    selections: pa.Array | None = None,
    rate: Any = None,
) -> StoredField:
    """Finds each array's rows, from `frames` where all are stated, and else from its header.

    Args:
        frames: stated row counts, NaN where there is none. Every read checks them.
        selections: each record's Kaldi range, such as `[0:9]`, or an empty string.
        rate: rows a second; by default the file's own, or 100. 0 is not aligned in time.
    """
    layout = dataclasses.replace(layout, hint=listing.hint.dump())
    ranged = np.empty(0, int)
    if selections is not None:
        ranged = rows_where(lambda block: pc.not_equal(block, ""), selections)
    # To drop bad records, we must look at all of them.
    may_trust = listing.on_error == "raise" and not len(ranged)
    if may_trust and frames is not None and frames.min(initial=0) >= 0 and frames.any():
        paths, are_missing = unscanned(listing, paths)
        longest = frames.max()  # np.argmax would copy a read-only array.
        row = int(rows_where(lambda block: block == longest, frames)[0])
        place = Place(paths[row].as_py(), int(np.broadcast_to(offset, len(paths))[row]))
        listing.inputs.watch(place.path)
        if place.offset and not is_url(place.path):  # Reads check that archives stay unchanged.
            listing.inputs.watch_sample(paths.dictionary)
        try:
            header = layout.open().probe(place)
        except DataError as error:
            listing.fail(row, error, is_general=are_missing)
        layout.row_shape, layout.dtype = header.row_shape, header.dtype
        rate = header.rate or DEFAULT_FRAME_RATE if rate is None else rate
        # The others are expected to be encoded as the longest is. Each read checks that too.
        rows, encoding = blockwise(lambda block: block.astype(np.int64), frames), header.encoding
        return StoredField(
            layout, paths, offset=offset, size=size, rows=rows, rate=rate, encoding=encoding
        )

    headers = scan_headers(listing, layout.open(), paths, offset)
    paths = headers.paths
    start, length = zeros(len(paths), np.int64), writable(headers.rows)
    first_column = writable(np.broadcast_to(-1, len(paths)))
    for row in ranged[~listing.failed[ranged]].tolist():
        assert selections is not None
        try:
            start[row], length[row], first_column[row] = _select(headers, row, selections[row])
        except DataError as error:
            listing.fail(row, error)
    if frames is not None:
        listing.fail_where(
            blockwise(lambda given, true: (given >= 0) & (given != true), frames, length),
            lambda row: (
                f"{paths[row].as_py()!r} has {length[row]:,} frames, but {frames[row]:,.0f} are "
                "stated. Correct or remove the stated count."
            ),
        )
    layout.row_shape, layout.dtype = usual_kind(listing, headers, paths)
    if rate is None:
        rate = blockwise(lambda own: np.where(own > 0, own, DEFAULT_FRAME_RATE), headers.rate)
    numbers = {"rows": headers.rows, "start": start, "length": length, "part": first_column}
    return StoredField(
        layout, paths, offset=offset, size=size, rate=rate, encoding=headers.encoding, **numbers
    )


def _select(headers: Headers, row: int, selection: pa.Scalar) -> tuple[int, int, int]:
    """The first row, row count and first column of a range, whose width goes into `headers`."""
    row_shape, dtype = headers.kinds[headers.kind[row]]
    rows, *columns = select_range(selection.as_py()[1:-1], (int(headers.rows[row]), *row_shape))
    if not columns or len(columns[0]) == row_shape[0]:
        return rows.start, len(rows), -1
    if (kind := ((len(columns[0]),), dtype)) not in headers.kinds:
        headers.kinds.append(kind)
    headers.kind[row] = headers.kinds.index(kind)
    return rows.start, len(rows), columns[0].start
