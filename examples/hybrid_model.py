"""A hybrid acoustic model's input: spliced Kaldi features, alignments and i-vectors.

PATH is a data directory with feats.scp and utt2spk, and also ali.scp (pdf ids for each frame) and
ivectors.scp (by speaker).
"""

import common
import sample_data

import agnostic_loader as al

options = common.arguments(__doc__, sample_data.hybrid_directory)

corpus = (
    al.from_kaldi(f"scp:{options.path}/feats.scp")
    .join("pdfs", options.path / "ali.scp", kind="ints", missing="drop")
    .join("ivector", options.path / "ivectors.scp", via=options.path / "utt2spk")
    .map(al.Cmvn(variance=False), al.Splice(5), al.Trim(5), al.Append(["features", "ivector"]))
    .filter(min_frames=1)
)
loader = al.Loader(corpus, al.Buckets(4, frames=4000), pad={"pdfs": -100})
print(loader.describe())
for batch in common.batches(loader, options.framework):
    keys = loader.ids(batch)  # For looking up lattices in sequence training.
common.show(batch)
print(f"  keys {keys[:3]} ...")
