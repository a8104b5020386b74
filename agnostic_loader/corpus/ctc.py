"""Which records have frames enough for CTC."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agnostic_loader.aliases import Array
from agnostic_loader.corpus.corpus import Corpus, view_of
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.pipeline import read_or_raise


def ctc_feasible(
    output_length: Callable[[Any], Any] | None = None,
    *,
    field: str = "tokens",
    by: str | None = None,
) -> Callable[[Corpus], Array]:
    """A `where` for `Corpus.filter`: one output frame a token, and one more for each repeat.

        corpus.filter(al.ctc_feasible(lambda frames: (frames + 3) // 4))

    `output_length` maps the frames of the field `by`, by default the primary one, to those that
    the model puts out. Where a length is random, its lower bound counts. No audio is read.
    """
    if output_length is not None and not callable(output_length):
        raise UsageError(
            f"output_length must be a function, such as lambda n: n // 4, not {output_length!r}."
        )

    def ctc_feasible(corpus: Corpus) -> Array:
        view = view_of(corpus)
        tokens = view.schema.varying(field).upper
        frames = view.schema.varying(by).without_padding().lower
        if output_length is not None:
            distinct, positions = np.unique(frames, return_inverse=True)
            frames = np.array([int(output_length(n)) for n in distinct], np.int64)[positions]
        feasible: Array = frames >= tokens
        # Repeats can decide only where frames are fewer than twice the tokens.
        unsure = np.flatnonzero(feasible & (frames < 2 * tokens - 1))
        for row, record in zip(unsure, read_or_raise(view, unsure, field), strict=True):
            values = record[field]
            feasible[row] = frames[row] >= len(values) + np.count_nonzero(values[1:] == values[:-1])
        return feasible

    return ctc_feasible
