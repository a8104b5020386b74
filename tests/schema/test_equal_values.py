import numpy as np
import pyarrow as pa
import pytest

from agnostic_loader.schema import equal_values, long_columns
from agnostic_loader.schema.strings import repeats
from agnostic_loader.storage.cache import spill


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(long_columns, "ROWS", 8)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 16)


@pytest.mark.parametrize("collide", [False, True])
@pytest.mark.parametrize("distinct", [1, 3, 40, 10**9])
@pytest.mark.parametrize("count", [0, 1, 8, 9, 64, 101])
def test_equal_strings_are_found_whatever_their_hashes(monkeypatch, count, distinct, collide):
    if collide:
        monkeypatch.setattr(equal_values, "_hashes", lambda keys: np.zeros(len(keys), np.int64))
    values = [f"é{n}" for n in np.random.default_rng(0).integers(distinct, size=count)]
    keys = pa.array(values, pa.large_string())
    pairs = [(row, values.index(v)) for row, v in enumerate(values) if values.index(v) < row]
    assert list(zip(*repeats(keys), strict=True)) == pairs
    assert equal_values.has_repeats(keys) == bool(pairs)
    coded, expected = equal_values.dictionary_encode(keys), keys.dictionary_encode()
    assert (coded.indices, coded.dictionary) == (expected.indices, expected.dictionary)


def test_sorted_strings_that_repeat_across_two_blocks_are_found():
    keys = pa.array(list("abcdefghhijklmnopq"), pa.large_string())
    assert [rows.tolist() for rows in repeats(keys)] == [[8], [7]]


def test_nulls_equal_each_other_but_not_an_empty_string():
    keys = pa.array(["b", None, ""] * 4, pa.large_string())
    assert equal_values.first_rows(keys).tolist() == [0, 1, 2] * 4


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_order_by_two_numbers_is_numpys(is_sorted):
    major, minor = np.random.default_rng(0).choice([0, 1, 255, 256, 2**40], (2, 100))
    rows = np.lexsort((minor, major)) if is_sorted else slice(None)
    major, minor = major[rows], minor[rows]
    assert equal_values.sort_order(major, minor).tolist() == np.lexsort((minor, major)).tolist()
