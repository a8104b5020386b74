"""Column statistics of a whole corpus."""

import functools
import math
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import DataError
from agnostic_loader.execution.pipeline import read_or_raise
from agnostic_loader.execution.view import View, view_of
from agnostic_loader.parallel.tasks import in_blocks
from agnostic_loader.transforms.stats import Stats

_RECORDS_A_BLOCK = 32
_VALUES_A_SLICE = 2**17


class _Moments(NamedTuple):
    rows: Array
    mean: Array
    squares: Array
    """The sum of squared deviations from the mean, which stays precise if the mean is large."""

    @classmethod
    def of(cls, values: Array, positive_only: bool) -> "_Moments":
        values = values.astype(np.float64)
        counted = values > 0 if positive_only else np.True_
        rows = counted.sum(axis=0) if positive_only else np.full(values.shape[1], len(values))
        mean = values.sum(axis=0, where=counted) / np.maximum(rows, 1)
        values -= mean
        return cls(rows, mean, np.square(values, out=values).sum(axis=0, where=counted))

    def merged(self, other: "_Moments") -> "_Moments":
        rows, shift = self.rows + other.rows, other.mean - self.mean
        share = other.rows / np.maximum(rows, 1)
        squares = self.squares + other.squares + shift**2 * self.rows * share
        return _Moments(rows, self.mean + shift * share, squares)


def compute_stats(
    corpus: Corpus,
    field: str = "features",
    positive_only: bool = False,
    *,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Stats:
    """Measures the mean and variance of each column of a field, over all frames of all records.

    It reads the corpus once, in constant memory. The result does not depend on `workers` or
    `executor`.

    Args:
        corpus: The corpus, with the transforms that come before the normalisation.
        field: The field to measure, such as features of (T, D).
        positive_only: Whether to count only values above 0. For F0, those are the voiced frames.
        workers: The number of threads. By default there is one for each core.
        executor: A `concurrent.futures.Executor`, such as a Dask cluster's, that does the work in
            place of local threads.

    Returns:
        A `Stats`, whose `mean` and `std` are (D,).

    Examples:
        >>> stats = al.compute_stats(al.synthetic_corpus().map(al.Fbank(80)))
        >>> stats.mean.shape, stats.std.shape
        ((80,), (80,))
    """
    view = view_of(corpus)
    width = math.prod(view.schema.field(field).shape)
    # Blocks are fixed and merged in order, so rounding does not depend on the workers.
    blocks = in_blocks(
        functools.partial(_measure, view, field, positive_only),
        len(corpus),
        block=_RECORDS_A_BLOCK,
        title=f"Statistics of {field}",
        workers=workers,
        executor=executor,
    )
    total = functools.reduce(_Moments.merged, blocks, _Moments(*np.zeros((3, width))))
    if not total.rows.any():
        values = "positive values" if positive_only else "values"
        raise DataError(f"{field!r} has no {values} in this corpus.")
    return Stats(total.rows, total.mean, total.squares / np.maximum(total.rows, 1))


def _measure(view: View, field: str, positive_only: bool, rows: range) -> _Moments:
    width = math.prod(view.schema.field(field).shape)
    moments, step = _Moments(*np.zeros((3, width))), max(1, _VALUES_A_SLICE // width)
    for row, record in zip(rows, read_or_raise(view, rows, field), strict=True):
        values = np.reshape(record[field], (-1, width))
        if not np.isfinite(values).all():
            raise DataError(
                f"{view.schema.where(row)}: {field!r} holds NaN or infinity. "
                "Mend the record, or filter() it out."
            )
        for start in range(0, len(values), step):
            moments = moments.merged(_Moments.of(values[start : start + step], positive_only))
    return moments
