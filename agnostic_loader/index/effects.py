"""Changes of rate, speed and volume that a manifest records for its audio, made as it is read."""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.resampling import resample_stretch, stretch_for
from agnostic_loader.execution.common import Combined
from agnostic_loader.execution.operation import Operation, Reader, read_arrays
from agnostic_loader.execution.request import Request
from agnostic_loader.index.stored_field import StoredField, StoredReader
from agnostic_loader.schema.ragged import Ragged, Spans


class Effects(NamedTuple):
    rates: Sequence[Sequence[int]]
    """The old and the new rate of each resampling, in order. A change of speed is one too."""
    gain: float
    source_rate: int
    """The rate that the file is stated to have. Opus may be decoded at another."""

    def dump(self) -> str:
        return json.dumps(self, separators=(",", ":"))


@functools.lru_cache(1024)
def _loaded(text: str, file_rate: int) -> Effects:
    rates, gain, source_rate = json.loads(text)
    rates = [pair for pair in ([file_rate, source_rate], *rates) if pair[0] != pair[1]]
    return Effects(rates, gain, source_rate)


def reader(stored: StoredField, request: Request) -> Operation:
    """The operation that gives a stored field, with the effects of those records that have any."""
    if "effects" not in stored.extras:
        return StoredReader(stored, request)
    has_effects = stored.extras["new_length"][request.rows] >= 0
    if has_effects.all():
        return WithEffects(stored, request)
    if not has_effects.any():
        return StoredReader(stored, request)
    parts = [StoredReader(stored, request[~has_effects]), WithEffects(stored, request[has_effects])]
    return Combined(request, parts, np.argsort(np.argsort(has_effects, kind="stable")))


class WithEffects(Reader):
    """Reads audio and applies its effects. It reads only what it needs, and pads to the length."""

    computes = True

    def __init__(self, stored: StoredField, request: Request) -> None:
        rows, self.file = request.rows, StoredReader(stored, request)
        lengths = stored.extras["new_length"][rows]
        super().__init__(request, lengths, self.file.row_shape, self.file.dtype)
        rates = stored.numbers["rate"][rows].tolist()
        self._effects = list(map(_loaded, stored.texts("effects", rows), rates))

    def others(self, spans: Spans) -> list[tuple[Operation, Spans]]:
        asked = zip(
            spans.records.tolist(), spans.starts.tolist(), spans.stops.tolist(), strict=True
        )
        starts, stops = np.array([self._stretches(*each)[0] for each in asked]).reshape(-1, 2).T
        lengths = self.file.lengths[spans.records]
        starts = np.minimum(starts, lengths - 1).clip(0)
        return [(self.file, Spans(spans.records, starts, np.minimum(stops, lengths)))]

    def read(self, out: Ragged) -> None:
        def fill(record: int, first: int, samples: Array, start: int, target: Array) -> None:
            effects = self._effects[record]
            (begin, _), *later = self._stretches(record, start, start + len(target))
            samples = samples[begin - first :]
            for (old, new), (wanted, stop) in zip(effects.rates, later, strict=True):
                resampled = np.empty((stop - wanted, *samples.shape[1:]), samples.dtype)
                resample_stretch(samples, begin, old, new, wanted, resampled)
                samples, begin = resampled, wanted
            np.multiply(samples, np.float32(effects.gain), out=target[: len(samples)])
            target[len(samples) :] = 0  # The file may end a little before its stated length.

        ((file, needed),), records = self.others(out.spans), out.spans.records
        stretches = needed.starts.tolist(), read_arrays(file, needed)
        targets = out.spans.starts.tolist(), out.arrays()
        self.request.for_each(fill, records.tolist(), *stretches, *targets, records=records)

    def _stretches(self, record: int, start: int, stop: int) -> list[tuple[int, int]]:
        """The input range of each resampling, followed by the wanted output range."""
        stretches = [(start, stop)]
        for old, new in reversed(self._effects[record].rates):
            stretches.insert(0, stretch_for(*stretches[0], old, new))
        return stretches
