"""Which channel of a file holds the sound, by their levels."""

import numpy as np

from agnostic_loader.basics.aliases import Array

_FULL_SCALE_16 = 2**15
_LOUDEST_SILENCE = 2**-12
"""-72 dB. An input with nothing plugged in, or a lossy codec, leaves the lowest bits set."""
_SOUND_OVER_SILENCE = 30
_POWER_OF_A_SIDE = 10**1.5
"""15 dB. Crosstalk on a headset is quieter than this, and room microphones differ by less."""
_POWER_OF_A_DIFFERENCE = 0.1
_SAMPLES_FIRST_TRIED = 64


def peaks(samples: Array) -> Array:
    """The peak of each channel, from 0 to 1."""
    scale = _FULL_SCALE_16 if samples.dtype.kind == "i" else 1
    extremes = [(each.max(initial=0), each.min(initial=0)) for each in samples.T]
    return np.asarray(np.abs(np.array(extremes, float)).max(axis=1) / scale)


def is_silent(channel: Array) -> bool:
    limit = _LOUDEST_SILENCE * (_FULL_SCALE_16 if channel.dtype.kind == "i" else 1)
    some = channel[:: len(channel) // _SAMPLES_FIRST_TRIED + 1].tolist()
    if max(map(abs, some), default=0) > limit:
        return False
    return bool(peaks(channel[:, None])[0] <= _LOUDEST_SILENCE)


def with_sound(channel: int, heard: Array) -> int:
    """`channel`, or if that is silent, the first that is not. `heard` has the file's peaks."""
    has_sound = heard > max(_LOUDEST_SILENCE, _SOUND_OVER_SILENCE * heard[channel])
    is_unused = heard[channel] <= _LOUDEST_SILENCE and has_sound.any()
    return int(has_sound.argmax()) if is_unused else channel


def are_alike(samples: Array) -> bool:
    """Whether all channels hold much the same sound, so that it matters little which is read."""
    some = samples[:: len(samples) // 2**8 + 1].astype(np.float32)
    differences = np.square(some[:, 1:] - some[:, :1]).sum(axis=0)
    return bool(differences.max() < _POWER_OF_A_DIFFERENCE * np.square(some[:, 0]).sum())


def side(samples: Array) -> int | None:
    """The channel that is far louder than the first; 0 if the first is far the loudest; or None."""
    powers = samples.var(axis=0, dtype=np.float32) if len(samples) else np.zeros(2)
    if powers.max() > _POWER_OF_A_SIDE * powers[0]:
        return int(powers.argmax())
    return 0 if powers[0] > _POWER_OF_A_SIDE * powers[1:].max() else None
