"""The loaders that people write today, each made as fast as its own documentation allows.

A peer is given the same batches of the same records as ours. It pads only to each batch's
longest, keeps its workers alive between epochs, and has no index, checks or state to maintain.
"""

import ctypes
import functools
import importlib
import io
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grain
import kaldi_native_fbank
import kaldi_native_io
import kaldiio
import lhotse
import lhotse.dataset
import numpy as np
import scipy.signal
import soundfile
import soxr
import torch
import transformers
import webdataset
from corpora import RATE, Member


class Optional:
    """A module that is imported at its first use, so that `--peers` can do without it."""

    def __init__(self, name: str, *, needs_ffmpeg: bool = False) -> None:
        self._name, self._needs_ffmpeg = name, needs_ffmpeg

    def __getattr__(self, attribute: str) -> Any:
        if self._needs_ffmpeg:  # With this library come FFmpeg's others.
            ctypes.CDLL(f"{sys.prefix}/ffmpeg/lib/libavdevice.so")
        setattr(self, attribute, found := getattr(importlib.import_module(self._name), attribute))
        return found


mlx_data, mlx_features = Optional("mlx.data"), Optional("mlx.data.features")
spdl_io, spdl_pipeline = Optional("spdl.io", needs_ffmpeg=True), Optional("spdl.pipeline")
torchcodec_decoders = Optional("torchcodec.decoders", needs_ffmpeg=True)

Read = Callable[[Any], np.ndarray]
Epoch = Callable[[], Iterable[Any]]
"""Yields each batch's padded features."""
Batches = Sequence[Sequence[Any]]

SPEEDS = (0.9, 1.0, 1.1)
_open_archives: dict[str, Any] = {}


class _Records(torch.utils.data.Dataset):
    def __init__(self, read: Read) -> None:
        self._read = read

    def __getitem__(self, item: Any) -> torch.Tensor:
        return torch.as_tensor(self._read(item))


def collate(rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = torch.tensor([len(row) for row in rows])
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), lengths


def torch_loader(read: Read, batches: Batches, workers: int, join: Any = collate) -> Epoch:
    loader = torch.utils.data.DataLoader(
        _Records(read),
        batch_sampler=batches,
        collate_fn=join,
        num_workers=workers,
        persistent_workers=workers > 0,
        # A forked worker must not share its parent's file positions.
        worker_init_fn=lambda _: _open_archives.clear(),
    )
    return lambda: (features for features, _ in loader)


def augmenting_lhotse_loader(batches: Batches, workers: int) -> Epoch:
    """Lhotse's own transforms, without the cost of its cuts, and with no time warp."""
    speeds = [lhotse.augmentation.Speed(factor) for factor in SPEEDS]
    masks = lhotse.dataset.SpecAugment(None, 2, 27, 2, 100, max_frames_mask_fraction=0.4, p=1)

    def read(path: str) -> np.ndarray:
        speed, samples = random.choice(speeds), _samples(path)
        if speed.factor != 1:
            samples = speed(samples[None], RATE)[0]
        return _lhotse_extractor(80).extract(samples, RATE)

    def masked(rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        features, lengths = collate(rows)
        return masks(features), lengths

    return torch_loader(read, batches, workers, masked)


def grain_loader(read: Read, batches: Batches, workers: int) -> Epoch:
    def make(items: Sequence[Any]) -> np.ndarray:
        rows = [read(item) for item in items]
        padded = np.zeros((len(rows), max(map(len, rows)), rows[0].shape[1]), np.float32)
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row
        return padded

    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=2 * workers)
    return lambda: grain.MapDataset.source(batches).map(make).to_iter_dataset(options)


def spdl_loader(read: Read, batches: Batches, workers: int) -> Epoch:
    """Each thread makes whole batches, and torch starts no threads of its own under it."""
    count = max(1, workers)
    torch.get_num_threads()  # This thread thus keeps its own setting.
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))

    def make(items: Sequence[Any]) -> torch.Tensor:
        return collate([torch.as_tensor(read(item)) for item in items])[0]

    def epoch() -> Iterable[torch.Tensor]:
        steps = spdl_pipeline.PipelineBuilder().add_source(batches)
        steps.pipe(make, concurrency=count, executor=pool, output_order="input")
        pipeline = steps.add_sink(2 * count).build(num_threads=1, max_failures=0)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def webdataset_loader(read: Read, batches: Batches, workers: int) -> Epoch:
    """It streams whole tars, so it gets as many records and batches, though not the same ones."""
    tars = sorted({member.tar for batch in batches for member in batch})

    def batched(records: Iterable[dict[str, Any]]) -> Iterable[torch.Tensor]:
        worker = torch.utils.data.get_worker_info()
        for batch in batches[worker.id :: workers] if worker else batches:
            own = itertools.islice(records, len(batch))
            yield collate([torch.as_tensor(read(record["flac"])) for record in own])[0]

    stream = webdataset.WebDataset(tars, resampled=True, shardshuffle=False).compose(batched)
    loader = torch.utils.data.DataLoader(
        stream, None, num_workers=workers, persistent_workers=workers > 0
    )
    return lambda: loader


