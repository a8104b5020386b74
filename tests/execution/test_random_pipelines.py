"""Seeded random compositions of sources, views, transforms, policies and shards."""

import functools

import numpy as np
import pytest
import reference
from support import assert_same_batches, matrices, noise, read_ark, write_ark, write_wav

import agnostic_loader as al
from agnostic_loader.execution import operation

pytestmark = [pytest.mark.filterwarnings("ignore:Batches of"), pytest.mark.usefixtures("engine")]
LENGTHS = [*np.random.default_rng(0).integers(24, 90, 12).tolist(), 1100]


def any_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def stored_features(folder, rng):
    """A corpus, and its values as another library reads them."""
    folder.mkdir()
    arrays = matrices(LENGTHS, 6, seed=rng.integers(99))
    kind = any_of(rng, "FM", "DM", "CM", "CM2", "npy", "memory", "export")
    if kind == "npy":
        for id_, values in arrays.items():
            np.save(folder / f"{id_}.npy", values)
        return al.from_folder(folder), arrays
    if kind in ("memory", "export"):
        corpus = al.from_records([{"id": id_, "features": v} for id_, v in arrays.items()])
        return corpus if kind == "memory" else al.export(corpus, folder), arrays
    script = write_ark(folder / "a", arrays, kind)
    return al.from_kaldi(script), read_ark(f"scp:{script}")


def of_copy(key, copy, copies):
    """A key is its value, and the copy number that last varied it."""
    value, last = key
    if not copy and last and max(last, 1) < copies:
        copy = -1
    return (reference.key_of(value, copy), copy) if copy else key


def copies_among(names):
    return [(names[:n].count(name), names.count(name)) for n, name in enumerate(names)]


