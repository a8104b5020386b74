"""Measuring tracks, and placing them on one timeline. Arrays and bounds are as in `compiled.py`."""

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.normalisation import energy


def energies(values: Array, bounds: Array) -> Array:
    return np.array([energy(values[start:stop]) for start, stop in bounds.T.tolist()])


def lay_tracks(
    tracks: tuple[Array, ...],
    places: Array,
    gains: Array,
    out: Array,
    bounds: Array,
    shape: tuple[int, int],
) -> None:
    """Fills each record of `out` with its scaled tracks, and with zeros around them.

    Args:
        places: (records, tracks, 3): where a track's samples start and stop, and the row of the
            record at which they start, which may be negative.
        gains: (records, tracks).
        shape: The tracks and channels of a row of `out`. Room for one track gets the sum of all.
    """
    for own, own_gains, (begin, end) in zip(places.tolist(), gains, bounds.T.tolist(), strict=True):
        (rows := out[begin:end].reshape(-1, *shape))[...] = 0
        for number, (start, stop, first) in enumerate(own):
            place = rows[max(0, first) :, min(number, shape[0] - 1)]
            samples = tracks[number][start:stop].reshape(-1, shape[1])[max(0, -first) :][
                : len(place)
            ]
            if number and shape[0] == 1:
                place[: len(samples)] += samples * own_gains[number]
            else:
                np.multiply(samples, own_gains[number], out=place[: len(samples)])
