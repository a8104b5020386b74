"""Log mel spectrograms as librosa and torch compute them."""

import dataclasses
from numbers import Real
from typing import Any, ClassVar, Literal

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp import librosa_mel
from agnostic_loader.dsp.extractor import MAX_FRAME_SAMPLES, Extractor, Options
from agnostic_loader.errors import UsageError, require_choice, require_int, require_positive
from agnostic_loader.errors.messages import warn
from agnostic_loader.execution.extension import Extended
from agnostic_loader.execution.operation import Operation
from agnostic_loader.schema.schema import Schema
from agnostic_loader.transforms.frontends.base import FrontEnd


@dataclasses.dataclass(frozen=True, repr=False)
class LogMel(FrontEnd):
    """Computes the natural log of a mel spectrogram, as librosa defines it.

    It replaces the mono `audio` (N,) with `features` (T, bins) of float32, where T is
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
        engine: "numpy", or "numba" for a compiled kernel that is faster and gives the same values
            up to rounding. "numba" needs the `numba` extra.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.LogMel(80, n_fft=512, win_length=400))
        >>> corpus[0]["features"].shape
        (143, 80)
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
    engine: Literal["numpy", "numba"] = dataclasses.field(default="numpy", compare=False)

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

    # The presets are subclasses, so their module imports this one.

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
        from agnostic_loader.transforms.frontends.presets import Whisper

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
        from agnostic_loader.transforms.frontends.presets import HifiGan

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
        from agnostic_loader.transforms.frontends.presets import Nemo

        return Nemo(bins, normalize=normalize, **options)

    def declare(self, schema: Schema) -> Schema:
        if self.into != self.field and self.into in (*schema.fields, *schema.columns, "id"):
            raise UsageError(f"The corpus has {self.into!r} already. Give another name as into=.")
        return super().declare(schema)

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
        """How far before the audio the first window starts. A short one lies amid its frame."""
        return self._padding() - (self.n_fft - extractor.length) // 2
