"""The storage of a field of audio: whole files, or segments of them."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agnostic_loader.corpus.headers import scan_headers, usual_kind
from agnostic_loader.corpus.listing import Listing
from agnostic_loader.corpus.storage import Layout, Storage
from agnostic_loader.errors import require_choice, require_int
from agnostic_loader.formats.audio import LENGTH_TOLERANCE_SECONDS, Channel
from agnostic_loader.formats.base import Array
from agnostic_loader.records.rows import rescale

SEGMENT_OVERSHOOT_SECONDS = 0.5
"""As in Kaldi, a segment may end this far past its recording, and is then clipped."""


@dataclasses.dataclass
class Stated:
    """What the metadata says of each record: arrays, or one value for all. NaN is unknown."""

    start: Any = np.nan
    """Where a segment starts, in seconds."""
    end: Any = np.nan
    channel: Any = np.nan
    seconds: Any = np.nan
    """The whole file's duration, which may be rounded."""
    samples: Any = np.nan
    """The whole file's exact length."""
    rate: Any = np.nan


def locate_audio(
    listing: Listing,
    paths: pa.DictionaryArray,
    stated: Stated,
    channel: Channel,
    *,
    offset: Any = 0,
    size: Any = -1,
) -> Storage:
    if isinstance(channel, str):
        require_choice("channel", channel, ("mean", "all"))
    else:
        channel = require_int("channel", channel, 0)
    count = len(paths)
    stated = Stated(*(np.broadcast_to(value, count) for value in vars(stated).values()))
    layout = Layout("audio", {"channel": channel}, hint=listing.hint)
    part = np.nan_to_num(stated.channel, nan=-1).astype(np.int64)
    claimed = np.where(np.isnan(stated.samples), stated.seconds * stated.rate, stated.samples)

    # To drop bad records, we must look at all of them.
    if listing.on_error == "raise" and channel != "all" and (claimed * stated.rate > 0).all():
        layout.unverified = True
        rate, rows = stated.rate.astype(np.int64), rescale(claimed, 1)
        upper, lower = _bounds_of_stated_lengths(paths, stated, rows)
        listing.notes.append(
            "audio lengths are the metadata's, and are checked as records are read; "
            f"of several channels, {_spell(channel)} is used unless the metadata names one"
        )
    else:
        headers = scan_headers(listing, layout.open(), paths, offset, size)
        layout.row_shape, _ = usual_kind(listing, headers, paths)
        rate, rows = headers.rate.astype(np.int64), headers.rows
        upper, lower = rows, np.maximum(0, rows - headers.shortfall)
        _check_against_headers(listing, paths, stated, rows, rate, headers.channels)
        if several := np.count_nonzero((headers.channels > 1) & (part < 0) & ~listing.failed):
            listing.notes.append(
                f"{several:,} record(s) have several channels; {_spell(channel)} is used "
                "(channel= chooses)"
            )

    start, stop = _segment_bounds(listing, stated, rate, rows, upper)
    length = np.maximum(0, stop - start)
    numbers = {"rows": rows, "start": start, "length": length, "part": part, "rate": rate}
    least = np.clip(lower - start, 0, length)
    return Storage(layout, paths, offset=offset, size=size, least=least, **numbers)


def add_audio(listing: Listing, storage: Storage) -> None:
    listing.storages["audio"] = storage
    listing.columns["sample_rate"] = storage.numbers["rate"]


def _spell(channel: Channel) -> str:
    return {"mean": "their mean", "all": "each"}.get(str(channel), f"channel {channel}")


def _bounds_of_stated_lengths(
    paths: pa.DictionaryArray, stated: Stated, rows: Array
) -> tuple[Array, Array]:
    rounded = np.isnan(stated.samples)
    seconds = stated.seconds[rounded]
    # Durations were rounded, or cut, to the finest decimal place that any of them uses.
    places = next((n for n in (1, 2, 3) if np.allclose(seconds, seconds.round(n), 0, 1e-9)), 4)
    upper = rows + rounded * np.ceil(stated.rate / 10**places).astype(np.int64)
    is_mp3 = np.asarray(pc.ends_with(paths.dictionary, ".mp3", ignore_case=True))
    estimated = rounded | is_mp3[paths.indices.to_numpy()]
    return upper, np.maximum(0, rows - estimated * rescale(stated.rate, LENGTH_TOLERANCE_SECONDS))


def _check_against_headers(
    listing: Listing, paths: pa.Array, stated: Stated, rows: Array, rate: Array, channels: Array
) -> None:
    listing.fail_where(
        (stated.rate > 0) & (stated.rate != rate),
        lambda row: f"{paths[row].as_py()!r} is at {rate[row]} Hz, not {stated.rate[row]:g} Hz.",
    )
    listing.fail_where(
        stated.channel >= channels,
        lambda row: (
            f"{paths[row].as_py()!r} has {channels[row]} channel(s), numbered from 0, "
            f"so there is no channel {stated.channel[row]:g}."
        ),
    )
    actual = rows / np.maximum(rate, 1)
    claimed = np.where(
        np.isnan(stated.samples), stated.seconds, stated.samples / np.maximum(rate, 1)
    )
    listing.fail_where(
        np.abs(claimed - actual) > LENGTH_TOLERANCE_SECONDS + 1e-9,
        lambda row: (
            f"{paths[row].as_py()!r} has {actual[row]:.2f} s of audio, but {claimed[row]:.2f} s "
            "are stated. Correct the duration, or to read part of a file, give an offset too."
        ),
    )


def _segment_bounds(
    listing: Listing, stated: Stated, rate: Array, rows: Array, upper: Array
) -> tuple[Array, Array]:
    seconds = rows / np.maximum(rate, 1)
    start, end = np.nan_to_num(stated.start), stated.end
    listing.fail_where(
        (start < 0)
        | (start >= end)
        | (start >= seconds)
        | (end > seconds + SEGMENT_OVERSHOOT_SECONDS),
        lambda row: (
            f"the segment from {start[row]:g} s to "
            f"{'the end' if np.isnan(end[row]) else f'{end[row]:g} s'} is empty, or does not lie "
            f"within its recording of {seconds[row]:.3f} s."
        ),
    )
    first = rescale(np.clip(start, 0, seconds), rate)
    last = rescale(np.clip(np.nan_to_num(end), 0, seconds + 1), rate)
    return first, np.where(np.isnan(end), upper, np.minimum(last, upper))
