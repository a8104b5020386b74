"""Kaldi's filterbank and MFCC features."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from agnostic_loader.aliases import Array, PathLike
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
from agnostic_loader.execution.extension import Extended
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
# These change no value, given that rates are checked and no warp is applied.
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
    engine: Literal["numpy", "numba"] = dataclasses.field(default="numpy", compare=False)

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
        """The features that a Kaldi option file describes. Dither stays off unless it is set."""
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

    @property
    def is_random(self) -> bool:
        return bool(self.dither)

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
    """Log mel filterbank energies as Kaldi computes them: `audio` (N,) to `features` (T, bins).

        corpus.map(al.Fbank(80))
        corpus.map(al.Fbank.from_conf("conf/fbank.conf"))

    Options have Kaldi's names and defaults, except that `dither` is off and the rate is the
    corpus's; `sample_rate` insists on one. Audio is multiplied by `scale`, to the 16-bit range
    that Kaldi reads; `scale=1.0` gives what torchaudio gives on audio from -1 to 1.

    `engine="numba"` computes the same values, to rounding, in a compiled kernel that is several
    times faster. It needs the `numba` extra.
    """

    bins: int = 23
    _: dataclasses.KW_ONLY
    use_energy: bool = False
    use_log_fbank: bool = True
    use_power: bool = True


@dataclasses.dataclass(frozen=True, repr=False)
class Mfcc(_MelFeatures):
    """Mel cepstra as Kaldi computes them: `audio` (N,) to `features` (T, ceps).

        corpus.map(al.Mfcc(40, bins=40, use_energy=False))

    The options are those of `Fbank`. As in Kaldi, energy replaces C0 by default.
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
