"""Stand-in data in each workflow's layout, from the synthetic corpus. Needs the kaldi extra."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import agnostic_loader as al

RUSSIAN = dict(
    zip(
        "zero one two three four five six seven eight nine".split(),
        "ноль один два три четыре пять шесть семь восемь девять".split(),
        strict=True,
    )
)


def _features(bins: int) -> al.Corpus:
    return al.synthetic_corpus().map(al.Fbank(bins))


def _write_table(stem: Path, arrays: dict[str, np.ndarray]) -> None:
    import kaldiio

    kaldiio.save_ark(f"{stem}.ark", arrays, scp=f"{stem}.scp")


def _write_csv(path: Path, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def speaker_corpora(folder: Path) -> None:
    voices = ["m1", "m3", "m7", "f1", "f2", "f4"]
    for name, pattern in [("sre", "{speaker}-sre04-{n}"), ("swbd", "sw_{speaker}_{n}")]:
        (folder / name).mkdir()
        arrays = {
            pattern.format(speaker=4000 + voices.index(record["speaker"]), n=n): record["features"]
            for n, record in enumerate(_features(30))
        }
        _write_table(folder / name / "raw.1", arrays)
        script = folder / name / "raw.1.scp"
        script.write_text(script.read_text().replace(str(folder), "/export/corpora"))


def parallel_streams(folder: Path) -> None:
    corpus = al.synthetic_corpus()
    for record, framed in zip(corpus, corpus.map(al.Mfcc(12, frame_shift_ms=5)), strict=True):
        if record["speaker"] not in ("f1", "m1") or record["id"] > "m1-11":
            continue
        voice, mgc = folder / record["speaker"], framed["features"]
        for stream in ("mgc", "f0", "speaker", "wav"):
            (voice / stream).mkdir(parents=True, exist_ok=True)
        f0 = np.where(mgc[:, 0] > 18, 10 * mgc[:, 0], 0)
        mgc.tofile(voice / "mgc" / f"{record['id']}.mgc")
        f0.tofile(voice / "f0" / f"{record['id']}.f0")
        np.save(voice / "speaker" / record["id"], np.eye(2)[int(record["speaker"] == "f1")])
        soundfile.write(voice / "wav" / f"{record['id']}.wav", record["audio"], 16000)


def audio_manifests(folder: Path) -> None:
    for name, part in zip(("train", "dev"), al.synthetic_corpus().split(0.2), strict=True):
        for record in part:
            soundfile.write(folder / f"{record['id']}.wav", record["audio"], 16000)
        _write_csv(
            folder / f"{name}.csv", ["path", "text"], ([f"{r['id']}.wav", r["text"]] for r in part)
        )


def recordings(folder: Path) -> None:
    for record in al.synthetic_corpus():
        soundfile.write(folder / f"{record['id']}.wav", record["audio"], 16000)


def feature_manifests(folder: Path) -> None:
    rows = []
    for record in _features(64):
        np.save(folder / record["id"], record["features"])
        text = " ".join(RUSSIAN[word] for word in record["text"].split())
        rows.append([f"{record['id']}.npy", text, len(record["features"])])
    rows[0][1] = "7 и 8"
    for name, part in [("train-a", rows[:50]), ("train-b", rows[50:100]), ("dev", rows[100:])]:
        _write_csv(folder / f"{name}.csv", ["path", "text", "frames"], part)


def hybrid_directory(folder: Path) -> None:
    corpus = _features(40)
    features = {record["id"]: record["features"] for record in corpus}
    _write_table(folder / "feats", features)
    _write_table(
        folder / "ali", {k: v.argmax(axis=1).astype("i4") for k, v in list(features.items())[1:]}
    )
    speakers = dict(zip(corpus.ids, corpus.column("speaker"), strict=True))
    _write_table(
        folder / "ivectors", {s: features[k].mean(axis=0)[:10] for k, s in speakers.items()}
    )
    (folder / "utt2spk").write_text("".join(f"{k} {s}\n" for k, s in speakers.items()))
