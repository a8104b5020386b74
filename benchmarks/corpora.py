"""The benchmarks' corpora: synthetic speech, cut to lengths like LibriSpeech's."""

import contextlib
import csv
import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

import agnostic_loader as al

RATE = 16000
FEATURE_UTTERANCES = 1200
AUDIO_UTTERANCES = 300
ARCHIVES = 8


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


def _features(seconds: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    features = al.Fbank(80)({"audio": _speech(), "sample_rate": RATE})["features"]
    return _cuts(features, 100, seconds)


def archives(folder: Path, *, compressed: bool, seconds: np.ndarray | None = None) -> Path:
    """The path of an scp file."""
    seconds = utterance_seconds(FEATURE_UTTERANCES) if seconds is None else seconds
    script = folder / f"{'compressed' if compressed else 'float'}-{len(seconds)}.scp"
    if not script.exists():
        for number, (name, matrix) in enumerate(_features(seconds)):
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
        for name, matrix in _features(utterance_seconds(FEATURE_UTTERANCES)):
            np.save(folder / f"{name}.npy", matrix)
            rows.append((name, folder / f"{name}.npy"))
        _write_manifest(manifest, rows)
    return manifest


def audio_files(
    folder: Path, suffix: str, *, clips: bool = False, count: int = AUDIO_UTTERANCES
) -> Path:
    """The path of a manifest."""
    kind = "clip" if clips else "long"
    manifest = folder / f"{kind}-{suffix}.csv"
    if not manifest.exists():
        rng = np.random.default_rng(3)
        seconds = rng.uniform(0.4, 0.6, 3000) if clips else utterance_seconds(count)
        rows = []
        for name, samples in _cuts(_speech(), RATE, seconds):
            rows.append((name, folder / f"{kind}-{name}.{suffix}"))
            soundfile.write(rows[-1][1], samples, RATE, subtype="PCM_16")
        _write_manifest(manifest, rows)
    return manifest


def _write_manifest(path: Path, rows: list[tuple[str, Path]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "path"), *rows])


def locations(listing: Path) -> list[str]:
    """Each record's file, with its offset in an archive, as a peer would parse them."""
    lines = listing.read_text().splitlines()
    if listing.suffix == ".scp":
        return [line.split(maxsplit=1)[1] for line in lines]
    return [path for _, path in csv.reader(lines[1:])]
