import functools

import numpy as np
import pytest
from support import optional

import agnostic_loader as al

sentencepiece, tokenizers = optional("sentencepiece"), optional("tokenizers")


def texts(*values, **columns):
    corpus = al.from_records([{"features": np.zeros((3, 2)), "text": text} for text in values])
    for name, column in columns.items():
        corpus = corpus.with_column(name, column)
    return corpus


@pytest.mark.parametrize("before", [(), (lambda record: record,)])
def test_a_function_gets_its_columns_in_order(before):
    def encode(text, language, task):
        return [{"en": 100, "de": 101}[language], task, *text.encode()]

    corpus = texts("ab", "c", language=["de", "en"], task=[7, 8]).map(*before)
    corpus = corpus.map(al.Tokenize(encode, field=("text", "language", "task")))
    batch = al.Loader(corpus, al.Batches(2), shuffle=False, pad={"tokens": -100}).batch(0)
    assert batch["tokens"].tolist() == [[101, 7, 97, 98], [100, 8, 99, -100]]
    with pytest.raises(al.UsageError, match="already used 'language'"):
        corpus.with_column("language", ["en", "en"])


def test_what_a_function_cannot_encode_is_named_or_dropped():
    corpus = texts("a", "b", "c", language=["en", "xx", None])
    options = {"tokenizer": lambda _, code: [{"en": 1}[code]], "field": ["text", "language"]}
    with pytest.raises(al.DataError, match=r"record '1'.* fails on 'b', 'xx' with KeyError"):
        corpus.map(al.Tokenize(**options))
    assert corpus.map(al.Tokenize(**options, on_error="drop")).ids == ["0"]


@pytest.mark.parametrize("result", [None, 7, "ab", ["a"], [[1, 2]], np.ones((1, 2)), {"x": [1]}])
def test_anything_but_a_row_of_numbers_is_refused(result):
    with pytest.raises(al.UsageError, match="must give numbers"):
        texts("a").map(al.Tokenize(lambda text: result))


def test_input_ids_are_taken_from_what_hugging_faces_call_gives():
    corpus = texts("a").map(
        al.Tokenize(lambda text: {"input_ids": [4, 5], "attention_mask": [1, 1]})
    )
    assert corpus[0]["tokens"].tolist() == [4, 5]


def test_several_columns_need_a_function():
    with pytest.raises(al.UsageError, match="one argument for each column"):
        al.Tokenize(al.Vocabulary("ab"), field=("text", "language"))


def vocabulary(_):
    return al.Vocabulary("AB", unknown="?")


def subwords(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["AB"] * 9),
        model_prefix=folder / "m",
        model_type="char",
        add_dummy_prefix=False,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(str(folder / "m.model"))


def merges(_):
    return tokenizers.Tokenizer(tokenizers.models.BPE({"A": 0, "B": 1, "?": 2}, [], unk_token="?"))


def wav2vec2(folder):
    (folder / "vocab.json").write_text('{"<pad>": 0, "A": 1, "B": 2, "<unk>": 3, "|": 4}')
    return optional("transformers").Wav2Vec2CTCTokenizer(folder / "vocab.json")


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: functools.partial(t.encode)])
@pytest.mark.parametrize("make", [vocabulary, subwords, merges, wav2vec2])
def test_over_a_tenth_of_unknown_tokens_is_warned_of(tmp_path, make, wrap):
    tokenize = al.Tokenize(wrap(make(tmp_path)))
    assert texts("ABABA", "BAxAB").map(tokenize).lengths("tokens").tolist() == [5, 5]
    with pytest.warns(UserWarning, match="11% of the 9 tokens are .* unknown") as warned:
        texts("ABAB", "BAxAB").map(tokenize)
    assert warned[0].filename == __file__


def test_the_warning_also_comes_with_cached_counts(tmp_path):
    lines = (f"u{n}.wav,1.0,{'AB' if n % 4 else 'ab'}\n" for n in range(50_000))
    (tmp_path / "u0.wav").touch()
    (tmp_path / "a.csv").write_text("path,duration,text\n" + "".join(lines))
    for _ in range(2):
        with pytest.warns(UserWarning, match="25% of the 100,000 tokens"):
            al.open(tmp_path / "a.csv", sample_rate=16000).map(al.Tokenize(vocabulary(None)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda text, language: [1], r"gets the columns \['text'\].*field=\('text', 'language'\)"),
        (lambda text: [1 // 0], "record '0'.*ZeroDivisionError"),
        (lambda text: [1.5], "record '0'.*1.5 does not fit"),
        (lambda text: np.array([2**32 + 5]), "record '0'.*4294967301 does not fit"),
    ],
)
def test_a_functions_mistakes_are_named(function, message):
    with pytest.raises(al.LoaderError, match=message):
        texts("a").map(al.Tokenize(function))[0]
