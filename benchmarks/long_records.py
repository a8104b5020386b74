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


def microseconds_a_chunk(corpora: list[al.Corpus]) -> np.ndarray:
    """Their batches take turns."""
    loaders = [al.Loader(c.chunk(200, count=1792), al.Batches(64), workers=0) for c in corpora]
    times = [
        [timeit.timeit(partial(loader.batch, step), number=1) for loader in loaders]
        for step in range(loaders[0].steps())
    ]
    return np.median(times, axis=0) / 64 * 1e6


def main() -> None:
    for title, make in (("compressed ark", archive), ("WAV, fbank 80", recording)):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            os.environ["AGNOSTIC_LOADER_CACHE"] = f"{first}/.cache"
            short, long = microseconds_a_chunk([make(Path(first), 12), make(Path(second), 3600)])
        print(f"{title}: {long / short:.2f} times ({long:.0f} and {short:.0f} us)")


if __name__ == "__main__":
    main()
