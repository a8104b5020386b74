import numpy as np
import pytest
from support import corpus_of

from agnostic_loader.execution.common import Cut, Extended, Loaded
from agnostic_loader.execution.operation import read_arrays
from agnostic_loader.execution.request import Execution


@pytest.mark.parametrize("before", [-2, 0, 3, 25])
@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric", "wrap"])
def test_any_span_is_that_of_numpys_pad(mode, before):
    rng, lengths = np.random.default_rng(0), [1, 2, 3, 7, 20, 60] * 50
    arrays = [rng.normal(size=(n, 2)) for n in lengths]
    request = Execution(corpus_of(lengths).schema, np.arange(len(lengths))).request()
    longer = Extended(Loaded(request, arrays, (2,), "f8"), np.full(len(lengths), 70), mode, before)
    starts = rng.integers(0, 70, len(lengths))
    stops = starts + rng.integers(1, 30, len(lengths))
    for values, start, stop, found in zip(
        arrays, starts, stops, read_arrays(Cut(longer, starts, stops)), strict=True
    ):
        padded = np.stack([np.pad(column, 99, mode) for column in values.T], axis=1)
        np.testing.assert_array_equal(found, padded[99 - before :][:70][start:stop])
