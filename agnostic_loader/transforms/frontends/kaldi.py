"""Kaldi's filterbank and MFCC features."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from agnostic_loader.basics.aliases import Array, PathLike
from agnostic_loader.basics.engines import Engine
from agnostic_loader.dsp import kaldi_mel
from agnostic_loader.dsp.extractor import MAX_FRAME_SAMPLES, Extractor, Options
from agnostic_loader.errors import (
    DataError,
    UsageError,
    printable,
    require_choice,
    require_fraction,
    require_int,
    require_positive,
)
from agnostic_loader.execution.common import Extended
from agnostic_loader.execution.operation import Operation
from agnostic_loader.formats.kaldi.conf import read_conf
from agnostic_loader.transforms.frontends.base import FrontEnd

_KALDI_NAMES = {
    "bins": "num-mel-bins",
    "ceps": "num-ceps",
    "frame_length_ms": "frame-length",
    "frame_shift_ms": "frame-shift",
    "sample_rate": "sample-frequency",
}
_OUR_OWN = ("scale", "field", "into", "engine")
# These Kaldi options change no value here, since rates are checked and no warp is applied.
_WITHOUT_EFFECT = {
    "allow-downsample": bool,
    "allow-upsample": bool,
    "debug-mel": bool,
    "max-feature-vectors": int,
    "output-format": str,
    "verbose": int,
    "vtln-high": float,
    "vtln-low": float,
}
_ONLY_AT_DEFAULT: dict[str, tuple[Any, str]] = {
    "channel": (-1, "pass channel= to the source instead"),
    "min-duration": (0.0, "use filter(min_seconds=) instead"),
    "subtract-mean": (False, "use Cmvn() instead"),
    "vtln-warp": (1.0, "there is no vocal tract length normalisation"),
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class _MelFeatures(FrontEnd):
    stored_order = """
        frame_length_ms frame_shift_ms snip_edges dither remove_dc_offset preemphasis_coefficient
        window_type blackman_coeff round_to_power_of_two low_freq high_freq raw_energy energy_floor
        htk_compat sample_rate scale field into ceps bins use_energy
    """

    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    snip_edges: bool = True
    dither: float = 0.0
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = 0.97
    window_type: str = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    low_freq: float = 20.0
    high_freq: float = 0.0
    raw_energy: bool = True
    energy_floor: float = 0.0
    htk_compat: bool = False
    sample_rate: float | None = None
    scale: float = 32768.0
    field: str = "audio"
    into: str = "features"
    # Engines differ by rounding alone, so a saved state holds for both.
    engine: Engine | None = dataclasses.field(default=None, compare=False)

    if TYPE_CHECKING:
        bins: int

    def __post_init__(self) -> None:
        require_positive("frame_length_ms", self.frame_length_ms)
        require_positive("frame_shift_ms", self.frame_shift_ms)
        require_positive("scale", self.scale)
        require_fraction("preemphasis_coefficient", self.preemphasis_coefficient)
        require_choice("window_type", self.window_type, kaldi_mel.WINDOWS)
        require_int("bins", self.bins, 3)
        super().__post_init__()

    @classmethod
    def from_conf(cls, path: PathLike, **overrides: Any) -> Self:
        """Makes the transform that a Kaldi option file describes.

        Unlike in Kaldi, dither stays off unless the file sets it.

        Args:
            path: The option file, with lines such as `--num-mel-bins=40`.
            **overrides: Arguments of the class, which take precedence over the file.

        Examples:
            >>> al.Fbank.from_conf("conf/fbank.conf", use_energy=True)
            Fbank(bins=40, use_energy=True)
        """
        options = {
            _KALDI_NAMES.get(option.name, option.name.replace("_", "-")): option
            for option in dataclasses.fields(cls)
            if option.name not in _OUR_OWN
        }
        types: dict[str, type] = {
            name: float if option.default is None else type(option.default)
            for name, option in options.items()
        }
        fixed = {name: type(default) for name, (default, _) in _ONLY_AT_DEFAULT.items()}
        given = read_conf(path, {**types, **_WITHOUT_EFFECT, **fixed})
        for name, (default, way_out) in _ONLY_AT_DEFAULT.items():
            if given.get(name, default) != default:
                raise DataError(f"{printable(path)}: --{name} is not supported; {way_out}.")
        settings = {options[name].name: value for name, value in given.items() if name in options}
        try:
            return cls(**{**settings, **overrides})
        except UsageError as error:
            raise DataError(f"{printable(path)}: {error}") from None

    def _extractor(self, rate: float) -> Extractor:
        # Kaldi holds these options as float32, which decides where the product is truncated.
        length = int(rate * 0.001 * float(np.float32(self.frame_length_ms)))
        shift = int(rate * 0.001 * float(np.float32(self.frame_shift_ms)))
        if not 2 <= length <= MAX_FRAME_SAMPLES or shift < 1:
            raise UsageError(
                f"frame_length_ms={self.frame_length_ms:g} and frame_shift_ms="
                f"{self.frame_shift_ms:g} give frames of {length:,} samples every "
                f"{shift:,} at {rate:g} Hz; a frame has from 2 to {MAX_FRAME_SAMPLES:,}."
            )
        size = 2 ** (length - 1).bit_length() if self.round_to_power_of_two else length
        if size % 2:
            raise UsageError(
                f"round_to_power_of_two=False needs an even frame, not {size} samples."
            )
        window = kaldi_mel.window(self.window_type, length, self.blackman_coeff)
        filters = kaldi_mel.mel_filters(self.bins, size, rate, self.low_freq, self.high_freq)
        options = {name: getattr(self, name) for name in Options._fields if hasattr(self, name)}
        return Extractor(window, shift, filters, Options(**options))

    def _frame_count(self, extractor: Extractor, samples: Array) -> Any:
        if self.snip_edges:
            return extractor.frame_count(samples)
        return (samples + extractor.shift // 2) // extractor.shift

    def _signal(self, extractor: Extractor, audio: Operation) -> Operation:
        if self.snip_edges:
            return audio
        lengths = extractor.samples_covered(self._frame_count(extractor, audio.lengths))
        return Extended(audio, lengths, "symmetric", extractor.length // 2 - extractor.shift // 2)


@dataclasses.dataclass(frozen=True, repr=False)
class Fbank(_MelFeatures):
    """Computes log mel filterbank energies, as Kaldi's `compute-fbank-feats` does.

    It replaces `audio` (N,) with `features` (T, bins) of float32. The options have Kaldi's
    names and defaults, except that `dither` is off and the sample rate is the corpus's.
    `Fbank.from_conf` reads them from a Kaldi option file.

    Args:
        bins: The number of mel filters, which Kaldi calls `num-mel-bins`.
        frame_length_ms: The length of a frame, in milliseconds.
        frame_shift_ms: The time from one frame to the next, in milliseconds.
        snip_edges: If True, only frames that fit wholly within the audio are computed. If False,
            the audio is reflected at its ends, and T is N divided by the shift, rounded.
        dither: The standard deviation of Gaussian noise that is added to each frame, in the units
            of the audio after `scale`. 0 turns it off.
        remove_dc_offset: Whether to subtract each frame's mean from it.
        preemphasis_coefficient: The coefficient of the pre-emphasis filter, from 0 to 1.
        window_type: "povey", "hanning", "hamming", "sine", "rectangular" or "blackman".
        blackman_coeff: The constant term of the "blackman" window.
        round_to_power_of_two: Whether to pad each frame with zeros to a power of two for the FFT.
        low_freq: The lower edge of the first mel filter, in Hz.
        high_freq: The upper edge of the last mel filter, in Hz. A value of 0 or less is an offset
            from half the sample rate.
        raw_energy: Whether the energy is measured before pre-emphasis and windowing, or after.
        energy_floor: The least value that the energy can have, before its log is taken.
        scale: The factor by which the audio is multiplied first. The default gives the 16-bit range
            that Kaldi reads. 1.0 matches torchaudio on audio from -1 to 1.
        use_energy: Whether to add the frame's log energy as a first column, giving (T, bins + 1).
        htk_compat: Whether the energy goes in the last column instead, as in HTK.
        use_log_fbank: Whether to take the log of the filters' outputs.
        use_power: Whether to filter the power spectrum. Otherwise its magnitude is filtered.
        sample_rate: The sample rate in Hz that the audio must have; any other is an error. By
            default the corpus's own rate is used. Nothing is resampled.
        field: The field that holds the audio. It is removed from the record.
        into: The name of the field that gets the features.
        engine: "numba" or "numpy", for all steps of the pipeline. By default it is Numba where that
            is installed. Numba is faster, and gives the same values up to rounding.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> corpus[0]["audio"].shape, corpus.map(al.Fbank(80))[0]["features"].shape
        ((22798,), (140, 80))
    """

    bins: int = 23
    _: dataclasses.KW_ONLY
    use_energy: bool = False
    use_log_fbank: bool = True
    use_power: bool = True


@dataclasses.dataclass(frozen=True, repr=False)
class Mfcc(_MelFeatures):
    """Computes mel-frequency cepstral coefficients, as Kaldi's `compute-mfcc-feats` does.

    It replaces `audio` (N,) with `features` (T, ceps) of float32. The options have Kaldi's
    names and defaults, except that `dither` is off and the sample rate is the corpus's.
    `Mfcc.from_conf` reads them from a Kaldi option file.

    Args:
        ceps: The number of coefficients, C0 included, which Kaldi calls `num-ceps`. It must not
            exceed `bins`.
        bins: The number of mel filters, which Kaldi calls `num-mel-bins`.
        frame_length_ms: The length of a frame, in milliseconds.
        frame_shift_ms: The time from one frame to the next, in milliseconds.
        snip_edges: If True, only frames that fit wholly within the audio are computed. If False,
            the audio is reflected at its ends, and T is N divided by the shift, rounded.
        dither: The standard deviation of Gaussian noise that is added to each frame, in the units
            of the audio after `scale`. 0 turns it off.
        remove_dc_offset: Whether to subtract each frame's mean from it.
        preemphasis_coefficient: The coefficient of the pre-emphasis filter, from 0 to 1.
        window_type: "povey", "hanning", "hamming", "sine", "rectangular" or "blackman".
        blackman_coeff: The constant term of the "blackman" window.
        round_to_power_of_two: Whether to pad each frame with zeros to a power of two for the FFT.
        low_freq: The lower edge of the first mel filter, in Hz.
        high_freq: The upper edge of the last mel filter, in Hz. A value of 0 or less is an offset
            from half the sample rate.
        raw_energy: Whether the energy is measured before pre-emphasis and windowing, or after.
        energy_floor: The least value that the energy can have, before its log is taken.
        scale: The factor by which the audio is multiplied first. The default gives the 16-bit range
            that Kaldi reads. 1.0 matches torchaudio on audio from -1 to 1.
        use_energy: Whether the frame's log energy replaces C0, as it does by default in Kaldi.
        htk_compat: Whether the energy or C0 goes in the last column, as in HTK. C0 is then
            multiplied by the square root of 2.
        cepstral_lifter: The constant of the lifter that scales the coefficients. 0 turns it off.
        sample_rate: The sample rate in Hz that the audio must have; any other is an error. By
            default the corpus's own rate is used. Nothing is resampled.
        field: The field that holds the audio. It is removed from the record.
        into: The name of the field that gets the features.
        engine: "numba" or "numpy", for all steps of the pipeline. By default it is Numba where that
            is installed. Numba is faster, and gives the same values up to rounding.

    Examples:
        >>> corpus = al.synthetic_corpus().map(al.Mfcc(40, bins=40, use_energy=False))
        >>> corpus[0]["features"].shape
        (140, 40)
    """

    ceps: int = 13
    _: dataclasses.KW_ONLY
    bins: int = 23
    use_energy: bool = True
    cepstral_lifter: float = 22.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if require_int("ceps", self.ceps) > self.bins:
            raise UsageError(f"ceps={self.ceps} must not exceed bins={self.bins}; raise bins.")
