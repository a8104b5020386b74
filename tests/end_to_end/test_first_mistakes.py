"""What a newcomer does wrong, and what they are told."""

import numpy as np
import pytest
from support import corpus_of, to_jax, to_torch, write_files, write_wav

import agnostic_loader as al
from agnostic_loader.cli.timing import stage_seconds


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda c: c.filter(max_seconds="20"), "max_seconds"),
        (lambda c: al.Loader(c, al.Batches(2), pad=-1), "pad"),
        (lambda c: al.Loader(None, al.Batches(2)), "Corpus"),
        (lambda c: al.Loader(c, al.Buckets), "batching"),
        (lambda c: al.from_kaldi(".", rewrite="/old=/new"), "rewrite"),
        (lambda c: al.from_manifest("m.csv", columns=["path", "text"]), "columns"),
        (lambda c: al.open(None), "path"),
        (lambda c: c.filter(lambda cut: cut.duration < 3), r"no \.duration.*max_seconds="),
        (lambda c: c.column("sentence"), "'text' for 'sentence'"),
        (lambda c: al.AddNoise(c.map(al.Fbank())), "corpus of noises.*use='audio'"),
        (lambda c: al.SpecAugment(time_masks=None), "time_masks must be an integer"),
        (lambda c: c.chunk(2.5), "pass seconds=2.5"),
        (lambda c: al.Crop(2.0), "pass seconds=2.0"),
        (lambda c: c.map([al.Fbank(), al.Stack(2)]), "map"),
        (lambda c: al.Loader(c, batch_size=8), r"al.Batches\(size\)"),
        (lambda c: al.Buckets(8, max_duration=600), "seconds="),
        (lambda c: al.Fbank(num_mel_bins=80), "Use bins="),
        (lambda c: al.Vocabulary.from_text(c), r"corpus.column\('text'\)"),
        (lambda c: tokenized(c).with_column("text", c.ids), "before it"),
    ],
)
def test_a_wrong_argument_is_named(mistake, named):
    with pytest.raises(al.UsageError, match=named):
        mistake(al.synthetic_corpus())


def tokenized(corpus):
    return corpus.map(al.Tokenize(al.Vocabulary.from_text(corpus.column("text"))))


def test_a_wrong_root_is_answered_with_the_right_one(tmp_path):
    write_wav(tmp_path / "audio/a.wav", 800)
    folder = write_files(tmp_path / "data/train", wav_scp="a audio/a.wav\n")
    with pytest.raises(al.DataError, match=f"found with root='{tmp_path}'"):
        al.open(folder)
    (tmp_path / "audio/a.wav").unlink()
    with pytest.raises(al.DataError, match=r"does not exist\. Relative paths"):
        al.open(folder)


def test_mixed_rates_lead_to_the_commonest():
    corpus = al.from_records(
        [{"audio": np.zeros(900), "sample_rate": rate} for rate in (8000, 16000, 16000)]
    )
    with pytest.raises(al.DataError, match=r"2 at 16000 Hz.*1 at 8000 Hz.*Resample\(16000\)"):
        corpus.map(al.Fbank())
    with pytest.warns(UserWarning, match="8000 to 16000 Hz"):
        al.concat([corpus[:1].map(al.Fbank()), corpus[1:].map(al.Fbank())])


def test_a_budget_too_small_is_answered_with_one_that_works():
    with pytest.raises(al.DataError, match=r"Raise the budget to 480 rows.*\(4.80 s\)"):
        al.Loader(corpus_of([348, 480]), al.Buckets(2, seconds=2))


@pytest.mark.parametrize(
    ("cut", "name"), [(al.Corpus.chunk, "chunk"), (lambda c, n: c.map(al.Crop(n)), "Crop")]
)
def test_a_few_samples_are_taken_for_a_mistaken_unit(cut, name):
    audio = al.synthetic_corpus()[:2]
    for count in (2, 200):
        with pytest.warns(UserWarning, match=rf"{count} sample.*{name}\(seconds={count}\)") as seen:
            assert len(cut(audio, count)[0]["audio"]) == count
        assert [each.filename for each in seen] == [__file__]
    assert len(cut(audio, 400)[0]["audio"]) == 400
    assert len(cut(audio.map(al.Fbank()), 2)[0]["features"]) == 2


def test_the_description_says_what_is_not_in_a_batch():
    corpus = corpus_of([3, 4], text=["a", "b"], label=["x", "y"])
    before, after = (al.Loader(c, al.Batches(2)).describe() for c in (corpus, tokenized(corpus)))
    assert "have no labels. corpus.map(al.Tokenize(" in before and "Tokenize" not in after
    assert "label: it is text" in after and "shapes    open" in after


@pytest.mark.parametrize("adapt", [lambda it: to_torch(it), lambda it: to_jax(it, epochs=1)])
def test_an_adapter_made_anew_for_each_epoch_warns(adapt):
    loader = al.Loader(corpus_of([3, 4]), al.Batches(2))
    list(adapt(loader))
    with pytest.warns(UserWarning, match="order repeats"):
        list(adapt(loader))


def test_torch_habits():
    with pytest.raises(TypeError, match=r"loader.steps.*to_torch"):
        len(al.Loader(corpus_of([3]), al.Batches(2)))
    with pytest.raises(AttributeError, match="adapters.torch import to_torch"):
        al.to_torch  # noqa: B018


def test_a_transform_under_jit():
    jax = pytest.importorskip("jax")
    with pytest.raises(al.UsageError, match="'features' is a JAX tracer.*corpus.map"):
        jax.jit(lambda values: al.Cmvn()({"features": values}))(jax.numpy.ones((5, 2)))


def test_a_function_that_changes_one_text_in_many_is_refused_with_tokenize():
    def spell_out(record):
        if record["speaker"] == "f4":
            record["text"] = record["text"].replace("nine nine", "nine")
        return record

    speech = al.synthetic_corpus().with_column("text", ["nine nine"] * 120)
    step = al.Tokenize(al.Vocabulary.from_text(["nine NINE"]))

    def shout(record):
        return dict(record, text=record["text"].upper()) if record["speaker"] == "m1" else record

    for steps in (spell_out, al.Fbank()), (shout, spell_out), (spell_out, shout):
        with pytest.raises(al.UsageError, match="'f4-00'.*with_column"):
            speech.map(*steps, step)
    assert len(speech.map(spell_out)[:100].map(step)) == 100
    louder = speech.map(lambda record: dict(record, text=record["text"].upper()), step)
    assert step.tokenizer.decode(louder[0]["tokens"]) == "NINE NINE"


def test_two_lambdas_are_timed_apart_and_cells_are_of_the_fields_that_are_bucketed():
    corpus = al.synthetic_corpus().map(lambda r: r, al.Fbank(), lambda r: r)
    loader = al.Loader(corpus.map(al.Tokenize(lambda text: [1])), al.Buckets(2, seconds=9))
    assert {"<lambda>", "<lambda> (2)"} <= stage_seconds(loader).keys()
    assert loader.describe().figures["cells"]["of"] == ["features"]
