"""Counts the Python and C functions that `loader.batch()` calls for each record.

Python holds the GIL, so this count says how well threads will scale, on any machine. What a batch
costs regardless of its size is taken out, by counting for two sizes.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import corpora

import agnostic_loader as al

FEW, MANY = 32, 128


def pipelines(folder: Path) -> Iterator[tuple[str, al.Corpus]]:
    floats, compressed = (al.open(corpora.archives(folder, compressed=c)) for c in (False, True))
    clips = al.open(corpora.audio_files(folder, "wav", clips=True))
    masked = al.Cmvn(), al.SpecAugment()
    yield "float arks, Stack(3)", floats.map(al.Stack(3))
    yield "float arks, Cmvn, SpecAugment", floats.map(*masked)
    yield "compressed arks, Crop(200), Cmvn, SpecAugment", compressed.map(al.Crop(200), *masked)
    yield "half-second WAV, Fbank(40), Cmvn, SpecAugment", clips.map(al.Fbank(40), *masked)


def calls(corpus: al.Corpus, rows: int) -> int:
    loader, count = al.Loader(corpus, al.Batches(rows), workers=0), 0

    def on_event(frame: object, event: str, argument: object) -> None:
        nonlocal count
        count += event in ("call", "c_call")

    loader.batch(0)  # Plans the epoch, and opens the archives.
    sys.setprofile(on_event)
    loader.batch(1)
    sys.setprofile(None)
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the corpus")
    arguments = parser.parse_args()
    with corpora.working_folder(arguments.data) as folder:
        for title, corpus in pipelines(folder):
            each = (calls(corpus, MANY) - calls(corpus, FEW)) / (MANY - FEW)
            print(f"{title:<48}{each:>6.1f} calls for each record", flush=True)


if __name__ == "__main__":
    main()