class Model:
    """A corpus, and beside it a function of the random key for each of its records."""

    def __init__(self, folder, rng):
        corpus, arrays = stored_features(folder, rng)
        records = [{"id": id_, "features": v.astype(float)} for id_, v in arrays.items()]
        vectors = rng.normal(size=(len(records), 2))
        self.corpus, self.count = corpus.with_column("vector", vectors), 0
        records = [r | {"vector": vector} for r, vector in zip(records, vectors, strict=True)]
        self.makers = [lambda key, record=record: record for record in records]

    def map(self, transform, function):
        def make(key, parent, copy, position=self.count):
            record, (value, _) = parent(key), of_copy(key, *copy)
            own_key = reference.key_of(value, record["id"], position)
            return function(record, reference.SplitMix(own_key))

        self.corpus, self.count = self.corpus.map(transform), self.count + 1
        pairs = zip(self.makers, copies_among(list(self.corpus.ids)), strict=True)
        self.makers = [functools.partial(make, parent=parent, copy=copy) for parent, copy in pairs]

    def join_labels(self):
        def make(key, parent):
            record = parent(key)
            return record | {"labels": np.arange(len(record["features"]))}

        labels = dict(zip(self.corpus.ids, map(range, self.corpus.lengths()), strict=True))
        self.corpus = self.corpus.join("labels", labels)
        self.makers = [functools.partial(make, parent=parent) for parent in self.makers]

    def select(self, rows):
        def make(key, parent, copy):
            return parent(of_copy(key, *copy))

        pairs = zip(rows, copies_among(rows), strict=True)
        self.makers = [functools.partial(make, parent=self.makers[r], copy=c) for r, c in pairs]
        self.corpus = self.corpus.select(rows)

    def chunk(self, size):
        def make(key, parent, number):
            piece = reference.rows(parent(key), slice(number * size, (number + 1) * size))
            return piece | {"id": f"{piece['id']}-{number}"}

        self.makers = [
            functools.partial(make, parent=parent, number=number)
            for parent, length in zip(self.makers, self.corpus.lengths(), strict=True)
            for number in range(-(-length // size))
        ]
        self.corpus = self.corpus.chunk(size, keep_tail=True)

    def concat(self, other):
        def make(key, parent):
            record = parent((reference.key_of(key[0], "other-"), 0))
            return record | {"id": "other-" + record["id"]}

        self.corpus = al.concat([self.corpus, other.corpus], prefixes=["", "other-"])
        self.makers += [functools.partial(make, parent=parent) for parent in other.makers]
        self.count = max(self.count, other.count)


def keeping_the_width(model, rng):
    n, fill = int(rng.integers(1, 4)), any_of(rng, 0.5, "mean")
    width = model.corpus.schema.fields["features"].shape[0]
    mean, std = rng.normal(size=width), 1 + rng.random(width)
    shift = lambda record, draws=None: record | {"features": record["features"] + 1}  # noqa: E731
    return any_of(
        rng,
        (al.Crop(12 * n), functools.partial(reference.crop, 12 * n)),
        (al.Trim(n), functools.partial(reference.trim, n)),
        (al.Cmvn(), reference.cmvn),
        (al.Cmvn(al.Stats(9, mean, std**2)), functools.partial(reference.global_cmvn, mean, std)),
        (
            al.Cmvn(window=7 * n, center=True, variance=False),
            functools.partial(reference.sliding_mean, 7 * n),
        ),
        (al.Gain(probability=0.6, field="features"), functools.partial(reference.gain, 0.6)),
        (al.SpecAugment(fill=fill), functools.partial(reference.spec_augment, fill)),
        (shift, shift),
    )


def changing_the_width(model, rng):
    n, flag, fields = int(rng.integers(1, 4)), any_of(rng, False, True), model.corpus.schema.fields
    choices = [
        (al.Splice(n, flag), functools.partial(reference.splice, n, flag)),
        (al.Deltas(1, n), functools.partial(reference.deltas, n)),
    ]
    if "labels" not in fields:
        choices.append((al.Stack(n), functools.partial(reference.stack, n)))
    if "vector" in fields:
        choices.append((al.Append(["features", "vector"]), reference.append_vector))
    return any_of(rng, *choices)


def random_model(folder, rng):
    with_labels = rng.random() < 0.4
    parts = [Model(folder / name, rng) for name in "ab"[: rng.integers(1, 3)]]
    for part in parts:
        if with_labels:
            part.join_labels()
        if rng.random() < 0.5:
            part.map(*keeping_the_width(part, rng))
    model = parts[0]
    for other in parts[1:]:
        model.concat(other)
    for step in rng.integers(0, 6, rng.integers(0, 5)):
        if step == 0:
            model.chunk(int(rng.integers(12, 40)))
        elif step == 1:
            model.select(rng.integers(0, len(model.corpus), 15).tolist())
        else:
            model.map(*(changing_the_width if step == 2 else keeping_the_width)(model, rng))
        # Statistics of a frame or two would magnify the rounding of earlier steps.
        model.select(np.flatnonzero(model.corpus.lengths() > 3)[:40].tolist())
    return model


def assert_batches_are_records_padded_by_hand(corpus, rng, monkeypatch):
    """To the bit, whatever the policy, the rank, the workers and the size of a group."""
    records, primary = list(corpus), corpus.schema.primary
    longest, pad = int(corpus.lengths().max()), {primary: any_of(rng, 0, -7)}
    policies = al.Batches(7), al.Buckets(3, frames=3 * longest), al.Packed(3, frames=longest + 9)
    for policy in policies:
        monkeypatch.setattr(operation, "_GROUP_BYTES", any_of(rng, 1, 2**13, 2**23))
        loader, ranks = (
            al.Loader(corpus, policy, pad=pad, workers=any_of(rng, 0, 2)),
            rng.integers(1, 4),
        )
        batches = [batch for rank in range(ranks) for batch in loader.shard(rank, ranks)]
        assert_same_batches(batches, [reference.pad_by_hand(records, b, pad) for b in batches])
        seen = np.concatenate([batch["index"][batch["valid"]] for batch in batches])
        assert sorted(seen) == list(range(len(corpus)))


@pytest.mark.parametrize("seed", range(60))
def test_stored_features_match_plain_versions_and_batches_match_records(
    tmp_path, monkeypatch, seed
):
    rng = np.random.default_rng(seed)
    model = random_model(tmp_path, rng)
    for found, make in zip(model.corpus, model.makers, strict=True):
        expected = make((reference.key_of("draws", 0, 0), 0))
        assert found["id"] == expected.pop("id")
        for name, values in expected.items():
            assert found[name].shape == values.shape
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4)
    assert_batches_are_records_padded_by_hand(model.corpus, rng, monkeypatch)


@pytest.mark.parametrize("seed", range(30))
def test_batches_of_audio_match_records(tmp_path, monkeypatch, seed):
    """The filterbank and the augmentations have their references in tests/transforms."""
    rng, sounds = np.random.default_rng(seed), [{"audio": noise(900), "sample_rate": 11025}]
    for number, frames in enumerate(LENGTHS[3:]):
        path = tmp_path / f"{number}.{any_of(rng, 'wav', 'wav', 'flac', 'mp3')}"
        write_wav(path, noise(frames * 80 + number, number), 8000)
    on_audio = [
        al.Speed(0.9, 1, 1.1),
        al.Resample(16000),
        al.Gain(probability=0.5),
        al.AddNoise(sounds, probability=0.5),
        al.Reverb(sounds, probability=0.5),
        al.Crop(4000),
        al.Cmvn(field="audio"),
    ]
    corpus = al.from_folder(tmp_path).map(*rng.choice(on_audio, rng.integers(3), replace=False))
    if rng.random() < 0.8:
        options = {"snip_edges": any_of(rng, False, True), "dither": any_of(rng, 0, 1)}
        corpus = corpus.map(any_of(rng, al.Fbank, al.Mfcc)(10, **options))
        corpus = corpus.map(*rng.choice([al.Cmvn(), al.SpecAugment(), al.Crop(30), al.Stack(2)], 2))
    assert_batches_are_records_padded_by_hand(corpus, rng, monkeypatch)
