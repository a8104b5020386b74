"""Cutting in time: which fields run on one clock, and where in its recording a piece starts."""

import dataclasses
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.errors import UsageError, require_int
from agnostic_loader.errors.messages import warn
from agnostic_loader.schema.schema import PLACE, Field, Schema, Starts, rescale
from agnostic_loader.schema.strings import JsonValues

MARGIN = 1e-6
"""Absorbs float error at a bound: 0.07 s x 100 comes out as 7.000000000000001."""
LOWEST_SAMPLE_RATE = 4000
_LOWEST_FRAME_RATE = 20
"""Below this rate, frames may be such long windows that the field ends much earlier."""
_NEAR_SECONDS, _NEAR_SHARE = 0.2, 0.1
_TAIL_SECONDS = 1.5
"""Reverberation makes a version of a recording up to this much longer."""
_LEAST_SHARE_OF_VERSIONS = 0.6
_SHORTEST_LIKELY_SECONDS = 0.02


def with_own_timelines(schema: Schema) -> Schema:
    """Gives its own timeline to each waveform that is a different recording, such as a prompt.

    Two waveforms count as versions of one recording, such as noisy and clean, if most records'
    lengths agree but for a tail. `refuse_unequal` then refuses to cut the records that do not.
    """
    names = [name for name, f in schema.timed.items() if is_waveform(f) and not f.timeline]
    earlier: list[str] = []
    for name in sorted(names, key=lambda name: name != "audio"):
        own, fields = schema.fields[name], schema.fields
        same = next((fields[n] for n in earlier if _are_versions(own, fields[n])), None)
        if earlier:
            timeline = same.timeline if same else schema.free_timeline()
            schema = schema.with_field(name, dataclasses.replace(own, _timeline=timeline))
        earlier.append(name)
    return schema


def refuse_unequal(schema: Schema, by: str, cutter: str) -> None:
    """Raises if a waveform would be cut together with a field of a very different duration."""
    own = schema.fields[by]
    for name, other in schema.aligned_with(by).items():
        if name == by or not (is_waveform(own) or is_waveform(other)):
            continue
        if min(np.min(own.rate), np.min(other.rate)) < _LOWEST_FRAME_RATE:
            continue
        seconds, remedy = (_seconds(own), _seconds(other)), "Check the fields' rates"
        fit = _are_near(*seconds)
        if is_waveform(own) and is_waveform(other):  # A cut past the other's end would be empty.
            fit = _are_near(*seconds, _TAIL_SECONDS) & (seconds[1] >= seconds[0] - _NEAR_SECONDS)
            remedy = (
                f"Measure the shorter one, with field=. If {name!r} is another recording, replace "
                "it by a Copy(..., aligned=False)"
            )
        schema.refuse(
            ~fit,
            lambda row, name=name, seconds=seconds: (  # type: ignore[misc]
                f"its {by!r} lasts {seconds[0][row]:.2f} s and its {name!r} "
                f"{seconds[1][row]:.2f} s, so {cutter} cannot cut both at the same times"
            ),
            f"{remedy}. Or filter() such records out by corpus.lengths(field).",
        )


def require_frames(frames: Any) -> int:
    if isinstance(frames, float) and frames > 0:
        raise UsageError(
            f"frames must be an integer, but is {frames!r}. For a duration, pass seconds={frames}."
        )
    return require_int("frames", frames)


def warn_if_seconds_were_meant(call: str, frames: int, field: Field) -> None:
    """Warns if `frames` is a tiny number of samples, so that seconds were probably meant."""
    if is_waveform(field) and frames / (rate := np.min(field.rate)) < _SHORTEST_LIKELY_SECONDS:
        warn(
            f"{call}({frames}) on audio means {frames} sample(s), which last "
            f"{1000 * frames / rate:.3g} ms. For seconds, write {call}(seconds={frames}). For "
            "frames of features, map the front end first."
        )


def clock_of(schema: Schema) -> str:
    """The name of the field that gives a record's duration: features or audio, not targets."""
    aligned = schema.aligned_with(schema.primary).keys() & schema.timed
    return next((name for name in ("features", "audio") if name in aligned), schema.primary)


def whole_frames(rows: Any, ratio: Any) -> Array:
    """How many frames `rows` rows fill, where there are `ratio` frames to a row."""
    frames: Array = np.floor(rows * ratio + MARGIN).astype(np.int64)
    return frames


def first_frames(seconds: Array, rate: Any) -> Array:
    """The first frame whose centre, at (frame + 0.5) / rate, is at or after each time."""
    frames: Array = np.ceil(seconds * rate - 0.5 - MARGIN).astype(np.int64)
    return frames


def is_activity(schema: Schema, name: str) -> bool:
    """Whether the field says who speaks when, as a join of intervals or `Mix` makes it."""
    return isinstance(schema.columns.get(f"{name}_speakers"), JsonValues)


def is_waveform(field: Field) -> bool:
    return field.rate is not None and bool(np.min(field.rate) >= LOWEST_SAMPLE_RATE)


def are_pieces(schema: Schema) -> bool:
    return all(name in schema.columns for name in PLACE)


def sets_start(schema: Schema, name: str) -> bool:
    """Whether the records are chunks or segments whose `start_seconds` is that of this field."""
    return (
        are_pieces(schema) and name in schema.timed and name in schema.aligned_with(schema.primary)
    )


def with_starts(schema: Schema, starts: Starts) -> Schema:
    return dataclasses.replace(schema, starts=max(starts, schema.starts))


def advanced(schema: Schema, rows: Array | int, rate: Any) -> Schema:
    """The schema, with chunks or segments that start `rows` later in a field that has `rate`."""
    seconds = np.asarray(schema.columns["start_seconds"]) + rows / rate
    columns = {**schema.columns, "start": rescale(seconds, rate), "start_seconds": seconds}
    starts = Starts.KNOWN if schema.starts == Starts.KNOWN else Starts.DRAWN
    return dataclasses.replace(schema, columns=columns, starts=starts)


def _are_versions(one: Field, other: Field) -> bool:
    seconds = _seconds(one), _seconds(other)
    count = max(_are_near(*pair, _TAIL_SECONDS).sum() for pair in (seconds, seconds[::-1]))
    return bool(count >= _LEAST_SHARE_OF_VERSIONS * len(seconds[0]))


def _are_near(some: Array, others: Array, tail: float = 0) -> Array:
    slack = np.maximum(_NEAR_SECONDS, _NEAR_SHARE * np.maximum(some, others))
    return np.asarray((others >= some - slack) & (others <= some + np.maximum(slack, tail)))


def _seconds(field: Field) -> Array:
    return np.asarray(field.upper / field.rate)
