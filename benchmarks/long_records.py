"""Times a two-second chunk of a one-hour record beside one of a twelve-second record."""

import os
import tempfile
import timeit
from functools import partial
from pathlib import Path

import corpora
import numpy as np
import soundfile

import agnostic_loader as al


def archive(folder: Path, seconds: int) -> al.Corpus:
    return al.open(corpora.archives(folder, compressed=True, seconds=np.array([seconds])))


def recording(folder: Path, seconds: int) -> al.Corpus:
    samples = np.random.default_rng(0).integers(-999, 999, seconds * corpora.RATE, np.int16)
    soundfile.write(folder / "a.wav", samples, corpora.RATE)
    return al.open(folder).map(al.Fbank(80))


def microseconds_a_chunk(corpus: al.Corpus) -> float:
    loader = al.Loader(corpus.chunk(200, count=1792), al.Batches(64), workers=0)
    times = [timeit.timeit(partial(loader.batch, step), number=1) for step in range(loader.steps())]
    return float(np.median(times)) / 64 * 1e6


def main() -> None:
    for title, make in (("compressed ark", archive), ("WAV, fbank 80", recording)):
        costs = []
        for seconds in (12, 3600):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["AGNOSTIC_LOADER_CACHE"] = f"{folder}/.cache"
                costs.append(microseconds_a_chunk(make(Path(folder), seconds)))
        print(f"{title}: {costs[1] / costs[0]:.2f} times ({costs[1]:.0f} and {costs[0]:.0f} us)")


if __name__ == "__main__":
    main()
