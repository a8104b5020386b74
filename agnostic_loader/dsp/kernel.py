"""Samples to mel features in one kernel, compiled by Numba, that runs without the GIL.

Sixteen frames lie side by side on the last axis of each work array, so that a step is one vector
instruction for them all. No frame's result depends on its neighbours or on its SIMD lane.
"""

from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.randomness import FIRST, SECOND, STEP
from agnostic_loader.basics.simd import LANES, broadcast, compiled, load, step, store, transpose
from agnostic_loader.dsp.kernel_tables import Tables

_F, _U = np.float32, np.uint64


@compiled
def features(tables: Tables, samples: Array, spans: Array, dither: float, out: Array) -> None:
    """Fills rows of `out` with the features of spans of frames.

    Args:
        spans: a row for each span: its first sample in `samples`, its number of frames, its
            first row of `out`, the number of its first frame, and the key of its dither.
        dither: the standard deviation of the dither, in the units of `samples`.
    """
    length, size, bins = len(tables.window), 2 * len(tables.places), len(tables.mel.firsts)
    memory = np.zeros((2 * size + 2 * bins + 4) * LANES, _F)
    # A vector that straddles two cache lines is slower to load and store.
    work = memory[-np.intp(memory.ctypes.data) % 64 // 4 :][:-LANES]
    work = work[: len(work) // LANES * LANES].reshape(-1, LANES)
    frames, spare, results = work[:size], work[size : 2 * size], work[2 * size :]
    starts, rows = np.empty(LANES, np.int64), np.empty(LANES, np.int64)
    seeds, angles = np.empty(LANES, np.uint64), np.empty(length * LANES, _F)
    places, done, count = np.arange(0, length * LANES, LANES), 0, spans[:, 1].sum()
    for span in range(len(spans)):
        first, frame_count, row, number, key = spans[span]
        for frame in range(frame_count):
            lane, done = done % LANES, done + 1
            starts[lane], rows[lane] = first + frame * tables.shift, (row + frame) * out.shape[1]
            seeds[lane] = _U(key) + _U((number + frame) * length) * _U(STEP)
            if done == count:  # Spare lanes repeat the last frame.
                starts[lane:], rows[lane:], seeds[lane:] = starts[lane], rows[lane], seeds[lane]
            elif lane < LANES - 1:
                continue
            transpose(samples, starts, frames.reshape(-1), places)
            if dither:
                _add_dither(
                    seeds, _F(dither), frames.reshape(-1), spare[:length].reshape(-1), angles
                )
            _compute(tables, frames, spare, results)
            transpose(results.reshape(-1), tables.columns, out.reshape(-1), rows)


@step
def _add_dither(seeds: Array, scale: float, frames: Array, radii: Array, angles: Array) -> None:
    """Adds the values of `randomness.normals`. Each of `seeds` is the state before a frame's."""
    for n in range(len(radii) // LANES):
        shift, own_radii, own_angles = _U(n + 1) * _U(STEP), radii[n * LANES :], angles[n * LANES :]
        for lane in range(len(seeds)):
            word = seeds[lane] + shift
            word = (word ^ word >> _U(30)) * _U(FIRST)
            word = (word ^ word >> _U(27)) * _U(SECOND)
            word ^= word >> _U(31)
            own_radii[lane] = _F(np.int32(word >> _U(40)) + np.int32(1)) * _F(2.0**-24)
            own_angles[lane] = _F(np.int32(word & _U(2**24 - 1))) * _F(2.0**-24)
    _log(radii, _F(0), _F(0))
    for n in range(len(radii)):
        x = (abs(angles[n] - _F(0.5)) - _F(0.25)) * _F(2 * np.pi)  # Its sine is the angle's cosine.
        z = x * x
        series = _F(1 / 120) - z * (_F(1 / 5040) - z * (_F(1 / 362880) - z * _F(1 / 39916800)))
        frames[n] += np.sqrt(_F(-2) * radii[n]) * x * (_F(1) - z * (_F(1 / 6) - z * series)) * scale


@step
def _compute(tables: Tables, frames: Array, spare: Array, results: Array) -> None:
    """Computes 16 frames. `results` gets the energy, then the mel bins, then the cepstra."""
    bins = len(tables.mel.firsts)
    _window(tables, frames, results)
    length = len(tables.places)
    for radix in tables.radices:
        if radix == 4:
            _pass_of_four(tables.twiddles, frames, length)
        elif radix == 5:
            _pass_of_five(tables.twiddles, frames, length)
        else:
            _pass(tables.twiddles, frames, length, radix, spare)
        length //= radix
    _power(tables, frames, spare)
    if not tables.use_power:
        magnitudes = spare[: len(tables.places)].reshape(-1)
        for n in range(len(magnitudes)):
            magnitudes[n] = np.sqrt(magnitudes[n] + tables.power_offset)
    _multiply(tables.mel, spare, results[1:])
    _log(results[0], _F(0), tables.energy_floor)
    if tables.use_log:
        _log(results[1 : 1 + bins].reshape(-1), tables.log_offset, tables.log_floor)
    _multiply(tables.cosines, results[1:], results[1 + bins :])


@step
def _window(tables: Tables, frames: Array, energy: Array) -> None:
    length, total = len(tables.window), broadcast(0)
    for n in range(0, length - 1, 2):  # In pairs, since each sum waits for the one before.
        total = total + (load(frames, n) + load(frames, n + 1))
    if length % 2:
        total = total + load(frames, length - 1)
    mean = total * broadcast(tables.mean_weight)
    coefficient, before = broadcast(tables.preemphasis), load(frames, 0) - mean
    raw = windowed = broadcast(0)
    for n in range(length):
        sample = load(frames, n) - mean
        value = (sample - coefficient * before) * broadcast(tables.window[n])
        store(frames, n, value)
        before, raw, windowed = sample, raw + sample * sample, windowed + value * value
    for n in range(length, len(frames)):
        store(frames, n, broadcast(0))
    store(energy, 0, raw * broadcast(tables.scale**2) if tables.raw_energy else windowed)


# The FFT takes two successive samples as one complex number. It works in place, by decimation in
# frequency: each pass divides transforms of `length` numbers into `radix` shorter ones.


@step
def _pass_of_four(twiddles: Array, values: Array, length: int) -> None:
    gap, stride = length // 2, len(values) // length
    for n in range(length // 4):
        at = n * stride
        first, second, third = twiddles[at], twiddles[2 * at], twiddles[3 * at]
        for a in range(2 * n, len(values), 2 * length):
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            (ar, ai), (br, bi) = _complex(values, a), _complex(values, b)
            (cr, ci), (dr, di) = _complex(values, c), _complex(values, d)
            pr, pi, mr, mi = ar + cr, ai + ci, ar - cr, ai - ci
            qr, qi, nr, ni = br + dr, bi + di, br - dr, bi - di
            _put(values, a, (pr + qr, pi + qi))
            _put(values, b, _rotated(mr + ni, mi - nr, first[0], first[1]))
            _put(values, c, _rotated(pr - qr, pi - qi, second[0], second[1]))
            _put(values, d, _rotated(mr - ni, mi + nr, third[0], third[1]))


@step
def _pass_of_five(twiddles: Array, values: Array, length: int) -> None:
    """A radix-5 pass. Whisper's frames of 400 samples need two of these."""
    gap, stride = 2 * length // 5, len(values) // length
    c1, c2 = broadcast(np.cos(0.4 * np.pi)), broadcast(np.cos(0.8 * np.pi))
    s1, s2 = broadcast(np.sin(0.4 * np.pi)), broadcast(np.sin(0.8 * np.pi))
    for n in range(length // 5):
        for a in range(2 * n, len(values), 2 * length):
            (br, bi), (er, ei) = _complex(values, a + gap), _complex(values, a + 4 * gap)
            (cr, ci), (dr, di) = _complex(values, a + 2 * gap), _complex(values, a + 3 * gap)
            pr, pi, mr, mi = br + er, bi + ei, br - er, bi - ei
            qr, qi, nr, ni = cr + dr, ci + di, cr - dr, ci - di
            ar, ai = _complex(values, a)
            _put(values, a, (ar + pr + qr, ai + pi + qi))
            for k, near, far in ((1, c1, c2), (2, c2, c1)):
                # Frequencies k and 5 - k share their cosines, and their sines differ in sign.
                xr, xi = ar + near * pr + far * qr, ai + near * pi + far * qi
                yr = s1 * mr + s2 * nr if k == 1 else s2 * mr - s1 * nr
                yi = s1 * mi + s2 * ni if k == 1 else s2 * mi - s1 * ni
                low, high = twiddles[k * n * stride], twiddles[(5 - k) * n * stride]
                _put(values, a + k * gap, _rotated(xr + yi, xi - yr, low[0], low[1]))
                _put(values, a + (5 - k) * gap, _rotated(xr - yi, xi + yr, high[0], high[1]))


@step
def _pass(twiddles: Array, values: Array, length: int, radix: int, spare: Array) -> None:
    size, gap = len(values), 2 * length // radix
    for n in range(length // radix):
        for first in range(2 * n, size, 2 * length):
            for k in range(radix):
                (real, imaginary), at = _complex(values, first), 0
                for j in range(1, radix):
                    at += k * (size // radix)
                    at -= size if at >= size else 0
                    r, i = _complex(values, first + j * gap)
                    r, i = _rotated(r, i, twiddles[at, 0], twiddles[at, 1])
                    real, imaginary = real + r, imaginary + i
                at = n * k * (size // length)
                _put(spare, 2 * k, _rotated(real, imaginary, twiddles[at, 0], twiddles[at, 1]))
            for k in range(radix):
                _put(values, first + k * gap, _complex(spare, 2 * k))


@step
def _power(tables: Tables, values: Array, out: Array) -> None:
    """The power spectrum of the real frame, from the half-size complex FFT in `values`."""
    half = len(tables.places)
    for k in range(half // 2 + 1):
        ar, ai = _complex(values, 2 * tables.places[k])
        br, bi = _complex(values, 2 * tables.places[half - k if k else 0])
        er, ei = ar + br, ai - bi
        r, i = _rotated(ai + bi, br - ar, tables.twiddles[k, 0], tables.twiddles[k, 1])
        store(out, half - k, ((er - r) * (er - r) + (ei - i) * (ei - i)) * broadcast(0.25))
        store(out, k, ((er + r) * (er + r) + (ei + i) * (ei + i)) * broadcast(0.25))


@step
def _multiply(matrix: Any, values: Array, out: Array) -> None:
    for row in range(len(matrix.firsts)):
        total, first = broadcast(0), matrix.firsts[row]
        for column in range(matrix.counts[row]):
            total = total + broadcast(matrix.weights[row, column]) * load(values, first + column)
        store(out, row, total)


@step
def _log(values: Array, offset: float, floor: float) -> None:
    """Takes logs in place by the artanh series, since C's logarithm cannot be vectorised."""
    for n in range(len(values)):
        value = floor if values[n] + offset < floor else values[n] + offset
        bits = _F(value).view(np.int32)
        exponent = np.int32(bits - 0x3F3504F3) >> 23  # The rest is from sqrt(1/2) to sqrt(2).
        rest = np.int32(bits - (exponent << 23)).view(_F)
        s = (rest - _F(1)) / (rest + _F(1))
        z = s * s
        series = _F(2) + z * (_F(2 / 3) + z * (_F(2 / 5) + z * (_F(2 / 7) + z * _F(2 / 9))))
        logarithm = _F(np.int32(exponent)) * _F(np.log(2)) + s * series
        values[n] = logarithm if value < _F(np.inf) else value


@step
def _complex(values: Array, row: int) -> Any:
    return load(values, row), load(values, row + 1)


@step
def _put(values: Array, row: int, number: Any) -> None:
    store(values, row, number[0])
    store(values, row + 1, number[1])


@step
def _rotated(real: Any, imaginary: Any, cosine: float, sine: float) -> Any:
    c, s = broadcast(cosine), broadcast(sine)
    return real * c - imaginary * s, real * s + imaginary * c
