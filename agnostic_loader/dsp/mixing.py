"""Placing scaled tracks on one timeline."""

import numpy as np

from agnostic_loader.basics.aliases import Array


def lay_tracks(tracks: tuple[Array, ...], firsts: Array, gains: Array, out: Array) -> None:
    """Fills `out`, (samples, tracks, ...), with each track from its row `firsts` on, or before it.

    If `out` has room for one track only, it gets their sum.
    """
    out[...] = 0
    for number, (samples, first) in enumerate(zip(tracks, firsts.tolist(), strict=True)):
        place = out[max(0, first) :, min(number, out.shape[1] - 1)]
        samples = samples[max(0, -first) :][: len(place)]
        if number and out.shape[1] == 1:
            place[: len(samples)] += samples * gains[number]
        else:
            np.multiply(samples, gains[number], out=place[: len(samples)])
