"""The storage of a field of audio: whole files, or segments of them."""

import contextlib
import dataclasses
import os
from typing import Any

import numpy as np
import pyarrow as pa

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import DataError, printable, require_choice, require_int
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.formats.audio import kinds
from agnostic_loader.formats.audio.channels import UNNAMED, Solo
from agnostic_loader.formats.audio.kinds import LENGTH_TOLERANCE_SECONDS, Channel
from agnostic_loader.formats.base import Place
from agnostic_loader.index.headers import Headers, scan_headers, unscanned, usual_kind
from agnostic_loader.index.listing import Listing
from agnostic_loader.index.stored_field import FieldLayout, StoredField
from agnostic_loader.schema.long_columns import (
    blockwise,
    count_where,
    each_block,
    rows_where,
    spread,
)
from agnostic_loader.schema.schema import rescale
from agnostic_loader.storage.files import File
from agnostic_loader.storage.paths import have_suffix
from agnostic_loader.storage.urls import name_of

SEGMENT_OVERSHOOT_SECONDS = 0.5
"""As in Kaldi, a segment may end this far past its recording, and is then clipped."""
_SECONDS_OF_ROUNDING = 0.03
_SHARE_THAT_SETTLES = 0.9
_FILES_LOOKED_AT = 100
_SHORTEST_IN_OTHER_UNITS = 50
_HOW_TO_READ_WHOLE = Message(
    " If the files are already cut, pass ", Option("columns", {"offset": None, "end": None}), "."
)


@dataclasses.dataclass
class Stated:
    """What the metadata says of each record: arrays, or one value for all. NaN is unknown."""

    start: Any = np.nan
    """Where a segment starts, in seconds."""
    end: Any = np.nan
    duration: Any = np.nan
    """A segment's duration, used if it has no end."""
    start_sample: Any = np.nan
    stop_sample: Any = np.nan
    channel: Any = np.nan
    seconds: Any = np.nan
    """The whole file's duration, which may be rounded."""
    samples: Any = np.nan
    """The whole file's exact length."""
    rate: Any = np.nan
    trust_rounded: Any = False
    """Whether the user would rather plan with rounded durations than wait for a scan."""
    times_are_guessed: Any = False
    """Whether columns were taken for the start and end by their names alone."""
    may_be_first_segment: Any = False
    """Whether `seconds` may be less than the file's, since other records are segments of it."""

    # With these, `blockwise` can treat a `Stated` of arrays as a column.
    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: slice | Array) -> "Stated":
        return Stated(*(values[rows] for values in vars(self).values()))


def locate_audio(
    listing: Listing,
    paths: pa.DictionaryArray,
    stated: Stated,
    channel: Channel,
    *,
    offset: Any = 0,
    size: Any = -1,
    in_snappy: bool = False,
    bare_dtype: str = "",
) -> StoredField:
    if isinstance(channel, str):
        require_choice("channel", channel, ("mean", "all"))
    else:
        channel = require_int("channel", channel, 0)
    count = len(paths)
    stated = Stated(*(np.broadcast_to(value, count) for value in vars(stated).values()))
    layout = FieldLayout(
        "audio", {"channel": channel, "in_snappy": in_snappy}, hint=listing.hint.dump()
    )
    part = blockwise(
        lambda given: np.nan_to_num(given, nan=UNNAMED).astype(np.int64), stated.channel
    )
    if bare_dtype:
        layout.options["bare_dtype"] = bare_dtype
    if "text" in listing.columns and (channel or count_where(lambda p: p != UNNAMED, part)):
        layout.options["has_text"] = True

    # To drop bad records, we must look at all of them.
    may_trust = count and listing.on_error == "raise" and channel != "all"
    is_stated = may_trust and all(each_block(lambda s: (_samples(s) * s.rate > 0).all(), stated))
    is_stated = is_stated and (stated.trust_rounded[0] or not _rounding(stated))
    encoding: Any = 0
    if is_stated and not _needs_scan(layout, paths, stated, offset, size):
        layout.unverified = True
        paths, are_missing = unscanned(listing, paths)
        try:  # A wrong root shows at once.
            File(paths[0].as_py())
        except DataError as error:
            listing.fail(0, error, is_general=are_missing)
        rate, rows = blockwise(lambda s: (s.rate.astype(np.int64), rescale(_samples(s), 1)), stated)
        upper, lower = _bounds_of_stated_lengths(paths, stated, rows)
        listing.findings.notes.append(
            "audio lengths are the metadata's, and are checked as records are read; "
            f"of several channels, {_format_channel(channel)} is used unless the metadata names one"
        )
    else:
        headers = scan_headers(listing, layout.open(), paths, offset, size, stated.rate)
        paths = headers.paths
        if channel == "all":  # A record that names its channel has only that one.
            kind = len(headers.kinds)
            headers.kinds.append(((1,), "float32"))
            has_one = blockwise(lambda p, n: (p != UNNAMED) | (n == 1), part, headers.channels)
            headers.kind[has_one] = kind
        layout.row_shape, _ = usual_kind(listing, headers, paths)
        rate, rows = blockwise(lambda hertz: hertz.astype(np.int64), headers.rate), headers.rows
        upper = rows
        lower = blockwise(lambda n, less: np.maximum(0, n - less), rows, headers.shortfall)
        encoding = headers.encoding
        stated = _at_the_rate_of_opus(listing, stated, headers)
        stated = _with_times_that_fit(listing, stated, blockwise(_seconds, rows, rate), rate)
        _check_against_headers(listing, paths, stated, rows, rate, headers.channels)
        if several := count_where(
            lambda channels, part, failed: (channels > 1) & (part == UNNAMED) & ~failed,
            *(headers.channels, part, listing.failed),
        ):
            listing.findings.notes.append(
                f"{several:,} record(s) have several channels; {_format_channel(channel)} is used"
                f"{', unless it is silent' if channel == 0 else ''} (channel= chooses)"
            )
            if channel == 0 and "text" in listing.columns:
                part = blockwise(_unless_silent, stated, part, rows, rate, headers.channels)

    _check_segments(listing, stated, rate, rows)
    start, length, least = blockwise(_segments, stated, rate, rows, upper, lower)
    numbers = {"rows": rows, "start": start, "length": length, "part": part, "rate": rate}
    return StoredField(
        layout, paths, offset=offset, size=size, least=least, encoding=encoding, **numbers
    )


