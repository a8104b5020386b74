import dataclasses

import numpy as np
import pytest
from support import assert_same_batches, corpus_of

import agnostic_loader as al


class EveryOther(al.Transform):
    def declare(self, schema):
        old = schema.varying("features")
        return schema.with_field("features", old.resized(lambda n: (n + 1) // 2, rate=old.rate / 2))

    def __call__(self, record, rng):
        return {**record, "features": record["features"][::2]}


class RandomPrefix(al.Transform):
    def declare(self, schema):
        old = schema.varying("features")
        return schema.with_field("features", dataclasses.replace(old, min_lengths=old.lengths // 2))

    def __call__(self, record, rng):
        length = len(record["features"])
        return {**record, "features": record["features"][: rng.integers(length // 2, length + 1)]}


def test_a_transform_declares_its_lengths_for_the_plan():
    corpus = corpus_of([5, 8, 100]).map(EveryOther())
    assert corpus.lengths().tolist() == [3, 4, 50]
    assert len(corpus.filter(max_seconds=1)) == 3
    assert al.Loader(corpus, al.Batches(3)).batch(0)["features"].shape == (3, 50, 4)


def test_a_random_length_is_planned_by_its_upper_bound_and_keyed():
    corpus = corpus_of([40] * 16).map(RandomPrefix())
    assert (len(corpus.filter(min_frames=21)), len(corpus.filter(max_frames=39))) == (0, 0)
    loader = al.Loader(corpus, al.Buckets(1, frames=640), shuffle=False)
    first, second = (loader.batch(0, epoch)["features_lengths"].tolist() for epoch in (0, 1))
    assert first == [len(record["features"]) for record in corpus]
    assert first != second
    assert len(set(first)) > 4


def test_a_transform_that_breaks_its_word_is_named():
    class Liar(EveryOther):
        def __call__(self, record, rng):
            return record

    with pytest.raises(al.UsageError, match=r"'u0'.*Liar.*\(5, 4\).*expects \(3, 4\)"):
        corpus_of([5]).map(Liar())[0]


def test_a_subclass_of_a_built_in_is_called():
    class Negated(al.Stack):
        def __call__(self, record, rng):
            return super().__call__({**record, "features": -record["features"]}, rng)

    assert corpus_of([4], 1).map(Negated(2))[0]["features"].tolist() == [[-1, -1], [-1, -1]]


def test_a_function_may_change_values_and_add_fixed_fields():
    def centre(record):
        mean = record["features"].mean(axis=0, dtype="f8")
        return {
            **record,
            "features": record["features"] - mean,
            "mean": mean,
            "odd": int(mean[0]) % 2,
        }

    loader = al.Loader(corpus_of([2, 3, 4]).map(centre), al.Buckets(1, frames=8), shuffle=False)
    last = loader.batch(1)
    assert not last["features"].any()
    assert (last["mean"].tolist(), last["odd"].tolist()) == ([[3] * 4, [0] * 4], [1, 0])
    assert loader.shapes == ({name: (v.shape, v.dtype) for name, v in last.items()},)
    fresh = al.Loader(loader.corpus, al.Buckets(1, frames=8), shuffle=False)
    assert_same_batches([fresh.shard(1, 2).batch(1)], [{n: v[1:] for n, v in last.items()}])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda r: {**r, "features": r["features"][1:]}, "subclass al.Transform"),
        (lambda r: {**r, "features": r["features"][:, :2]}, "subclass al.Transform"),
        (lambda r: {**r, "energy": r["features"][:, 0]}, "one shape.*subclass al.Transform"),
        (lambda r: {**r, "weight": 1.0}, "its own 'weight'"),
        (lambda r: {"id": r["id"]}, "returned no 'features'"),
        (lambda r: None, "must return the record"),
    ],
)
def test_a_function_that_does_more_is_told_how(function, cause):
    with pytest.raises(al.UsageError, match=f"record 'u.*{cause}"):
        al.Loader(corpus_of([3, 4]).map(function), al.Batches(2)).batch(0)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration])
def test_an_exception_names_the_record_and_loses_no_batch(workers, error):
    broken = {"u2"}

    def fragile(record):
        if record["id"] in broken:
            raise error("oops")
        return record

    corpus = corpus_of([1] * 4).map(fragile)
    batches = al.Loader(corpus, al.Batches(1), shuffle=False, workers=workers).iterate(1)
    next(batches), next(batches)
    with pytest.raises(al.LoaderError, match=f"'u2'.*{error.__name__}: oops") as caught:
        next(batches)
    assert isinstance(caught.value.__cause__, error)
    broken.clear()
    assert [batch["index"][0] for batch in batches] == [2, 3]


def test_a_function_may_reuse_its_buffer():
    buffer = np.empty((3, 4), "f4")
    corpus = corpus_of([3] * 4).map(lambda r: r | {"features": np.negative(r["features"], buffer)})
    batch = al.Loader(corpus, al.Batches(4), shuffle=False).batch(0)
    assert batch["features"][:, 0, 0].tolist() == [-1, -2, -3, -4]


def test_text_changed_behind_a_tokenizers_back_is_an_error():
    corpus = corpus_of([3], text=["ab"]).map(lambda r: {**r, "text": "abab"})
    with pytest.raises(al.UsageError, match="with_column"):
        al.Loader(corpus.map(al.Tokenize(al.Vocabulary("ab"))), al.Batches(1)).batch(0)


def test_a_class_in_place_of_a_transform_is_refused():
    with pytest.raises(al.UsageError, match=r"as in al.Fbank\(80\)"):
        corpus_of([3]).map(al.Fbank)


def test_a_built_in_can_be_called_on_a_plain_record():
    record = {"features": np.arange(1, 8)[:, None], "text": "x"}
    result = al.Stack(3)(record, np.random.default_rng(0))
    assert (result["features"].tolist(), result["text"]) == ([[1, 2, 3], [4, 5, 6]], "x")
    assert record["features"].shape == (7, 1)


@pytest.mark.parametrize(
    "read", [lambda c: c[0], lambda c: al.Loader(c, al.Batches(2), on_error="skip").batch(0)]
)
def test_returning_a_field_that_was_declared_removed_is_an_error_that_says_so(read):
    class Loudness(al.Transform):
        def declare(self, schema):
            return schema.without("audio").with_field("peak", al.Field())

        def __call__(self, record, rng):
            return {**record, "peak": record["audio"].max()}

    corpus = al.synthetic_corpus().map(al.Copy("audio", into="other"), Loudness())
    with pytest.raises(
        al.UsageError, match=r"Loudness returned 'audio', which its declare\(\) removes"
    ):
        read(corpus)
