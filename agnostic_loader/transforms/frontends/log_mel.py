"""Log mel spectrograms as librosa computes them, and as pretrained models vary them."""

import dataclasses
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.buffers import scratch
from agnostic_loader.basics.engines import Engine
from agnostic_loader.dsp import librosa_mel
from agnostic_loader.dsp.extractor import MAX_FRAME_SAMPLES, Extractor, Options
from agnostic_loader.errors import UsageError, require_choice, require_int, require_positive
from agnostic_loader.errors.messages import Message, Option, warn
from agnostic_loader.execution.common import Extended, WholeRecords
from agnostic_loader.execution.measuring import Measuring
from agnostic_loader.execution.operation import Mapper, Operation
from agnostic_loader.execution.records import Records
from agnostic_loader.schema.ragged import Ragged, Spans
from agnostic_loader.schema.schema import Field, Schema, with_bounds
from agnostic_loader.transforms.base import Contract
from agnostic_loader.transforms.frontends.base import FrontEnd

_WHISPER_RATE, _WHISPER_SAMPLES = 16_000, 480_000
_WHISPER_DECADES = 8
"""How far below a record's peak its energies are clipped."""
_NEMO_PREEMPHASIS = 0.97
_NEMO_STD_OFFSET = 1e-5


@dataclasses.dataclass(frozen=True, repr=False)
class LogMel(FrontEnd):
    """Computes the natural log of a mel spectrogram, as librosa defines it.

    It replaces `audio` (N,) with `features` (T, bins) of float32, where T is
    `1 + N // hop` for centred frames. The values are
    `log(max(librosa.feature.melspectrogram(...), amin)).T`. The options have librosa's names and
    defaults, except for `bins`, `n_fft` and `hop`, which suit speech at 16 kHz.

    For a pretrained model, use `LogMel.whisper`, `LogMel.hifigan` or `LogMel.nemo`.

    Args:
        bins: The number of mel filters, which librosa calls `n_mels`.
        n_fft: The length of a frame and of its FFT, in samples. It must be even.
        hop: The number of samples from one frame to the next, which librosa calls `hop_length`.
        win_length: The length of the window, in samples. By default it is `n_fft`.
        window: "hann", "hamming", "blackman" or "boxcar". Each is the periodic form.
        center: Whether frame t is centred on sample `t * hop`. Otherwise it starts there.
        pad_mode: How the audio is extended for centred frames: "constant" adds zeros, and "reflect"
            mirrors it, as torch and torchaudio do.
        power: 2 filters the power spectrum, and 1 filters its magnitude.
        fmin: The lower edge of the first mel filter, in Hz.
        fmax: The upper edge of the last mel filter, in Hz. By default it is half the sample rate.
        htk: Whether to use HTK's mel scale instead of Slaney's.
        norm: "slaney" gives all filters the same area, and None gives them the same height.
        amin: The least value that a filter's output can have, before its log is taken.
        sample_rate: The sample rate in Hz that the audio must have; any other is an error. By
            default the corpus's own rate is used. Nothing is resampled.
        field: The field that holds the audio. It is removed from the record.
        into: The name of the field that gets the features.
        engine: "numba" or "numpy", for all steps of the pipeline. By default it is Numba where that
            is installed. Numba is faster, and gives the same values up to rounding.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.LogMel(80, n_fft=512, win_length=400))
        >>> corpus[0]["features"].shape
        (143, 80)
    """

    stored_order = """
        bins n_fft hop win_length window center pad_mode power fmin fmax htk norm amin sample_rate
        field into
    """

    bins: int = 80
    _: dataclasses.KW_ONLY
    n_fft: int = 400
    hop: int = 160
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: Literal["constant", "reflect"] = "constant"
    power: float = 2.0
    fmin: float = 0.0
    fmax: float | None = None
    htk: bool = False
    norm: Literal["slaney"] | None = "slaney"
    amin: float = 1e-10
    sample_rate: float | None = None
    field: str = "audio"
    into: str = "features"
    # Engines differ by rounding alone, so a saved state holds for both.
    engine: Engine | None = dataclasses.field(default=None, compare=False)

    _has_periodic_window: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if require_int("n_fft", self.n_fft, 2) % 2 or self.n_fft > MAX_FRAME_SAMPLES:
            raise UsageError(
                f"n_fft must be even and at most {MAX_FRAME_SAMPLES:,}, but is {self.n_fft:,}."
            )
        if require_int("bins", self.bins) > self.n_fft:
            raise UsageError(f"bins={self.bins} must not exceed n_fft={self.n_fft}.")
        if (
            self.win_length is not None
            and require_int("win_length", self.win_length, 2) > self.n_fft
        ):
            raise UsageError(f"win_length={self.win_length} must not exceed n_fft={self.n_fft}.")
        require_int("hop", self.hop)
        if require_positive("amin", self.amin) < 1e-37:
            raise UsageError(f"amin={self.amin:g} is too small for float32; the least is 1e-37.")
        require_choice("window", self.window, librosa_mel.WINDOWS)
        require_choice("pad_mode", self.pad_mode, ("constant", "reflect"))
        require_choice("power", self.power, (1, 2))
        require_choice("norm", self.norm, ("slaney", None))
        super().__post_init__()

    @staticmethod
    def whisper(bins: int = 80, **options: Any) -> "LogMel":
        """Computes Whisper's input from audio of up to 30 s at 16 kHz.

        The audio is padded to 30 s, so the features are always (3000, bins). Filters, `describe()`,
        and a batch's `features_lengths` and mask still go by the true length of the audio. Each
        record also has that length, in samples, as `features_samples`.

        Args:
            bins: The number of mel filters: 80, or 128 for large-v3.
            **options: Other arguments of `LogMel`.

        Examples:
            >>> record = al.synthetic_corpus().filter(max_seconds=30).map(al.LogMel.whisper())[0]
            >>> record["features"].shape, record["features_samples"]
            ((3000, 80), 22798)
        """

        return Whisper(bins, **options)

    @staticmethod
    def hifigan(bins: int = 80, **options: Any) -> "LogMel":
        """Computes the input of the HiFi-GAN vocoder, from audio at 22,050 Hz by default.

        The features are (N // hop, bins), so each frame stands for exactly `hop` samples. For
        BigVGAN, use `LogMel.hifigan(100, sample_rate=24000, fmax=None)`.

        Args:
            bins: The number of mel filters.
            **options: Other arguments of `LogMel`. Here `n_fft` defaults to 1024, `hop` to 256,
                `fmax` to 8000, `power` to 1, `amin` to 1e-5 and `pad_mode` to "reflect".

        Examples:
            >>> corpus = al.synthetic_corpus().map(al.Resample(22050), al.Crop(8192))
            >>> corpus.map(al.LogMel.hifigan())[0]["features"].shape
            (32, 80)
        """

        return HifiGan(bins, **options)

    @staticmethod
    def nemo(bins: int = 80, *, normalize: bool = True, **options: Any) -> "LogMel":
        """Computes the input of NeMo's speech models, such as Parakeet, from audio at 16 kHz.

        The features are (N // 160, bins). No dither is added.

        Args:
            bins: The number of mel filters.
            normalize: Whether to normalise each bin by its mean and standard deviation in the
                record, which NeMo calls "per_feature". This needs the whole record to be read.
            **options: Other arguments of `LogMel`. Here `n_fft` defaults to 512 and `win_length` to
                400. `amin` defaults to `2**-24`, and is added to the filters' outputs.

        Examples:
            >>> al.synthetic_corpus().map(al.LogMel.nemo(128))[0]["features"].shape
            (142, 128)
        """

        return Nemo(bins, normalize=normalize, **options)

    def contract(self, schema: Schema) -> Contract:
        if self.into != self.field and self.into in (*schema.fields, *schema.columns, "id"):
            raise UsageError(f"The corpus has {self.into!r} already. Give another name as into=.")
        return super().contract(schema)

    def _extractor(self, rate: float) -> Extractor:
        low, high = self.fmin, rate / 2 if self.fmax is None else self.fmax
        if not (isinstance(low, Real) and isinstance(high, Real) and 0 <= low < high <= rate / 2):
            raise UsageError(
                f"fmin={self.fmin!r} and fmax={self.fmax!r} must give a band between 0 and "
                f"{rate / 2:g} Hz, which is half the sample rate."
            )
        filters = librosa_mel.mel_filters(
            self.bins, self.n_fft, rate, low, high, htk=self.htk, equal_areas=bool(self.norm)
        )
        if empty := int((~filters.any(axis=1)).sum()):
            warn(
                f"{empty} of the {self.bins} mel filters fall between the frequencies of a "
                f"{self.n_fft}-point spectrum, so those bins are constant. Use fewer bins or a "
                "larger n_fft."
            )
        length = self.win_length or self.n_fft
        window = librosa_mel.window(self.window, length, periodic=self._has_periodic_window)
        return Extractor(window, self.hop, filters, self._options())

    def _options(self) -> Options:
        return Options(use_power=self.power == 2, log_floor=self.amin)

    def _padding(self) -> int:
        """The samples added at each end of the audio."""
        return self.n_fft // 2 if self.center else 0

    def _frame_count(self, extractor: Extractor, samples: Array) -> Any:
        spare = samples + 2 * self._padding() - self.n_fft
        return ((samples > 0) & (spare >= 0)) * (spare // self.hop + 1)

    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        lengths = extractor.samples_covered(self._frame_count(extractor, audio.lengths))
        return Extended(audio, lengths, self.pad_mode, self._samples_before(extractor))

    def _samples_before(self, extractor: Extractor) -> int:
        """How far before the audio the first window starts. A window is centred in its FFT."""
        return self._padding() - (self.n_fft - extractor.length) // 2


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Whisper(LogMel):
    """Pads the audio with zeros to 30 s. Frames that hold only those zeros are not computed."""

    stored_name = "LogMel.whisper"

    pad_mode: Literal["constant", "reflect"] = "reflect"
    sample_rate: float | None = _WHISPER_RATE

    def __post_init__(self) -> None:
        require_choice("sample_rate", self.sample_rate, [_WHISPER_RATE])
        super().__post_init__()

    def contract(self, schema: Schema) -> Contract:
        contract, audio = super().contract(schema), schema.fields[self.field]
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
        features = contract.schema.fields[self.into]
        declared = with_bounds(contract.schema, self.into, features.lower, features.upper)
        padded = declared.fields[self.into].padded_from(audio, self._column)
        declared = declared.with_field(self.into, padded).with_field(
            self._column, Field((), "int32")
        )
        columns = {**declared.columns, self._column: audio.upper.astype(np.int32)}
        return contract._replace(schema=dataclasses.replace(declared, columns=columns))

    def prepare(self, records: Records) -> None:
        records.add_number(self._column, records[self.field].lengths)
        super().prepare(records)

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

    def _finished(self, frames: Operation, records: Records) -> Operation:
        return WholeRecords(_WhisperScale(frames, _WHISPER_SAMPLES // self.hop, self.amin))

    def _why_whole(self) -> str:
        return "scales by the whole record's peak"


class _WhisperScale(Mapper):
    """Turns a whole record's natural logs into log10 / 4, and pads with silence to `frames`."""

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

    def _options(self) -> Options:
        return super()._options()._replace(log_offset=self.amin)

    def _frame_count(self, extractor: Extractor, samples: Array) -> Any:
        """NeMo masks the last frame."""
        return np.maximum(0, super()._frame_count(extractor, samples) - 1)

    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        return super()._signal(extractor, _Emphasised(audio))

    def _finished(self, frames: Operation, records: Records) -> Operation:
        if not self.normalize:
            return frames
        return records.measured(_NormalisedAsByNemo(frames, (2, *frames.row_shape)))

    def _why_whole(self) -> str:
        return "takes the mean of all frames" if self.normalize else ""


class _Emphasised(Mapper):
    """Pre-emphasis over the whole signal, where Kaldi emphasises each frame by itself."""

    def needs(self, spans: Spans) -> Spans:
        return Spans(spans.records, np.maximum(0, spans.starts - 1), spans.stops)

    def apply(self, values: Ragged, out: Ragged) -> None:
        for samples, result in zip(values.arrays(), out.arrays(), strict=True):
            result[0] = samples[0]  # A span that starts later overwrites this sample.
            rest = result[len(result) - len(samples) + 1 :]
            np.multiply(samples[:-1], np.float32(_NEMO_PREEMPHASIS), out=rest)
            np.subtract(samples[1:], rest, out=rest)


class _NormalisedAsByNemo(Measuring):
    """Its measures are each column's mean and standard deviation."""

    in_place = True

    def apply(self, values: Ragged, out: Ragged) -> None:
        for record, frames in zip(out.spans.records.tolist(), out.arrays(), strict=True):
            mean, std = self.measures[record]
            if not self.is_measured:
                mean[...] = frames.mean(axis=0, dtype=np.float64)
            frames -= mean
            if not self.is_measured:
                variance = np.square(frames).sum(axis=0, dtype=np.float64) / max(1, len(frames) - 1)
                std[...] = np.sqrt(variance) + _NEMO_STD_OFFSET
            frames /= std
