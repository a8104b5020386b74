"""What is timed: for each job, our pipeline with default settings, its peers and its ceiling."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ceilings
import corpora
import numpy as np
import peers

import agnostic_loader as al

Contender = Callable[[peers.Batches, int], peers.Epoch]


@dataclasses.dataclass
class Job:
    title: str
    loader: al.Loader
    items: list[str]
    """What a peer reads for each of the corpus's records."""
    peers: dict[str, Contender]
    tolerance: float = 0
    """How far a peer's values may lie from ours."""
    unlike: tuple[str, ...] = ("mlx-data",)
    """Peers that compute other values by design."""
    ceiling: tuple[str, "Contender | Job"] | None = None
    """A part of the work done alone, or our own run of an easier job."""
    epochs: int = 1
    """Of one timed run, so that it lasts half a second or more."""


def _bucketed(corpus: al.Corpus) -> al.Loader:
    return al.Loader(corpus, al.Buckets(8, seconds=300))


def _bytes_alone(corpus: al.Corpus, items: list[str]) -> tuple[str, Contender]:
    sizes = dict(zip(items, (corpus.lengths() * 80 * 4).tolist(), strict=True))
    return "reading the bytes alone", partial(ceilings.bytes_alone, sizes)


_KALDI_PEERS: dict[str, Contender] = {
    "torch + kaldiio": partial(peers.torch_loader, peers.read_kaldiio),
    "torch + kaldi_native_io": partial(peers.torch_loader, peers.read_native_io),
    "Grain + kaldiio": partial(peers.grain_loader, peers.read_kaldiio_on_threads),
}


def _float(folder: Path) -> Job:
    script = corpora.archives(folder, compressed=False)
    corpus, items = al.from_kaldi(script), corpora.locations(script)
    ceiling = _bytes_alone(corpus, items)
    return Job("float arks", _bucketed(corpus), items, _KALDI_PEERS, ceiling=ceiling, epochs=5)


def _compressed(folder: Path) -> Job:
    script = corpora.archives(folder, compressed=True)
    loader, items = _bucketed(al.from_kaldi(script)), corpora.locations(script)
    ceiling = ("the float-ark rate", _float(folder))
    return Job("compressed arks", loader, items, _KALDI_PEERS, 1e-4, ceiling=ceiling, epochs=2)


def _chunks(folder: Path) -> Job:
    easier = _compressed(folder)
    whole = easier.loader.corpus
    corpus, located = whole.chunk(200), dict(zip(whole.ids, easier.items, strict=True))
    pieces = zip(corpus.column("source_id"), corpus.column("start"), strict=True)
    items = [f"{located[source]}[{start}:{start + 199}]" for source, start in pieces]
    loader, ceiling = al.Loader(corpus, al.Batches(64)), ("the whole-utterance rate", easier)
    return Job("200-frame chunks of those", loader, items, _KALDI_PEERS, 1e-4, ceiling=ceiling)


def _npy(folder: Path) -> Job:
    manifest = corpora.npy_files(folder)
    corpus, items = al.open(manifest), corpora.locations(manifest)
    contenders: dict[str, Contender] = {"torch + np.load": partial(peers.torch_loader, np.load)}
    ceiling = _bytes_alone(corpus, items)
    return Job(".npy files", _bucketed(corpus), items, contenders, ceiling=ceiling, epochs=4)


def _fbank(folder: Path, suffix: str, ceiling: tuple[str, Contender]) -> Job:
    manifest = corpora.audio_files(folder, suffix)
    loader = _bucketed(al.from_manifest(manifest).map(al.Fbank(80), al.Stack(3)))
    contenders: dict[str, Contender] = {
        "torch + Lhotse": partial(peers.torch_loader, partial(peers.read_lhotse, 80, 3)),
        "torch + kaldi_native_fbank": partial(
            peers.torch_loader, partial(peers.read_native_fbank, 80, 3)
        ),
        "mlx-data": partial(peers.mlx_loader, 80),
    }
    title = f"{suffix.upper()}, fbank 80, stack 3"
    return Job(title, loader, corpora.locations(manifest), contenders, 2e-2, ceiling=ceiling)


def _augmented(folder: Path) -> Job:
    manifest, name = corpora.audio_files(folder, "wav"), "torch + Lhotse"
    steps = (al.Speed(*peers.SPEEDS), al.Fbank(80), al.SpecAugment(max_bins=27, fill="mean"))
    loader, items = _bucketed(al.open(manifest).map(*steps)), corpora.locations(manifest)
    contenders: dict[str, Contender] = {name: peers.augmenting_lhotse_loader}
    return Job("WAV, speed, fbank 80, SpecAugment", loader, items, contenders, unlike=(name,))


def _clips(folder: Path) -> Job:
    manifest = corpora.audio_files(folder, "wav", clips=True)
    loader = al.Loader(al.open(manifest).map(al.Fbank(40)), al.Batches(64))
    contenders: dict[str, Contender] = {
        "torch + Lhotse": partial(peers.torch_loader, partial(peers.read_lhotse, 40, 1)),
        "mlx-data": partial(peers.mlx_loader, 40),
    }
    title = "half-second WAV clips, fbank 40"
    return Job(title, loader, corpora.locations(manifest), contenders, 2e-2)


JOBS: dict[str, Callable[[Path], Job]] = {
    "float": _float,
    "compressed": _compressed,
    "chunks": _chunks,
    "npy": _npy,
    "wav": partial(
        _fbank, suffix="wav", ceiling=("the fbank alone", partial(ceilings.fbank_alone, 80))
    ),
    "flac": partial(_fbank, suffix="flac", ceiling=("decoding alone", ceilings.decoding_alone)),
    "augmented": _augmented,
    "clips": _clips,
}
