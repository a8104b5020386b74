"""The constants that the compiled kernel needs for one set of options."""

import functools
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.simd import LANES
from agnostic_loader.dsp.extractor import Extractor


class Bands(NamedTuple):
    """A matrix whose row i is 0 except for `counts[i]` weights from column `firsts[i]` on."""

    firsts: Array
    counts: Array
    weights: Array


class Tables(NamedTuple):
    shift: int
    scale: Any
    mean_weight: Any
    preemphasis: Any
    window: Array
    """The window, multiplied by `scale`."""
    radices: Array
    """The radix of each FFT pass. Their product is half the FFT's size."""
    twiddles: Array
    """The twiddle factors, as (size, 2) real and imaginary parts."""
    places: Array
    """The position of each frequency after the passes (digit-reversed order)."""
    power_offset: Any
    use_power: bool
    mel: Bands
    use_log: bool
    log_offset: Any
    log_floor: Any
    cosines: Bands
    raw_energy: bool
    energy_floor: Any
    columns: Array
    """Each output column's first value among the vectors of energy, mel bins and cepstra."""


@functools.lru_cache(32)
def tables_of(extractor: Extractor) -> Tables:
    options, (bins, half) = extractor.options, extractor.filters.shape
    radices, left = [], half
    for radix in (4, *range(2, half + 1)):
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    angles = np.arange(2 * half) * (-np.pi / half)

    first = 1 + bins if options.ceps else 1
    columns = list(range(first, first + (options.ceps or bins)))
    if options.use_energy and options.ceps:
        columns[-1 if options.htk_compat else 0] = 0
    elif options.use_energy:
        columns.insert(bins if options.htk_compat else 0, 0)
    return Tables(
        extractor.shift,
        np.float32(options.scale),
        np.float32(1 / extractor.length if options.remove_dc_offset else 0),
        np.float32(options.preemphasis_coefficient),
        extractor.window * np.float32(options.scale),
        np.array(radices, np.int64),
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32),
        np.arange(half).reshape(radices).T.flatten(),
        np.float32(options.power_offset),
        bool(options.use_power),
        _bands(extractor.filters),
        bool(options.use_log_fbank),
        np.float32(options.log_offset),
        np.float32(options.log_floor),
        _bands(extractor.cosines),
        bool(options.raw_energy),
        np.float32(max(options.log_floor, options.energy_floor)),
        np.array(columns) * LANES,
    )


def _bands(matrix: Array) -> Bands:
    firsts = np.argmax(matrix != 0, axis=1)
    counts = matrix.shape[1] - np.argmax(matrix[:, ::-1] != 0, axis=1) - firsts
    columns = np.minimum(firsts[:, None] + np.arange(counts.max(initial=0)), matrix.shape[1] - 1)
    return Bands(firsts, counts, np.take_along_axis(matrix, columns, 1).astype(np.float32))
