"""Several frames side by side, so that NumPy's inner loop is long enough to run at full speed."""

import math

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.schema.ragged import item_of

_VALUES_A_FOLD = 1024


class Folded:
    """(utterances, frames, width) as whole folds of `size` frames, and the frames left over.

    Sums take each place in a fold by itself and in order, so the zeros that pad an utterance change
    none of their bits.
    """

    def __init__(self, padded: Array) -> None:
        self._count, frames, self._width = count, _, width = padded.shape
        self.size = size = 16 * -(-_VALUES_A_FOLD // (16 * width))  # Whole SIMD vectors.
        flat, whole = padded.reshape(count, -1), frames // size
        self._folds = flat[:, : whole * size * width].reshape(count, whole, size * width)
        self._rest = flat[:, whole * size * width :]

    def sums(self) -> Array:
        """The (utterances, width) sums over frames."""
        sums = np.add.reduce(self._folds, axis=1)
        sums[:, : self._rest.shape[1]] += self._rest
        return self._by_column(sums)

    def sums_of_squares(self) -> Array:
        sums = np.einsum("utj,utj->uj", self._folds, self._folds)
        if self._rest.size:
            # einsum may fuse multiplying and adding, so it takes the last fold too: as the sum of
            # `1 * sums` and `rest * rest`.
            terms = np.zeros((2, self._count, 2, sums.shape[1]), sums.dtype)
            terms[0, :, 0], terms[1, :, 0] = 1, sums
            terms[:, :, 1, : self._rest.shape[1]] = self._rest
            sums = np.einsum("utj,utj->uj", terms[0], terms[1])
        return self._by_column(sums)

    def _by_column(self, sums: Array) -> Array:
        result: Array = np.einsum("ufj->uj", sums.reshape(self._count, self.size, self._width))
        return result


def by_column(function: np.ufunc, padded: Array, columns: Array) -> None:
    """`function(padded, columns[:, None], out=padded)`, where `padded` is contiguous."""
    count, frames, width = padded.shape
    size = math.gcd(frames, 240)
    folds = padded.reshape(count, -1, size * width)
    function(folds, columns.repeat(size, axis=0).reshape(count, 1, -1), out=folds)


def frames_as_items(padded: Array) -> Array:
    """(utterances, frames): each frame as one item, so that NumPy copies whole runs of them."""
    items: Array = padded.view(item_of(padded.shape[2] * padded.itemsize))[..., 0]
    return items
