"""The storage of arrays whose manifest states their shapes and places, as Lhotse's do."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable
from agnostic_loader.index.headers import unscanned
from agnostic_loader.index.listing import Listing
from agnostic_loader.index.stored_field import FieldLayout, StoredField
from agnostic_loader.schema.long_columns import blockwise, rows_where, take
from agnostic_loader.storage.files import File, signature
from agnostic_loader.storage.urls import is_url

_NUMBERS = ("offset", "rows", "start", "length")


def entry(key: str, shape: list[int], start: int, length: int, rate: float, offset: int = 0) -> str:
    """Packs what `locate_keyed` needs of one record into a string, for a table's column."""
    return f"{offset} {shape[0]} {start} {length} {rate!r} {','.join(map(str, shape[1:]))} {key}"


def stated_rates(entries: pa.Array) -> Array:
    return np.asarray(blockwise(lambda block: _parsed(block)[len(_NUMBERS)], entries))


def locate_keyed(
    listing: Listing, paths: pa.DictionaryArray, entries: pa.Array, rate: float | None = None
) -> StoredField:
    """Builds the field, and reads one record to catch a wrong root. Reads check the others."""
    *numbers, rates, shapes, keys = blockwise(_parsed, entries)
    where = dict(zip(_NUMBERS, numbers, strict=True), rate=rate or rates, key=keys)
    layout = FieldLayout("lhotse", {}, _usual_shape(listing, shapes), hint=listing.hint.dump())
    is_timed = blockwise(lambda own, failed: (own > 0) & ~failed, rates, listing.failed)
    if not rate and is_timed.any():
        listing.fail_where(~is_timed, lambda _: "its array has no frame shift, as others have.")
        where["rate"] = blockwise(lambda own: np.where(own > 0, own, 1), rates)
    paths, are_missing = unscanned(listing, paths)
    is_local = pc.invert(pc.match_substring(paths.dictionary, "://"))
    listing.inputs.watch_sample(paths.dictionary.filter(is_local))
    if listing.on_error == "drop":
        _drop_missing(listing, paths, numbers[0])
    stored = StoredField(layout, paths, **where)
    for row in rows_where(np.logical_not, listing.failed):
        (place,) = stored.places(np.array([row]))
        listing.inputs.watch(place.path)
        try:
            layout.dtype = stored.format.probe(place).dtype
            break
        except DataError as error:
            listing.fail(row, error, is_general=are_missing)
    return StoredField(layout, paths, **where)


def _parsed(entries: pa.Array) -> tuple[Array | pa.Array, ...]:
    parts = pc.split_pattern(entries.fill_null(entry("", [0], 0, 0, 0)), " ", max_splits=6)
    *numbers, rates, shapes, keys = (pc.list_element(parts, n) for n in range(7))
    counts = (each.cast(pa.int64()).to_numpy() for each in numbers)
    return *counts, rates.cast(pa.float64()).to_numpy(), shapes, keys


def _usual_shape(listing: Listing, shapes: pa.Array) -> tuple[int, ...]:
    """The most common row shape. Records of another shape fail."""

    def parsed(text: str) -> tuple[int, ...]:
        return tuple(map(int, filter(None, text.split(","))))

    counts = pc.value_counts(take(shapes, rows_where(np.logical_not, listing.failed))).to_pylist()
    usual = max(counts, key=lambda each: each["counts"])["values"] if counts else ""
    listing.fail_where(
        pc.not_equal(shapes, usual),
        lambda row: (
            f"its array has rows of shape {parsed(shapes[row].as_py())}, but most records have "
            f"{parsed(usual)}."
        ),
    )
    return parsed(usual)


def _drop_missing(listing: Listing, paths: pa.DictionaryArray, ends: Array) -> None:
    """Drops the records whose local file is missing or too short, without reading any."""

    def sizes_of(files: pa.Array) -> Array:
        sizes = [np.inf if is_url(path) else signature(path)[0] for path in files.to_pylist()]
        return np.array(sizes, float)

    sizes, codes = blockwise(sizes_of, paths.dictionary), paths.indices.to_numpy()
    file_of = functools.lru_cache(1)(File)
    for row in rows_where(lambda code, end: sizes[code] < np.maximum(end, 1), codes, ends).tolist():
        if listing.failed[row]:
            continue
        listing.inputs.watch(path := paths[row].as_py())
        try:
            size = file_of(path).size
            raise DataError(f"{printable(path)} is cut short: it ends at byte {size:,}.")
        except DataError as error:
            listing.fail(row, error)
