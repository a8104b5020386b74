import numpy as np
import pytest
from support import corpus_of, matrices

import agnostic_loader as al


def test_fields_ids_and_placeholders_end_to_end():
    corpus = corpus_of([8, 3, 21], text=["ab", "", "bba"]).map(al.Tokenize(al.Vocabulary("ab")))
    audio = al.Placeholders(-5, "features", lambda frames: frames // 4)
    chained = corpus.map(al.Chain([7, 8], audio, [], "tokens", [9], into="ids"))
    assert list(chained.schema.fields) == ["features", "ids", "ids_parts"]
    batch = al.Loader(chained, al.Batches(3), shuffle=False, pad={"ids": -1}).batch(0)
    for row, record in enumerate(corpus):
        parts = [7, 8], [-5] * (len(record["features"]) // 4), [], record["tokens"].tolist(), [9]
        ids = [id_ for part in parts for id_ in part]
        numbers = [number for number, part in enumerate(parts, 1) for _ in part]
        assert chained.lengths("ids")[row] == len(ids)
        assert batch["ids"][row].tolist() == ids + [-1] * (11 - len(ids))
        assert batch["ids_parts"][row].tolist() == numbers + [0] * (11 - len(ids))
    for record in chained.map(al.Crop(4, field="ids")):
        assert ((record["ids"] == -5) == (record["ids_parts"] == 2)).all()


def test_features_of_a_prompt_and_a_record_share_one_budget_in_seconds():
    values = matrices(np.random.default_rng(0).integers(20, 90, 40))
    corpus = al.from_records([{"id": id_, "features": own} for id_, own in values.items()])
    chained = corpus.attach("p", corpus).map(
        al.Chain("p_features", [0], "features", into="features")
    )
    for record in chained:
        expected = [values[record["p_id"]], np.zeros((1, 4)), values[record["id"]]]
        np.testing.assert_array_equal(record["features"], np.concatenate(expected))
    for policy in al.Buckets(3, seconds=6, length_multiple=16), al.Packed(3, seconds=2):
        for batch in al.Loader(chained, policy):
            assert batch["features"].shape[:2] == batch["features_parts"].shape
            assert batch["features_parts"].size <= 600


@pytest.mark.parametrize("endless", [False, True])
def test_placeholders_are_as_many_as_qwen2_audios_processor_gives(endless):
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    symbols = {"<|AUDIO|>": 0, "<|audio_bos|>": 1, "<|audio_eos|>": 2, "?": 3}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(symbols, "?"))
    plain.add_special_tokens(list(symbols))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=plain)
    processor = transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(), tokenizer)

    audio = al.Placeholders(0, "features", lambda n: ((n - 1) // 2 + 1 - 2) // 2 + 1)
    corpus = al.synthetic_corpus()[:12].map(al.Speed(0.9, 1, 1.1), al.Copy("audio", into="heard"))
    corpus = corpus.map(al.LogMel.whisper(), al.Chain([1], audio, [2], into="input_ids"))
    batch = al.Loader(corpus, al.Batches(12), endless=endless).batch(0)
    assert batch["input_ids"].shape[1] == batch["input_ids_lengths"].max()
    for row, samples in enumerate(batch["heard_lengths"]):
        heard = batch["heard"][row, :samples]
        expected = processor(
            text="<|audio_bos|><|AUDIO|><|audio_eos|>", audio=heard, sampling_rate=16000
        )["input_ids"][0]
        assert batch["input_ids"][row, : batch["input_ids_lengths"][row]].tolist() == expected


def test_planning_an_epoch_tokenizes_nothing():
    calls = []
    tokenize = al.Tokenize(lambda text: calls.append(text) or [1] * len(text))
    prompts = al.from_records([{"text": "p" * n} for n in (1, 5, 9)]).map(tokenize)
    corpus = al.synthetic_corpus().map(tokenize).attach("prompt", prompts)
    corpus = corpus.map(al.Chain("prompt_tokens", "tokens", into="ids"))
    calls.clear()
    loader = al.Loader(corpus, al.Buckets(4, frames=200, by="ids"))
    assert all(map(loader.steps, range(3))) and loader.describe() and not calls


def test_refusals():
    corpus = corpus_of([8, 3, 21], text=list("aaa")).map(al.Tokenize(al.Vocabulary("a")))
    for parts, into, cause in [
        (["features", "tokens"], "x", "one width, type and rate"),
        (["tokens", 5], "x", r"a list of ids such as \[1\]"),
        (["tokens", [1.5]], "x", "a list of ids"),
        (["tokens"], "features", "not in use"),
        (["text"], "x", "no field 'text'"),
        ([al.Placeholders(1, "features", lambda n: n / 4)], "x", "a whole number"),
        ([al.Placeholders(1, "features", lambda n: 30 - n)], "x", "never fall"),
        ([al.Placeholders(1, "features", lambda n: max(n, 4))], "x", "gets an array"),
    ]:
        with pytest.raises(al.UsageError, match=cause):
            corpus.map(al.Chain(*parts, into=into))


def test_a_length_cannot_change_once_its_placeholders_are_counted():
    audio = al.Placeholders(7, "audio", lambda samples: samples // 1600)
    chained = al.synthetic_corpus()[:2].map(al.Chain(audio, into="ids"))
    for steps in [al.Speed(0.9)], [al.Fbank(), al.Crop(20)]:
        with pytest.raises(al.UsageError, match="Put it before Chain"):
            chained.map(*steps)
    assert len(chained.map(al.Fbank(), al.SpecAugment())[0]["ids"]) == 22798 // 1600
