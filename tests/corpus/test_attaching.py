import collections
import pickle

import numpy as np
import pytest
from support import corpus_of, write_wav

import agnostic_loader as al


def partners(corpus, epochs, name="p"):
    """Each record's partners. `corpus_of` fills a record with its number, counted from 1."""
    loader, found = al.Loader(corpus, al.Batches(len(corpus)), shuffle=False), []
    for epoch in range(epochs):
        batch = loader.batch(0, epoch)
        found.append(batch[f"{name}_features"][:, 0, 0].astype(int) - 1)
    return np.array(found).T.tolist()


def candidates(record, pool, same, different, pick):
    def suits(other):
        values = [(record[name], other[name]) for name in (same, different) if name]
        if other["id"] == record["id"] or any(None in pair for pair in values):
            return False
        return (not same or other[same] == record[same]) and not (
            different and other[different] == record[different]
        )

    ids = [other["id"] for other in pool]
    found = [n for n, other in enumerate(pool) if suits(other)]
    if pick != "random":
        own = ids.index(record["id"]) if record["id"] in ids else None
        before = [n for n in found if own is not None and n < own][-1:]
        found = (
            before if pick == "previous" else [n for n in found if own is not None and n > own][:1]
        )
    return {int(ids[n][1:]) for n in found}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("pick", ["random", "previous", "next"])
def test_the_partners_are_just_those_that_a_plain_search_finds(pick, seed):
    rng = np.random.default_rng(seed)
    speakers = ["a", *rng.choice(["a", "b", "c", "d", None], 13)]
    whole = corpus_of(rng.integers(1, 9, 14), 1, book=rng.integers(0, 3, 14).tolist()).with_column(
        "speaker", speakers
    )
    corpus = whole.select(rng.permutation(14)[:10])
    pool = whole.select(rng.choice(14, 12, replace=pick == "random" and seed % 3 == 0))
    same, different = [(None, None), ("speaker", None), (None, "speaker"), ("speaker", "book")][
        seed % 4
    ]
    options = {"same": same, "different": different, "pick": pick}
    expected = [candidates(record, list(pool), **options) for record in corpus]
    paired = corpus.attach("p", pool, missing="empty", **options)
    assert list(map(set, partners(paired, 150))) == [each or {-1} for each in expected]
    field = paired.schema.fields["p_features"]
    for own, lower, upper in zip(expected, field.lower, field.upper, strict=True):
        assert all(lower <= whole.lengths()[n] <= upper for n in own) and bool(upper) == bool(own)
    kept = corpus.attach("p", pool, missing="drop", **options)
    assert list(kept.ids) == [id_ for id_, own in zip(corpus.ids, expected, strict=True) if own]
    assert not kept or list(map(set, partners(kept, 150))) == list(filter(None, expected))


def test_a_record_is_not_its_own_partner_where_the_pool_files_it_under_another_value():
    corpus = corpus_of([3] * 6, 1, speaker=list("aabbcc"))
    pool = corpus.with_column("speaker", list("ccbbaa"))
    found = partners(corpus.attach("p", pool, different="speaker"), 80)
    assert list(map(set, found[::5])) == [{1, 2, 3}, {2, 3, 4}]


def test_draws_are_even_and_probability_leaves_all_empty():
    corpus = corpus_of([2, 3, 4, 5], 1, text=list("wxyz"), label=[5, 6, 7, 8], vector=np.eye(4))
    paired = corpus.attach("p", corpus, probability=0.75)
    counts = collections.Counter(partners(paired, 800)[1])
    assert counts.keys() == {-1, 0, 2, 3} and all(160 < n < 240 for n in counts.values())
    empty = corpus.attach("p", corpus, probability=0)[0]
    assert (empty["p_id"], empty["p_text"], empty["p_label"]) == ("", "", 0)
    assert empty["p_features"].shape == (0, 1) and empty["p_vector"].tolist() == [0] * 4
    for record in corpus.attach("p", corpus):
        for name, value in corpus[corpus.ids.index(record["p_id"])].items():
            np.testing.assert_array_equal(record[f"p_{name}"], value, strict=True)


def test_fixed_partners_have_columns_and_drawn_ones_say_what_to_do():
    corpus = corpus_of([2, 3, 4], 1, text=["a", "bb", "ccc"])
    before = corpus.attach("p", corpus.without("features"), pick="previous", missing="empty")
    assert list(before.column("p_text")) == [r["p_text"] for r in before] == ["", "a", "bb"]
    tokenize = al.Tokenize(al.Vocabulary("abc"), field="p_text")
    assert before.map(tokenize).lengths("tokens").tolist() == [0, 1, 2]
    for use in lambda c: c.column("p_id"), lambda c: al.concat([c[:2]]).map(tokenize):
        with pytest.raises(al.UsageError, match="tokenize or filter a pool before"):
            use(corpus.attach("p", corpus))


