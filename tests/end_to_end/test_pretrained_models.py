"""Real Whisper and wav2vec2 models on our batches, and the examples that fine-tune them."""

import re
import runpy
import subprocess
import sys

import pytest
from pyarrow import parquet
from support import ROOT, environment, optional, to_torch, torch

import agnostic_loader as al

transformers = optional("transformers")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),  # The first run downloads the models.
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


@pytest.fixture
def speech(data):
    return al.open(data / "corpora/librispeech")[::5]


def share_of_words_found(transcripts, corpus):
    pairs = zip(transcripts, corpus.column("text"), strict=True)
    found = [
        w in re.findall(r"[A-Z']+", heard.upper()) for heard, said in pairs for w in said.split()
    ]
    return sum(found) / len(found)


def test_whisper_hears_the_same_in_our_batches_as_in_its_processors(speech, pretrained):
    processor = transformers.WhisperProcessor.from_pretrained(pretrained(WHISPER))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    loader = al.Loader(speech.map(al.LogMel.whisper()), al.Batches(4), shuffle=False, masks=True)

    def transcribe(input_features, attention_mask):
        tokens = model.generate(input_features, attention_mask=attention_mask, language="en")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    ours, theirs = [], []
    for batch in to_torch(loader):
        ours += transcribe(batch["features"].mT, batch["features_mask"])
        audio = [speech[row]["audio"] for row in batch["index"].tolist()]
        options = {"sampling_rate": 16000, "return_attention_mask": True, "return_tensors": "pt"}
        theirs += transcribe(**processor(audio, **options))
    assert ours == theirs
    assert len(ours) == 9 and share_of_words_found(ours, speech) > 0.85


def test_wav2vec2_hears_the_same_in_our_batches_as_in_its_processors(speech, pretrained):
    processor = transformers.Wav2Vec2Processor.from_pretrained(pretrained(WAV2VEC2))
    model = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2)
    corpus = speech.map(al.Cmvn(field="audio", epsilon=1e-7), al.Tokenize(processor.tokenizer))
    policy = al.Buckets(3, seconds=30)
    loader = al.Loader(corpus, policy, pad={"tokens": -100}, filler="drop")
    assert not all(batch["valid"].all() for batch in al.Loader(corpus, policy))

    ours, theirs = {}, {}
    for batch in to_torch(loader):
        rows, width = batch["index"].tolist(), batch["audio"].shape[1]
        options = {"padding": "max_length", "max_length": width, "return_tensors": "pt"}
        # With the mask, the processor too leaves the padding out of each record's statistics.
        audio = [speech[row]["audio"] for row in rows]
        inputs = processor(audio, sampling_rate=16000, return_attention_mask=True, **options)
        with torch.no_grad():
            output = model(batch["audio"], labels=batch["tokens"])
            logits = model(inputs["input_values"]).logits
        assert output.loss.isfinite()
        ours |= zip(rows, processor.batch_decode(output.logits.argmax(-1)), strict=True)
        theirs |= zip(rows, processor.batch_decode(logits.argmax(-1)), strict=True)
    assert ours == theirs
    assert share_of_words_found([ours[row] for row in range(9)], speech) > 0.9


def test_whispers_end_token_is_not_taken_for_unknown_and_a_doubled_start_is_refused(
    pretrained, tmp_path
):
    class Trainer(
        optional("agnostic_loader.adapters.torch").TrainerMixin, transformers.Trainer
    ): ...

    tokenizer = transformers.WhisperTokenizer.from_pretrained(pretrained(WHISPER))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def loss(encode):
        corpus = al.synthetic_corpus()[:1].map(al.LogMel.whisper(), al.Tokenize(encode))
        loader = al.Loader(corpus, al.Batches(1)).map(
            lambda b: {"input_features": b["features"].mT, "labels": b["tokens"]}
        )
        arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[])
        return Trainer(model, arguments).evaluate(loader)["eval_loss"]

    with pytest.raises(al.UsageError, match="start token, 50258, which the model adds again"):
        loss(tokenizer)
    assert loss(lambda text: tokenizer.encode(text)[1:]) > 0


