import io
import math

import numpy as np
import pytest
import sentencepiece
import tokenizers
from support import corpus_of, noise, one, order, write_wav

import agnostic_loader as al

RUSSIAN = al.Vocabulary(
    ["<blank>", " ", *"АБВГДЕЁЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯ"], upper=True, strip=True
)


def test_stacking_drops_the_remainder():
    assert one(features=np.arange(1, 8)).map(al.Stack(3))[0]["features"].tolist() == [
        [1, 2, 3],
        [4, 5, 6],
    ]


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_one_second_is_98_frames_at_the_files_own_rate(rate):
    features = one(audio=noise(rate), sample_rate=rate).map(al.Fbank(80 if rate > 8000 else 40))
    assert len(features[0]["features"]) == 98
    assert features.map(al.Stack(3))[0]["features"].shape == (32, 240 if rate > 8000 else 120)


def test_audio_shorter_than_a_window_is_named_not_a_crash(tmp_path):
    write_wav(tmp_path / "tiny.wav", 100)
    write_wav(tmp_path / "fine.wav", 1000)
    corpus = al.from_folder(tmp_path).map(al.Fbank(80), al.Stack(3))
    assert corpus[1]["features"].shape == (0, 240)
    with pytest.raises(al.DataError, match=r"'tiny'.*tiny\.wav.*filter\(min_frames=1\)"):
        al.Loader(corpus, al.Batches(2))


def train_sentencepiece(texts):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, vocab_size=25, minloglevel=2
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return tokenizer, tokenizer.encode


def train_hugging_face(texts):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.train_from_iterator(
        texts, tokenizers.trainers.BpeTrainer(vocab_size=30, show_progress=False)
    )
    return tokenizer, lambda text: tokenizer.encode(text).ids


@pytest.mark.parametrize("train", [train_sentencepiece, train_hugging_face])
def test_real_subword_tokenizers(train):
    corpus = al.synthetic_corpus()
    texts = list(corpus.column("text"))
    tokenizer, encode = train(texts)
    corpus = corpus.map(al.Tokenize(tokenizer))
    assert corpus.lengths("tokens").tolist() == [len(encode(text)) for text in texts]
    for batch in al.Loader(corpus, al.Buckets(2, seconds=60)):
        for row in np.flatnonzero(batch["valid"]):
            tokens = batch["tokens"][row, : batch["tokens_lengths"][row]].tolist()
            assert tokenizer.decode(tokens) == texts[batch["index"][row]]


def test_a_character_vocabulary(tmp_path):
    assert RUSSIAN.encode(" анна ").tolist() == [2, 16, 16, 2]
    assert (len(RUSSIAN), RUSSIAN.decode([2, 1, 16, 0, 0])) == (35, "А Н")
    assert RUSSIAN.accepts(["анна", "anna", "", "  "]).tolist() == [True, False, False, False]
    assert al.Vocabulary.from_text(["b\ta", "a b"]).symbols == ("<blank>", " ", "\t", "a", "b")
    for vocabulary in (RUSSIAN, al.Vocabulary.from_values(np.array([10, 9]), unknown=-1)):
        vocabulary.save(tmp_path / "v.json")
        assert al.Vocabulary.load(tmp_path / "v.json") == vocabulary


def test_an_unknown_character_raises_or_drops_or_has_a_symbol():
    corpus = corpus_of([9, 9], text=["да", "дa"])
    with pytest.raises(al.DataError, match=r"'u1'.*'A' \(U\+0041\).*unknown=.*on_error='drop'"):
        corpus.map(al.Tokenize(RUSSIAN))
    kept = corpus.map(al.Tokenize(RUSSIAN, on_error="drop"))
    assert (kept.ids, kept.dropped[0].examples) == (["u0"], ("'u1'",))
    lenient = al.Vocabulary(RUSSIAN.symbols, upper=True, unknown="<unk>")
    with pytest.warns(UserWarning, match="25% of the 4 tokens"):
        assert corpus.map(al.Tokenize(lenient))[1]["tokens"].tolist() == [6, 35]


