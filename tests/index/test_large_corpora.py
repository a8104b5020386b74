"""What is cached or done ahead only where a corpus is large, and what a batch does together."""

import threading

import numpy as np
import pytest
from support import matrices, noise, read_ark, write_ark, write_wav

import agnostic_loader as al

COUNT = 60_000


class Words:
    """One token a word, or with `every`, more."""

    calls = 0
    every = 1

    def encode(self, text):
        Words.calls += 1
        return [1] * (Words.every * len(text.split()))


def write_manifest(folder, text_of):
    np.save(folder / "a.npy", np.zeros((9, 2), "f4"))
    rows = (f"u{n},a.npy,9,{text_of(n)}\n" for n in range(COUNT))
    (folder / "m.csv").write_text("id,path,frames,text\n" + "".join(rows), "utf-8")
    return al.open(folder / "m.csv")


def test_token_counts_are_cached_until_texts_rows_or_tokenizer_change(tmp_path, monkeypatch):
    def counts(corpus):
        monkeypatch.setattr(Words, "calls", 0)
        return corpus.map(al.Tokenize(Words())).lengths("tokens").tolist(), Words.calls > 1000

    corpus, expected = write_manifest(tmp_path, lambda n: "a " * (n % 7)), np.arange(COUNT) % 7
    assert counts(corpus) == (expected.tolist(), True)
    assert counts(al.open(tmp_path / "m.csv")) == (expected.tolist(), False)
    swapped = np.arange(COUNT)
    swapped[[30_000, 30_001]] = 30_001, 30_000
    for rows in (np.arange(COUNT), swapped):
        assert counts(corpus.select(rows)) == (expected[rows].tolist(), True)
    corpus = write_manifest(tmp_path, lambda n: "a " * (n % 7 + (n == 30_000)))
    expected[30_000] += 1
    assert counts(corpus) == (expected.tolist(), True)
    monkeypatch.setattr(Words, "every", 2)
    assert counts(corpus) == ((2 * expected).tolist(), True)


def test_texts_that_a_mended_tokenizer_takes_are_no_longer_dropped(tmp_path, monkeypatch):
    corpus = write_manifest(tmp_path, lambda n: "ab"[n == 30_000])
    for known, count in (({"a": [1]}, COUNT - 1), ({"a": [1], "b": [2]}, COUNT)):
        monkeypatch.setattr(Words, "encode", staticmethod(known.__getitem__))
        assert len(corpus.map(al.Tokenize(Words(), on_error="drop"))) == count


def test_a_rare_character_is_found_with_and_without_the_cache(tmp_path):
    corpus = write_manifest(tmp_path, lambda n: "straße я" if n == 41_234 else "ab")
    for _ in range(2):
        assert "".join(al.Vocabulary.from_text(corpus.column("text")).symbols[1:]) == " aberstßя"
        upper = al.Vocabulary.from_text(corpus.column("text"), upper=True)
        assert corpus.map(al.Tokenize(upper)).lengths("tokens")[41_233:41_235].tolist() == [2, 9]
        with pytest.raises(al.DataError, match="'u41234'.*'s'"):
            corpus.map(al.Tokenize(al.Vocabulary("ab")))
        assert len(corpus.map(al.Tokenize(al.Vocabulary("ab"), on_error="drop"))) == COUNT - 1


def test_the_next_epoch_is_planned_ahead_on_another_thread(tmp_path):
    planned, done = [], threading.Event()

    class Watched(al.Batches):
        def planner(self, *arguments, **options):
            planner = super().planner(*arguments, **options)

            def plan(records, turn, plan=planner.plan):
                planned.append((turn.number, threading.current_thread() is threading.main_thread()))
                if turn.number:
                    done.set()
                return plan(records, turn)

            planner.plan = plan
            return planner

    loader = al.Loader(write_manifest(tmp_path, "w{}".format), Watched(10), workers=0)
    batches = loader.iterate(2, loader.iterate(2).get_state() | {"step": 5000})
    for _ in range(30):
        next(batches)
    assert done.wait(60)
    assert (loader.steps(1), planned) == (6000, [(0, True), (1, False)])


@pytest.mark.parametrize(
    "features", [al.Fbank(40), al.Mfcc(dither=1, snip_edges=False, window_type="hamming")]
)
def test_a_clip_has_the_same_bits_in_any_company(features):
    lengths = np.random.default_rng(0).integers(400, 12_000, 150)
    records = [{"audio": noise(n, seed=n), "sample_rate": 16000} for n in lengths]
    corpus = al.from_records(records).map(features)
    batch = al.Loader(corpus, al.Batches(150)).batch(0)
    for row, index in enumerate(batch["index"]):
        found = batch["features"][row, : batch["features_lengths"][row]]
        np.testing.assert_array_equal(found, corpus[index]["features"])


def test_a_bad_clip_takes_the_blame_alone(tmp_path):
    for number in range(8):
        write_wav(tmp_path / f"{number}.wav", noise(4000, seed=number))
    corpus = al.open(tmp_path).map(al.Fbank(40))
    expected = al.Loader(corpus, al.Batches(8), shuffle=False).batch(0)["features"]
    (tmp_path / "5.wav").write_bytes((tmp_path / "5.wav").read_bytes()[:5000])
    with pytest.raises(al.DataError, match="record '5'.*cut short"):
        al.Loader(corpus, al.Batches(8)).batch(0)
    expected[5] = 0
    batch = al.Loader(corpus, al.Batches(8), shuffle=False, on_error="skip").batch(0)
    np.testing.assert_array_equal(batch["features"], expected)


@pytest.mark.filterwarnings("ignore:Batches of")
@pytest.mark.parametrize("pad", [0, -3.5])
@pytest.mark.parametrize("encoding", ["FM", "DM", "CM"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("step", [None, al.Tokenize(al.Vocabulary("x"))])
def test_records_that_are_read_in_bulk_equal_kaldis(tmp_path, encoding, pad, chunked, step):
    script = write_ark(tmp_path / "x", matrices([9, 40, 12000, 25, 31, 20, 18], 8), encoding)
    expected, corpus = read_ark(f"scp:{script}"), al.open(script)[::-1]
    corpus = corpus.chunk(9, count=3) if chunked else corpus
    corpus = corpus.with_column("label", range(len(corpus))).with_column(
        "text", ["x"] * len(corpus)
    )
    loader = al.Loader(corpus.map(step) if step else corpus, al.Batches(5), pad={"features": pad})
    for batch in [*loader.iterate(2), *loader.shard(1, 2).iterate(2)]:
        for row, index in enumerate(batch["index"]):
            wanted = np.full_like(batch["features"][row], pad)
            if index >= 0:
                start = corpus.column("start")[index] if chunked else 0
                values = expected[corpus.ids[index][:4]][start : start + 9 if chunked else None]
                wanted[: len(values)] = values
                assert (batch["features_lengths"][row], batch["label"][row]) == (len(values), index)
            np.testing.assert_allclose(batch["features"][row], wanted, rtol=0, atol=1e-5)