def test_packed_chats_have_the_loss_of_each_chat_alone(pretrained):
    script, name = runpy.run_path(ROOT / "examples/speech_llm.py"), "distilbert/distilgpt2"
    language_model = transformers.AutoModelForCausalLM.from_pretrained(pretrained(name))
    encoder = transformers.WhisperModel.from_pretrained(pretrained(WHISPER)).encoder
    projection = torch.nn.Linear(5 * 384, 768)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    corpus = script["chats"](al.synthetic_corpus()[:4], tokenizer, 80)
    policy = al.Packed(2, frames=64, by="ids", separate=["features"])
    batch = next(iter(to_torch(al.Loader(corpus, policy))))
    assert batch["valid"].sum(1).max() > 1

    losses = []
    with torch.no_grad():
        packed = script["loss_of"](
            {"encoder": encoder, "projection": projection}, language_model, batch
        )
        for record in map(corpus.__getitem__, batch["index"][batch["valid"]].tolist()):
            ids, parts, features = (
                torch.tensor(record[n]) for n in ("ids", "ids_parts", "features")
            )
            heard = projection(encoder(features.T[None]).last_hidden_state.reshape(300, -1))
            embeddings = language_model.transformer.wte(ids)
            embeddings[parts == 2] = heard[: (parts == 2).sum()]
            scores = language_model(inputs_embeds=embeddings[None]).logits[0].log_softmax(-1)
            losses += [-scores[n - 1, ids[n]].item() for n in range(len(ids)) if parts[n] > 2]
    assert packed.item() == pytest.approx(sum(losses) / len(losses), rel=1e-4)


def example(name, *arguments):
    return [sys.executable, "-u", ROOT / f"examples/{name}.py", *map(str, arguments)]


def output_of(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loss(when, printed):
    return float(re.search(rf"loss {when}: (\S+)", printed)[1])


def test_whisper_is_fine_tuned_killed_and_resumed_to_the_same_weights(pretrained, tmp_path):
    al.export(al.synthetic_corpus()[::6], corpus := tmp_path / "corpus")
    options = [corpus, "--model", pretrained(WHISPER), "--steps=4", "--batch-size=2"]
    options += ["--save-every=2"]
    unbroken = output_of(example("finetune_whisper", *options, "--checkpoints", tmp_path / "a"))
    assert loss("after", unbroken) < 0.7 * loss("before", unbroken)

    again, steps = example("finetune_whisper", *options, "--checkpoints", tmp_path / "b"), 0
    with subprocess.Popen(again, stdout=subprocess.PIPE, text=True) as victim:
        for line in victim.stdout:
            if (steps := steps + ("grad_norm" in line)) == 3:
                break
        victim.kill()
    resumed = output_of(again)
    assert "checkpoint-2" in resumed and resumed.count("grad_norm") == 2
    first, second = ((tmp_path / run / "final/model.safetensors").read_bytes() for run in "ab")
    assert first == second
    assert first != (tmp_path / "b/checkpoint-2/model.safetensors").read_bytes()


def test_wav2vec2_is_fine_tuned(pretrained):
    options = ["--model", pretrained(WAV2VEC2), "--steps=5", "--seconds=8"]
    printed = output_of(example("finetune_wav2vec2", *options))
    assert loss("after", printed) < 0.8 * loss("before", printed)


def test_a_corpus_is_cleaned_on_two_ranks_of_which_one_is_killed(speech, pretrained, tmp_path):
    texts = list(speech.column("text"))
    texts[1], texts[6] = texts[6], texts[1]
    speech.with_column("text", texts).save(path := tmp_path / "raw.parquet")
    options = [path, tmp_path, "--model", pretrained(WHISPER), "--batch-size=1", "--steps=2"]

    def start(rank):
        variables = environment(RANK=str(rank), WORLD_SIZE="2")
        command = example("curate", "transcribe", *options)
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)

    with start(0) as steady:
        with start(1) as victim:
            first = victim.stdout.readline()
            victim.kill()
        with start(1) as again:
            later = again.stdout.read()
        steady.stdout.read()
    assert (steady.returncode, again.returncode) == (0, 0)
    assert "transcribed" in later and first not in later
    assert sorted(parquet.read_table(tmp_path / "heard")["id"].to_pylist()) == sorted(speech.ids)

    output_of(example("curate", "select", *options))
    clean = al.open(tmp_path / "clean.parquet")
    assert not {speech.ids[1], speech.ids[6]} & set(clean.ids) and len(clean) >= 6
    trained_on = re.findall(r"loss \d\S+ on (\S+)", output_of(example("curate", "train", *options)))
    assert len(trained_on) == 2 and set(trained_on) <= set(clean.ids)
