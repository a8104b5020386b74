import numpy as np
import pyarrow as pa
import pytest

from agnostic_loader.basics.randomness import Draws, derive, hashes


@pytest.mark.parametrize("stop", [1, 3, 2**31 + 1, 2**32 - 1, 2**32, 2**62 + 9])
def test_draws_for_many_keys_equal_those_in_pythons_own_integers(stop):
    keys = np.random.default_rng(0).integers(0, 2**64, 500, dtype=np.uint64)
    together, singly = Draws(keys), list(map(Draws, keys.tolist()))
    for _ in range(2):
        assert together.below(stop).tolist() == [each.word() * stop >> 64 for each in singly]
        assert together.words(3).T.tolist() == [[e.word() for _ in range(3)] for e in singly]


def test_a_strings_hash_depends_on_its_own_bytes_alone():
    def plainly(name):
        content = name.encode()
        key = mixed(derive("salt") + len(content))
        for start in range(0, len(content), 8):
            eight = int.from_bytes(content[start : start + 8].rjust(8, b"\0"), "little")
            key = mixed((key + step) % 2**64 ^ eight)
        return key

    def mixed(state):
        return Draws(state - step).word()

    step = 0x9E3779B97F4A7C15
    names = ["", "a", "a\0", "\0a", "語", *("abcdefghi" * n for n in range(1, 9)), "b"]
    found = hashes("salt", pa.array(["skipped", *names], pa.large_string())[1:]).tolist()
    assert found == list(map(plainly, names)) and len(set(found)) == len(names)
