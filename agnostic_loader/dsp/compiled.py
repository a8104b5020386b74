"""The compiled forms of `normalisation.py`, `masking.py` and `mixing.py`.

`values` is a flat float32 array. `bounds` is (2, utterances): where each starts and stops in it.
"""

import math

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.basics.simd import compiled, step
from agnostic_loader.dsp.normalisation import (
    ROUNDING,
    SLIDING_BLOCK,
    SLIDING_VARIANCE_FLOOR,
    SMALLEST_STD,
    SlidingWindow,
    window_bounds,
)

_VALUES_A_FOLD, _SAMPLES_A_BLOCK = 256, 1024
_window_bounds = step(window_bounds)


@compiled
def normalise(
    values: Array, bounds: Array, statistics: Array, measure: bool, variance: bool, epsilon: float
) -> None:
    """Applies each utterance's `statistics`. With `measure`, it first takes them from `values`."""
    width = statistics.shape[2]
    # Several frames side by side make a long inner loop, where possible of whole vectors.
    whole_vectors = width * 32 // math.gcd(width, 32)
    size = whole_vectors if whole_vectors < 4 * _VALUES_A_FOLD else width
    size *= -(-_VALUES_A_FOLD // size)
    folded, sums = np.empty((3, size), np.float32), np.empty((3, size))
    for number in range(len(statistics)):
        own = values[bounds[0, number] : bounds[1, number]]
        if measure:
            _measure(own, sums, statistics[number], variance, epsilon)
        for row in range(3):
            _repeat(statistics[number, row], folded[row])
        means, residuals, scales = folded[0], folded[1], folded[2]
        for first in range(0, len(own), size):
            fold = own[first : first + size]
            for n in range(len(fold)):
                fold[n] = (fold[n] - means[n] - residuals[n]) * scales[n]


@step
def _measure(values: Array, work: Array, out: Array, variance: bool, epsilon: float) -> None:
    """Sums distances from the first frame in float64, so that one pass gives a tiny variance."""
    width, size, origins, sums, squares = out.shape[1], work.shape[1], work[0], work[1], work[2]
    for n in range(size):
        sums[n] = squares[n] = 0
    _repeat(values[:width], origins)
    for first in range(0, len(values), size):
        fold = values[first : first + size]
        for n in range(len(fold)):
            distance = fold[n] - origins[n]
            sums[n] += distance
            squares[n] += distance * distance
    frames, largest_variance, largest_mean = len(values) // width, 0.0, 0.0
    for column in range(width):
        total = square = 0.0
        for n in range(column, size, width):
            total, square = total + sums[n], square + squares[n]
        mean, own = origins[column] + total / frames, square / frames - (total / frames) ** 2
        std = math.sqrt(abs(own) + epsilon)
        out[0, column] = mean
        out[1, column] = mean - out[0, column]
        out[2, column] = 1 if std < SMALLEST_STD or not variance else 1 / std
        largest_variance, largest_mean = max(largest_variance, own), max(largest_mean, abs(mean))
    if variance and math.sqrt(largest_variance) < ROUNDING * largest_mean:
        out[2, :] = 0


@step
def _repeat(frame: Array, out: Array) -> None:
    for first in range(0, len(out), len(frame)):
        part = out[first:]
        for n in range(len(frame)):
            part[n] = frame[n]


@compiled
def slide(window: SlidingWindow, values: Array, table: Array, out: Array) -> None:
    """`SlidingWindow.normalise` from rows of `values` to rows of `out`, both (rows, width).

    `table` has a column for each utterance: where its frame 0 would lie in each of the two, its
    frames, and the start and stop of those that are wanted.
    """
    sums, squares = np.empty(values.shape[1]), np.empty(values.shape[1])
    for number in range(table.shape[1]):
        source, target, total, start, stop = table[:, number]
        low = high = 0
        for frame in range(start - start % SLIDING_BLOCK, stop):
            begin, end = _window_bounds(window, frame, total)
            if not frame % SLIDING_BLOCK:
                low = high = begin
                sums[:] = squares[:] = 0
            for row in range(high, end):
                _add(values[source + row], 1.0, sums, squares)
            for row in range(low, begin):
                _add(values[source + row], -1.0, sums, squares)
            low, high = begin, end
            if frame >= start:
                own = values[source + frame]
                _centre(window, own, sums, squares, end - begin, out[target + frame])


@step
def _add(frame: Array, sign: float, sums: Array, squares: Array) -> None:
    for n in range(len(frame)):
        sums[n] += sign * frame[n]
        squares[n] += sign * frame[n] * frame[n]


@step
def _centre(
    window: SlidingWindow, frame: Array, sums: Array, squares: Array, count: int, out: Array
) -> None:
    share = 1 / count
    for n in range(len(frame)):
        out[n] = frame[n] - sums[n] * share
    if not window.variance:
        return
    size, is_apart = 0.0, False
    for n in range(len(frame)):
        size = max(size, abs(sums[n] * share))
    for n in range(len(frame)):
        is_apart |= abs(out[n]) >= 4 * ROUNDING * size
    scale = np.float32(is_apart and count > 1)
    for n in range(len(frame)):
        variance = squares[n] * share - (sums[n] * share) ** 2 + window.epsilon
        out[n] *= scale / np.sqrt(np.float32(max(variance, SLIDING_VARIANCE_FLOOR)))


@compiled
def mask(values: Array, bounds: Array, width: int, masks: Array, times: int, fills: Array) -> None:
    """`masks` is (utterances, masks, 2): first `times` stretches of frames, and then the bands."""
    for number in range(len(masks)):
        own, fill = values[bounds[0, number] : bounds[1, number]], fills[number]
        for each in range(masks.shape[1]):
            start, stop = max(0, masks[number, each, 0]), max(0, masks[number, each, 1])
            if each < times:
                own[start * width : stop * width] = fill
                continue
            for first in range(start, len(own), width):
                for n in range(np.uint64(first), np.uint64(first + stop - start)):
                    own[n] = fill


@compiled
def energies(values: Array, bounds: Array) -> Array:
    found, sums = np.zeros(bounds.shape[1]), np.empty(_VALUES_A_FOLD)
    for number in range(len(found)):
        own, sums[:] = values[bounds[0, number] : bounds[1, number]], 0
        for first in range(0, len(own), _VALUES_A_FOLD):
            fold = own[first : first + _VALUES_A_FOLD]
            for n in range(len(fold)):
                sums[n] += np.float64(fold[n]) * fold[n]
        found[number] = sums.sum()
    return found


@compiled
def lay_tracks(
    tracks: tuple[Array, ...],
    places: Array,
    gains: Array,
    out: Array,
    bounds: Array,
    shape: tuple[int, int],
) -> None:
    """For mono tracks. Their number is known at compilation, so loops over them are unrolled."""
    block = np.empty((len(tracks), _SAMPLES_A_BLOCK), np.float32)
    for record in range(len(places)):
        length = (bounds[1, record] - bounds[0, record]) // shape[0]
        for start in range(0, length, _SAMPLES_A_BLOCK):
            count = min(_SAMPLES_A_BLOCK, length - start)
            for track in range(len(tracks)):
                begin, end, first = places[record, track]
                left = min(max(0, first - start), count)
                samples = tracks[track][begin + max(0, start - first) : end][: count - left]
                row, gain = block[track, left:], gains[record, track]
                block[track, :left] = 0
                row[len(samples) :] = 0
                for n in range(len(samples)):
                    row[n] = samples[n] * gain
            target = out[bounds[0, record] + start * shape[0] :]
            if shape[0] > 1:
                for n in range(count):
                    for track in range(len(tracks)):
                        target[n * len(tracks) + track] = block[track, n]
                continue
            for n in range(count):
                total = block[0, n]
                for track in range(1, len(tracks)):
                    total += block[track, n]
                target[n] = total
