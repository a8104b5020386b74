"""Fine-tunes Whisper with Seq2SeqTrainer. Run it again after a kill, and it goes on exactly.

PATH is any transcribed corpus that al.open reads. Needs torch, transformers and accelerate.
"""

import argparse
from pathlib import Path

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
options = parser.parse_args()

model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
tokenizer = transformers.WhisperTokenizer.from_pretrained(
    options.model, language=options.language, task="transcribe"
)


def labels(text: str) -> list[int]:
    return tokenizer.encode(text)[1:]  # The model puts the start token first by itself.


def as_inputs(batch: dict) -> dict:
    return {"input_features": batch["features"].swapaxes(1, 2), "labels": batch["tokens"]}


corpus = al.open(options.path) if options.path else al.synthetic_corpus()
corpus = corpus.map(al.Resample(16000)).filter(max_seconds=30)
corpus = corpus.map(al.LogMel.whisper(model.config.num_mel_bins), al.Tokenize(labels))
corpus = corpus.filter(max_frames=model.config.max_target_positions, by="tokens")
train, validation = (
    al.Loader(part, al.Batches(options.batch_size), pad={"tokens": -100}).map(as_inputs)
    for part in corpus.split(0.1)
)
print(train.describe())

arguments = transformers.Seq2SeqTrainingArguments(
    options.checkpoints,
    max_steps=options.steps,
    learning_rate=3e-5,
    save_steps=options.save_every,
    save_total_limit=2,
    logging_steps=1,
    disable_tqdm=True,
    report_to=[],
)
trainer = SpeechTrainer(model, arguments, train_dataset=train, eval_dataset=validation)
# The Trainer writes this file last, so a checkpoint without it was cut short.
whole = [file.parent for file in options.checkpoints.glob("checkpoint-*/trainer_state.json")]
last = max(whole, key=lambda folder: int(folder.name.split("-")[1]), default=None)
print(f"resuming from {last}" if last else f"loss before: {trainer.evaluate()['eval_loss']:.3f}")
trainer.train(resume_from_checkpoint=last and str(last))
trainer.save_model(options.checkpoints / "final")
print(f"loss after: {trainer.evaluate()['eval_loss']:.3f}")
