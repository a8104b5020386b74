"""Batches for a HiFi-GAN vocoder: 32 mel frames, and the 8,192 samples that they stand for.

PATH is any corpus of audio that al.open reads, such as LJ Speech.
"""

import common
import numpy as np
import sample_data
import soundfile

import agnostic_loader as al

options = common.arguments(__doc__, sample_data.recordings)

corpus = al.open(options.path).map(al.Resample(22050), al.Copy("audio", into="waveform"))
corpus = corpus.map(al.LogMel.hifigan(), al.Crop(32, short="pad"))
loader = al.Loader(corpus, al.Batches(4, drop_remainder=True)).map(
    lambda batch: {"mel": batch["features"].swapaxes(1, 2), "waveform": batch["waveform"][:, None]}
)
print(loader.explain())
for batch in common.batches(loader, options.framework, epochs=2):
    mel, waveform = batch["mel"], batch["waveform"]  # The generator's input and its target.
common.show(batch)

batch = loader.batch(0)
np.save(options.out / "mel.npy", batch["mel"][0])
soundfile.write(options.out / "waveform.wav", batch["waveform"][0, 0], 22050, subtype="FLOAT")
print(f"One pair of crops is in {options.out}")
