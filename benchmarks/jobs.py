"""What is timed: for each job, our pipeline with default settings, its peers and its ceiling."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ceilings
import corpora
import dali
import numpy as np
import peers
import remote

import agnostic_loader as al

Contender = Callable[[peers.Batches, int], peers.Epoch]


@dataclasses.dataclass
class Job:
    title: str
    loader: al.Loader
    items: list[Any]
    """What a peer reads for each of the corpus's records."""
    peers: dict[str, Contender]
    tolerance: float = 0
    """How far a peer's values may lie from ours."""
    unlike: tuple[str, ...] = ("mlx-data", "DALI", "WebDataset + Lhotse")
    """Peers that compute other values by design."""
    ceiling: tuple[str, "Contender | Job"] | None = None
    """A part of the work done alone, or our own run of an easier job."""
    is_masked: bool = False
    """Whether random masks make some values 0, which are then not compared."""
    field: str = "features"
    """The field whose seconds are counted."""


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
    return Job("float arks", _bucketed(corpus), items, _KALDI_PEERS, ceiling=ceiling)


def _forty_sources(folder: Path) -> Job:
    plain = _float(folder)
    whole, size = plain.loader.corpus, -(-len(plain.items) // 40)
    corpus = al.concat([whole[first : first + size] for first in range(0, len(whole), size)])
    title = "float arks, as 40 sources"
    return Job(title, _bucketed(corpus), plain.items, _KALDI_PEERS)


def _compressed(folder: Path) -> Job:
    script = corpora.archives(folder, compressed=True)
    loader, items = _bucketed(al.from_kaldi(script)), corpora.locations(script)
    ceiling = ("the float-ark rate", _float(folder))
    return Job("compressed arks", loader, items, _KALDI_PEERS, 1e-4, ceiling=ceiling)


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
    contenders: dict[str, Contender] = {
        "torch + np.load": partial(peers.torch_loader, np.load),
        "DALI": partial(dali.loader, dali.npy),
    }
    ceiling = _bytes_alone(corpus, items)
    return Job(".npy files", _bucketed(corpus), items, contenders, unlike=(), ceiling=ceiling)


def _with_lhotse(loader: Any, bins: int, stack: int, **decode: peers.Read) -> Contender:
    return partial(loader, partial(peers.read_lhotse, bins, stack, **decode))


_FBANK = al.Fbank(80), al.Stack(3)
_FBANK_PEERS: dict[str, Contender] = {
    "DALI": partial(dali.loader, partial(dali.fbank, 80)),
    "torch + Lhotse": _with_lhotse(peers.torch_loader, 80, 3),
    "SPDL + Lhotse": _with_lhotse(peers.spdl_loader, 80, 3, decode=peers.decode_spdl),
    "torchcodec + Lhotse": _with_lhotse(peers.torch_loader, 80, 3, decode=peers.decode_torchcodec),
}


def _fbank(folder: Path, suffix: str, ceiling: tuple[str, Contender] | None = None) -> Job:
    manifest = corpora.audio_files(folder, suffix)
    corpus, items = al.from_manifest(manifest), corpora.locations(manifest)
    contenders = _FBANK_PEERS | {
        "torch + kaldi_native_fbank": partial(
            peers.torch_loader, partial(peers.read_native_fbank, 80, 3)
        ),
        "mlx-data": partial(peers.mlx_loader, 80),
    }
    title = f"{suffix.upper()}, fbank 80, stack 3"
    return Job(title, _bucketed(corpus.map(*_FBANK)), items, contenders, 2e-2, ceiling=ceiling)


def _flac_tars(folder: Path) -> Job:
    tars = corpora.flac_tars(folder)
    items = [member for tar in tars for member in corpora.members(tar)]
    contenders = _FBANK_PEERS | {
        "WebDataset + Lhotse": _with_lhotse(peers.webdataset_loader, 80, 3)
    }
    loader = _bucketed(al.from_tar(tars).map(*_FBANK))
    return Job("FLAC in tars, fbank 80, stack 3", loader, items, contenders, 2e-2)


def _resampled(folder: Path) -> Job:
    manifest = corpora.audio_files(folder, "wav", rate=48000)
    corpus, items = al.open(manifest), corpora.locations(manifest)
    loader = _bucketed(corpus.map(al.Resample(corpora.RATE), al.Fbank(80)))
    soxr, own = partial(peers.resampled, 48000), "torchcodec + Lhotse"
    contenders: dict[str, Contender] = {
        "DALI": partial(dali.loader, partial(dali.fbank, 80, sample_rate=corpora.RATE)),
        "torch + soxr + Lhotse": _with_lhotse(peers.torch_loader, 80, 1, decode=soxr),
        "SPDL + soxr + Lhotse": _with_lhotse(
            peers.spdl_loader, 80, 1, decode=partial(soxr, decode=peers.decode_spdl)
        ),
        own: _with_lhotse(peers.torch_loader, 80, 1, decode=peers.decode_torchcodec),
    }
    title = "48 kHz WAV, Resample, fbank 80"
    return Job(title, loader, items, contenders, 2e-2, unlike=("DALI", own))


def _augmented(folder: Path) -> Job:
    manifest = corpora.audio_files(folder, "wav")
    corpus, items = al.open(manifest).map(al.Speed(*peers.SPEEDS)), corpora.locations(manifest)
    masks = al.SpecAugment(max_bins=27, fill="mean")
    loader = _bucketed(corpus.map(al.Fbank(80), masks))
    contenders: dict[str, Contender] = {
        "DALI": partial(dali.loader, dali.augmented),
        "torch + Lhotse": peers.augmenting_lhotse_loader,
    }
    title = "WAV, speed, fbank 80, SpecAugment"
    return Job(title, loader, items, contenders, unlike=tuple(contenders))


def _clips(folder: Path, *steps: al.Transform) -> Job:
    manifest = corpora.audio_files(folder, "wav", clips=True)
    corpus, items = al.open(manifest), corpora.locations(manifest)
    loader = al.Loader(corpus.map(al.Fbank(40), *steps), al.Batches(64))
    contenders: dict[str, Contender] = {
        "DALI": partial(dali.loader, partial(dali.fbank, 40), maps_files=False),
        "torch + Lhotse": _with_lhotse(peers.torch_loader, 40, 1),
        "SPDL + Lhotse": _with_lhotse(peers.spdl_loader, 40, 1, decode=peers.decode_spdl),
        "mlx-data": partial(peers.mlx_loader, 40),
    }
    title = "half-second WAV clips, fbank 40"
    return Job(title, loader, items, contenders, 2e-2)


def _whisper(folder: Path) -> Job:
    manifest = corpora.audio_files(folder, "wav")
    corpus, items = al.open(manifest), corpora.locations(manifest)
    loader = al.Loader(corpus.map(al.LogMel.whisper()), al.Batches(16))
    contenders: dict[str, Contender] = {
        "DALI": partial(dali.loader, dali.whisper),
        "torch + Hugging Face": partial(peers.whisper_loader, by_batch=False),
        "the same, by batch": partial(peers.whisper_loader, by_batch=True),
    }
    title = "WAV, Whisper's input"
    return Job(title, loader, items, contenders, 1e-3)


_MASKED = al.Cmvn(), al.SpecAugment()
_KALDI_READERS = {"kaldiio": peers.read_kaldiio, "kaldi_native_io": peers.read_native_io}


def _masking(readers: dict[str, peers.Read]) -> dict[str, Contender]:
    return {
        f"torch + {name}": partial(peers.torch_loader, partial(peers.normalised_and_masked, read))
        for name, read in readers.items()
    }


def _masked_float(folder: Path) -> Job:
    plain, title = _float(folder), "float arks, Cmvn, SpecAugment"
    loader, contenders = _bucketed(plain.loader.corpus.map(*_MASKED)), _masking(_KALDI_READERS)
    return Job(title, loader, plain.items, contenders, 1e-3, is_masked=True)


def _masked_crops(folder: Path) -> Job:
    plain, title = _compressed(folder), "compressed arks, Crop(200), Cmvn, SpecAugment"
    whole = plain.loader.corpus
    loader = al.Loader(whole.map(al.Crop(200), *_MASKED), al.Batches(64))
    items = list(zip(plain.items, whole.lengths().tolist(), strict=True))
    contenders = _masking({n: partial(peers.cropped, r, 200) for n, r in _KALDI_READERS.items()})
    return Job(title, loader, items, contenders, unlike=tuple(contenders))


def _masked_clips(folder: Path) -> Job:
    readers: dict[str, peers.Read] = {
        "NumPy": partial(peers.read_numpy_fbank, 40),
        "Lhotse": partial(peers.read_lhotse, 40, 1),
    }
    title, job = "half-second WAV clips, fbank 40, Cmvn, SpecAugment", _clips(folder, *_MASKED)
    contenders = _masking(readers) | {
        "DALI": partial(dali.loader, partial(dali.normalised_and_masked, 40), maps_files=False)
    }
    return dataclasses.replace(job, title=title, peers=contenders, is_masked=True)


def _sounds(manifest: Path) -> tuple[al.Corpus, list[tuple[str, int]]]:
    """A peer is told each file's length, as a manifest would tell it."""
    corpus = al.open(manifest)
    return corpus, list(zip(corpora.locations(manifest), corpus.lengths().tolist(), strict=True))


def _recipe(folder: Path, crop: int | None = None) -> Job:
    speech, items = _sounds(corpora.audio_files(folder, "wav"))
    (noises, noise_items), rooms = _sounds(corpora.noises(folder)), corpora.responses(folder)
    corpus = speech.map(al.Speed(*peers.SPEEDS), *([al.Crop(crop)] if crop else []))
    corpus = corpus.map(al.Reverb(al.open(rooms)), al.AddNoise(noises), al.Fbank(80), *_MASKED)
    loader = al.Loader(corpus, al.Batches(64)) if crop else _bucketed(corpus)
    decode = partial(peers.augmented, corpora.locations(rooms), noise_items, crop)
    read = partial(peers.read_lhotse, 80, 1, decode=decode)
    contenders = _masking({"soxr + SciPy + Lhotse": read})
    title = f"WAV, Speed, {'Crop, ' if crop else ''}Reverb, AddNoise, fbank 80, Cmvn, SpecAugment"
    return Job(title, loader, items, contenders, unlike=tuple(contenders))


def _with_speakers(folder: Path) -> tuple[al.Corpus, list[tuple[str, int, int]]]:
    speech, items = _sounds(corpora.audio_files(folder, "wav"))
    speakers = [number % 20 for number in range(len(items))]
    items = [(*item, speaker) for item, speaker in zip(items, speakers, strict=True)]
    return speech.with_column("speaker", speakers), items


def _prompt(folder: Path) -> Job:
    speech, items = _with_speakers(folder)
    prompts = speech.map(al.Crop(seconds=3), al.Fbank(80))
    corpus = speech.map(al.Fbank(80)).attach("prompt", prompts, same="speaker")
    loader = _bucketed(corpus.map(al.Chain("prompt_features", "features", into="features")))
    by_speaker = {item[2]: [other for other in items if other[2] == item[2]] for item in items}
    contenders = {
        "torch + Lhotse": partial(peers.torch_loader, partial(peers.prompted, by_speaker))
    }
    title = "WAV, fbank 80, after a 3 s prompt of the same speaker"
    return Job(title, loader, items, dict(contenders), unlike=tuple(contenders))


def _mixing(folder: Path, crop: int | None = None) -> Job:
    speech, items = _with_speakers(folder)
    speech = speech.map(al.Crop(crop)) if crop else speech
    corpus = speech.attach("other", speech, different="speaker")
    corpus = corpus.map(al.Mix("audio", "other_audio", snr=(-5, 5), sources="sources"))
    loader = al.Loader(corpus, al.Batches(32)) if crop else _bucketed(corpus)
    contenders: dict[str, Contender] = {"torch + NumPy": partial(peers.mixing_loader, items, crop)}
    title = f"two speakers mixed, with their sources{', 4 s each' if crop else ''}"
    return Job(title, loader, items, contenders, unlike=tuple(contenders), field="audio")


def _speaker(folder: Path) -> Job:
    speech, items = _sounds(corpora.audio_files(folder, "wav"))
    (noises, noise_items), rooms = _sounds(corpora.noises(folder)), corpora.responses(folder)
    corpus = speech.map(
        al.Speed(*peers.SPEEDS, choice="speed"),
        al.Crop(32240, short="wrap"),
        al.OneOf(al.Reverb(al.open(rooms)), al.AddNoise(noises), probability=0.6),
        al.Fbank(80, dither=1.0),
        al.Cmvn(variance=False),
    )
    read = partial(peers.as_wespeaker, corpora.locations(rooms), noise_items, 32240)
    contenders: dict[str, Contender] = {
        "torch + soxr + SciPy + Lhotse": partial(peers.torch_loader, read)
    }
    loader = al.Loader(corpus, al.Batches(64))
    return Job("WeSpeaker's recipe", loader, items, contenders, unlike=tuple(contenders))


JOBS: dict[str, Callable[[Path], Job]] = {
    "float": _float,
    "sources": _forty_sources,
    "compressed": _compressed,
    "chunks": _chunks,
    "npy": _npy,
    "wav": partial(_fbank, suffix="wav"),
    "flac": partial(_fbank, suffix="flac", ceiling=("decoding alone", ceilings.decoding_alone)),
    "flac-tars": _flac_tars,
    "resampled": _resampled,
    "augmented": _augmented,
    "whisper": _whisper,
    "clips": _clips,
    "masked-float": _masked_float,
    "masked-crops": _masked_crops,
    "masked-clips": _masked_clips,
    "recipe": _recipe,
    "recipe-crops": partial(_recipe, crop=2 * corpora.RATE),
    "prompt": _prompt,
    "mixing": _mixing,
    "mixing-crops": partial(_mixing, crop=4 * corpora.RATE),
    "speaker": _speaker,
}


def _pure_python(record: dict[str, Any]) -> dict[str, Any]:
    """A user's transform that holds the GIL."""
    return record | {"loud": sum(sum(frame) > 900 for frame in record["features"][::8].tolist())}


REMOTE = "flac-tars-remote"


@contextlib.contextmanager
def server_for(name: str, folder: Path) -> Iterator[None]:
    """Serves the tars if `name` needs that. They do not fit the cache, so are read by ranges."""
    if name != REMOTE:
        yield
        return
    with mock.patch.dict(os.environ), remote.bucket() as server:
        os.environ["REMOTE_TARS"] = remote.upload(corpora.flac_tars(folder)[0].parent)
        server.reset(delay=remote.DELAY)
        yield


def loader_of(name: str, folder: Path, **workers: Any) -> al.Loader:
    """A job's loader with other workers. `name` may also be "python", or `REMOTE`."""
    loader = JOBS[{"python": "float", REMOTE: "flac-tars"}.get(name, name)](folder).loader
    corpus = loader.corpus.map(_pure_python) if name == "python" else loader.corpus
    if name == REMOTE:
        corpus = al.from_tar(f"{os.environ['REMOTE_TARS']}/*.tar").map(*_FBANK)
    return al.Loader(corpus, loader._batching, **workers)