def add_audio(listing: Listing, storage: StoredField) -> None:
    listing.storages["audio"] = storage
    listing.columns["sample_rate"] = storage.numbers["rate"]


def _samples(stated: Stated) -> Array:
    claimed = np.where(np.isnan(stated.samples), stated.seconds * stated.rate, stated.samples)
    return np.asarray(claimed)


def _seconds(samples: Array, rate: Array) -> Array:
    return np.asarray(samples / np.maximum(rate, 1))


def _needs_scan(
    layout: FieldLayout, paths: pa.DictionaryArray, stated: Stated, offset: Any, size: Any
) -> bool:
    """Whether some files are of a kind for which stated lengths or rates will not do."""
    rows = spread(len(paths), _FILES_LOOKED_AT)
    names = [name_of(path) for path in paths.take(rows).to_pylist()]
    suffixes = [os.path.splitext(name)[1].lower() for name in names]
    if not (kinds.FFMPEG_SUFFIXES | kinds.VIDEO_SUFFIXES).isdisjoint(suffixes):
        return True
    for suffix in {".opus", ".ogg"}.intersection(suffixes):
        row = int(rows[suffixes.index(suffix)])
        at, count = (int(np.broadcast_to(each, len(paths))[row]) for each in (offset, size))
        with contextlib.suppress(DataError):  # The error is reported when the record is read.
            if layout.open().probe(Place(paths[row].as_py(), at, count)).rate != stated.rate[row]:
                return True
    return False


def _at_the_rate_of_opus(listing: Listing, stated: Stated, headers: Headers) -> Stated:
    """Converts stated rates and sample counts to the rate at which Opus is decoded here."""
    differs = blockwise(
        lambda given, true, encoding: (encoding == kinds.OPUS) & (given > 0) & (given != true),
        *(stated.rate, headers.rate, headers.encoding),
    )
    if not differs.any():
        return stated
    row = rows_where(np.asarray, differs)[0]
    listing.findings.notes.append(
        f"{differs.sum():,} record(s) of Opus are stated to be at {stated.rate[row]:g} Hz, and are "
        f"decoded at their files' {headers.rate[row]:g} Hz; al.Resample changes that"
    )
    names = ("rate", "samples", "start_sample", "stop_sample")

    def converted(stated: Stated, differs: Array, rate: Array) -> tuple[Array, ...]:
        ratio = np.where(differs, rate / np.where(differs, stated.rate, 1), 1)
        return tuple(np.round(getattr(stated, name) * ratio) for name in names)

    changed = blockwise(converted, stated, differs, headers.rate)
    return dataclasses.replace(stated, **dict(zip(names, changed, strict=True)))


