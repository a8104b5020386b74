"""The front ends of pretrained models, as what each does differently from `LogMel`."""

import dataclasses
from typing import Any, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch
from agnostic_loader.dsp.extractor import Extractor, Options
from agnostic_loader.errors import require_choice
from agnostic_loader.errors.messages import Message, Option
from agnostic_loader.execution.common import EachRecord, WholeRecords
from agnostic_loader.execution.extension import Extended
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.execution.view import Needs, needed_whole
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Field, Schema, Unpadded
from agnostic_loader.transforms.cuts import with_bounds
from agnostic_loader.transforms.frontends.log_mel import LogMel

_WHISPER_RATE, _WHISPER_SAMPLES = 16_000, 480_000
_WHISPER_DECADES = 8
"""How far below a record's peak its energies are clipped."""
_NEMO_PREEMPHASIS = 0.97
_NEMO_STD_OFFSET = 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Whisper(LogMel):
    """The audio is followed by zeros up to 30 s. The frames of only those are not computed."""

    stored_name = "LogMel.whisper"

    pad_mode: Literal["constant", "reflect"] = "reflect"
    sample_rate: float | None = _WHISPER_RATE

    def __post_init__(self) -> None:
        require_choice("sample_rate", self.sample_rate, [_WHISPER_RATE])
        super().__post_init__()

    def declare(self, schema: Schema) -> Schema:
        declared, audio = super().declare(schema), schema.fields[self.field]
        schema.refuse(
            audio.upper > _WHISPER_SAMPLES,
            lambda row: (
                f"it lasts up to {audio.upper[row] / _WHISPER_RATE:.8g} s, "
                "but Whisper takes at most 30 s"
            ),
            Message(
                "Leave such records out with ",
                Option("max_seconds", 30, "filter(max_seconds=30)"),
                " after any Speed, or cut them with segment(intervals, max_seconds=30) or "
                "chunk(seconds=30).",
            ),
        )
        features = declared.fields[self.into]
        declared = with_bounds(declared, self.into, features.lower, features.upper)
        unpadded = Unpadded(audio, self._column)
        fields = {
            **declared.fields,
            self.into: dataclasses.replace(declared.fields[self.into], _unpadded=unpadded),
            self._column: Field((), "int32"),
        }
        columns = {**declared.columns, self._column: audio.upper.astype(np.int32)}
        return dataclasses.replace(declared, fields=fields, columns=columns)

    def prepare(self, records: Records) -> None:
        records.numbers[self._column] = samples = records.with_true_length(self.field).lengths
        records.set_column(self._column, samples.tolist())
        super().prepare(records)

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        super().explain_needs(needs, schema)
        needed_whole(needs, self.field, f"{self!r} scales by the whole record's peak")

    @property
    def _column(self) -> str:
        return f"{self.into}_samples"

    def _options(self) -> Options:
        """The scale adds 4 to each log10, and `_WhisperScale` applies the floor."""
        return super()._options()._replace(scale=1e4 ** (1 / self.power), log_floor=0)

    def _frame_count(self, extractor: Extractor, samples: Array) -> Any:
        return (samples > 0) * (_WHISPER_SAMPLES // self.hop)

    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        before = self._samples_before(extractor)
        sounding = -(-(audio.lengths + before) // self.hop)
        lengths = extractor.samples_covered(sounding.clip(1, _WHISPER_SAMPLES // self.hop))
        # What is reflected at the far end is the padded audio, and mostly only its zeros.
        padded = Extended(audio, np.minimum(lengths, _WHISPER_SAMPLES), "constant")
        return Extended(padded, lengths, self.pad_mode, before)

    def _finished(self, frames: Operation) -> Operation:
        return WholeRecords(_WhisperScale(frames, _WHISPER_SAMPLES // self.hop, self.amin))


class _WhisperScale(Mapper):
    """Natural logs to a quarter of log10, and silence up to `frames`. It takes whole records."""

    in_place = True

    def __init__(self, source: Operation, frames: int, least_energy: float) -> None:
        super().__init__(source, frames * (source.lengths > 0))
        self._silence = np.float32((np.log10(least_energy) + 4) / 4)

    def needs(self, spans: Spans) -> Spans:
        return Spans.whole(self.source.lengths, spans.records)

    def apply(self, values: Ragged, out: Ragged) -> None:
        for logs, whole in zip(values.arrays(), out.arrays(), strict=True):
            logs *= np.float32(1 / (4 * np.log(10)))
            floor = np.maximum(logs.max() - _WHISPER_DECADES / 4, self._silence)
            whole[len(logs) :] = floor
            # NumPy's maximum is three times faster against an array than against a number.
            floors = scratch("mels", *logs.shape)
            floors[...] = floor
            np.maximum(logs, floors, out=logs)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class HifiGan(LogMel):
    stored_name = "LogMel.hifigan"

    n_fft: int = 1024
    hop: int = 256
    pad_mode: Literal["constant", "reflect"] = "reflect"
    power: float = 1.0
    fmax: float | None = 8000.0
    amin: float = 1e-5
    sample_rate: float | None = 22050

    def _options(self) -> Options:
        return super()._options()._replace(power_offset=1e-9)

    def _padding(self) -> int:
        return max(0, self.n_fft - self.hop) // 2


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Nemo(LogMel):
    """`amin` is added to the energies, as NeMo's `log_zero_guard_value` is."""

    stored_name = "LogMel.nemo"
    _has_periodic_window = False

    n_fft: int = 512
    win_length: int | None = 400
    amin: float = 2**-24
    sample_rate: float | None = 16000
    normalize: bool = True

    def explain_needs(self, needs: Needs, schema: Schema) -> None:
        super().explain_needs(needs, schema)
        if self.normalize:
            needed_whole(needs, self.field, f"{self!r} takes the mean of all frames")

    def _options(self) -> Options:
        return super()._options()._replace(log_offset=self.amin)

    def _frame_count(self, extractor: Extractor, samples: Array) -> Any:
        """NeMo masks the last frame."""
        return np.maximum(0, super()._frame_count(extractor, samples) - 1)

    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        return super()._signal(extractor, _Emphasised(audio))

    def _finished(self, frames: Operation) -> Operation:
        return EachRecord(frames, _normalised_as_by_nemo) if self.normalize else frames


class _Emphasised(Mapper):
    """Over the whole signal, where Kaldi emphasises each frame by itself."""

    def needs(self, spans: Spans) -> Spans:
        return Spans(spans.records, np.maximum(0, spans.starts - 1), spans.stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        for samples, result in zip(values.arrays(), out.arrays(), strict=True):
            result[0] = samples[0]  # This stays only at the start of a record.
            rest = result[len(result) - len(samples) + 1 :]
            np.multiply(samples[:-1], np.float32(_NEMO_PREEMPHASIS), out=rest)
            np.subtract(samples[1:], rest, out=rest)


def _normalised_as_by_nemo(record: int, frames: Array) -> Array:
    frames -= frames.mean(axis=0, dtype=np.float64).astype(np.float32)
    variance = np.square(frames).sum(axis=0, dtype=np.float64) / max(1, len(frames) - 1)
    frames /= (np.sqrt(variance) + _NEMO_STD_OFFSET).astype(np.float32)
    return frames
