"""CTC from stored features, with the transcripts as a language model's stream.

PATH has train*.csv and dev*.csv with the columns path (a T x D .npy file), text and frames.
"""

import common
import numpy as np
import sample_data
from tqdm import tqdm

import agnostic_loader as al

ALPHABET = "АБВГДЕЁЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯ"
vocabulary = al.Vocabulary(["<blank>", " ", *ALPHABET], upper=True, strip=True)

options = common.arguments(__doc__, sample_data.feature_manifests)


def prepare(pattern: str) -> al.Corpus:
    corpus = al.from_manifest(sorted(options.path.glob(pattern)), root=options.path)
    corpus = corpus.filter(vocabulary.accepts(corpus.column("text"))).map(al.Tokenize(vocabulary))
    return corpus.filter(al.ctc_feasible(lambda frames: (frames + 3) // 4))  # Two strides of 2.


train, dev = prepare("train*.csv"), prepare("dev*.csv")
for field in ("features", "tokens"):
    counts, edges = np.histogram(train.lengths(field), bins=6)
    print(f"Lengths of {field}")
    for count, edge in zip(counts, edges, strict=False):
        print(f"  from {edge:>6.0f} {'#' * round(40 * count / counts.max())} {count}")

for loader in (
    al.Loader(train, al.Batches(16, by_length=True)),
    al.Loader(dev, al.Batches(8, by_length=True), steps_per_epoch=2, reshuffle=False),
):
    print(loader.describe())
    for batch in tqdm(common.batches(loader, options.framework), total=loader.steps()):
        images = batch["features"].swapaxes(1, 2)[:, None]  # N x 1 x D x T, longest row first
    print(f"  images {tuple(images.shape)}, of {loader.ids(batch)[:2]} and others")

stream = al.Loader(train, al.TokenStream(lanes=4, length=32))
for batch in common.batches(stream, options.framework):
    inputs, targets = batch["inputs"], batch["targets"]
common.show(batch)