def _with_times_that_fit(listing: Listing, stated: Stated, seconds: Array, rate: Array) -> Stated:
    """Uses the files' true lengths to tell first segments, and files that are already cut."""

    def first_segments(stated: Stated, seconds: Array) -> tuple[Array, Array]:
        is_part = stated.may_be_first_segment & (
            stated.seconds < seconds - LENGTH_TOLERANCE_SECONDS
        )
        duration = np.where(is_part, stated.seconds, stated.duration)
        return duration, np.where(is_part, np.nan, stated.seconds)

    def late_segments(stated: Stated, seconds: Array, rate: Array, failed: Array) -> list[int]:
        """Counts the segments that start after 0, and those of them as long as their files."""
        start, end = _times(stated, rate)
        is_late = (start > 2 * _SECONDS_OF_ROUNDING) & ~failed
        is_whole = np.abs(end - start - seconds) <= _SECONDS_OF_ROUNDING
        return [is_late.sum(), is_whole[is_late].sum()]

    if stated.may_be_first_segment.any():
        duration, whole = blockwise(first_segments, stated, seconds)
        stated = dataclasses.replace(stated, duration=duration, seconds=whole)
    if not stated.times_are_guessed.any():
        return stated
    late, as_long = np.sum([*each_block(late_segments, stated, seconds, rate, listing.failed)], 0)
    if not late or as_long / late < _SHARE_THAT_SETTLES:
        return stated
    listing.findings.notes.append(
        "the files are already cut, since each is as long as its segment, so they are read whole"
    )
    listing.findings.forget_roles("offset", "end", "start_sample", "stop_sample")
    nothing = np.broadcast_to(np.nan, len(seconds))
    names = ("start", "end", "duration", "start_sample", "stop_sample")
    return dataclasses.replace(stated, **dict.fromkeys(names, nothing))


def _unless_silent(stated: Stated, part: Array, rows: Array, rate: Array, channels: Array) -> Array:
    """Marks segments of multi-channel files, so a read takes another channel if 0 is silent."""
    (start, end), seconds = _times(stated, rate), _seconds(rows, rate)
    is_open = (channels > 1) & (part == UNNAMED) & ((start > 0) | (end < seconds))
    solos = Solo.packed(start, np.fmin(end, seconds), seconds, is_whole_record=True, is_mixed=False)
    return np.where(is_open, solos, part)


def _format_channel(channel: Channel) -> str:
    return {"mean": "their mean", "all": "each"}.get(str(channel), f"channel {channel}")


def _rounding(stated: Stated) -> float:
    """By how many seconds the durations may be off: the finest decimal place that any uses."""

    def fits(stated: Stated) -> list[bool]:
        """Whether the durations have 1, 2 and 3 decimals, and whether they are whole samples."""
        rounded = np.isnan(stated.samples)
        seconds = stated.seconds[rounded]
        samples = seconds * stated.rate[rounded]
        decimals = [np.allclose(seconds, seconds.round(places), 0, 1e-9) for places in (1, 2, 3)]
        return [*decimals, np.allclose(samples, samples.round(), 0, 0.05)]

    if not count_where(np.isnan, stated.samples):
        return 0
    *decimals, are_samples = np.all(list(each_block(fits, stated)), axis=0)
    for places, suffice in enumerate(decimals, 1):
        if suffice:
            return 10.0**-places
    return 0 if are_samples else 1e-4


def _bounds_of_stated_lengths(
    paths: pa.DictionaryArray, stated: Stated, rows: Array
) -> tuple[Array, Array]:
    rounding = _rounding(stated)
    is_mp3 = blockwise(
        lambda files: np.asarray(have_suffix(files, ".mp3", ignore_case=True)), paths.dictionary
    )

    def bounds(stated: Stated, rows: Array, codes: Array) -> tuple[Array, Array]:
        slack = np.where(np.isnan(stated.samples), rescale(stated.rate, rounding), 0)
        estimated = (slack > 0) | is_mp3[codes]
        shortfall = np.where(estimated, rescale(stated.rate, LENGTH_TOLERANCE_SECONDS), 0)
        return rows + slack, np.maximum(0, rows - shortfall)

    upper, lower = blockwise(bounds, stated, rows, paths.indices.to_numpy())
    return upper, lower


def _check_against_headers(
    listing: Listing, paths: pa.Array, stated: Stated, rows: Array, rate: Array, channels: Array
) -> None:
    listing.fail_where(
        blockwise(lambda given, true: (given > 0) & (given != true), stated.rate, rate),
        lambda row: f"{paths[row].as_py()!r} is at {rate[row]} Hz, not {stated.rate[row]:g} Hz.",
    )
    listing.fail_where(
        blockwise(np.greater_equal, stated.channel, channels),
        lambda row: (
            f"{paths[row].as_py()!r} has {channels[row]} channel(s), numbered from 0, "
            f"so there is no channel {stated.channel[row]:g}. If it counts from 1, subtract 1."
        ),
    )
    actual = blockwise(_seconds, rows, rate)
    claimed = blockwise(
        lambda s, rate: np.where(np.isnan(s.samples), s.seconds, _seconds(s.samples, rate)),
        *(stated, rate),
    )
    listing.fail_where(
        blockwise(lambda a, b: np.abs(a - b) > LENGTH_TOLERANCE_SECONDS + 1e-9, claimed, actual),
        lambda row: (
            f"{paths[row].as_py()!r} has {actual[row]:.2f} s of audio, but {claimed[row]:.2f} s "
            "are stated. Correct the duration, or to read part of a file, give an offset too."
        ),
    )


