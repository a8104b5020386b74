"""A vocoder's parallel streams, from several corpora, and its output written back.

PATH has a folder for each voice, with mgc/*.mgc and f0/*.f0 (raw float32, 200 rows a second),
speaker/*.npy (one vector) and wav/*.wav.
"""

import common
import sample_data

import agnostic_loader as al

MGC_COLUMNS = 12

options = common.arguments(__doc__, sample_data.parallel_streams)

voices = {
    voice.name: al.from_streams(
        voice / "mgc",
        mgc=al.Stream(voice / "mgc", ".mgc", dim=MGC_COLUMNS, rate=200),
        f0=al.Stream(voice / "f0", ".f0", dim=1, rate=200),
        speaker=al.Stream(voice / "speaker", ".npy", repeat=True),
        audio=al.Stream(voice / "wav", ".wav"),
    )
    for voice in sorted(path for path in options.path.iterdir() if path.is_dir())
}
corpus = al.concat(voices, prefixes=[f"{name}/" for name in voices])
stats = {
    "mgc": al.compute_stats(corpus, "mgc"),
    "f0": al.compute_stats(corpus, "f0", positive_only=True),
}
for name, values in stats.items():
    values.save(options.out / f"{name}.json")
    corpus = corpus.map(al.Cmvn(values, field=name))
corpus = corpus.map(al.Append(["mgc", "f0", "speaker"], into="features")).chunk(100, keep_tail=True)
print("Input:", corpus.schema.fields["features"])

train = al.Loader(corpus, al.Batches(4 * len(voices), balance="source", by_length=True))
print(train.describe())
for batch in common.batches(train, options.framework, epochs=2):
    inputs, targets = batch["features"], batch["audio"]
common.show(batch)

mgc = al.Stream(options.out, ".mgc", dim=MGC_COLUMNS)
f0 = al.Stream(options.out, ".f0", dim=1, format="htk")
with al.Writer(corpus, stats=stats, overwrite=True, mgc=mgc, f0=f0) as writer:
    for batch in common.batches(al.Loader(corpus, al.Batches(8), shuffle=False), options.framework):
        writer.write(
            batch, batch["features"][:, :, : MGC_COLUMNS + 1]
        )  # A model's output goes here.
print(f"Wrote {len(list(options.out.rglob('*.mgc')))} utterances to {options.out}")
