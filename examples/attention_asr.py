"""Attention ASR from audio: fbank, stacking, subword tokens, and a look at one batch.

PATH has train.csv and dev.csv, of audio paths and transcripts. Needs sentencepiece and matplotlib.
"""

import common
import sample_data
import sentencepiece
from matplotlib.figure import Figure

import agnostic_loader as al

options = common.arguments(__doc__, sample_data.audio_manifests)

splits = {name: al.from_manifest(options.path / f"{name}.csv") for name in ("train", "dev")}
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(splits["train"].column("text")),
    model_prefix=options.out / "subwords",
    vocab_size=500,
    hard_vocab_limit=False,
    minloglevel=2,
)
tokenizer = sentencepiece.SentencePieceProcessor(str(options.out / "subwords.model"))

for name, corpus in splits.items():
    corpus = corpus.map(al.Resample(16000), al.Fbank(80), al.Stack(3), al.Tokenize(tokenizer))
    corpus = corpus.filter(min_frames=1, max_seconds=30)
    loader = al.Loader(corpus, al.Buckets(4, seconds=30), shuffle=name == "train")
    print(loader.describe())
    for batch in common.batches(loader, options.framework):
        features, tokens = batch["features"], batch["tokens"]
    common.show(batch)

batch = loader.batch(0)
rows = min(4, int(batch["valid"].sum()))
figure = Figure(figsize=(8, 2 * rows), layout="constrained")
for row, axes in enumerate(figure.subplots(rows, squeeze=False)[:, 0]):
    text = tokenizer.decode(batch["tokens"][row, : batch["tokens_lengths"][row]].tolist())
    axes.imshow(batch["features"][row].reshape(-1, 80).T, origin="lower", aspect="auto")
    axes.set_title(text, parse_math=False)
figure.savefig(options.out / "batch.png")
print(f"One batch is drawn in {options.out / 'batch.png'}")