def _times(stated: Stated, rate: Array) -> tuple[Array, Array]:
    """Each record's start and end in seconds. The end is NaN if it is the end of the file."""
    hertz = np.maximum(rate, 1)
    start = np.nan_to_num(np.fmax(stated.start, stated.start_sample / hertz))
    # A duration is rounded by itself, so that equal durations give equal lengths.
    after_duration = np.floor(start * hertz + 0.5) + np.floor(stated.duration * hertz + 0.5)
    end = np.fmax(stated.end, stated.stop_sample / hertz)
    return start, np.where(np.isnan(end), after_duration / hertz, end)


def _check_segments(listing: Listing, stated: Stated, rate: Array, rows: Array) -> None:
    def are_outside(stated: Stated, rate: Array, rows: Array) -> Array:
        return _are_outside(*_times(stated, rate), _seconds(rows, rate))

    if not (outside := blockwise(are_outside, stated, rate, rows)).any():
        return
    some = spread(len(rows), _FILES_LOOKED_AT)
    some = np.append(some[~listing.failed[some]], rows_where(np.asarray, outside)[0])
    are_cut, are_too_long = _judge_times(listing.origin, stated[some], rate[some], rows[some])

    def cause(row: int) -> str:
        one = slice(row, row + 1)
        (start,), (end,) = _times(stated[one], rate[one])
        return Message(
            f"the segment from {start:g} s to "
            f"{'the end' if np.isnan(end) else f'{end:g} s'} is empty, or does not lie "
            f"within its recording of {_seconds(rows[row], rate[row]):.3f} s.",
            _HOW_TO_READ_WHOLE if are_cut and stated.times_are_guessed[row] else "",
            " If the times are in another unit, convert them to seconds." if are_too_long else "",
        )

    listing.fail_where(outside, cause)


def _judge_times(origin: str, stated: Stated, rate: Array, rows: Array) -> tuple[bool, bool]:
    """Whether the files seem cut already, and whether far too short. Raises for ms or samples."""
    (start, end), seconds = _times(stated, rate), _seconds(rows, rate)
    most_are_outside = _are_outside(start, end, seconds).mean() > 0.5
    # Clips that were cut from longer recordings may have been padded a little.
    are_cut = _is_most(np.abs(end - start - seconds) <= np.maximum(1, seconds / 4))
    for unit, scale in (("milliseconds", 1000), ("samples", np.maximum(rate, 1))):
        fit = ~_are_outside(start / scale, end / scale, seconds)
        fit &= end - start > _SHORTEST_IN_OTHER_UNITS
        if most_are_outside and not are_cut and _is_most(fit):
            # Dropping the records that do not fit as seconds would keep others that are wrong.
            names = "start_ms and end_ms" if unit[0] == "m" else "start_sample and stop_sample"
            raise DataError(
                f"The times in {printable(origin)}, such as {start[0]:g} to {end[0]:g} in "
                f"a recording of {seconds[0]:.1f} s, seem to be {unit}. Convert them to seconds, "
                f"or in a manifest, name their columns {names}."
            )
        are_cut |= _is_most(np.abs((end - start) / scale - seconds) <= _SECONDS_OF_ROUNDING)

    return are_cut, not are_cut and _is_most(end - start > 10 * seconds)


def _are_outside(start: Array, end: Array, seconds: Array) -> Array:
    is_late = (start >= seconds) | (end > seconds + SEGMENT_OVERSHOOT_SECONDS)
    return np.asarray((start < 0) | (start >= end) | is_late)


def _is_most(mask: Array) -> bool:
    return bool(mask.size and mask.mean() >= _SHARE_THAT_SETTLES)


def _segments(
    stated: Stated, rate: Array, rows: Array, upper: Array, lower: Array
) -> tuple[Array, Array, Array]:
    """Each record's first sample, and the upper and lower bound of its length."""
    (start, end), seconds = _times(stated, rate), _seconds(rows, rate)
    first = rescale(np.clip(start, 0, seconds), rate)
    last = rescale(np.clip(np.nan_to_num(end), 0, seconds + 1), rate)
    length = np.maximum(0, np.where(np.isnan(end), upper, np.minimum(last, upper)) - first)
    return first, length, np.clip(lower - first, 0, length)