def mlx_loader(bins: int, batches: Batches, workers: int) -> Epoch:
    """With its own filterbank, which is not Kaldi's, and without stacking."""
    files = [{"file": path.encode()} for batch in batches for path in batch]
    buffer = (
        mlx_data.buffer_from_vector(files)
        .load_audio("file", output_key="audio")
        .squeeze("audio")
        .key_transform("audio", mlx_features.mfsc(bins, RATE))
        .shape("audio", "length", 0)
        .batch([len(batch) for batch in batches])
    )

    def epoch() -> Iterable[np.ndarray]:
        stream = buffer.ordered_prefetch(2 * workers, workers) if workers else buffer
        return (batch["audio"] for batch in stream)

    return epoch


def whisper_loader(batches: Batches, workers: int, *, by_batch: bool) -> Epoch:
    """Hugging Face's extractor, on its torch path: for each record, or once for each batch."""
    extractor = transformers.WhisperFeatureExtractor()

    def extract(audio: Any) -> torch.Tensor:
        return extractor(audio, sampling_rate=RATE, return_tensors="pt")["input_features"]

    def read(path: str) -> Any:
        audio = _samples(path) / 32768
        return audio if by_batch else extract(audio)[0]

    def join(rows: list[torch.Tensor]) -> tuple[torch.Tensor, None]:
        features = extract([row.numpy() for row in rows]) if by_batch else torch.stack(rows)
        return features.mT, None  # A view, for comparing with ours.

    return torch_loader(read, batches, workers, join)


def read_kaldiio(location: str) -> np.ndarray:
    return kaldiio.load_mat(location, fd_dict=_open_archives)


def read_kaldiio_on_threads(location: str) -> np.ndarray:
    """Its cache of open files is not safe across threads."""
    return kaldiio.load_mat(location)


def read_native_io(location: str) -> np.ndarray:
    return kaldi_native_io.FloatMatrix.read(location).numpy()


