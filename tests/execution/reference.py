"""The transforms and views in plain float64, one whole record at a time, from their documentation.

Nothing here comes from the library: not the random draws, and not the arithmetic. Each function
takes a record, with its `features` and `labels` of one row a frame, and its draws.
"""

import hashlib

import numpy as np

TIMED = ("features", "labels")


def key_of(*parts):
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


class SplitMix:
    def __init__(self, state):
        self.state = state

    def word(self):
        z = self.state = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB % 2**64
        return z ^ (z >> 31)

    def below(self, stop):
        return self.word() * stop // 2**64

    def fraction(self):
        return (self.word() >> 11) / 2**53


def rows(record, chosen):
    return record | {name: record[name][chosen] for name in TIMED if name in record}


def crop(frames, record, draws):
    start = draws.below(max(0, len(record["features"]) - frames) + 1)
    return rows(record, slice(start, start + frames))


def trim(n, record, draws):
    return rows(record, slice(n, max(n, len(record["features"]) - n)))


def on_features(function):
    def apply(*arguments):
        *settings, record, draws = arguments
        return record | {"features": function(*settings, record["features"], draws)}

    return apply


def neighbours(x, reach):
    times = np.arange(len(x))
    return [x[np.clip(times + shift, 0, len(x) - 1)] for shift in range(-reach, reach + 1)]


@on_features
def stack(n, x, draws):
    return np.hstack([x[: len(x) // n * n][offset::n] for offset in range(n)])


@on_features
def splice(context, by_coefficient, x, draws):
    shifted = neighbours(x, context)
    if by_coefficient:
        return np.stack([each[:, d] for d in range(x.shape[1]) for each in shifted], axis=1)
    return np.hstack(shifted)


@on_features
def deltas(window, x, draws):
    steps = range(-window, window + 1)
    slope = sum(step * each for step, each in zip(steps, neighbours(x, window), strict=True))
    return np.hstack([x, slope / sum(step**2 for step in steps)])


@on_features
def cmvn(x, draws):
    return (x - x.mean(axis=0)) / np.where(x.std(axis=0) < 1e-8, 1, x.std(axis=0))


@on_features
def global_cmvn(mean, std, x, draws):
    return (x - mean) / std


@on_features
def sliding_mean(window, x, draws):
    starts = np.clip(np.arange(len(x)) - window // 2, 0, max(0, len(x) - window))
    return x - [x[start : start + window].mean(axis=0) for start in starts]


@on_features
def gain(probability, x, draws):
    if draws.fraction() >= probability:
        return x
    return x * 10 ** ((-6 + 12 * SplitMix(draws.word()).fraction()) / 20)


@on_features
def spec_augment(fill, x, draws):
    draws.fraction()
    draws, x, fill = SplitMix(draws.word()), x.copy(), x.mean() if fill == "mean" else fill
    for axis, longest in [(x, min(100, int(0.2 * len(x))))] * 2 + [(x.T, x.shape[1] // 3)] * 2:
        length = draws.below(longest + 1)
        start = draws.below(len(axis) - length + 1)
        axis[start : start + length] = fill
    return x


def append_vector(record, draws):
    record = dict(record)
    repeated = np.tile(record.pop("vector"), (len(record["features"]), 1))
    return record | {"features": np.hstack([record["features"], repeated])}


def pad_by_hand(records, batch, pad):
    """What `batch` should hold, given its `index`, its shapes and the corpus's `records`."""
    expected = {name: np.full_like(values, pad.get(name, 0)) for name, values in batch.items()}
    index, is_packed = batch["index"], batch["index"].ndim == 2
    for name in batch.keys() & records[0].keys():
        for row in range(len(index)):
            end = 0
            for segment, number in enumerate(index[row] if is_packed else [index[row]]):
                slot = (row, segment) if is_packed else row
                if number < 0:
                    continue
                values = records[number][name]
                if f"{name}_lengths" not in batch:
                    expected[name][slot] = values
                    continue
                start, end = end, end + len(values)
                expected[name][row, start:end] = values
                expected[f"{name}_lengths"][slot] = len(values)
                if is_packed:
                    expected[f"{name}_segments"][row, start:end] = segment + 1
                    expected[f"{name}_positions"][row, start:end] = range(len(values))
    return expected | {"index": index, "valid": index >= 0, "weight": batch["weight"]}
