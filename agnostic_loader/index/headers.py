"""The parallel scan of headers that finds lengths where the metadata has none."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.cancellation import stop_if_cancelled
from agnostic_loader.errors import DataError, MissingFileError
from agnostic_loader.formats.audio.extent import off_main_thread
from agnostic_loader.formats.base import Format, Header, Place
from agnostic_loader.index.listing import Listing
from agnostic_loader.parallel.cores import usable_cores
from agnostic_loader.parallel.tasks import in_blocks
from agnostic_loader.schema.equal_values import sort_order
from agnostic_loader.schema.long_columns import (
    blockwise,
    each_block,
    rows_where,
    slices,
    spread,
    writable,
    zeros,
)
from agnostic_loader.storage.cache.downloads import PARALLEL_DOWNLOADS
from agnostic_loader.storage.files import MISSING
from agnostic_loader.storage.paths import has_urls
from agnostic_loader.storage.urls import absolute, is_url

# Threads hide the latency of a network file system; on a local disk the scan is Python's time.
_MOST_THREADS = 8
_PLACES_TRIED, _PATHS_TRIED = 16, 2000


@dataclasses.dataclass
class Headers:
    """The header values of each record of a listing. Records that failed have zeros."""

    paths: pa.DictionaryArray
    """The paths, as they are spelled on disk."""
    rows: Array
    rate: Array
    channels: Array
    shortfall: Array
    encoding: Array
    kind: Array
    """Each record's position in `kinds`."""
    kinds: list[tuple[tuple[int, ...], str]]
    """The distinct pairs of row shape and type."""


def scan_headers(
    listing: Listing,
    format: Format,
    paths: pa.DictionaryArray,
    offset: Any = 0,
    size: Any = -1,
    stated_rate: Any = 0,
) -> Headers:
    """Reads each record's header. `stated_rate` is for files that state no rate."""
    codes = paths.indices.to_numpy()
    offsets, sizes = np.broadcast_to(offset, len(codes)), np.broadcast_to(size, len(codes))
    listing.inputs.watch_sample(paths.dictionary)

    # Segments share their recording's header, and an archive is best read from start to end.
    order = sort_order(codes, offsets)
    order = blockwise(lambda rows: rows[~listing.failed[rows]], order)
    starts = rows_where(
        functools.partial(_starts_a_place, codes, offsets, order), range(len(order))
    )

    def places(some: range) -> list[Place]:
        rows = order[starts[some.start : some.stop]]
        names = paths.dictionary.take(codes[rows]).to_pylist()
        rates = np.broadcast_to(stated_rate, len(codes))[rows].tolist()
        listed = zip(names, offsets[rows].tolist(), sizes[rows].tolist(), rates, strict=True)
        return [Place(name, at, count, rate=rate) for name, at, count, rate in listed]

    def are_all_bad() -> bool:
        some = spread(len(starts), _PLACES_TRIED).tolist()
        tried = _probe(format, [place for n in some for place in places(range(n, n + 1))])
        return all(isinstance(each, DataError) for each in tried)

    found = zeros(6 * len(starts), np.float64).reshape(-1, 6)
    kinds: dict[tuple[tuple[int, ...], str], int] = {}
    # Small files download well in parallel, but archives would evict each other from the cache.
    are_downloads = has_urls(paths.dictionary[:100]) and len(paths.dictionary) >= len(found)
    blocks = in_blocks(
        functools.partial(_probe, format),
        len(found),
        block=8 if are_downloads and not listing.executor else 512,
        title="Reading headers",
        workers=PARALLEL_DOWNLOADS if are_downloads else min(2 * usable_cores(), _MOST_THREADS),
        executor=listing.executor,
        argument=places,
    )
    for number, header in enumerate(result for block in blocks for result in block):
        if isinstance(header, Header):
            kind = kinds.setdefault((header.row_shape, header.dtype), len(kinds))
            numbers = header.rows, header.rate, header.channels, header.shortfall, header.encoding
            found[number] = *numbers, kind
            continue
        missing = [header.path] if isinstance(header, MissingFileError) else []
        if (meant := listing.respelled(paths, missing)) is not paths:
            return scan_headers(listing, format, meant, offset, size, stated_rate)
        is_general = listing.on_error == "raise" and not number and are_all_bad()
        stop = starts[number + 1] if number + 1 < len(starts) else None
        for row in order[starts[number] : stop].tolist():
            listing.fail(row, header, is_general=is_general)
            if isinstance(header, MissingFileError):  # Even if it has appeared meanwhile.
                listing.inputs[absolute(paths[row].as_py())] = list(MISSING)
            listing.inputs.watch(paths[row].as_py())

    place_of = zeros(len(codes), np.int64)  # From 1, since 0 is for the records that had failed.
    for some in slices(len(order)):
        place_of[order[some]] = np.searchsorted(starts, np.arange(some.start, some.stop), "right")

    def by_record(place: Array) -> tuple[Array, ...]:
        values = np.zeros((6, len(place)))
        values[:, place > 0] = found[place[place > 0] - 1].T
        rows, _, *others = values.astype(np.int64)
        return rows, values[1].copy(), *others

    rows, rate, channels, shortfall, encoding, kind_codes = blockwise(by_record, place_of)
    return Headers(
        paths, rows, rate, channels, shortfall, encoding, writable(kind_codes), list(kinds)
    )


