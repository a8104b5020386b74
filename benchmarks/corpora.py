"""The benchmarks' corpora: synthetic speech, cut to lengths like LibriSpeech's."""

import contextlib
import csv
import functools
import os
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import kaldiio
import numpy as np
import soundfile
import soxr

import agnostic_loader as al

RATE = 16000
FEATURE_UTTERANCES = 1200
AUDIO_UTTERANCES = 300
CLIPS = 47 * 64  # Whole batches, which DALI's quickest reader needs.
ARCHIVES, TARS = 8, 12
RESPONSES, NOISES = 10_000, 500


@contextlib.contextmanager
def working_folder(kept: Path | None) -> Iterator[Path]:
    """Yields `kept` or a temporary folder for the corpora, and gives the library an empty cache."""
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["AGNOSTIC_LOADER_CACHE"] = temporary
        folder = (kept or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


@functools.cache
def _speech() -> np.ndarray:
    """Noise gives the samples 16 bits of content, so that FLAC works as hard as on recordings."""
    clean = np.concatenate([record["audio"] for record in al.synthetic_corpus()])
    return 0.5 * clean + np.random.default_rng(0).normal(0, 0.002, len(clean)).astype(np.float32)


def _cuts(signal: np.ndarray, rate: int, seconds: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(1)
    for number, length in enumerate((seconds * rate).astype(int)):
        start = rng.integers(len(signal))
        yield f"utt{number:05}", signal.take(np.arange(start, start + length), 0, mode="wrap")


def utterance_seconds(count: int) -> np.ndarray:
    rng = np.random.default_rng(2)
    return np.where(rng.random(count) < 0.75, rng.uniform(12, 17, count), rng.uniform(2, 12, count))


def speech(seconds: np.ndarray, rate: int = RATE) -> Iterator[tuple[str, np.ndarray]]:
    return _cuts(_speech() if rate == RATE else soxr.resample(_speech(), RATE, rate), rate, seconds)


def features(seconds: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    return _cuts(al.Fbank(80)({"audio": _speech(), "sample_rate": RATE})["features"], 100, seconds)


def archives(folder: Path, *, compressed: bool, seconds: np.ndarray | None = None) -> Path:
    """The path of an scp file."""
    seconds = utterance_seconds(FEATURE_UTTERANCES) if seconds is None else seconds
    script = folder / f"{'compressed' if compressed else 'float'}-{len(seconds)}.scp"
    if not script.exists():
        for number, (name, matrix) in enumerate(features(seconds)):
            archive = script.with_suffix(f".{number * ARCHIVES // len(seconds)}.ark")
            method = 2 if compressed else None
            kaldiio.save_ark(
                str(archive), {name: matrix}, str(script), True, compression_method=method
            )
    return script


def npy_files(folder: Path) -> Path:
    """The path of a manifest."""
    manifest = folder / "npy.csv"
    if not manifest.exists():
        rows = []
        for name, matrix in features(utterance_seconds(FEATURE_UTTERANCES)):
            np.save(folder / f"{name}.npy", matrix)
            rows.append((name, folder / f"{name}.npy"))
        _write_manifest(manifest, rows)
    return manifest


def audio_files(
    folder: Path,
    suffix: str,
    *,
    clips: bool = False,
    count: int = AUDIO_UTTERANCES,
    rate: int = RATE,
) -> Path:
    """The path of a manifest."""
    rng = np.random.default_rng(3)
    seconds = rng.uniform(0.4, 0.6, CLIPS) if clips else utterance_seconds(count)
    name = f"{'clips' if clips else 'utterances'}-{rate}-{suffix}"
    return _audio_files(folder / name, suffix, speech(seconds, rate), rate)


def responses(folder: Path) -> Path:
    """A manifest of rooms' impulse responses of 1 s: a direct sound, and then decaying noise."""
    rng = np.random.default_rng(4)

    def response() -> np.ndarray:
        decay = 1e-3 ** (np.arange(RATE) / RATE / rng.uniform(0.2, 1))
        samples, delay = rng.normal(0, 0.05, RATE) * decay, rng.integers(20, 400)
        samples[:delay], samples[delay] = 0, 0.9
        return samples

    return _audio_files(folder / "rooms", "wav", ((f"{n}", response()) for n in range(RESPONSES)))


def noises(folder: Path) -> Path:
    """A manifest of about three hours of noises, which last from a second to five minutes."""
    rng = np.random.default_rng(5)
    seconds = rng.lognormal(np.log(12), 1.1, NOISES).clip(1, 300)
    return _audio_files(folder / "noises", "wav", _cuts(rng.normal(0, 0.1, 2**20), RATE, seconds))


def _audio_files(
    folder: Path, suffix: str, sounds: Iterable[tuple[str, np.ndarray]], rate: int = RATE
) -> Path:
    manifest = folder.with_suffix(".csv")
    if not manifest.exists():
        folder.mkdir(exist_ok=True)
        rows = []
        for name, samples in sounds:
            rows.append((name, folder / f"{name}.{suffix}"))
            soundfile.write(rows[-1][1], samples, rate, subtype="PCM_16")
        _write_manifest(manifest, rows)
    return manifest


def flac_tars(folder: Path) -> list[Path]:
    """The FLAC files, as WebDataset shards."""
    files, shards = locations(audio_files(folder, "flac")), folder / "tars"
    shards.mkdir(exist_ok=True)
    tars = [shards / f"{number:02}.tar" for number in range(TARS)]
    for tar, own in zip(tars, np.array_split(files, TARS), strict=True):
        if not tar.exists():
            write_tar(tar, map(Path, own))
    return tars


def write_tar(path: Path, files: Iterable[Path]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for file in files:
            tar.add(file, file.name)


class Member(NamedTuple):
    """A file in a tar, as an index of that tar would give it."""

    tar: str
    offset: int
    size: int

    def read(self) -> bytes:
        with open(self.tar, "rb", 0) as file:
            return os.pread(file.fileno(), self.size, self.offset)


def members(path: Path) -> list[Member]:
    with tarfile.open(path) as tar:
        return [Member(str(path), member.offset_data, member.size) for member in tar]


def _write_manifest(path: Path, rows: list[tuple[str, Path]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "path"), *rows])


def locations(listing: Path) -> list[str]:
    """Each record's file, with its offset in an archive, as a peer would parse them."""
    lines = listing.read_text().splitlines()
    if listing.suffix == ".scp":
        return [line.split(maxsplit=1)[1] for line in lines]
    return [path for _, path in csv.reader(lines[1:])]