def test_ctc_needs_a_frame_more_for_each_repeat():
    corpus = corpus_of([4, 5, 8, 9, 10], text=["анна"] * 5).map(al.Tokenize(RUSSIAN))
    assert corpus.filter(al.ctc_feasible(lambda n: n)).lengths().tolist() == [5, 8, 9, 10]
    halved = corpus.filter(al.ctc_feasible(lambda n: max(0, math.ceil(n / 2))))
    assert halved.lengths().tolist() == [9, 10]
    assert "3 of 5 (60.0%), filter(ctc_feasible)" in al.Loader(halved, al.Batches(1)).describe()


def test_validation_is_one_fixed_random_subset_of_steps():
    corpus, policy = corpus_of(range(1, 41)), al.Batches(4, by_length=True)
    loader = al.Loader(corpus, policy, steps_per_epoch=3, reshuffle=False)
    assert order(loader.iterate(2)) == order(al.Loader(corpus, policy))[:3] * 2
    assert "28 left out of this epoch by steps_per_epoch" in loader.describe()


def test_more_steps_than_one_pass_has_go_on_with_a_new_shuffle():
    loader = al.Loader(corpus_of([1] * 8), al.Batches(4), steps_per_epoch=5)
    steps = order(loader)
    assert [sorted(steps[n] + steps[n + 1]) for n in (0, 2)] == [list(range(8))] * 2
    assert (len(steps), steps[0] != steps[2]) == (5, True)
    assert "12 in this epoch by steps_per_epoch" in loader.describe()


def test_an_epoch_does_not_depend_on_earlier_ones():
    def build():
        return al.Loader(corpus_of(range(1, 41)), al.Batches(4, by_length=True))

    assert order(build().iterate(4))[30:] == order(build().iterate(range(3, 4)))


def test_the_frames_column_is_checked_against_the_file(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((10, 3), "f4"))
    (tmp_path / "m.csv").write_text("path,text,frames\na.npy,да,9\n", encoding="utf-8")
    with pytest.raises(al.DataError, match=r"'a\.npy'.*m\.csv:2.*10 x 3.*says 9 x 3"):
        al.Loader(al.open(tmp_path / "m.csv"), al.Batches(1)).batch(0)


def test_the_small_token_stream():
    corpus = al.from_records([{"tokens": [5, 6]}, {"tokens": [7]}])
    (batch,) = al.Loader(corpus, al.TokenStream(2, 1), shuffle=False)
    assert {name: values.tolist() for name, values in batch.items()} == {
        "inputs": [[0], [6]],
        "targets": [[5], [0]],
        "targets_lengths": [1, 1],
        "valid": [True, True],
    }


def test_token_lanes_continue_and_stay_with_their_rank_and_read_no_audio(tmp_path):
    texts = ["ab" * n + "c" for n in range(12)]
    for number, text in enumerate(texts):
        write_wav(tmp_path / f"{number}.wav", 800)
        (tmp_path / f"{number}.txt").write_text(text)
    vocabulary = al.Vocabulary("_abc")
    corpus = al.from_folder(tmp_path).map(al.Fbank(), al.Cmvn(), al.Tokenize(vocabulary))
    for audio in tmp_path.glob("*.wav"):
        audio.unlink()
    loader = al.Loader(corpus, al.TokenStream(4, 5))

    def lanes(loader, epoch):
        batches = list(loader.iterate(range(epoch, epoch + 1)))
        assert all({n: (v.shape, v.dtype) for n, v in b.items()} in loader.shapes for b in batches)
        inputs, targets = (
            np.hstack([b[name][:, : b["targets_lengths"][0]] for b in batches])
            for name in ("inputs", "targets")
        )
        np.testing.assert_array_equal(inputs[:, 1:], targets[:, :-1])
        return [vocabulary.decode(lane) for lane in np.hstack([inputs[:, :1], targets])]

    assert sorted("".join(lanes(loader, 0)).split("_")) == sorted(["", *texts])
    assert lanes(loader, 0) != lanes(loader, 1)
    assert lanes(loader.shard(1, 2), 1) == lanes(loader, 1)[1::2]
