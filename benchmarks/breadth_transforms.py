"""The transforms that `breadth.py` times, each alone on plain WAV files or float arks."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import corpora
import numpy as np

import agnostic_loader as al

_TEXT = "a few words a second "


class Row(NamedTuple):
    field: str
    apply: Callable[[al.Corpus, Path], al.Corpus]
    """It also gets the folder for corpora."""
    sizes: tuple[str, ...] = ("short", "long")
    """The corpora that it gets. Unless it gets the chunks, those are cut from its long result."""


def _mapped(field: str, step: al.Transform, **options: tuple[str, ...]) -> Row:
    return Row(field, lambda corpus, _: corpus.map(step), **options)


def _crop(corpus: al.Corpus, _: Path) -> al.Corpus:
    """It keeps nearly all, since costs are by the seconds that go in."""
    return corpus.map(al.Crop(int(0.9 * corpus.lengths().mean())))


def _append(corpus: al.Corpus, _: Path) -> al.Corpus:
    corpus = corpus.with_column("ivector", np.ones((len(corpus), 100), np.float32))
    return corpus.map(al.Append(["features", "ivector"]))


def _paired(corpus: al.Corpus) -> al.Corpus:
    return corpus.attach("b", corpus.with_column("id", [f"b{id_}" for id_ in corpus.ids]))


def _keep_voiced(corpus: al.Corpus, _: Path) -> al.Corpus:
    decisions = (np.float32(np.arange(frames) % 100 >= 10) for frames in corpus.lengths())
    return corpus.map(al.KeepVoiced(dict(zip(corpus.ids, decisions, strict=True))))


def _tokenize(corpus: al.Corpus, _: Path) -> al.Corpus:
    texts = [(_TEXT * frames)[: frames // 6] for frames in corpus.lengths()]
    return corpus.with_column("text", texts).map(al.Tokenize(al.Vocabulary.from_text([_TEXT])))


def _activity(corpus: al.Corpus, _: Path) -> al.Corpus:
    turns = {
        name: [
            (t / 100, min(t + 250, frames) / 100, "", "abc"[t % 3]) for t in range(0, frames, 200)
        ]
        for name, frames in zip(corpus.ids, corpus.lengths().tolist(), strict=True)
    }
    return corpus.join("activity", turns, kind="activity")


TRANSFORMS: dict[str, Row] = {
    "Fbank": _mapped("audio", al.Fbank(80)),
    "Fbank dither": _mapped("audio", al.Fbank(80, dither=1.0)),
    "Mfcc": _mapped("audio", al.Mfcc(13)),
    "LogMel": _mapped("audio", al.LogMel(80)),
    "LogMel whisper": _mapped("audio", al.LogMel.whisper(), sizes=("short", "chunks")),
    "LogMel nemo": _mapped("audio", al.LogMel.nemo()),
    "LogMel hifigan": _mapped("audio", al.LogMel.hifigan(sample_rate=corpora.RATE)),
    "Resample 8000": _mapped("audio", al.Resample(8000)),
    "Resample 22050": _mapped("audio", al.Resample(22050)),
    "Speed": _mapped("audio", al.Speed(0.9, 1.1)),
    "Gain": _mapped("audio", al.Gain()),
    "AddNoise": Row("audio", lambda c, folder: c.map(al.AddNoise(al.open(corpora.noises(folder))))),
    "Reverb": Row("audio", lambda c, folder: c.map(al.Reverb(al.open(corpora.responses(folder))))),
    "LowPass": _mapped("audio", al.LowPass((3000, 7000))),
    **{
        f"Codec {name}": _mapped("audio", al.Codec(name), sizes=("short", "chunks"))
        for name in ("mp3", "opus", "gsm", "mulaw")
    },
    "OneOf": _mapped("audio", al.OneOf(al.Gain(), al.Gain(3))),
    "Mix": Row("audio", lambda c, _: _paired(c).map(al.Mix("audio", "b_audio", snr=(0, 5)))),
    "Chain": Row("features", lambda c, _: c.map(al.Chain([0], "features", into="features"))),
    "Frame": _mapped("audio", al.Frame(400, 160)),
    "Copy": _mapped("audio", al.Copy("audio", into="second")),
    "Crop audio": Row("audio", _crop),
    "Crop features": Row("features", _crop),
    "Trim": _mapped("features", al.Trim(2)),
    "KeepVoiced": Row("features", _keep_voiced),
    "Cmvn": _mapped("features", al.Cmvn()),
    "Cmvn global": Row("features", lambda c, _: c.map(al.Cmvn(al.compute_stats(c)))),
    "Cmvn sliding": _mapped("features", al.Cmvn(window=300, center=True)),
    "SpecAugment": _mapped("features", al.SpecAugment()),
    "SpecAugment mean": _mapped("features", al.SpecAugment(fill="mean")),
    "Deltas": _mapped("features", al.Deltas()),
    "Splice": _mapped("features", al.Splice(2)),
    "Stack": _mapped("features", al.Stack(3)),
    "Append": Row("features", _append),
    "Tokenize": Row("features", _tokenize, sizes=("short", "long", "chunks")),
    "join activity": Row("features", _activity),
}


def without_a_row() -> list[str]:
    """The public transforms. A row's name starts with that of its transform."""
    classes = {name: value for name in al.__all__ if isinstance(value := getattr(al, name), type)}
    timed = {"Transform", *(name.split()[0] for name in TRANSFORMS)}
    return [n for n, value in classes.items() if issubclass(value, al.Transform) and n not in timed]
