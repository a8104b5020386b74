"""What is timed: for each job, our pipeline with default settings, and its peers."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import corpora
import numpy as np
import peers

import agnostic_loader as al

Peer = Callable[[peers.Batches, int], peers.Epoch]


@dataclasses.dataclass
class Job:
    title: str
    loader: al.Loader
    items: list[str]
    """What a peer reads for each of the corpus's records."""
    peers: dict[str, Peer]
    tolerance: float
    """How far a peer's values may lie from ours."""
    unlike: tuple[str, ...] = ("mlx-data",)
    """Peers that compute other values by design."""


def _bucketed(corpus: al.Corpus) -> al.Loader:
    return al.Loader(corpus, al.Buckets(8, seconds=300))


_KALDI_PEERS: dict[str, Peer] = {
    "torch + kaldiio": partial(peers.torch_loader, peers.read_kaldiio),
    "torch + kaldi_native_io": partial(peers.torch_loader, peers.read_native_io),
    "Grain + kaldiio": partial(peers.grain_loader, peers.read_kaldiio_on_threads),
}


def _archives(folder: Path, *, compressed: bool) -> Job:
    script = corpora.archives(folder, compressed=compressed)
    title = f"{'compressed' if compressed else 'float'} arks"
    loader = _bucketed(al.from_kaldi(script))
    return Job(title, loader, corpora.locations(script), _KALDI_PEERS, 1e-4)


def _chunks(folder: Path) -> Job:
    script = corpora.archives(folder, compressed=True)
    whole = al.from_kaldi(script)
    corpus, located = whole.chunk(200), dict(zip(whole.ids, corpora.locations(script), strict=True))
    pieces = zip(corpus.column("source_id"), corpus.column("start"), strict=True)
    items = [f"{located[source]}[{start}:{start + 199}]" for source, start in pieces]
    loader = al.Loader(corpus, al.Batches(64), steps_per_epoch=40)
    return Job("200-frame chunks of compressed arks", loader, items, _KALDI_PEERS, 1e-4)


def _npy(folder: Path) -> Job:
    manifest = corpora.npy_files(folder)
    contenders: dict[str, Peer] = {"torch + np.load": partial(peers.torch_loader, np.load)}
    return Job(
        ".npy files", _bucketed(al.open(manifest)), corpora.locations(manifest), contenders, 0
    )


def _clips(folder: Path) -> Job:
    manifest = corpora.audio_files(folder, "wav", clips=True)
    loader = al.Loader(al.open(manifest).map(al.Fbank(40)), al.Batches(64))
    contenders: dict[str, Peer] = {
        "torch + Lhotse": partial(peers.torch_loader, partial(peers.read_lhotse, 40, 1)),
        "mlx-data": partial(peers.mlx_loader, 40),
    }
    return Job(
        "half-second WAV clips, fbank 40", loader, corpora.locations(manifest), contenders, 2e-2
    )


def _fbank(folder: Path, suffix: str) -> Job:
    manifest = corpora.audio_files(folder, suffix)
    loader = _bucketed(al.from_manifest(manifest).map(al.Fbank(80), al.Stack(3)))
    contenders: dict[str, Peer] = {
        "torch + Lhotse": partial(peers.torch_loader, partial(peers.read_lhotse, 80, 3)),
        "torch + kaldi_native_fbank": partial(
            peers.torch_loader, partial(peers.read_native_fbank, 80, 3)
        ),
        "mlx-data": partial(peers.mlx_loader, 80),
    }
    title = f"{suffix.upper()}, fbank 80, stack 3"
    return Job(title, loader, corpora.locations(manifest), contenders, 2e-2)


JOBS: dict[str, Callable[[Path], Job]] = {
    "float": partial(_archives, compressed=False),
    "compressed": partial(_archives, compressed=True),
    "chunks": _chunks,
    "npy": _npy,
    "wav": partial(_fbank, suffix="wav"),
    "flac": partial(_fbank, suffix="flac"),
    "clips": _clips,
}