def test_the_pools_transforms_draw_anew_and_a_crop_has_a_start_for_each():
    ramp = al.from_records([{"id": "r", "features": np.arange(500.0)[:, None]}])
    corpus = al.from_records([{"features": np.arange(500.0)[:, None]}] * 9)
    for paired in (
        corpus.attach("p", ramp.map(al.Crop(5))),
        corpus.attach("p", ramp).map(al.Crop(5)),
    ):
        loader = al.Loader(paired, al.Batches(9), shuffle=False)
        batches = [loader.batch(0, epoch) for epoch in range(2)]
        assert len({n for batch in batches for n in batch["p_features"][:, 0, 0]}) > 15
        assert (batches[0]["p_features"][:, 0] != batches[0]["features"][:, 0]).mean() > 0.8
        assert "the pool of 'p'" in loader.explain()


def test_a_partner_that_whisper_pads_has_its_true_length():
    speech = al.synthetic_corpus()[:6]
    pool = speech.map(al.Speed(0.9, 1.1), al.LogMel.whisper(4))
    batch = al.Loader(speech.attach("p", pool, probability=0.6), al.Batches(6)).batch(0)
    assert batch["p_features"].shape == (6, 3000, 4) and 0 in batch["p_features_lengths"]
    assert (batch["p_features_lengths"] == -(-batch["p_features_samples"] // 160)).all()


def test_a_state_notices_another_pool():
    corpus = corpus_of(range(5, 15), speaker=list("ababababab"))

    def loader(pool):
        return al.Loader(corpus.attach("p", pool, same="speaker"), al.Batches(2))

    state = loader(corpus).iterate(1).get_state()
    pickle.loads(pickle.dumps(loader(corpus[:]))).iterate(1, state)
    shorter = corpus_of([6, *range(6, 15)], speaker=list("ababababab"))
    regrouped = corpus.with_column("speaker", list("baabababab"))
    for pool in corpus[1:], corpus[::-1], corpus.map(al.Cmvn()), shorter, regrouped:
        with pytest.raises(al.StateError, match="transforms was"):
            loader(pool).iterate(1, state)


def test_a_bad_partner_is_named_with_its_record_and_can_be_skipped(tmp_path):
    for name in "ab":
        write_wav(tmp_path / f"{name}.wav", 800)
    corpus = corpus_of([3] * 12).attach("p", al.open(tmp_path))
    is_bad = [record["p_id"] == "b" for record in corpus]
    (tmp_path / "b.wav").write_bytes(b"")
    with pytest.raises(al.DataError, match=r"record 'u\d+'.*among the pool of 'p', record 'b'"):
        al.Loader(corpus, al.Batches(12)).batch(0)
    options = {"shuffle": False, "on_error": "skip", "max_skipped": 12}
    batch = al.Loader(corpus, al.Batches(12), **options).batch(0)
    assert (~batch["valid"]).tolist() == is_bad and not batch["p_audio"][is_bad].any()


def test_refusals():
    corpus = corpus_of([3, 3, 3], speaker=list("aab"))
    rates = al.from_records([{"audio": np.ones(9), "sample_rate": n} for n in (8000, 16000)])
    for arguments, options, cause in [
        (("p", corpus), {"same": "speaker"}, "'u2'.* no other record with the same 'speaker'"),
        (("p", corpus), {"pick": "previous"}, "'u0'.* no record before it.*missing='empty'"),
        (("p", corpus), {"same": "book"}, "no column 'book'"),
        (("p", corpus.with_column("speaker", [1, 2, 3])), {"same": "speaker"}, "in both"),
        (("p", corpus[:0]), {}, "has no records"),
        (("p", rates), {}, "Resample"),
        (("p", [corpus[0]]), {}, "A Corpus is needed"),
        ((corpus, "p"), {}, "A Corpus is needed"),
        (("p", corpus), {"pick": "last"}, "pick must be"),
    ]:
        with pytest.raises(al.LoaderError, match=cause):
            corpus.attach(*arguments, **options)
    with pytest.raises(al.UsageError, match="not in use, unlike 'p_id'"):
        corpus.attach("p", corpus).attach("p", corpus)


def test_positions_in_two_lists_do_not_name_one_record():
    def pairs(corpus, pool):
        paired = al.from_records(corpus).attach("p", al.from_records(pool))
        batches = al.Loader(paired, al.Batches(2)).iterate(30)
        return {pair for b in batches for pair in zip(b["n"], b["p_n"], strict=True)}

    first, second = ([{"n": n, "v": np.zeros(n + 1)} for n in range(2)] for _ in range(2))
    assert pairs(first, second) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    assert pairs(first, first) == {(0, 1), (1, 0)}


def test_a_partner_is_no_copy_of_the_record_and_is_not_held_out():
    speech = al.synthetic_corpus()[:2]
    both = al.concat([speech, speech.map(al.Speed(0.9))], prefixes=["", "slow-"])
    pairs = al.concat([both.attach("p", both)] * 8, prefixes=list("abcdefgh"))
    assert {(r["id"][-1], r["p_id"][-1]) for r in pairs} == {("0", "1"), ("1", "0")}
    with pytest.raises(al.UsageError, match="would shuffle the records of"):
        al.Loader(speech.attach("p", speech.with_column("split", ["train", "test"])), al.Batches(1))
