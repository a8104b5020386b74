"""The transforms of a Lhotse recording, and the part of its file from which a cut is made."""

import functools
import math

from agnostic_loader.index.effects import Effects
from agnostic_loader.sources.layouts.toolkits.lhotse_records import Object, Refusal, Row, nearest
from agnostic_loader.tables.table import EFFECTS, NEW_LENGTH, NEW_RATE, SOURCE_DURATION

_APPLIED = ("Speed", "Resample", "Volume")
_SECONDS_FROM_WHOLE = 0.001
"""Lhotse reads to the file's end if a cut is this nearly as long as its recording."""

_Step = tuple[str, float, float]
"""A transform as (name, factor, 1), or for Resample as (name, old rate, new rate)."""


def with_effects(recording: Object, part: Object | None) -> Row:
    """The cells that differ for a recording with transforms. Lhotse states times after them."""
    rate, samples = int(recording["sampling_rate"]), int(recording["num_samples"])
    steps = tuple(map(_step, recording["transforms"]))
    effects, text = _effects(steps, rate)
    row: Row = {EFFECTS: text, NEW_RATE: str(rate), "sample_rate": str(effects.source_rate)}
    # Several file lengths round to the stated one. Take the greatest, so that no sample is lost.
    stored = samples
    for old, new in reversed(effects.rates):
        stored = ((2 * stored + 1) * old - 1) // (2 * new)
    if part is None:
        return row | {NEW_LENGTH: str(samples), "samples": str(stored)}
    start, duration = float(part["start"]), float(part["duration"])
    if start < 0 or nearest(duration * rate) < 1:
        raise Refusal(f"it starts at {start:g} s and lasts {duration:g} s, so it has no audio.")
    row |= {NEW_LENGTH: str(nearest(duration * rate)), "recording_samples": str(stored)}
    if abs(duration - samples / rate) > _SECONDS_FROM_WHOLE:
        row[SOURCE_DURATION] = repr(_in_the_file(duration, steps, rate))
    return row | {"offset": repr(_in_the_file(start, steps, rate))}


def speed_of(cut: Object) -> float:
    transforms = (cut.get("recording") or {}).get("transforms") or []
    return math.prod(float(t["kwargs"]["factor"]) for t in transforms if t["name"] == "Speed")


def _step(transform: Object) -> _Step:
    if (name := transform["name"]) not in _APPLIED:
        raise Refusal(
            f"its recording has the transform {name}, and only Speed, Resample and Volume are "
            "applied here. Store its audio with Lhotse's save_audios()."
        )
    given = transform["kwargs"]
    if name == "Resample":
        return name, int(given["source_sampling_rate"]), int(given["target_sampling_rate"])
    return name, float(given["factor"]), 1


@functools.lru_cache(256)
def _effects(steps: tuple[_Step, ...], rate: int) -> tuple[Effects, str]:
    rates, gain, source_rate = [], 1.0, rate
    for name, one, other in reversed(steps):
        if name == "Volume":
            gain *= one
        elif name == "Speed":
            if not 0.1 <= one <= 10:
                raise Refusal(f"its speed is {one:g}, and must lie from 0.1 to 10.")
            rates.append((round(rate * one), rate))
        elif other != source_rate or one < 1:
            raise Refusal(f"it is resampled from {one} to {other} Hz, but is at {source_rate} Hz.")
        else:
            rates.append((source_rate := int(one), int(other)))
    if not math.isfinite(gain):
        raise Refusal(f"its volume is {gain}.")
    effects = Effects(rates[::-1], gain, source_rate)
    return effects, effects.dump()


def _in_the_file(seconds: float, steps: tuple[_Step, ...], rate: int) -> float:
    """Maps a time back through the transforms, rounding as Lhotse does to cut at its sample."""
    for name, one, other in reversed(steps):
        if name == "Speed":
            exact = round(nearest(seconds * rate) * one, 8)
            seconds = (nearest(exact) if one <= 1 else math.ceil(exact - 0.5)) / rate
        elif name == "Resample" and one != other:
            seconds = nearest(seconds * one) / one
    return seconds