def stacked(features: Any, n: int) -> Any:
    return features[: len(features) // n * n].reshape(-1, n * features.shape[1])


def _source(item: str | bytes | Member) -> str | bytes:
    return item.read() if isinstance(item, Member) else item


def _samples(item: str | bytes | Member, start: int = 0, count: int = -1) -> np.ndarray:
    """On Kaldi's 16-bit scale. Reading integers is soundfile's fastest way."""
    file = item if isinstance(item, str) else io.BytesIO(_source(item))
    return soundfile.read(file, count, start, dtype="int16")[0].astype(np.float32)


def decode_torchcodec(item: str | Member) -> torch.Tensor:
    """It also resamples."""
    decoder = torchcodec_decoders.AudioDecoder(_source(item), sample_rate=RATE)
    return decoder.get_all_samples().data[0].mul_(32768)


def decode_spdl(item: str | Member) -> np.ndarray:
    """Its own WAV reader is far quicker than FFmpeg's."""
    if isinstance(item, str) and item.endswith(".wav"):
        samples = np.asarray(spdl_io.load_wav(Path(item).read_bytes()))
    else:
        config = spdl_io.demux_config(format="flac")
        decoded = spdl_io.load_audio(_source(item), demux_config=config, filter_desc=None)
        samples = spdl_io.to_numpy(decoded)
    return samples[:, 0].astype(np.float32)


def resampled(rate: int, path: str, decode: Read = _samples) -> np.ndarray:
    return soxr.resample(decode(path), rate, RATE)


def augmented(
    rooms: list[str], noises: list[tuple[str, int]], crop: int | None, item: tuple[str, int]
) -> np.ndarray:
    """As `Speed`, `Crop`, `Reverb` and `AddNoise`. Only what is used of a file is read."""
    return _noisy(noises, _reverberant(rooms, _at_some_speed(item, crop)))


def as_wespeaker(
    rooms: list[str], noises: list[tuple[str, int]], crop: int, item: tuple[str, int]
) -> np.ndarray:
    samples, chance = np.resize(_at_some_speed(item, crop), crop), random.random()
    if chance < 0.6:
        samples = _reverberant(rooms, samples) if chance < 0.3 else _noisy(noises, samples)
    features = _lhotse_extractor(80, dither=1.0).extract(samples, RATE)
    return features - features.mean(axis=0)


def prompted(by_speaker: dict[int, list[Any]], item: tuple[str, int, int]) -> np.ndarray:
    while (other := random.choice(by_speaker[item[2]])) == item:
        pass
    both = _stretch(*other[:2], 3 * RATE), _samples(item[0])
    return np.concatenate([_lhotse_extractor(80).extract(each, RATE) for each in both])


def mixing_loader(items: list[Any], crop: int | None, batches: Batches, workers: int) -> Epoch:
    """The sources are added once for each batch, after padding."""

    def read(item: tuple[str, int, int]) -> np.ndarray:
        while (other := random.choice(items))[2] == item[2]:
            pass
        first, second = (_stretch(*each[:2], crop or each[1]) for each in (item, other))
        ratio = _energy(first) / len(first) / (_energy(second) / len(second))
        sources = np.zeros((2, max(len(first), len(second))), np.float32)
        np.multiply(first, 1 / 32768, out=sources[0, : len(first)])
        gain = (ratio / 10 ** (random.uniform(-5, 5) / 10)) ** 0.5 / 32768
        np.multiply(second, gain, out=sources[1, : len(second)])
        return sources

    def join(rows: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        sources = torch.zeros(len(rows), 2, max(row.shape[1] for row in rows))
        for target, row in zip(sources, rows, strict=True):
            target[:, : row.shape[1]] = row
        return sources[:, 0] + sources[:, 1], sources

    return torch_loader(read, batches, workers, join)


def _at_some_speed(item: tuple[str, int], crop: int | None) -> np.ndarray:
    rate = round(RATE * random.choice(SPEEDS))
    dry = _stretch(*item, -(-crop * rate // RATE)) if crop else _samples(item[0])
    return (dry if rate == RATE else soxr.resample(dry, rate, RATE))[:crop]


def _reverberant(rooms: list[str], dry: np.ndarray) -> np.ndarray:
    room = _samples(random.choice(rooms))
    wet = scipy.signal.fftconvolve(dry, room)[np.abs(room).argmax() :][: len(dry)]
    wet *= (_energy(dry) / _energy(wet)) ** 0.5
    return wet


def _noisy(noises: list[tuple[str, int]], samples: np.ndarray) -> np.ndarray:
    noise = _stretch(*random.choice(noises), len(samples))
    noise = noise if len(noise) == len(samples) else np.resize(noise, len(samples))
    noise *= (_energy(samples) / _energy(noise) / 10 ** (random.uniform(10, 20) / 10)) ** 0.5
    samples += noise
    return samples


def _stretch(path: str, length: int, count: int) -> np.ndarray:
    return _samples(path, random.randint(0, max(0, length - count)), count)


def _energy(samples: np.ndarray) -> float:
    return float(np.einsum("i,i", samples, samples))  # BLAS would start threads in each worker.


@functools.cache
def _lhotse_extractor(bins: int, dither: float = 0) -> lhotse.Fbank:
    config = lhotse.FbankConfig(num_mel_bins=bins, snip_edges=True, high_freq=0, dither=dither)
    return lhotse.Fbank(config)


def read_lhotse(bins: int, stack: int, item: Any, decode: Read = _samples) -> np.ndarray:
    return stacked(_lhotse_extractor(bins).extract(decode(item), RATE), stack)


@functools.cache
def _numpy_tables(bins: int) -> tuple[np.ndarray, np.ndarray]:
    mels = np.log1p(np.arange(257) * RATE / 512 / 700)
    corners = np.linspace(np.log1p(20 / 700), mels[-1], bins + 2)
    filters = 1 - np.abs(mels[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    return (np.hanning(400) ** 0.85).astype("f4"), filters.clip(0).astype("f4")


def read_numpy_fbank(bins: int, path: str) -> np.ndarray:
    window, filters = _numpy_tables(bins)
    frames = np.lib.stride_tricks.sliding_window_view(_samples(path), 400)[::160]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= 0.97 * frames[:, :-1]
    frames *= window
    spectra = np.fft.rfft(frames, 512)
    return np.log(np.maximum((spectra.real**2 + spectra.imag**2) @ filters, 1.1920929e-7))


def cropped(read: Read, frames: int, item: tuple[str, int]) -> np.ndarray:
    """The reader is told the rows, so that it can leave the others undecoded."""
    location, length = item
    start = random.randint(0, max(0, length - frames))
    return read(f"{location}[{start}:{min(start + frames, length) - 1}]")


def normalised_and_masked(read: Read, item: Any) -> np.ndarray:
    """As `Cmvn()` and `SpecAugment()`, in float32 and in place."""
    stored = read(item)
    features = stored - stored.mean(axis=0)
    frames, bins = features.shape
    features *= 1 / np.sqrt(np.einsum("ij,ij->j", features, features) / frames).clip(1e-8)
    for view, most in ((features, min(100, frames // 5)), (features.T, bins // 3)) * 2:
        size = random.randint(0, most)
        start = random.randint(0, len(view) - size)
        view[start : start + size] = 0
    return features


def read_native_fbank(bins: int, stack: int, path: str) -> np.ndarray:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, bins
    online = kaldi_native_fbank.OnlineFbank(options)
    online.accept_waveform(RATE, _samples(path).tolist())
    online.input_finished()
    return stacked(np.array([online.get_frame(n) for n in range(online.num_frames_ready)]), stack)
