"""Cleans a corpus with Whisper: transcribe, score, filter, save, and train from a recipe.

    torchrun --nproc-per-node 2 curate.py transcribe PATH WORK   # Run it again after a kill.
    python curate.py select PATH WORK
    python curate.py train PATH WORK

PATH is any transcribed corpus that al.open reads, and WORK a folder. Needs torch and transformers.
"""

import argparse
import difflib
import os
import re
from pathlib import Path

import torch
import transformers

import agnostic_loader as al
from agnostic_loader.adapters.torch import to_torch

RECIPE = """\
sources: clean.parquet
transforms:
  - Resample: 16000
  - LogMel.whisper: {bins}
  - Tokenize: labels
batching: {{Batches: {rows}}}
loader: {{endless: true, pad: {{tokens: -100}}}}
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("stage", choices=["transcribe", "select", "train"])
parser.add_argument("path")
parser.add_argument("work", type=Path)
parser.add_argument("--model", default="openai/whisper-tiny")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--least-agreement", type=float, default=0.6)
parser.add_argument("--steps", type=int, default=10)
options = parser.parse_args()

device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
corpus = al.open(options.path).filter(max_seconds=30)
bins = transformers.AutoConfig.from_pretrained(options.model).num_mel_bins


def whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
    tokenizer = transformers.WhisperTokenizer.from_pretrained(
        options.model, language="en", task="transcribe"
    )
    return model.to(device), tokenizer


def transcribe() -> None:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    model, tokenizer = whisper()
    with al.ColumnWriter(options.work / "heard") as writer:
        left = writer.remaining(corpus).map(al.Resample(16000), al.LogMel.whisper(bins))
        loader = al.Loader(left, al.Batches(ranks * options.batch_size), shuffle=False, masks=True)
        for batch in to_torch(loader.shard(rank, ranks), device=device):
            features, mask = batch["features"].mT, batch["features_mask"]
            tokens = model.generate(features, attention_mask=mask, language="en", max_length=200)
            texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
            writer.write(ids := loader.ids(batch), hypothesis=texts)
            print("transcribed", *ids, flush=True)


def agreement(one: str, other: str) -> float:
    words = (re.findall(r"[\w']+", text.lower()) for text in (one, other))
    return difflib.SequenceMatcher(None, *words, autojunk=False).ratio()


def select() -> None:
    heard = corpus.with_columns(options.work / "heard")
    scores = list(map(agreement, heard.column("text"), heard.column("hypothesis")))
    scored = heard.with_columns({"id": list(heard.ids), "agreement": scores})
    clean = scored.filter(scored.column("agreement") >= options.least_agreement)
    clean.save(options.work / "clean.parquet", overwrite=True)
    (options.work / "train.yaml").write_text(RECIPE.format(bins=bins, rows=options.batch_size))
    print(clean.describe())


def train() -> None:
    model, tokenizer = whisper()
    loader = al.from_recipe(
        options.work / "train.yaml", labels=lambda text: tokenizer.encode(text)[1:]
    )
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5)
    for step, batch in zip(range(options.steps), to_torch(loader, device=device), strict=False):
        loss = model(batch["features"].mT, labels=batch["tokens"].long()).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.3f} on", *loader.ids(batch))
    model.save_pretrained(options.work / "model")


{"transcribe": transcribe, "select": select, "train": train}[options.stage]()
