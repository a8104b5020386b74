"""The input pipeline and the arguments that train_flax.py and train_torch.py share."""

import argparse
import itertools
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import agnostic_loader as al

BINS, STACK = 40, 2
DIGITS = "zero one two three four five six seven eight nine".split()


class Data(NamedTuple):
    train: al.Corpus
    batching: al.Buckets
    test: al.Loader
    vocabulary: al.Vocabulary


def arguments(description: str | None, length: str, default: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("paths", nargs="*", help="corpora with transcripts; by default the synthetic one")
    add(length, type=int, default=default)
    add("--seconds", type=float, default=24, help="of audio in a global batch")
    add("--checkpoints", type=Path, help="a folder to save in, and to resume from")
    add("--save-every", type=int, default=200, metavar="STEPS")
    add("--log-every", type=int, default=100, metavar="STEPS")
    options = parser.parse_args()
    options.checkpoints = (options.checkpoints or Path(tempfile.mkdtemp())).absolute()
    return options


def with_test_set(corpus: al.Corpus, name: str) -> al.Corpus:
    """The corpus with transcripts, and with a column that marks the records to hold out."""
    if "text" in corpus.schema.columns:
        held_out = np.isin(corpus.ids, corpus.split(0.1)[1].ids)
    elif all(re.fullmatch(r"\d_\w+_\d+", id_) for id_ in corpus.ids):
        # The Free Spoken Digit Dataset: DIGIT_SPEAKER_TAKE, and takes 0 to 4 are its test set.
        corpus = corpus.with_column("text", [DIGITS[int(id_[0])] for id_ in corpus.ids])
        held_out = np.array([int(id_.split("_")[-1]) < 5 for id_ in corpus.ids])
    else:
        raise SystemExit(f"{name} has no transcripts.")
    return corpus.with_column("use", np.where(held_out, "test", "train").tolist())


def load(options: argparse.Namespace) -> Data:
    sources = {Path(path).name: al.open(path) for path in options.paths}
    if len(sources) < len(options.paths):
        raise SystemExit("The paths must end in different names, by which a run knows its sources.")
    if not sources:
        speech = al.synthetic_corpus()
        sources = {"first voices": speech[:80], "other voices": speech[80:]}
    corpus = al.concat({name: with_test_set(each, name) for name, each in sources.items()})
    held_out = corpus.column("use") == "test"
    vocabulary = al.Vocabulary.from_text(corpus.column("text"))
    corpus = corpus.map(
        al.Resample(int(corpus.column("sample_rate").min())), al.Tokenize(vocabulary)
    )

    features = (al.Fbank(BINS, dither=1.0), al.Cmvn())
    masks = al.SpecAugment(time_masks=1, max_share=0.1, frequency_masks=1, max_bins=6)
    train = corpus.select(~held_out).map(al.Speed(0.9, 1.0, 1.1), *features, masks, al.Stack(STACK))
    train = train.filter(al.ctc_feasible(), max_seconds=options.seconds / 2)
    test = corpus.select(held_out).map(*features, al.Stack(STACK)).filter(min_frames=1)
    longest = max(options.seconds, test.lengths().max() * STACK / 100)
    return Data(
        train,
        al.Buckets(3, seconds=options.seconds, row_multiple=2),
        al.Loader(test, al.Buckets(1, seconds=4 * longest, row_multiple=2), shuffle=False),
        vocabulary,
    )


def count_correct(
    data: Data, best: Iterable[list[int]], lengths: list[int], index: list[int]
) -> int:
    """How many transcripts greedy CTC decoding gets exactly right."""
    texts, correct = data.test.corpus.column("text"), 0
    for path, length, row in zip(best, lengths, index, strict=True):
        collapsed = [token for token, _ in itertools.groupby(path[:length])]
        correct += row >= 0 and data.vocabulary.decode(collapsed) == texts[row]
    return correct
