"""NVIDIA DALI on the CPU, as a peer.

Its filterbank is not Kaldi's: it skips the removal of each frame's mean and the pre-emphasis. It
stacks no frames, and resamples with its default filter. It has no convolution for reverberation.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from corpora import RATE, Member
from peers import SPEEDS, Batches, Epoch, Optional
from timing import CORES

dali, fn, math, types = (Optional(f"nvidia.dali{part}") for part in ("", ".fn", ".math", ".types"))
DataNode = Any

_WHISPER_FRAMES = 3000


def loader(
    graph: Callable[[DataNode], DataNode], batches: Batches, workers: int, maps_files: bool = True
) -> Epoch:
    """A worker is a pipeline of one thread. With none, one pipeline has a thread for each core.

    Short files are quicker to read than to map.
    """
    count = max(1, workers)

    def built(own: Batches) -> Any:
        with dali.Pipeline(max(map(len, own)), 1 if workers else CORES, device_id=None) as pipeline:
            features = graph(_stored(own, maps_files))
            pipeline.set_outputs(fn.pad(features), features.shape())
        pipeline.build()
        return pipeline

    pipelines = [built(batches[first::count]) for first in range(count)]

    def epoch() -> Iterable[np.ndarray]:
        for step in range(len(batches)):
            yield np.from_dlpack(pipelines[step % count].run()[0].as_tensor())
        for pipeline in pipelines:
            pipeline.reset()

    return epoch


def _stored(batches: Batches, maps_files: bool) -> DataNode:
    """Each record's bytes. DALI's own reader is the quickest, but gives only one size of batch."""
    in_tars = isinstance(batches[0][0], Member)
    if not in_tars and len(set(map(len, batches))) == 1:
        files = [path for batch in batches for path in batch]
        return fn.readers.file(files=files, dont_use_mmap=not maps_files)[0]

    def source() -> Iterable[list[np.ndarray]]:
        for batch in batches:
            yield [np.frombuffer(i.read() if in_tars else i.encode(), np.uint8) for i in batch]

    given = fn.external_source(source, cycle="raise")
    return given if in_tars else fn.io.file.read(given, dont_use_mmap=not maps_files)


def npy(stored: DataNode) -> DataNode:
    return fn.decoders.numpy(stored)


def _log_mel(audio: DataNode, bins: int, nfft: int, centred: bool, **mel: Any) -> DataNode:
    """In decibels. With time as the first axis it is faster than in the default layout."""
    power = fn.spectrogram(
        audio, nfft=nfft, window_length=400, window_step=160, center_windows=centred, layout="tf"
    )
    energies = fn.mel_filter_bank(power, nfilter=bins, sample_rate=RATE, **mel)
    return fn.to_decibels(energies, reference=1, cutoff_db=-100)


def fbank(bins: int, stored: DataNode, **decoding: Any) -> DataNode:
    audio, _ = fn.decoders.audio(stored, **decoding)
    return _log_mel(audio, bins, 512, False, mel_formula="htk", normalize=False, freq_low=20)


def whisper(stored: DataNode) -> DataNode:
    """As we do, it computes only the record's own frames, and pads those."""
    decibels = _log_mel(fn.decoders.audio(stored)[0], 80, 400, True)
    padded = fn.pad(decibels, axes=[0], shape=[_WHISPER_FRAMES], fill_value=-100)
    return math.max(padded, fn.reductions.max(decibels) - 80) * 0.025 + 1


def _masked(features: DataNode, most_bins: int, fill: Any) -> DataNode:
    """Two masks along each axis, in one pass."""
    shape = fn.cast(features.shape(), dtype=types.FLOAT)
    most = math.min(shape * np.float32([0.2, 1]), np.float32([100, most_bins]))
    spanned = np.float32([[0, 1], [0, 1], [1, 0], [1, 0]])
    drawn = fn.random.uniform(range=(0, 1), shape=(2, 4, 2))
    sizes = math.max(drawn[0] * most, shape * spanned)
    starts = drawn[1] * (shape - sizes)
    flat = {"anchor": fn.reshape(starts, shape=[8]), "shape": fn.reshape(sizes, shape=[8])}
    return fn.erase(features, axes=[0, 1], fill_value=fill, **flat)


def augmented(stored: DataNode) -> DataNode:
    rate = fn.random.uniform(values=[RATE / speed for speed in SPEEDS])
    features = fbank(80, stored, sample_rate=rate)
    return _masked(features, 27, fn.reductions.mean(features))


def normalised_and_masked(bins: int, stored: DataNode) -> DataNode:
    return _masked(fn.normalize(fbank(bins, stored), axes=[0]), bins // 3, 0)
