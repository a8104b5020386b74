"""Speaker recognition on fixed chunks of Kaldi features.

PATH has a folder of *.scp files for each corpus, written on a machine where PATH was
/export/corpora. Speakers come from a folder's utt2spk, or else from its ids by a rule.
"""

import common
import sample_data

import agnostic_loader as al

SPEAKER_OF = {
    "sre": lambda id_: id_.split("-")[0],  # 1234-sre04-a is 1234
    "swbd": lambda id_: "".join(id_.split("_")[:2]),  # sw_4017_A is sw4017
}

options = common.arguments(__doc__, sample_data.speaker_corpora)

corpora = {}
for folder in sorted(path for path in options.path.iterdir() if path.is_dir()):
    part = al.from_kaldi(folder, rewrite={"/export/corpora": options.path.absolute()})
    if (folder / "utt2spk").exists():
        corpora[folder.name] = part.join("speaker", folder / "utt2spk", kind="text")
    else:
        speakers = [SPEAKER_OF[folder.name](id_) for id_ in part.ids]
        corpora[folder.name] = part.with_column("speaker", speakers)

corpus = al.concat(corpora)
classes = al.Vocabulary.from_values(corpus.column("speaker"))
corpus = corpus.with_column("label", classes.encode(corpus.column("speaker")))
train, validation = corpus.filter(min_frames=100).split(0.1, seed=0)
print(f"{len(classes)} speakers")

# Training takes another random chunk each epoch; validation, two fixed ones an utterance.
for loader in (
    al.Loader(train.map(al.Crop(100)), al.Batches(32, drop_remainder=True)),
    al.Loader(validation.chunk(100, count=2), al.Batches(32), shuffle=False),
):
    print(loader.describe())
    for batch in common.batches(loader, options.framework, epochs=2):
        features, labels = batch["features"], batch["label"]
    common.show(batch)
