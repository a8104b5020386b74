"""Fine-tunes Whisper with Seq2SeqTrainer. Run it again after a kill, and it goes on exactly.

PATH is any transcribed corpus that al.open reads. Needs torch, transformers and accelerate.
"""

import argparse
from pathlib import Path

import numpy as np
import transformers

import agnostic_loader as al
from agnostic_loader.adapters.torch import TrainerMixin


class SpeechTrainer(TrainerMixin, transformers.Seq2SeqTrainer): ...


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", help="by default a synthetic sample")
parser.add_argument("--model", default="openai/whisper-tiny")
parser.add_argument("--language", default="en")
parser.add_argument("--checkpoints", type=Path, default=Path("whisper-run"))
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--save-every", type=int, default=10)
parser.add_argument("--transcribe", action="store_true", help="also when evaluating; slower")
options = parser.parse_args()

model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
if model.generation_config.is_multilingual:  # Or it would guess the language when it transcribes.
    model.generation_config.language, model.generation_config.task = options.language, "transcribe"
tokenizer = transformers.WhisperTokenizer.from_pretrained(
    options.model, language=options.language, task="transcribe"
)


def labels(text: str) -> list[int]:
    return tokenizer.encode(text)[1:]  # The model puts the start token first by itself.


def as_inputs(batch: dict) -> dict:
    features = batch["features"].swapaxes(1, 2)
    mask, tokens = batch["features_mask"], batch["tokens"]
    return {"input_features": features, "attention_mask": mask, "labels": tokens}


def loader(corpus: al.Corpus, shuffle: bool) -> al.Loader:
    policy = al.Batches(options.batch_size)
    return al.Loader(corpus, policy, shuffle=shuffle, pad={"tokens": -100}, masks=True).map(
        as_inputs
    )


def exactly_right(output: transformers.EvalPrediction) -> dict:
    """For a word error rate, give these texts to a package such as jiwer."""
    predicted, expected = (
        tokenizer.batch_decode(
            np.where(ids < 0, tokenizer.pad_token_id, ids), skip_special_tokens=True
        )
        for ids in (output.predictions, output.label_ids)
    )
    return {
        "exactly_right": np.mean(
            [a.strip() == b.strip() for a, b in zip(predicted, expected, strict=True)]
        )
    }


corpus = al.open(options.path) if options.path else al.synthetic_corpus()
corpus = corpus.map(al.Resample(16000)).filter(max_seconds=30)
corpus = corpus.map(al.LogMel.whisper(model.config.num_mel_bins), al.Tokenize(labels))
corpus = corpus.filter(max_frames=model.config.max_target_positions, by="tokens")
rest, held_out = corpus.split(0.1)
light_masks = al.SpecAugment(max_frames=10, max_share=0.05, max_bins=10, probability=0.5)
train, validation = loader(rest.map(light_masks), shuffle=True), loader(held_out, shuffle=False)
print(train.describe())

arguments = transformers.Seq2SeqTrainingArguments(
    options.checkpoints,
    max_steps=options.steps,
    learning_rate=3e-5,
    save_steps=options.save_every,
    save_total_limit=2,
    predict_with_generate=options.transcribe,
    generation_max_length=model.config.max_target_positions,
    logging_steps=1,
    disable_tqdm=True,
    report_to=[],
)
trainer = SpeechTrainer(
    model,
    arguments,
    train_dataset=train,
    eval_dataset=validation,
    compute_metrics=exactly_right if options.transcribe else None,
)
# The Trainer writes this file last, so a checkpoint without it was cut short.
whole = [file.parent for file in options.checkpoints.glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda folder: int(folder.name.split("-")[1]), default=None)
print(f"resuming from {last}" if last else f"loss before: {trainer.evaluate()['eval_loss']:.3f}")
trainer.train(resume_from_checkpoint=last and str(last))
trainer.save_model(options.checkpoints / "final")
print(f"loss after: {trainer.evaluate()['eval_loss']:.3f}")
