"""What a transmission channel does to speech: lossy codecs, and a limited bandwidth."""

import dataclasses
import functools
import math
from typing import Literal

import numpy as np

from agnostic_loader.basics.aliases import Array, Range
from agnostic_loader.basics.randomness import Draws
from agnostic_loader.dsp.convolution import Response, reach
from agnostic_loader.dsp.resampling import resample, resample_stretch
from agnostic_loader.errors import UsageError, require_choice, require_range
from agnostic_loader.execution.common import EachRecord, either
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.formats.audio.codecs import CODECS, round_trip
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.transforms.augment import Augmentation

_USUAL_BITRATES = {"mp3": (16_000, 64_000), "opus": (6_000, 32_000)}
_KAISER_BETA, _PERIODS = 7.86, 25
"""A window over this many periods of the cutoff on each side falls by 80 dB within 10% of it."""


@dataclasses.dataclass(frozen=True, repr=False)
class Codec(Augmentation):
    """Encodes the audio with a lossy codec, and decodes it again.

    The shape and the rate stay the same, and the codec's delay is removed, so frame labels stay in
    step. Each channel is coded by itself. To draw among codecs, use `OneOf`.

    Args:
        name: "mp3", "opus", "gsm" or "mulaw". GSM (06.10) works at 8 kHz, and mu-law (G.711) at the
            audio's own rate. MP3 and Opus take the nearest rate above that they allow.
        bitrate: For MP3 and Opus, the bits a second: one number, or a range `(low, high)` to draw
            from uniformly. By default it is 16,000 to 64,000 for MP3, which takes the nearest that
            it allows at that rate, and 6,000 to 32,000 for Opus.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> speech = al.synthetic_corpus()
        >>> coded = speech.map(al.Codec("opus", bitrate=12_000))
        >>> speech[0]["audio"].shape, coded[0]["audio"].shape
        ((22798,), (22798,))
    """

    stored_order = "name bitrate"

    name: Literal["mp3", "opus", "gsm", "mulaw"]
    bitrate: Range | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("name", self.name, CODECS)
        if self.bitrate is not None and self.name not in _USUAL_BITRATES:
            raise UsageError(f"{self.name!r} has one bitrate, so it takes no bitrate=.")
        self._bitrates()

    def _bitrates(self) -> tuple[float, float]:
        given = _USUAL_BITRATES.get(self.name, 64_000) if self.bitrate is None else self.bitrate
        return require_range("bitrate", given, "bits a second", 6000, 320_000)

    def _why_whole(self) -> str:
        return "encodes the record from its start"

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        bitrates, rates = draws.uniform(*self._bitrates()), records.rates(self.field)

        def coded(record: int, samples: Array) -> Array:
            rate = rates.item(record)
            own_rate = CODECS[self.name].rate_for(rate)
            for channel in samples.reshape(len(samples), -1).T:
                given = channel if own_rate == rate else resample(channel, rate, own_rate)
                result = round_trip(given, own_rate, self.name, bitrates.item(record))
                if own_rate == rate:
                    channel[...] = result
                else:
                    resample_stretch(result, 0, own_rate, rate, 0, channel)
            return samples

        return EachRecord(source, coded)


@dataclasses.dataclass(frozen=True, repr=False)
class LowPass(Augmentation):
    """Removes the frequencies above a cutoff, as a recording at a lower rate would lack them.

    The shape stays the same, and nothing is delayed. The filter is flat up to 95% of the cutoff,
    halves the amplitude at the cutoff, and is about 80 dB down from 105%.

    Args:
        cutoff: The frequency in Hz: one number, or a range `(low, high)` to draw from uniformly. At
            half the sample rate or above, it changes nothing.
        probability: The chance, from 0 to 1, that a record is changed in a given epoch.
        field: The field that holds the audio.

    Examples:
        >>> audio = al.synthetic_corpus().map(al.LowPass(3400))[0]["audio"]
        >>> spectrum = abs(np.fft.rfft(audio * np.hanning(len(audio))))
        >>> bool(spectrum[len(spectrum) // 2 :].max() < 1e-4 * spectrum.max())
        True
    """

    stored_order = "cutoff"

    cutoff: Range

    def __post_init__(self) -> None:
        super().__post_init__()
        self._cutoffs()

    def _cutoffs(self) -> tuple[float, float]:
        return require_range("cutoff", self.cutoff, "in Hz", 20, 1_000_000)

    def _changed(self, source: Operation, draws: Draws, records: Records) -> Operation:
        cycles = draws.uniform(*self._cutoffs()) / records.rates(self.field)
        return either(cycles < 0.5, _Filtered(source, cycles), source)


class _Filtered(Mapper):
    def __init__(self, source: Operation, cutoffs: Array) -> None:
        """`cutoffs` are in cycles a sample."""
        super().__init__(source)
        self._cutoffs = cutoffs

    def needs(self, spans: Spans) -> Spans:
        taps = 2 * np.ceil(_PERIODS / self._cutoffs[spans.records]).astype(np.int64) + 1
        return spans.widened(reach(taps), self.lengths)

    def apply(self, values: Ragged, out: Ragged) -> None:
        cutoffs, origins = self._cutoffs[out.spans.records].tolist(), values.spans.starts.tolist()
        given = values.arrays(), origins, out.spans.starts.tolist(), out.arrays()
        for cutoff, dry, origin, start, wet in zip(cutoffs, *given, strict=True):
            _low_pass(cutoff).convolve(dry, origin, start, wet)


@functools.lru_cache(8)
def _low_pass(cutoff: float) -> Response:
    half = math.ceil(_PERIODS / cutoff)
    taps = np.sinc(2 * cutoff * np.arange(-half, half + 1)) * np.kaiser(2 * half + 1, _KAISER_BETA)
    return Response.of(taps / taps.sum())
