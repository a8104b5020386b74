"""Mean and variance normalisation, over a whole utterance or in a sliding window."""

import math
from typing import Any, NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.folding import Folded, by_column, frames_as_items
from agnostic_loader.schema.ragged import as_one_item, true_from

_MOST_FOLDS_IN_FLOAT32 = 1024
_LARGEST_MEAN_OVER_STD = 128
_SAMPLES_SUMMED = 2**15
SMALLEST_STD = 1e-8
ROUNDING = 1e-6
"""Relative to a frame's largest value. A matrix product rounds each row in its own way, so frames
of silence differ by up to this much. Dividing by their deviation would turn that into noise."""
SLIDING_VARIANCE_FLOOR = 1e-10
SLIDING_BLOCK = 1024


def safe_std(variance: Array) -> Array:
    """The square root, with 1 in place of any below 1e-8, so that a constant column stays 0."""
    std = np.sqrt(variance)
    std[std < SMALLEST_STD] = 1
    return std


def standardise(padded: Array, statistics: Array) -> None:
    """Normalises (utterances, frames, width) float32 in place.

    `statistics` are (utterances, 3, width): each column's mean, the residual that rounding has left
    of that, and a scale.
    """
    means, residuals, scales = statistics.transpose(1, 0, 2)
    by_column(np.subtract, padded, means)
    if residuals.any():
        by_column(np.subtract, padded, residuals)
    if (scales != 1).any():
        by_column(np.multiply, padded, scales)


def normalise(padded: Array, lengths: Array, *, variance: bool, epsilon: float = 0) -> Array:
    """As `standardise`, by the statistics of the first `lengths` frames, which it returns."""
    (count, frames, width), own_frames = padded.shape, lengths.tolist()
    folded, counts, shortest = Folded(padded), lengths.astype(np.float32)[:, None], min(own_frames)
    ends, zeros = frames_as_items(padded[:, shortest:]), as_one_item(0, (width,), padded.dtype)
    is_padding = true_from(lengths, shortest, frames) if shortest < frames else slice(0)
    ends[is_padding] = zeros
    means, residuals, scales = statistics = np.zeros((3, count, width), np.float32)
    by_column(np.subtract, padded, np.divide(folded.sums(), counts, out=means))
    # Float32 is too coarse for the sums of a long utterance.
    is_inexact, scales[...] = lengths > folded.size * _MOST_FOLDS_IN_FLOAT32, 1
    if variance:
        ends[is_padding] = zeros
        std = np.sqrt(folded.sums_of_squares() / counts + np.float32(epsilon))
        # And in a column that is nearly constant, the rounding of the mean would be magnified.
        least = np.maximum(np.abs(means) / _LARGEST_MEAN_OVER_STD, 2 * SMALLEST_STD)
        is_inexact |= ~np.logical_and.reduce((least < std) & (std < np.inf), axis=1)
        scales /= std
    for number in is_inexact.nonzero()[0].tolist():
        centred = padded[number, : own_frames[number]]
        residuals[number] = centred.mean(axis=0, dtype=np.float64)
        centred -= residuals[number]
        if variance:
            variances = np.einsum("tj,tj->j", centred, centred, dtype=np.float64) / len(centred)
            is_silent = np.sqrt(variances.max()) < ROUNDING * np.abs(means[number]).max()
            scales[number] = 0 if is_silent else 1 / safe_std(variances + epsilon)
    if variance:
        by_column(np.multiply, padded, scales)
    return statistics.transpose(1, 0, 2)


class SlidingWindow(NamedTuple):
    """Kaldi's `apply-cmvn-sliding`.

    Running sums restart at fixed blocks of frames. So part of an utterance needs little more than
    its own frames, and equals that part of the whole to the last bit.
    """

    size: int
    center: bool
    min_size: int
    variance: bool
    epsilon: float = 0

    def frames_needed(self, start: Array, stop: Array, total: Array) -> tuple[Array, Array]:
        """The input frames for frames `start` to `stop` of utterances of `total` frames."""
        first = start - start % SLIDING_BLOCK
        last = np.minimum(stop + -stop % SLIDING_BLOCK, total) - 1
        return window_bounds(self, first, total)[0], window_bounds(self, last, total)[1]

    def normalise(self, values: Array, origin: int, total: int, start: int, out: Array) -> None:
        """Fills `out` with frames from `start` on. `values` has the input from frame `origin`."""
        stop = start + len(out)
        for first in range(start - start % SLIDING_BLOCK, stop, SLIDING_BLOCK):
            frames = np.arange(first, min(first + SLIDING_BLOCK, total))
            begins, ends = window_bounds(self, frames, total)
            local = values[begins[0] - origin : ends[-1] - origin].astype(np.float64)
            block = self._block(local, frames - begins[0], begins - begins[0], ends - begins[0])
            target = out[max(first - start, 0) : first + SLIDING_BLOCK - start]
            target[...] = block[max(start - first, 0) : stop - first]

    def _block(self, values: Array, frames: Array, begins: Array, ends: Array) -> Array:
        counts = (ends - begins).reshape(-1, *[1] * (values.ndim - 1))

        def window_means(terms: Array) -> Array:
            sums = np.zeros((len(terms) + 1, *terms.shape[1:]))
            np.cumsum(terms, axis=0, out=sums[1:])
            means: Array = (sums[ends] - sums[begins]) / counts
            return means

        mean = window_means(values)
        result: Array = values[frames] - mean
        if self.variance:
            variance = window_means(values**2) - mean**2 + self.epsilon
            variance = np.maximum(variance, SLIDING_VARIANCE_FLOOR)
            # Running sums cannot resolve a tiny variance, so frames this near the mean become 0.
            distance, size = (np.abs(each).reshape(len(each), -1).max(1) for each in (result, mean))
            result[distance < 4 * ROUNDING * size] = 0
            result *= (counts > 1) / np.sqrt(variance)
        return result


def window_bounds(window: SlidingWindow, frames: Any, total: Any) -> tuple[Any, Any]:
    """The start and stop of each frame's window. It is also compiled, for a single frame."""
    if window.center:
        begins = np.maximum(0, frames - window.size // 2)
        ends = begins + window.size
    else:
        begins = np.maximum(0, frames - window.size)
        ends = np.maximum(frames + 1, window.min_size)
    # A window that passes the end slides back; it does not shrink.
    return np.maximum(0, begins - np.maximum(0, ends - total)), np.minimum(ends, total)


def energy(samples: Array) -> float:
    """The sum of squares. Float32 is too coarse for one long sum, so blocks are summed first."""
    samples = samples.reshape(-1)
    whole = len(samples) - len(samples) % _SAMPLES_SUMMED
    blocks, rest = samples[:whole].reshape(-1, _SAMPLES_SUMMED), samples[whole:]
    sums = np.einsum("ij,ij->i", blocks, blocks).tolist() if whole else []
    return math.fsum([*sums, np.einsum("j,j", rest, rest)])
