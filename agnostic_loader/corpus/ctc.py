"""Which records have frames enough for CTC."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.corpus.corpus import Corpus
from agnostic_loader.errors import UsageError
from agnostic_loader.execution.pipeline import read_or_raise
from agnostic_loader.execution.view import view_of


def ctc_feasible(
    output_length: Callable[[Any], Any] | None = None,
    *,
    field: str = "tokens",
    by: str | None = None,
) -> Callable[[Corpus], Array]:
    """Makes a condition for `Corpus.filter` that keeps the records that are long enough for CTC.

    CTC needs one output frame for each token, and one more for each token that repeats the one
    before it. Where a length is random, its lower bound counts. No audio is read.

    Args:
        output_length: A function from a record's number of frames to the number that the model puts
            out after subsampling. By default the two are equal.
        field: The field that holds the tokens.
        by: The field whose frames are counted. By default it is the primary field: `features`, or
            else the one with the lowest rate.

    Returns:
        A function that takes a corpus, and gives one bool for each record.

    Examples:
        >>> corpus = al.synthetic_corpus()
        >>> letters = al.Vocabulary.from_text(corpus.column("text"))
        >>> corpus = corpus.map(al.Fbank(80), al.Tokenize(letters))
        >>> len(corpus), len(corpus.filter(al.ctc_feasible(lambda frames: frames // 8)))
        (120, 76)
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
        # Repeats matter only where there are fewer frames than twice the tokens.
        unsure = np.flatnonzero(feasible & (frames < 2 * tokens - 1))
        for row, record in zip(unsure, read_or_raise(view, unsure, field), strict=True):
            values = record[field]
            feasible[row] = frames[row] >= len(values) + np.count_nonzero(values[1:] == values[:-1])
        return feasible

    return ctc_feasible
