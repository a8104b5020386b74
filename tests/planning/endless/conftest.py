import numpy as np
import pytest
from support import corpus_of


@pytest.fixture(scope="session")
def librispeech(data):
    """The lengths of LibriSpeech's subsets, with made-up tokens, in 12 sources of many sizes."""
    names = "train-clean-100", "dev-clean", "dev-other"
    seconds = np.concatenate([np.loadtxt(data / f"lengths/librispeech_{n}.txt") for n in names])
    tokens = [np.broadcast_to(np.int32(1), int(3 * each)) for each in seconds]
    speakers = [f"s{n // 100}" for n in range(len(seconds))]
    corpus = corpus_of(np.rint(seconds * 100).astype(int), 1, tokens=tokens, speaker=speakers)
    ends = [0, 9000, 15000, 19000, 22000, 25000, 27000, 28400, 28539, 31242, 33000, 34000, None]
    return {f"source {n}": corpus[ends[n] : ends[n + 1]] for n in range(12)}
