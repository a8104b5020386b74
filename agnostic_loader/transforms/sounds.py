"""Noises and impulse responses, drawn from any sequence of records."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import Draws, below
from agnostic_loader.dsp.resampling import resample
from agnostic_loader.errors import DataError, UsageError
from agnostic_loader.execution.common import Cut
from agnostic_loader.execution.operation import read_arrays
from agnostic_loader.schema import inference


class Sounds:
    """From a corpus, only the wanted part of a long noise is decoded."""

    def __init__(self, records: Any) -> None:
        records = records._records if isinstance(records, Sounds) else records
        is_sequence = hasattr(records, "__getitem__") and not isinstance(records, str | dict)
        if not is_sequence or not len(records):
            raise UsageError(
                "Sounds come from a corpus, as in al.open('noises/'), or from a list of records "
                f"with audio and sample_rate, not from {records!r:.60}."
            )
        self._records: Any = records
        if hasattr(records, "schema") and "audio" not in records.schema.fields:
            raise UsageError(
                f"The corpus of noises or impulse responses has {list(records.schema.fields)}, but "
                "no audio. If its files name some, open it with use='audio'."
            )
        if hasattr(records, "schema") and records.schema.varying("audio").shape:
            raise UsageError(
                "The sounds must be mono. Choose a channel with the source's channel=."
            )

    def identity(self) -> str:
        ids = self._records.ids.digest() if hasattr(self._records, "schema") else b""
        return f"{len(self._records)} sounds {hashlib.sha256(ids).hexdigest()[:8]}"

    def draw(self, draws: Draws, rate: float, length: int | None = None) -> Array:
        """One sound at `rate`: all of it, or `length` samples from anywhere, looped if need be."""
        key = draws.word()  # It chooses the sound, and keys the sound's own random transforms.
        number = below(key, len(self._records))
        try:
            certain, own_rate, read = self._open(number, key)
            start, stop = 0, None
            if length is not None:
                needed = math.ceil(length * own_rate / rate) + (own_rate != rate)
                if needed <= certain:
                    start = draws.below(certain - needed + 1)
                    stop = start + needed
            samples = read(start, stop)
            if own_rate != rate:
                samples = resample(samples, own_rate, rate)
            if not len(samples):
                raise DataError("it has no samples.")
        except DataError as error:
            raise DataError(f"sound {number} of those that it is mixed with: {error}") from None
        if length is not None and len(samples) < length:
            samples = np.resize(np.roll(samples, -draws.below(len(samples))), length)
        return samples[:length]

    def _open(self, number: int, key: int) -> tuple[int, float, Callable[[int, int | None], Array]]:
        """The samples that a sound certainly has, its rate, and a function that reads a slice."""
        if hasattr(self._records, "schema"):
            audio = self._records._prepare(number, key).arrays["audio"]
            certain, audio = audio.min_lengths.item(), audio.with_header_lengths()

            def read(start: int, stop: int | None) -> Array:
                return read_arrays(audio if stop is None else Cut(audio, start, stop))[0]

            rate = self._records.schema.fields["audio"].rate_of(number)
            return certain, rate, read
        record = inference.standard_record(self._records[number])
        if np.ndim(record.get("audio", 0)) != 1 or "sample_rate" not in record:
            raise DataError("it needs mono 'audio' and a 'sample_rate'.")
        samples = inference.standard_values("audio", record["audio"], np.dtype("float32"))
        return len(samples), record["sample_rate"], lambda start, stop: samples[start:stop]