def unscanned(listing: Listing, paths: pa.DictionaryArray) -> tuple[pa.DictionaryArray, bool]:
    """Checks a sample of paths. Returns all as spelled on disk, and whether none was found."""
    some = paths.dictionary.take(spread(len(paths.dictionary), _PATHS_TRIED)).to_pylist()
    missing = [path for path in some if not is_url(path) and not os.path.exists(path)]
    meant = listing.respelled(paths, missing)
    return meant, meant is paths and len(missing) == len(some)


def _starts_a_place(codes: Array, offsets: Array, order: Array, positions: Array) -> Array:
    """Whether each record at `positions` of `order` differs in place from the one before it."""
    own, before = order[positions], order[positions - 1]
    differs = (codes[own] != codes[before]) | (offsets[own] != offsets[before])
    return np.asarray(differs | (positions == 0))


def _probe(format: Format, places: list[Place]) -> list[Header | DataError]:
    def probe(place: Place) -> Header | DataError:
        stop_if_cancelled()
        try:
            return format.probe(place)
        except DataError as error:
            return error

    # On the main thread, each member of a tar would start a thread of its own.
    return off_main_thread(lambda: list(map(probe, places)))


def usual_kind(listing: Listing, headers: Headers, paths: pa.Array) -> tuple[tuple[int, ...], str]:
    """The row shape and type of the field. Records of another shape fail."""
    counted = blockwise(lambda failed, rows: ~failed & (rows > 0), listing.failed, headers.rows)
    if not counted.any():
        return headers.kinds[0] if headers.kinds else ((), "float32")
    tally = functools.partial(np.bincount, minlength=len(headers.kinds))
    counts = sum(each_block(lambda kind, mask: tally(kind[mask]), headers.kind, counted))
    shape, _ = headers.kinds[int(np.argmax(counts))]
    fits = np.array([row_shape == shape for row_shape, _ in headers.kinds])
    listing.fail_where(
        blockwise(lambda kind, mask: mask & ~fits[kind], headers.kind, counted),
        lambda row: (
            f"{paths[row].as_py()!r} has rows of shape {headers.kinds[headers.kind[row]][0]}, "
            f"but most records have {shape}. Arrays must have time on their first axis."
        ),
    )
    dtypes = {dtype for row_shape, dtype in headers.kinds if row_shape == shape}
    return shape, dtypes.pop() if len(dtypes) == 1 else "float32"
